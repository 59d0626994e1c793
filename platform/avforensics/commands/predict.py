"""`avforensics predict`."""

import argparse

import polars as pl

from avforensics import outputs, predictions, run_folder, storage
from avforensics.console import counted, say, say_failures
from avforensics.datasets.folder import find_videos, listed_videos
from avforensics.engine.pool import Pool
from avforensics.errors import InputError
from avforensics.report.tables import write_table
from avforensics.startup import importing

DETAILS, NOT_DETAILS = "details.csv", ("segments", "error", "start_frame")
FILES = (*predictions.FILES, DETAILS)


def run(args: argparse.Namespace) -> None:
    folder, output = storage.absolute(args.run), storage.absolute(args.output)
    description = run_folder.describe(folder)
    storage.require_folder(output)
    outputs.check(output, FILES)
    videos = listed_videos(args.list, args.paths) if args.list else find_videos(args.paths)
    with outputs.claimed(output):
        table = _predict(folder, videos, args.faces, args.address)
        failed = table.select("id", "error").drop_nulls()
        if len(failed) == len(table):
            raise InputError(
                f"none of {counted(len(table), 'video')} can be read; {': '.join(failed.row(0))}"
            )
        with outputs.writing(output, FILES) as staging:
            predictions.write(table, staging)
            if (details := table.drop(NOT_DETAILS)).width > len(("id", "score")):
                write_table(details.sort("id"), storage.join(staging, DETAILS))
    say_failures(failed.iter_rows())
    say(f"Wrote predictions for {counted(len(table), 'video')}, {len(failed):,} unreadable, to {output}")
    if description["generated_data"]:
        say("This model was trained on generated clips, so its scores say nothing about real deepfakes.")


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

            parts.append(predict(folder, left, faces, model.classes))
    return pl.concat(parts, how="diagonal_relaxed")
