"""`avforensics evaluate`: prediction files against a corpus's metadata."""

import argparse
import json

import polars as pl

from avforensics import metrics, predictions, tables
from avforensics.console import say
from avforensics.datasets import metadata, names, splits
from avforensics.datasets.manifest import SPLIT_NAMES, SPLITS
from avforensics.errors import InputError
from avforensics.report.metrics import show


def run(args: argparse.Namespace) -> None:
    n_bootstrap = args.bootstrap or 0
    metrics.check_settings(args.protocol, n_bootstrap)
    split = args.split and SPLIT_NAMES.get(args.split.lower())
    if args.split and not split:
        raise InputError(f"unknown split '{args.split}'; choose from {', '.join(SPLITS)}")
    manifest = metadata.read(str(args.metadata))
    predicted = predictions.read(str(args.prediction))
    if split and not (manifest["split"] == split).any():
        with tables.reading(str(args.metadata)):
            manifest = _with_split(manifest, split)
    predicted, manifest = _pair(predicted, manifest, split)
    result = metrics.evaluate(predicted, manifest, args.protocol, n_bootstrap, breakdown=True)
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


def _with_split(manifest: pl.DataFrame, split: str) -> pl.DataFrame:
    completed = splits.complete(manifest)
    if not (completed["split"] == split).any():
        raise InputError(f"has no {split} split, only {', '.join(completed['split'].unique().sort())}")
    say(f"note: the metadata gives no {split} split; using the seeded one that training makes")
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
