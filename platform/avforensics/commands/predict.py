"""`avforensics predict`."""

import argparse
import os

import polars as pl

from avforensics import detections, predictions, storage, tables
from avforensics.console import progress, say
from avforensics.datasets.folder import find_videos
from avforensics.errors import InputError
from avforensics.report.tables import write_table
from avforensics.run import Run

RAY_FROM_VIDEOS = 2000  # fewer are done sooner by this process's threads
BLOCK_VIDEOS = 64


def run(args: argparse.Namespace) -> None:
    videos = _listed(args.list, args.paths) if args.list else find_videos(args.paths)
    model, output = Run(args.run, faces=args.faces), storage.absolute(args.output)
    if storage.info(output).is_file:
        raise InputError(f"{args.output} is a file, not a folder")
    if args.address or os.environ.get("RAY_ADDRESS") or len(videos) >= RAY_FROM_VIDEOS:
        from avforensics.engine.predict import predict

        table = predict(model.folder, videos, args.address, args.faces)
    else:
        parts = []
        with progress("Predicting", len(videos)) as update:
            for block in videos.select("id", "path").iter_slices(BLOCK_VIDEOS):
                parts.append(model.predict(block.iter_rows(), os.cpu_count() or 1))
                update(sum(map(len, parts)), "")
        table = pl.concat(parts, how="diagonal_relaxed")
    failed = table.select("id", "error").drop_nulls()
    if len(failed) == len(table):
        raise InputError(f"none of the {len(table):,} videos can be read; {': '.join(failed.row(0))}")
    predictions.write(table, output)
    if extras := [name for name in table.columns if name not in detections.SCHEMA]:
        write_table(table.select("id", "score", *extras).sort("id"), storage.join(output, "details.csv"))
    for clip_id, error in failed.head(5).iter_rows():
        say(f"  {clip_id}: {error}")
    say(f"Wrote predictions for {len(table):,} videos, {len(failed):,} of them unreadable, to {output}")


def _listed(uri: str, paths: list[str]) -> pl.DataFrame:
    if len(paths) != 1 or not storage.is_dir(folder := storage.absolute(paths[0])):
        raise InputError("--list needs exactly one PATH: the folder that its names are relative to")
    names = tables.read_lines(storage.absolute(uri)).unique(maintain_order=True)
    if names.is_empty():
        raise InputError(f"{uri} lists no video")
    return pl.DataFrame({"id": names, "path": [storage.join(folder, name) for name in names]})
