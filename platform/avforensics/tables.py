"""Users' tables (CSV, a JSON list of records, Parquet), read so that a bad cell is named, never guessed."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import polars as pl

from avforensics import storage
from avforensics.errors import InputError, first_line

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 20
JSON_CHUNK_BYTES = 1 << 22
NULLS = ["", "-", "na", "n/a", "#n/a", "nan", "none", "null"]
UNNAMED = "unnamed"
NESTED = pl.List(pl.List(pl.Float64))


@contextmanager
def reading(source: str) -> Iterator[None]:
    """Put the file's name before any complaint about it, ours or a parser's."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"{source}: not UTF-8 text (byte {error.start}); save it as UTF-8") from error
    except (InputError, OSError, pl.exceptions.PolarsError) as error:
        cause = first_line(error)
        raise InputError(cause if cause.startswith(source) else f"{source}: {cause}") from error


def read_text(uri: str) -> str:
    with reading(uri):
        return storage.read_bytes(uri).decode("utf-8-sig")


def read_lines(uri: str) -> pl.Series:
    """The lines that hold anything, trimmed."""
    lines = pl.Series("line", re.split(r"[\r\n]", read_text(uri)), pl.String).str.strip_chars()
    return lines.filter(lines != "")


def read(uri: str, columns: Collection[str], nested: Collection[str] = ()) -> pl.DataFrame:
    """Those of `columns` and `nested` that hold any value. Headers match in any letter case.

    `columns` come as trimmed text, null where blank. `nested` columns hold lists of lists of numbers.
    """
    suffix = uri.partition("?")[0].rpartition(".")[2].lower()
    with reading(uri):
        if suffix == "json":
            table = _read_json(storage.read_bytes(uri), columns, nested)
        elif suffix in ("parquet", "pq"):
            table = _select(pl.read_parquet(storage.read_bytes(uri)), [*columns, *nested])
        else:
            table = _read_csv(read_text(uri), [*columns, *nested])
        table = table.with_columns(
            _decode_nested(column) if column.name in nested else _trimmed(column) for column in table
        )
        table = _without_empty_columns(table)
        if table.is_empty():
            raise InputError("holds no rows, or none of the expected columns")
        return table.filter(pl.any_horizontal(pl.all().is_not_null()))


def require(table: pl.DataFrame, *names: str) -> None:
    """Each of these columns must have a value in every row."""
    for name in names:
        if name not in table.columns:
            raise InputError(f"the column '{name}' is missing or empty")
        if table[name].has_nulls():
            raise InputError(f"row {table[name].is_null().arg_max() + 1} has no '{name}'")  # type: ignore[operator]


def optional(table: pl.DataFrame, name: str, dtype: pl.DataType | type[pl.DataType] = pl.String) -> pl.Series:
    return table[name] if name in table.columns else pl.repeat(None, len(table), dtype=dtype, eager=True)


def refuse(column: pl.Series, bad: pl.Series, expected: str) -> None:
    """Stop at the first cell where `bad` holds."""
    if bad.any():
        row = bad.arg_true()[0]
        value = repr(column.slice(row, 1).to_list()[0])
        raise InputError(f"row {row + 1}: '{column.name}' is {value[:80]}; expected {expected}")


def choices(column: pl.Series, meanings: Mapping[str, object], dtype: type[pl.DataType]) -> pl.Series:
    """Look cells up in `meanings`, whatever their letter case, with hyphens read as underscores."""
    text = column.cast(pl.String)
    words = {cell: _word(cell) for cell in text.drop_nulls().unique()}
    unknown = [cell for cell, word in words.items() if word not in meanings and cell.lower() not in NULLS]
    refuse(column, text.is_in(unknown), f"one of {', '.join(meanings)}")
    found = {cell: meanings[word] for cell, word in words.items() if word in meanings}
    return (
        text.replace_strict(found, default=None, return_dtype=dtype)
        if found
        else text.clear(len(text)).cast(dtype)
    )


def counts(column: pl.Series) -> pl.Series:
    """Whole numbers from zero up."""
    numbers = column.cast(pl.Float64, strict=False).fill_nan(None)
    bad = numbers.is_null() & blank_to_null(column).is_not_null() if numbers.has_nulls() else False
    refuse(column, (~numbers.is_between(0, 2**53) | (numbers % 1 != 0)) | bad, "a whole number")
    return numbers.cast(pl.Int64)


def blank_to_null(column: pl.Series) -> pl.Series:
    """Read the usual spellings of "no value" as null."""
    text = column.cast(pl.String)
    return text.set(text.str.to_lowercase().is_in(NULLS), None)


def parse_json(data: bytes, first_line: int = 1, **options: Any) -> Any:
    """The standard parser is slow, but it names the place of a fault."""
    try:
        return json.loads(data.decode("utf-8-sig"), **options)
    except json.JSONDecodeError as error:
        line, near = first_line + error.lineno - 1, error.doc[max(error.pos - 30, 0) : error.pos + 10]
        raise InputError(f"not valid JSON at line {line}, near {near!r}: {error.msg}") from error
    except RecursionError as error:
        raise InputError("the JSON is nested too deeply") from error


def _word(cell: str) -> str:
    try:
        return f"{float(cell):g}"  # 1.0 and 1E+00 are 1
    except ValueError:
        return cell.lower().replace("-", "_")


def _header(name: str) -> str:
    name = re.sub(r"[\s-]+", "_", name.strip().strip('"').strip().lower())
    return UNNAMED if re.fullmatch(r"|unnamed:_\d+", name) else name  # the latter is how pandas saves it


def _select(table: pl.DataFrame, wanted: Collection[str]) -> pl.DataFrame:
    found: dict[str, pl.Series] = {}
    for column in table:
        name = _header(column.name.partition("_duplicated_")[0])
        if name in found and name != UNNAMED:
            raise InputError(f"the column '{name}' appears twice")
        if name in wanted and (name not in found or column.is_not_null().any()):
            found[name] = column
    return pl.DataFrame(found)


def _without_empty_columns(table: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([column for column in table if column.null_count() < len(column)])


def _trimmed(column: pl.Series) -> pl.Series:
    return column.cast(pl.String).str.strip_chars().replace("", None)


def _decode_nested(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column.cast(NESTED)
    # Python's tuples are as common in a cell as JSON's lists.
    text = blank_to_null(_trimmed(column)).str.replace_many(["(", ")"], ["[", "]"])
    number = r"\s*-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?\s*"
    row = rf"\s*\[{number}(,{number})*\]\s*"
    refuse(column, ~text.str.contains(rf"^\[(\s*|{row}(,{row})*)\]$"), "a list such as [[1.2, 1.6]]")
    return text.str.json_decode(NESTED)


def _read_csv(text: str, wanted: Collection[str]) -> pl.DataFrame:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    known = [name for name in wanted if name != UNNAMED]
    # The header is the first line that names the most columns: titles may stand above it.
    candidates = [
        (sum(_header(cell) in known for cell in line.split(separator)), number, separator)
        for number, line in enumerate(text[: 1 << 16].split("\n")[:MAX_TITLE_LINES])
        for separator in SEPARATORS
    ]
    n_known, skipped, separator = max(candidates, key=lambda candidate: candidate[0])
    if not n_known:
        raise InputError(f"no header line that names any of {', '.join(known)}")
    try:
        table = pl.read_csv(text.encode(), separator=separator, skip_lines=skipped, infer_schema=False)
    except pl.exceptions.ComputeError as error:
        raise InputError(f"a row does not fit the header; quote any cell that holds {separator!r}") from error
    return _select(table, wanted)


def _read_json(data: bytes, columns: Collection[str], nested: Collection[str]) -> pl.DataFrame:
    opening = re.match(rb'(?:\xef\xbb\xbf)?\s*\[\s*(?=\{\s*("[^"]*"))', data)
    if not opening:
        parse_json(data)
        raise InputError("expected a JSON list with one record for each clip")
    # Polars needs ten times a document's size to parse it, so it gets a few records at a time.
    boundary = re.compile(rb"\}\s*,\s*(?=\{\s*" + re.escape(opening[1]) + rb"\s*:)")
    keys = [key.decode() for key in re.findall(rb'"([\w -]+)"\s*:', data[: 1 << 16])]
    spelling = {name: name for name in [*columns, *nested]} | {_header(key): key for key in keys[::-1]}
    schema = {spelling[name]: NESTED if name in nested else pl.String() for name in [*columns, *nested]}
    parts, start = [], opening.end()
    while start < len(data):
        cut = boundary.search(data, start + JSON_CHUNK_BYTES)
        chunk = b"[" + (data[start : cut.start()] + b"}]" if cut else data[start:])
        try:
            part = pl.read_json(chunk, schema=schema)
        except pl.exceptions.PolarsError:
            # Python writes NaN for a missing value, though JSON has no such word.
            records = parse_json(chunk, data.count(b"\n", 0, start) + 1, parse_constant=lambda _: None)
            part = _from_records(records, schema)
        parts.append(_without_empty_columns(part))
        start = cut.end() if cut else len(data)
    return _select(pl.concat(parts, how="diagonal"), spelling)


def _from_records(records: list[Any], schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    try:
        return pl.read_json(json.dumps(records).encode(), schema=schema)
    except pl.exceptions.PolarsError:
        if len(records) == 1:
            found = json.dumps(records[0], ensure_ascii=False)[:200]
            raise InputError(f"expected a record whose times are lists of numbers, not {found}") from None
    middle = len(records) // 2  # halve until the record at fault stands alone
    return pl.concat([_from_records(records[:middle], schema), _from_records(records[middle:], schema)])
