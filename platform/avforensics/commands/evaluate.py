"""`avforensics evaluate`: prediction files against a corpus's metadata."""

import argparse
import json
from typing import NamedTuple

import polars as pl

from avforensics import metrics, predictions, run_folder, storage, tables
from avforensics.console import say
from avforensics.datasets import metadata, names, splits, units
from avforensics.datasets.manifest import SPLIT_NAMES, SPLITS
from avforensics.errors import InputError
from avforensics.report.metrics import show


def run(args: argparse.Namespace) -> None:
    n_bootstrap, own = args.bootstrap or 0, _own_split(str(args.prediction))
    protocol = args.protocol or (own.protocol if own else "weak")
    metrics.check_settings(protocol, n_bootstrap)
    split = args.split and SPLIT_NAMES.get(args.split.lower())
    if args.split and not split:
        raise InputError(f"unknown split '{args.split}'; choose from {', '.join(SPLITS)}")
    manifest = metadata.read(str(args.metadata))
    predicted = predictions.read(str(args.prediction))
    if own:
        if split and split != own.name:
            raise InputError(f"these are the predictions for a run's {own.name} split, not for {split}")
        predicted, manifest = _pair(predicted, manifest, None)
        manifest = manifest.join(predicted, "id", "semi", maintain_order="left")
        manifest = manifest.with_columns(split=pl.lit(own.name))
    else:
        if split and not (manifest["split"] == split).any():
            with tables.reading(str(args.metadata)):
                manifest = _with_split(manifest, split, predicted)
        predicted, manifest = _pair(predicted, manifest, split)
        units.compare(manifest.join(predicted.select("id", proposals="segments"), "id"))
    result = metrics.evaluate(predicted, manifest, protocol, n_bootstrap, breakdown=True)
    result["splits"] = [name for name in SPLITS if (manifest["split"] == name).any()]
    if result["n_missing"]:
        say(
            f"note: {result['n_missing']:,} of {len(manifest):,} clips have no prediction and count as misses"
        )
    if result["n_unlabelled"]:
        say(f"note: {result['n_unlabelled']:,} of {len(manifest):,} clips have no label and are not scored")
    if args.json:
        print(json.dumps(result, allow_nan=False))
    else:
        show(result)


class _OwnSplit(NamedTuple):
    name: str
    protocol: str


def _own_split(path: str) -> _OwnSplit | None:
    """For a run's own dev or test predictions. They list exactly its split, whatever its seed and subset."""
    path = storage.absolute(path)
    folder = path if storage.is_dir(path) else storage.folder_of(path)
    if folder != path and path not in (storage.join(folder, name) for name in predictions.FILES):
        return None
    run = storage.folder_of(folder)
    for name in ("dev", "test"):
        if folder == storage.join(run, name) and storage.exists(storage.join(run, run_folder.DESCRIPTION)):
            return _OwnSplit(name, run_folder.describe(run)["config"].get("protocol", "weak"))
    return None


def _with_split(manifest: pl.DataFrame, split: str, predicted: pl.DataFrame) -> pl.DataFrame:
    completed = splits.complete(manifest)
    wanted = completed["split"] == split
    if not wanted.any():
        raise InputError(f"has no {split} split, only {', '.join(completed['split'].unique().sort())}")
    is_predicted = completed["id"].is_in(names.resolve(predicted["id"], completed, split).implode())
    if (wanted & ~is_predicted).any() and (~wanted & is_predicted).any():
        raise InputError(
            f"gives no {split} split, and the predictions are not for the one that split_seed=0 makes; "
            f"evaluate the run's own {split}/{predictions.SEGMENTS_FILE}, or add a split column"
        )
    say(f"note: the metadata gives no {split} split; using the one that training makes with split_seed=0")
    return completed


def _pair(
    predicted: pl.DataFrame, manifest: pl.DataFrame, split: str | None
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The predictions under the manifest's ids, and the clips to score: by default, every split predicted."""
    ids = names.resolve(predicted["id"], manifest, split)
    is_predicted = pl.col("id").is_in(ids.implode())
    scored = manifest.filter(pl.col("split") == split if split else is_predicted.any().over("split"))
    if scored.filter(is_predicted).is_empty():
        if predicted.is_empty():
            raise InputError("the prediction file lists no videos")
        example = (scored if split else manifest)["id"][0]
        raise InputError(
            f"no predicted name (such as {predicted['id'][0]}) matches a clip of "
            f"{f'the {split} split' if split else 'the metadata'} (such as {example})"
        )
    if ids.has_nulls():
        example = predicted["id"].filter(ids.is_null())[0]
        say(f"note: {ids.null_count():,} predicted names, such as {example}, match no clip and are ignored")
    return predicted.with_columns(ids).drop_nulls("id"), scored
