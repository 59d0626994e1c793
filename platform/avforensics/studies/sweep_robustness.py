"""How trained runs fare under corruptions (supplement A.6 and A.8). Nothing corrupted is written anywhere."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import polars as pl
from matplotlib.figure import Figure

from avforensics import metrics, predictions, storage
from avforensics.config import refuse_overrides
from avforensics.engine.lab import Lab
from avforensics.errors import DecodeError, InputError
from avforensics.features.extract import Sample, view_for
from avforensics.features.imported import Imported
from avforensics.keys import digest
from avforensics.media.corruptions import VISUAL, Corruption
from avforensics.media.decode import iter_chunks
from avforensics.report.figures import draw_curves, panels
from avforensics.run import Run
from avforensics.studies import results
from avforensics.studies.probing import Subject, trained_run
from avforensics.training.loop import Worker

NOISE, CLEAN = "audio_noise", "none"
BLOCK_CLIPS = 16
OF_TRAINING = ("method", "visual", "audio", "faces", "face_model", "init", "also", "real", "leave_out")


@dataclass(frozen=True)
class SweepRobustness:
    runs: tuple[str, ...]  # none: the lab's own method is trained
    corruptions: tuple[str, ...]
    levels: tuple[int, ...]
    snrs_db: tuple[float, ...]
    split: Literal["dev", "test"] = "test"

    def run(self, lab: Lab) -> None:
        grid = {name: [Corruption(name, level) for level in self.levels] for name in self.corruptions}
        grid[NOISE] = [Corruption(NOISE, snr_db) for snr_db in self.snrs_db]
        if self.runs:
            sizes = [f"profile.{name}" for name in lab.settings.config["profile"]]
            refuse_overrides(
                lab.settings.config, [*OF_TRAINING, "encoder", *sizes], "study.runs are trained already"
            )
        runs = {name: storage.absolute(name) for name in self.runs}
        runs = runs or {type(lab.settings.method).__name__: trained_run(lab)}
        inputs = {name: Run(folder, "cpu").extractors for name, folder in runs.items()}
        if len({view_for(extractors).faces == "track" for extractors in inputs.values()}) > 1:
            raise InputError("runs that crop faces themselves cannot be compared with runs that read crops")
        for name, extractors in inputs.items():
            if any(isinstance(extractor, Imported) for extractor in extractors.values()):
                raise InputError(f"{name} reads imported features, which cannot be made from corrupted clips")
        truth = lab.data().manifest.filter(split=self.split)
        if truth["label"].drop_nulls().n_unique() < 2:
            raise InputError(f"the {self.split} split needs real and forged clips")

        measure = partial(_measure, runs, truth, lab.settings.options.seed, lab.settings.options.protocol)
        tasks = {name: partial(measure, cells) for name, cells in {CLEAN: [None], **grid}.items() if cells}
        table = pl.DataFrame(
            [row for rows in lab.map(tasks, "Corrupting").values() for row in rows], infer_schema_length=None
        )
        clean = table.filter(corruption=CLEAN).select("run", clean_auc="auc")
        table = (
            table.join(clean, "run", "left", maintain_order="left")
            .with_columns(auc_kept=pl.col("auc") / pl.col("clean_auc"))
            .drop("clean_auc")
        )

        columns = ["run", "corruption", "level"][len(runs) == 1 :]
        shown = results.in_percent(table, columns, ["auc", "auc_kept", "map"])
        page = results.open_page(lab, "Robustness to corruptions")
        page.figure(
            _panels(table, list(runs)),
            f"AUC on the {self.split} split, from clean on the left to worst on the right.",
        )
        if names := [name for name in self.corruptions if name in VISUAL]:
            path = lab.data().clips.table.filter(split=self.split)["path"][0]
            page.figure(_sheet(path, names, self.levels), "One frame under each corruption and level.")
        page.table(shown)
        results.publish(lab, page, table, shown)


def _measure(
    runs: dict[str, str],
    truth: pl.DataFrame,
    seed: int,
    protocol: str,
    cells: list[Corruption | None],
    worker: Worker,
) -> list[dict[str, Any]]:
    """One corruption at all its levels. A clip is decoded once, and its untouched stream extracted once."""
    models = {name: Run(folder, worker.device) for name, folder in runs.items()}
    found = defaultdict(list)
    for block in truth.select("id", "path").iter_slices(BLOCK_CLIPS):
        samples: dict[tuple, list[tuple[str, Sample | DecodeError]]] = defaultdict(list)
        for clip_id, path in block.iter_rows():
            made: Mapping[tuple, Sample | DecodeError]
            try:
                made = _corrupted(models, path, cells, int(digest(f"{seed}/{clip_id}"), 16))
            except DecodeError as error:
                made = {(name, cell): error for name in models for cell in cells}
            for key, sample in made.items():
                samples[key].append((clip_id, sample))
        for key, named in samples.items():
            found[key].append(models[key[0]].score(named).select(*predictions.SCHEMA))
    rows = []
    for (name, cell), parts in found.items():
        scores = metrics.evaluate(pl.concat(parts), truth, protocol)
        labels = {
            "run": name,
            "corruption": cell.name if cell else CLEAN,
            "level": cell and float(cell.level),
        }
        rows.append(labels | {key: scores[key] for key in ("auc", "clip_ap", "map", "n_failed")})
    return rows


def _corrupted(
    models: dict[str, Run], path: str, cells: list[Corruption | None], seed: int
) -> dict[tuple, Sample]:
    first = Subject(next(iter(models.values())), path)
    subjects = {
        name: first if run is first.run else Subject(run, path, first.clip) for name, run in models.items()
    }
    clean = {name: subject.sample(first.clip) for name, subject in subjects.items()}
    made = {}
    for cell in cells:
        spoiled = cell.apply(first.clip, seed, first.run.device) if cell else first.clip
        for name, subject in subjects.items():
            made[name, cell] = subject.sample(spoiled, clean[name], cell.stream) if cell else clean[name]
    return made


def _panels(table: pl.DataFrame, runs: list[str]) -> Figure:
    names = [name for name in table["corruption"].unique(maintain_order=True) if name != CLEAN]
    figure, all_axes = panels(len(names), height=2.1, sharey=True)
    for axes, name in zip(all_axes, names, strict=True):
        rows = table.filter(pl.col("corruption").is_in([CLEAN, name])).sort("level", descending=name == NOISE)
        label = "SNR, dB" if name == NOISE else "level"
        wide = rows.with_columns(
            pl.Series(label, [CLEAN if level is None else f"{level:g}" for level in rows["level"]])
        )
        draw_curves(
            axes, wide.pivot("run", index=label, values="auc"), label, {run[-30:]: run for run in runs}
        )
        axes.set_title(name)
    all_axes[0].set_ylabel("AUC")
    all_axes[0].legend()
    return figure


def _sheet(path: str, names: list[str], levels: tuple[int, ...]) -> Figure:
    clip = next(iter_chunks(path, chunk_frames=25))
    figure = Figure((1.15 * len(names), 1.15 * len(levels) + 0.3), layout="constrained")
    for row, level in zip(figure.subplots(len(levels), len(names), squeeze=False), levels, strict=True):
        for axes, name in zip(row, names, strict=True):
            axes.imshow(Corruption(name, level).apply(clip, 0).frames[-1])
            axes.set(xticks=[], yticks=[], title=name if level == levels[0] else None)
        row[0].set_ylabel(f"level {level}")
    return figure
