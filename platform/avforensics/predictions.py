"""Predictions: one table in memory, and the AV-Deepfake1M challenge's files on disk."""

import io
import json
import stat
import zipfile
import zlib

import numpy as np
import polars as pl

from avforensics import proposal_json, storage, tables
from avforensics.console import say
from avforensics.errors import InputError
from avforensics.ragged import Ragged

SCHEMA = pl.Schema(
    {
        "id": pl.String(),
        "score": pl.Float64(),  # in [0, 1]; higher is more fake
        "segments": pl.List(pl.Array(pl.Float32, 3)),  # [confidence, start_s, end_s]
        "error": pl.String(),  # null if the video was read
    }
)
SEGMENTS_FILE, SCORES_FILE, FAILURES_FILE = "prediction.json", "prediction.txt", "prediction.failures.json"
ARCHIVE = "submission.zip"
FILES = (SEGMENTS_FILE, SCORES_FILE, FAILURES_FILE, ARCHIVE)
NOTHING_FOUND = [[0.0, 0.0, 0.0]]  # the official evaluator crashes on an empty list


def conform(table: pl.DataFrame) -> pl.DataFrame:
    """Bring a table into `SCHEMA` and check it. A failed clip gets score 0 and no segments."""
    table = pl.DataFrame({name: tables.optional(table, name, kind) for name, kind in SCHEMA.items()}).cast(
        SCHEMA
    )
    if table["error"].is_not_null().any():
        is_read = pl.col("error").is_null()
        table = table.with_columns(
            pl.when(is_read).then("score").otherwise(0.0), pl.when(is_read).then("segments")
        )
    _refuse(table, ~table["id"].is_first_distinct(), "is predicted twice")
    proposals = Ragged.of(table["segments"])
    if not np.isfinite(proposals.rows).all():
        _refuse_proposals(table, proposals, ~np.isfinite(proposals.rows).all(axis=1), "is not finite")
    _refuse(table, ~table["score"].is_finite().fill_null(False), "has a score that is not a finite number")
    return table.with_columns(proposals.to_series("segments"))


def as_written(table: pl.DataFrame) -> pl.DataFrame:
    """With a proposal for every video, so that the table scores exactly as its files do."""
    has_any = pl.col("segments").list.len() > 0
    return table.with_columns(
        pl.when(has_any).then("segments").otherwise(pl.lit(NOTHING_FOUND, SCHEMA["segments"]))
    )


def write(table: pl.DataFrame, folder: str) -> None:
    """Write `prediction.json`, `prediction.txt`, the failures' causes, and `submission.zip`."""
    table = conform(table).sort("id")
    _refuse(table, ~table["score"].is_between(0, 1), "has a score outside [0, 1]")
    _refuse(table, table["id"].str.contains(r"[\r\n]"), "has a line break in its name")
    proposals = Ragged.of(table["segments"]).by_confidence()
    _refuse_proposals(table, proposals, proposals.rows[:, 2] < proposals.rows[:, 1], "ends before it starts")
    segments = as_written(proposals.to_series("segments").to_frame())
    lists = (line[len('{"segments":') : -1] for line in segments.write_ndjson().splitlines())
    entries = (f"{json.dumps(name)}: {found}" for name, found in zip(table["id"], lists, strict=True))
    files = {
        SEGMENTS_FILE: "{\n" + ",\n".join(entries) + "\n}\n",
        SCORES_FILE: "".join(
            f"{name};{score!r}\n" for name, score in table.select("id", "score").iter_rows()
        ),
    }
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as submission:
        for name, text in files.items():
            entry = zipfile.ZipInfo(name)  # its date is fixed, so equal predictions give equal bytes
            entry.external_attr = (stat.S_IFREG | 0o644) << 16
            submission.writestr(entry, text, zipfile.ZIP_DEFLATED, compresslevel=1)
    files[FAILURES_FILE] = (
        json.dumps(dict(table.select("id", "error").drop_nulls().iter_rows()), indent=1) + "\n"
    )
    for name, text in files.items():
        storage.write_bytes(storage.join(str(folder), name), text.encode())
    storage.write_bytes(storage.join(str(folder), ARCHIVE), archive.getvalue())


def read(path: str) -> pl.DataFrame:
    """Read a `prediction.json`, or the folder that holds one, or a `prediction.txt` alone.

    For `NAME.json`, scores come from `NAME.txt`, or else from each video's highest confidence.
    """
    path = storage.absolute(path)
    if storage.is_dir(path):
        path = storage.join(path, SEGMENTS_FILE)
    folder, name = storage.folder_of(path), storage.resolve(path)[1].rpartition("/")[2]
    stem, _, suffix = name.rpartition(".")
    with tables.reading(path):
        if suffix.lower() in ("txt", "csv"):
            return conform(_read_scores(path))
        table = _read_segments(path)
        _check_order(conform(table))
    scores_uri, failures_uri = (storage.join(folder, stem + end) for end in (".txt", ".failures.json"))
    if name == SEGMENTS_FILE and _was_replaced(path, table):
        say(f"note: {SCORES_FILE} was written with another {name}, so scores are the highest confidences")
    else:
        if storage.exists(scores_uri):
            with tables.reading(scores_uri):
                table = _with_scores(table, _read_scores(scores_uri), path)
        elif storage.exists(storage.join(folder, SCORES_FILE)):
            say(f"note: there is no {stem}.txt, so scores are the highest confidences, not {SCORES_FILE}'s")
        if storage.exists(failures_uri):
            with tables.reading(failures_uri):
                table = _with_failures(table, tables.parse_json(storage.read_bytes(failures_uri)))
    with tables.reading(path):
        return conform(table)


def _was_replaced(uri: str, table: pl.DataFrame) -> bool:
    """Whether the submission beside it shows that the scores there were written for other proposals."""
    scores_uri, archive = (storage.join(storage.folder_of(uri), name) for name in (SCORES_FILE, ARCHIVE))
    try:
        with storage.open_input(archive) as file, zipfile.ZipFile(file) as submission:
            same_scores, same_proposals = (
                zlib.crc32(storage.read_bytes(place)) == submission.getinfo(name).CRC
                for name, place in ((SCORES_FILE, scores_uri), (SEGMENTS_FILE, uri))
            )
            if same_proposals or not same_scores:
                return False
            names, proposals = proposal_json.parse(submission.read(SEGMENTS_FILE))
    except (OSError, KeyError, InputError, zipfile.BadZipFile):
        return False
    written = pl.DataFrame([pl.Series("id", names, pl.String), proposals.to_series("segments")])
    return not written.sort("id").equals(table.select("id", "segments").sort("id"))  # not just saved anew


def _with_scores(table: pl.DataFrame, scores: pl.DataFrame, source: str) -> pl.DataFrame:
    is_known = pl.col("id").is_in(table["id"].implode())
    scores = scores.with_columns(pl.when(is_known).then("id").otherwise(pl.col("id").str.strip_chars()))
    _refuse(table, ~table["id"].is_in(scores["id"].implode()), f"is in {source} but has no score here")
    return table.drop("score").join(scores, "id", "right", maintain_order="right")


def _with_failures(table: pl.DataFrame, causes: object) -> pl.DataFrame:
    if not (isinstance(causes, dict) and all(isinstance(cause, str) for cause in causes.values())):
        raise InputError("expected a JSON object of names and causes")
    failed = table.with_columns(error=pl.col("id").replace_strict(causes, default=None))
    if Ragged.of(failed.drop_nulls("error")["segments"]).rows.any():
        say("note: the list of failures is ignored: it names videos that have proposals")
        return table
    return failed


def _check_order(table: pl.DataFrame) -> None:
    """A stray proposal may end before it starts. Many do so only if the three numbers mean something else."""
    proposals = Ragged.of(table["segments"])
    first, second, third = proposals.rows.T
    is_reversed = third < second
    is_last = (first <= second).all() and ((third >= 0) & (third <= 1)).all()
    if is_reversed.any() and (is_last or 4 * is_reversed.sum() > proposals.rows.any(1).sum()):
        likely = "[start, end, confidence]" if (first <= second).all() else "[confidence, start, duration]"
        fault = f"ends before it starts. The file looks like {likely}; expected [confidence, start, end]"
        _refuse_proposals(table, proposals, is_reversed, fault)


def _read_segments(uri: str) -> pl.DataFrame:
    names, proposals = proposal_json.parse(storage.read_bytes(uri))
    highest, has_any = np.zeros(len(names)), proposals.sizes > 0
    highest[has_any] = np.maximum.reduceat(proposals.rows[:, 0], proposals.starts()[has_any])
    return pl.DataFrame(
        [pl.Series("id", names, pl.String), pl.Series("score", highest), proposals.to_series("segments")]
    )


def _as_we_write(text: str) -> pl.DataFrame | None:
    """The scores of a file in exactly our form, whose names keep any spaces and quotes. None for another."""
    lines = pl.Series(text.removesuffix("\n").split("\n"))
    table = lines.str.extract_groups(r"^(?<id>[^\r]+);(?<score>\d\.\d+(?:e-\d+)?|\de-\d+)$").struct.unnest()
    if table["id"].has_nulls() or table["id"].str.contains(r'^\s*".*"$|\s$').any():
        return None
    _refuse(table, ~table["id"].is_first_distinct(), "is listed twice")
    return table.with_columns(pl.col("score").cast(pl.Float64))


def _read_scores(uri: str) -> pl.DataFrame:
    """`name;score` lines. A title or a header may stand above them."""
    if (exact := _as_we_write(tables.read_text(uri))) is not None:
        return exact
    lines = tables.read_lines(uri)
    lines = lines.filter(~lines.str.contains(r"^[;,\s]*$"))
    # After a semicolon or a tab, a comma can only be a decimal one.
    separator = r"[;\t]" if lines.str.contains(r"[;\t]").any() else ","
    cells = lines.str.extract_groups(rf'^"?(?<id>.*?)"?\s*{separator}\s*"?(?<score>[-+\d.,eE]+?)"?[;,\s]*$')
    table = cells.struct.unnest().with_columns(
        pl.col("score").str.replace(",", ".").cast(pl.Float64, strict=False), line=lines
    )
    # Names have a suffix and titles do not, so a bad score on the first video is not taken for a title.
    names_a_video = lines.str.contains(rf'\.[a-zA-Z3]\w{{1,3}}"?\s*{separator}')
    is_row = names_a_video if names_a_video.any() else table["score"].is_not_null()
    table = table.filter(is_row.cum_sum() > 0)
    if table.is_empty():
        raise InputError("holds no line of the form name;score")
    if table["score"].has_nulls():
        line = table["line"].filter(table["score"].is_null())[0]
        raise InputError(f"expected name;score with a finite score, not {line[:100]!r}")
    _refuse(table, ~table["id"].is_first_distinct(), "is listed twice")
    return table.drop("line")


def _refuse_proposals(table: pl.DataFrame, proposals: Ragged, bad: np.ndarray | np.bool, fault: str) -> None:
    if bad.any():
        raise InputError(f"{table['id'][int(proposals.clips()[bad.argmax()])]} has a proposal that {fault}")


def _refuse(table: pl.DataFrame, bad: pl.Series, fault: str) -> None:
    if bad.any():
        raise InputError(f"{table['id'].filter(bad)[0]} {fault}")
