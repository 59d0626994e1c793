"""Predictions: one table in memory, and the AV-Deepfake1M challenge's files on disk."""

import io
import json
import stat
import zipfile

import numpy as np
import polars as pl

from avforensics import proposal_json, storage, tables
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


def write(table: pl.DataFrame, folder: str) -> None:
    """Write `prediction.json`, `prediction.txt`, the failures' causes, and `submission.zip`."""
    table = conform(table).sort("id")
    _refuse(table, ~table["score"].is_between(0, 1), "has a score outside [0, 1]")
    _refuse(table, table["id"].str.contains(r"[\r\n]"), "has a line break in its name")
    proposals = Ragged.of(table["segments"]).by_confidence()
    _refuse_proposals(table, proposals, proposals.rows[:, 2] < proposals.rows[:, 1], "ends before it starts")
    segments = (
        proposals.to_series("s")
        .to_frame()
        .select(
            pl.when(pl.col("s").list.len() > 0).then("s").otherwise(pl.lit(NOTHING_FOUND, SCHEMA["segments"]))
        )
    )
    lists = (line[len('{"s":') : -1] for line in segments.write_ndjson().splitlines())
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
    storage.write_bytes(storage.join(str(folder), "submission.zip"), archive.getvalue())


def read(path: str) -> pl.DataFrame:
    """Read a `prediction.json`, or the folder that holds one, or a `prediction.txt` alone.

    Scores come from the `prediction.txt` beside the JSON, or else from each video's highest confidence.
    """
    path = storage.absolute(path)
    if storage.is_dir(path):
        path = storage.join(path, SEGMENTS_FILE)
    if path.lower().endswith((".txt", ".csv")):
        with tables.reading(path):
            return conform(_read_scores(path))
    with tables.reading(path):
        table = _read_segments(path)
    if storage.exists(scores_uri := storage.join(storage.folder_of(path), SCORES_FILE)):
        with tables.reading(scores_uri):
            scores = _read_scores(scores_uri)
            _refuse(table, ~table["id"].is_in(scores["id"].implode()), f"is in {path} but has no score here")
        table = table.drop("score").join(scores, "id", "right", maintain_order="right")
    if storage.exists(failures_uri := storage.join(storage.folder_of(path), FAILURES_FILE)):
        with tables.reading(failures_uri):
            causes = tables.parse_json(storage.read_bytes(failures_uri))
            if not (isinstance(causes, dict) and all(isinstance(cause, str) for cause in causes.values())):
                raise InputError("expected a JSON object of names and causes")
            table = table.with_columns(error=pl.col("id").replace_strict(causes, default=None))
    with tables.reading(path):
        return conform(table)


def _read_segments(uri: str) -> pl.DataFrame:
    names, proposals = proposal_json.parse(storage.read_bytes(uri))
    highest, has_any = np.zeros(len(names)), proposals.sizes > 0
    highest[has_any] = np.maximum.reduceat(proposals.rows[:, 0], proposals.starts()[has_any])
    return pl.DataFrame(
        [pl.Series("id", names, pl.String), pl.Series("score", highest), proposals.to_series("segments")]
    )


def _read_scores(uri: str) -> pl.DataFrame:
    """`name;score` lines. A title or a header may stand above them."""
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
