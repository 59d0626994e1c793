"""`avforensics predict`."""

import argparse

import polars as pl

from avforensics import predictions, run_folder, storage
from avforensics.console import counted, say, say_failures
from avforensics.datasets.folder import find_videos, listed_videos
from avforensics.engine.pool import Pool
from avforensics.errors import InputError
from avforensics.report.tables import write_table
from avforensics.startup import importing

NOT_DETAILS = ("segments", "error", "start_frame")


def run(args: argparse.Namespace) -> None:
    folder, output = storage.absolute(args.run), storage.absolute(args.output)
    run_folder.describe(folder)
    storage.require_folder(output)
    videos = listed_videos(args.list, args.paths) if args.list else find_videos(args.paths)
    table = _predict(folder, videos, args.faces, args.address)
    failed = table.select("id", "error").drop_nulls()
    if len(failed) == len(table):
        raise InputError(f"none of {counted(len(table), 'video')} can be read; {': '.join(failed.row(0))}")
    predictions.write(table, output)
    if (details := table.drop(NOT_DETAILS)).width > len(("id", "score")):
        write_table(details.sort("id"), storage.join(output, "details.csv"))
    say_failures(failed.iter_rows())
    say(f"Wrote predictions for {counted(len(table), 'video')}, {len(failed):,} unreadable, to {output}")


def _predict(folder: str, videos: pl.DataFrame, faces: str | None, address: str | None) -> pl.DataFrame:
    with importing():
        from avforensics.run import Run

    model = Run(folder, faces=faces)

    def here(block: pl.DataFrame) -> pl.DataFrame:
        return model.predict(block.select("id", "path").iter_rows(), threads=1).drop("frame_scores")

    with Pool(address) as pool:
        parts, left = pool.head_start(here, videos, "Predicting", model.n_threads)
        if len(left):
            description = storage.join(folder, run_folder.DESCRIPTION)
            pool.require_shared(None, [description, *storage.first_present(left["path"])])
            from avforensics.engine.predict import predict

            parts.append(predict(folder, left, faces))
    return pl.concat(parts, how="diagonal_relaxed")
