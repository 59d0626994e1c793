"""Transfer: kinds of edit that training never saw, scored on dev and test pooled."""

import tempfile
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from avforensics import metrics, predictions
from avforensics.datasets.manifest import conform
from avforensics.engine.lab import Lab
from avforensics.errors import InputError
from avforensics.media.clip import Clip
from avforensics.media.decode import read_clip
from avforensics.media.edits import AUDIO_METHODS, VIDEO_METHODS, EditMix, apply_edits, draw_edits
from avforensics.media.encode import write_clip
from avforensics.methods.fused import Fused
from avforensics.run import Run
from avforensics.studies import results
from avforensics.studies.probing import Subject, saved_run
from avforensics.training.loop import Worker
from avforensics.training.trial import HELD_OUT

CLIPS_PER_TASK, N_SEGMENTS, N_BOOTSTRAP = 25, 20, 200
USUAL_HELD_OUT = ("griffin", "video")  # as far as the data set has them


@dataclass(frozen=True)
class UnseenEdits:
    # Words of the data set's categories; a second model trains without them all. None: `USUAL_HELD_OUT`.
    held_out: tuple[str, ...] | None
    without: tuple[str, ...]  # recipes of `fused` that resemble those, and go with them
    forged: tuple[str, ...]  # kinds that `forge` adds, as `audio:buzz`, `video:paste` or both joined by `+`
    max_clips: int = 300  # real clips to forge

    def run(self, lab: Lab) -> None:
        mixes = {kind: _mix(kind) for kind in self.forged}
        categories, held_out = lab.data().manifest["category"], self.held_out
        if held_out is None:
            held_out = tuple(word for word in USUAL_HELD_OUT if categories.str.contains(word).any())
        fewer: dict[str, Any] = {"leave_out": [*lab.settings.options.leave_out, *held_out]}
        if isinstance(lab.settings.method, Fused):
            fewer["method.edits.without"] = [*lab.settings.method.edits.without, *self.without]
        planned = [lab.plan("all kinds"), *([lab.plan("some kinds", fewer)] if held_out else [])]
        trials = {trial.name: trial for trial in lab.complete(planned)}
        manifest, protocol = lab.data().manifest, lab.settings.options.protocol
        pooled, rows = manifest.filter(pl.col("split").is_in(HELD_OUT)), []
        for word in held_out:
            # Clips that also bear a kind seen in training would be found by that.
            parts = pl.col("category").str.split("+").list.eval(pl.element().str.contains(word, literal=True))
            truth = pooled.filter((pl.col("label") == 0) | parts.list.all())
            for name, trial in trials.items():
                seen = "seen" if name == "all kinds" else "left out"
                rows.append(
                    {"edit": word, "in_training": seen, **_figures(trial.predictions(), truth, protocol)}
                )
        if mixes and "all kinds" in trials:
            made = self._forge_and_score(lab, saved_run(trials["all kinds"]), pooled, mixes)
            found = predictions.conform(made.select("id", "score", segments="proposals"))
            truth = conform(
                made.select("id", "category", "segments", path="id", label=pl.col("category") != "real")
            )
            for kind in mixes:
                some = truth.filter(pl.col("category").is_in(["real", kind]))
                rows.append({"edit": kind, "in_training": "made here", **_figures(found, some, protocol)})

        table = pl.DataFrame(rows, infer_schema_length=None)
        shown = results.in_percent(
            table, ["edit", "in_training", "forged_clips"], ["map", "map_low", "map_high", "auc"]
        )
        page = results.open_page(lab, "Edits that training never saw")
        page.table(shown)
        page.text("A row is that kind's forged clips against all real ones, with a 95% bootstrap interval.")
        results.publish(lab, page, table, shown)

    def _forge_and_score(
        self, lab: Lab, folder: str, pooled: pl.DataFrame, mixes: dict[str, EditMix]
    ) -> pl.DataFrame:
        real = pooled.filter(label=0).join(lab.data().failed, "id", "anti", maintain_order="left")
        donor = pl.when(pl.col("identity").is_not_null()).then(pl.col("path").shift().over("identity"))
        real = real.select("path", donor=donor).with_row_index("number")
        real = real.sample(min(len(real), self.max_clips), seed=0, shuffle=True)
        tasks = {
            f"part-{i}": partial(_score_edits, folder, part, mixes, lab.settings.options.seed)
            for i, part in enumerate(real.iter_slices(CLIPS_PER_TASK))
        }
        rows = [row for part in lab.map(tasks, f"Forging {len(real)} clips").values() for row in part]
        if not rows:
            raise InputError("dev and test have no real clip that can be edited")
        return pl.DataFrame(rows, infer_schema_length=None)


def _mix(kind: str) -> EditMix:
    recipes = dict(part.partition(":")[::2] for part in kind.split("+"))
    if not recipes.keys() <= {"audio", "video"}:
        raise InputError(
            f"study.forged: expected audio:RECIPE, video:RECIPE or both joined by +, not {kind!r}"
        )
    modality = "both" if len(recipes) == 2 else next(iter(recipes))
    return EditMix(
        ["replace"],
        [modality],
        [recipes.get("audio", AUDIO_METHODS[0])],
        [recipes.get("video", VIDEO_METHODS[0])],
    )


def _score_edits(
    folder: str, clips: pl.DataFrame, mixes: dict[str, EditMix], seed: int, worker: Worker
) -> list[dict]:
    run, rows = Run(folder, worker.device), []
    with tempfile.TemporaryDirectory() as scratch:

        def score(number: int, category: str, clip: Clip, segments: list) -> dict:
            write_clip(file := f"{scratch}/clip.mp4", clip)  # real and forged go through the same encoder
            found = run.score([("", subject.sample(read_clip(file)))]).row(0, named=True)
            labels = {"id": f"{number}/{category}", "category": category, "segments": segments}
            return labels | {"score": found["score"], "proposals": found["segments"][:N_SEGMENTS]}

        for number, path, donor_path in clips.iter_rows():
            subject = Subject(run, path)
            clip, mouth = subject.clip, subject.mouth()
            donor = subject.read(donor_path) if donor_path else None
            donor = donor if donor and donor.frames.shape[1:] == clip.frames.shape[1:] else None
            rows.append(score(number, "real", clip, []))
            for (kind, mix), draw in zip(
                mixes.items(),
                np.random.default_rng([seed, number]).integers(2**62, size=len(mixes)).tolist(),
                strict=True,
            ):
                try:
                    forgery = apply_edits(clip, draw_edits(clip, mix, draw), draw + 1, donor, mouth)
                except InputError:  # too short, or silent; `forged_clips` shows how many remain
                    continue
                rows.append(score(number, kind, forgery.clip, forgery.segments))
    return rows


def _figures(found: pl.DataFrame, truth: pl.DataFrame, protocol: str) -> dict[str, Any]:
    scores = metrics.evaluate(found, truth, protocol, N_BOOTSTRAP)
    low, high = scores["intervals"].get("map") or (None, None)
    return {
        "forged_clips": truth["label"].sum(),
        "map": scores["map"],
        "map_low": low,
        "map_high": high,
        "auc": scores["auc"],
    }
