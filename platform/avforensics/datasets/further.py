"""Further data sets in one training: recognising their layout, and joining their clips without a leak."""

from collections.abc import Sequence

import polars as pl

from avforensics import storage
from avforensics.console import counted, say
from avforensics.datasets import links, splits
from avforensics.datasets.folder import BY_FOLDER, Folder
from avforensics.datasets.manifest import Dataset, load
from avforensics.errors import InputError

# What a data set's folder holds, and the `data` config that reads it. The first match counts.
LAYOUTS = {
    "metadata.min.json": "lavdf",
    "metadata.json": "lavdf",
    "testA_files.txt": "av_deepfake1m_pp",
    "train_metadata.json": "av_deepfake1m",
    "meta_data.csv": "fakeavceleb",
    "manifest.csv": "manifest",
    "manifest.parquet": "manifest",
    "mvlrs_v1": "lrs2",
    "trainval": "lrs3",
    "dev/mp4": "voxceleb2",
}


def recognise(root: str) -> dict[str, str]:
    """The name of the `data` config for a path, with its settings."""
    if not storage.is_dir(root):
        return {"data": "manifest", "root": root}
    for mark, name in LAYOUTS.items():
        if storage.exists(storage.join(root, mark)):
            return {"data": name, "root": root}
    return {"data": "folder", "root": root, "identity": BY_FOLDER}


def training_rows(
    main: pl.DataFrame, datasets: Sequence[Dataset], subset: int | None, split_seed: int
) -> pl.DataFrame:
    """The data sets' train splits, without the clips that are linked to the dev or test split of `main`."""
    parts = [_with_original_paths(main)]
    for number, dataset in enumerate(datasets, 1):
        table = _with_original_paths(_load(dataset, split_seed))
        parts.append(table.with_columns(id=f"also-{number}/" + pl.col("id")))
    table = pl.concat(part.with_columns(set=number) for number, part in enumerate(parts))
    is_held_out = (pl.col("set") == 0) & (pl.col("split") != "train")
    table = table.with_columns(links.groups(table)).with_columns(leaks=is_held_out.any().over("group"))
    table = table.filter(pl.col("split") == "train")
    table = table.filter(pl.col("path").is_first_distinct())
    kept = []
    for number, dataset in enumerate(datasets, 1):
        own = table.filter(set=number)
        rows = own.filter(~pl.col("leaks"))
        kept.append(rows if subset is None else splits.subset(rows, subset))
        n_left = len(own) - len(rows)
        left_out = f"; {n_left:,} more are linked to dev or test, and left out" if n_left else ""
        say(f"{_name(dataset)} adds {counted(len(kept[-1]), 'training clip')}{left_out}")
    return pl.concat(kept).select(main.columns)


def _name(dataset: Dataset) -> str:
    return str(getattr(dataset, "root", type(dataset).__name__))


def _load(dataset: Dataset, split_seed: int) -> pl.DataFrame:
    if isinstance(dataset, Folder) and dataset.label == "real":  # no figure is ever reported on these
        return dataset.manifest().with_columns(pl.col("split").fill_null("train"))
    table = load(dataset, split_seed=split_seed)
    if table["label"].is_null().all():
        raise InputError(
            f"also: {_name(dataset)} has no metadata and no folders named real or fake; "
            "if all its clips are real, give it as real= instead"
        )
    return table


def _with_original_paths(table: pl.DataFrame) -> pl.DataFrame:
    """Ids repeat between data sets, so an original within the same set is named by its path."""
    return table.with_columns(
        original=table["path"].gather(links.originals(table)).fill_null(table["original"])
    )
