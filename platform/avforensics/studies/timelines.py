"""Truth, pseudo labels and predictions of a few forged clips, for a report."""

from collections.abc import Mapping

import polars as pl

from avforensics.report.figures import Timeline, timelines
from avforensics.report.page import Page
from avforensics.timeline import runs, to_seconds
from avforensics.training.trial import Prepared, Trial

N_CLIPS, N_SEGMENTS = 8, 5


def add_timelines(
    page: Page, data: Prepared, trials: Mapping[str, Trial], pseudo_labels_of: Trial | None = None
) -> None:
    """One row per trial, for dev clips drawn at random: not picked for looking good."""
    forged = data.manifest.filter(pl.col("split") == "dev", pl.col("segments").list.len() > 0)
    forged = forged.join(data.clips.table.select("id"), "id", "semi", maintain_order="left")
    if forged.is_empty():
        return
    truth = dict(forged.sample(min(N_CLIPS, len(forged)), seed=0).select("id", "segments").iter_rows())
    clips = data.clips.filter(pl.col("id").is_in(list(truth)))
    rows: dict[str, dict] = {name: {"truth": [[1, *s] for s in segments]} for name, segments in truth.items()}
    if pseudo_labels_of is not None:
        store = pseudo_labels_of.node("pseudo_labels").store("pseudo_labels")
        stored = (
            clips.with_stream("labels", store).select(["labels"]).filter(pl.col("labels.part").is_not_null())
        )
        for name, sample in zip(stored.table["id"], stored.read(), strict=True):
            spans = runs(sample.streams["labels"][:, 0] > 0) + sample.start_frame
            rows[name]["pseudo labels"] = [[1, *segment] for segment in to_seconds(spans)]
    for label, trial in trials.items():
        for name, segments in (
            trial.predictions().filter(pl.col("id").is_in(list(truth))).select("id", "segments").iter_rows()
        ):
            rows[name][label] = segments[:N_SEGMENTS]
    ends = clips.table.select("id", pl.col("start_frame") + pl.col("n_frames")).iter_rows()
    page.heading("Timelines")
    page.figure(
        timelines([Timeline(name, float(to_seconds(end)), rows[name]) for name, end in ends]),
        "Forged dev clips, drawn at random. A prediction is as opaque as it is confident.",
    )
