"""`avforensics evaluate`: prediction files against a corpus's metadata."""

import argparse
import json
import sys
from typing import Any

import polars as pl
from rich.table import Table

from avforensics import metrics, predictions, tables
from avforensics.console import console
from avforensics.datasets import metadata, names, splits
from avforensics.datasets.manifest import SPLIT_NAMES, SPLITS
from avforensics.errors import InputError

HEADLINES = {
    "auc": "AUC",
    "clip_ap": "Clip AP",
    "map": "mAP",
    "mar": "mAR",
    "challenge_score": "Challenge score",
}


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
        _note(f"{result['n_missing']:,} of {len(manifest):,} clips have no prediction and count as misses")
    if result["n_unlabelled"]:
        _note(f"{result['n_unlabelled']:,} of {len(manifest):,} clips have no label and are not scored")
    if args.json:
        print(json.dumps(result, allow_nan=False))
    else:
        show(result)


def show(result: dict[str, Any]) -> None:
    """Print what `metrics.evaluate` returned, in percent."""
    out = console(stderr=False)
    where = f" of {' + '.join(result['splits'])}" if result.get("splits") else ""
    out.print(
        f"Protocol {result['protocol']}, {result['n_clips']:,} clips{where}: "
        f"{result['n_failed']:,} unreadable, {result['n_missing']:,} not predicted"
    )
    out.print(_overall(result))
    groups = {"Modality": result.get("by_modality", {})}
    if list(result.get("by_category", {})) not in (list(groups["Modality"]), ["fake"]):
        groups["Category"] = result.get("by_category", {}) | result.get("averages", {})
    for heading, rows in groups.items():
        if rows:
            out.print(_breakdown(heading, rows))


def _overall(result: dict[str, Any]) -> Table:
    intervals = result.get("intervals")
    table = _table("Metric", "%", *(["95% interval"] if intervals else []))
    rows = [(title, key, None) for key, title in HEADLINES.items()]
    if result["map"] is not None:
        rows += [(f"{key.upper()}@{at}", key, at) for key in ("ap", "ar") for at in result[key]]
    for title, key, at in rows:
        value, *interval = (part[key][at] if at else part[key] for part in (result, intervals) if part)
        table.add_row(
            title, _percent(value), *(" to ".join(map(_percent, ends or [None])) for ends in interval)
        )
    return table


def _breakdown(heading: str, groups: dict[str, Any]) -> Table:
    keys = [key for key in HEADLINES if any(group.get(key) is not None for group in groups.values())]
    table = _table(heading, "Fakes", *(HEADLINES[key] for key in keys))
    for name, group in groups.items():
        table.add_row(
            tables.printable(name), str(group.get("n_fake", "")), *(_percent(group.get(key)) for key in keys)
        )
    return table


def _table(*headings: str) -> Table:
    table = Table(*headings)
    table.columns[0].overflow = "fold"
    for column in table.columns[1:]:
        column.justify = "right"
    return table


def _percent(value: float | None) -> str:
    return "n/a" if value is None else f"{100 * value:.2f}"


def _with_split(manifest: pl.DataFrame, split: str) -> pl.DataFrame:
    completed = splits.complete(manifest)
    if not (completed["split"] == split).any():
        raise InputError(f"has no {split} split, only {', '.join(completed['split'].unique().sort())}")
    _note(f"the metadata gives no {split} split; using the seeded one that training makes")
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
        _note(f"{ids.null_count():,} predicted names, such as {example}, match no clip and are ignored")
    return predicted.with_columns(ids).drop_nulls("id"), scored


def _note(text: str) -> None:
    print(f"note: {tables.printable(text)}", file=sys.stderr)
