"""The manifest: one row per clip, the same for every corpus."""

from typing import Protocol

import polars as pl

from avforensics import storage, tables
from avforensics.datasets import splits, units
from avforensics.errors import InputError

SPLITS = ("train", "dev", "test")

SCHEMA = pl.Schema(
    {
        "id": pl.String(),  # unique; the name that the corpus's metadata and our predictions use
        "path": pl.String(),  # absolute path or URI
        "split": pl.String(),
        "label": pl.Int8(),  # 1 forged, 0 real, null unknown
        "segments": pl.List(pl.Array(pl.Float64, 2)),  # forged [start_s, end_s]; null if not given
        "modality": pl.String(),  # real, audio, video or both
        "category": pl.String(),  # the corpus's kind of forgery, or real
        "identity": pl.String(),
        "original": pl.String(),
        "declared_frames": pl.Int64(),
        "declared_samples": pl.Int64(),
    }
)

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "val", "valid", "validation"], "dev"),
    **dict.fromkeys(["test", "testing", "testa", "testb"], "test"),
}
LABELS = {
    **dict.fromkeys(["0", "real", "false", "no"], 0),
    **dict.fromkeys(["1", "fake", "forged", "true", "yes"], 1),
}
MODALITIES = {
    "real": "real",
    **dict.fromkeys(["audio", "audio_modified"], "audio"),
    **dict.fromkeys(["video", "visual", "visual_modified"], "video"),
    **dict.fromkeys(["both", "both_modified"], "both"),
}


class Dataset(Protocol):
    """An extension point: a frozen dataclass, named by `_target_` in a `data` config."""

    def manifest(self) -> pl.DataFrame: ...


def load(dataset: Dataset, subset: int | None = None, seed: int = 0, split_seed: int = 0) -> pl.DataFrame:
    """A data set's checked manifest, with every clip in a split.

    `seed` draws the `subset` and never moves a clip between splits; only `split_seed` does that.
    """
    table = dataset.manifest()
    with tables.reading(f"{type(dataset).__name__} data set"):
        table = splits.complete(conform(table), split_seed)
    return table if subset is None else splits.subset(table, subset, seed)


def conform(table: pl.DataFrame) -> pl.DataFrame:
    """Bring a table into `SCHEMA`, or name the cell that prevents it. Only `path` is required."""
    if table.is_empty():
        raise InputError("lists no clips")
    if "id" not in table.columns and "path" in table.columns:
        table = table.with_columns(id="path")
    tables.require(table, "path", "id")
    given = {name: tables.optional(table, name, dtype).alias(name) for name, dtype in SCHEMA.items()}
    given |= {
        "id": one_line(given["id"]),
        "split": tables.choices(given["split"], SPLIT_NAMES, pl.String),
        "label": tables.choices(given["label"], LABELS, pl.Int8),
        "modality": tables.choices(given["modality"], MODALITIES, pl.String),
        "segments": _segments(given["segments"]),
        "declared_frames": tables.counts(given["declared_frames"]),
        "declared_samples": tables.counts(given["declared_samples"]),
    }
    table = _fill_labels(pl.DataFrame(given).cast(SCHEMA))
    units.check_truth(table["id"], table["segments"], table["declared_frames"])
    if table["split"].is_not_null().any():
        tables.refuse(table["split"], table["split"].is_null(), "a split for every clip, or for none")
    # Hashes take a fraction of the memory that a table of a million names does.
    if table["id"].hash().n_unique() < len(table):
        tables.refuse(table["id"], ~table["id"].is_first_distinct(), "each clip once")
    return table


def paths_under(root: str, names: pl.Series) -> pl.Series:
    """`storage.join` for a whole column."""
    before, _, after = storage.join(storage.absolute(root), "\0").partition("\0")
    return (before + names + after).alias("path")


def file_names(column: pl.Series) -> pl.Series:
    """Relative names with forward slashes, as lists made on Windows lack them."""
    return column.str.replace_all("\\", "/", literal=True).str.strip_prefix("./")


def one_line(names: pl.Series) -> pl.Series:
    """Line breaks written as in a URI, since the challenge's score file has one name a line."""
    return names.cast(pl.String).str.replace_many(["\n", "\r"], ["%0A", "%0D"])


def find_file(root: str, *names: str) -> str:
    """The first of these files that is in the data set's folder."""
    if not storage.is_dir(root):
        raise InputError(f"{root}: {'is not a folder' if storage.exists(root) else 'no such folder'}")
    for name in names:
        if storage.exists(uri := storage.join(root, name)):
            return uri
    raise InputError(f"{root}: holds no {' or '.join(names)}")


def _segments(column: pl.Series) -> pl.Series:
    """Segments may overlap, be empty or pass the end. They keep their order, which the metrics see."""
    if column.null_count() == len(column):
        return column.cast(pl.Null).cast(SCHEMA["segments"])
    column = column.cast(tables.NESTED)
    start, end = pl.element().list.first(), pl.element().list.last()
    sound = (pl.element().list.len() == 2) & start.is_finite() & end.is_finite() & (start <= end)
    bad = ~column.list.eval(sound.fill_null(False)).list.all()
    tables.refuse(column, bad, "[start, end] pairs in seconds, each with start <= end")
    return column.cast(SCHEMA["segments"])


def _fill_labels(table: pl.DataFrame) -> pl.DataFrame:
    """Label, segments, modality and category imply one another; they must not disagree."""
    label, modality, n_segments = pl.col("label"), pl.col("modality"), pl.col("segments").list.len()
    implied = pl.coalesce(modality != "real", n_segments > 0).cast(pl.Int8)
    table = table.with_columns(label.fill_null(implied))
    clash = ((label == 0) & (n_segments > 0)) | ((label == 0) != (modality == "real"))
    if (clashes := table.with_row_index("row", 1).filter(clash)).height:
        row, name = clashes.select("row", "id").row(0)
        raise InputError(f"row {row}: {name} is marked both real and forged")
    segments = pl.col("segments").fill_null(pl.when(label == 0).then(pl.lit([], SCHEMA["segments"])))
    table = table.with_columns(segments, modality.fill_null(pl.when(label == 0).then(pl.lit("real"))))
    return table.with_columns(
        category=pl.coalesce("category", modality, pl.when(label == 1).then(pl.lit("fake")))
    )
