"""Train on one data set and test on others, by kind of forgery (supplement A.2). Takes any method."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import polars as pl

from avforensics import detections, metrics
from avforensics.corpus import data_config
from avforensics.engine.lab import Lab
from avforensics.errors import InputError
from avforensics.report.anomaly import bars
from avforensics.run import Run
from avforensics.settings import Settings
from avforensics.studies import results
from avforensics.studies.probing import trained_run
from avforensics.training.loop import Worker
from avforensics.training.stages import by_length
from avforensics.training.trial import Prepared

SOURCE = "source"  # the training set's own test split
SHOWN = ("auc", "clip_ap", "map")


@dataclass(frozen=True)
class CrossDataset:
    targets: tuple[dict[str, Any], ...]  # each: `data`, its settings such as `root`, and optionally a `name`
    split: Literal["train", "dev", "test", "all"] = "test"  # of the targets

    def run(self, lab: Lab) -> None:
        targets: dict[str, Settings] = {}
        for target in self.targets:
            name = str(target.get("name", target.get("data")))
            if name in targets or name == SOURCE:
                raise InputError(f"two data sets are named {name}; give each of study.targets its own name")
            targets[name] = _settings_for(lab.settings, target)
        tested = {SOURCE: (lab.data(), "test")} if "test" in lab.data().manifest["split"] else {}
        for name, settings in targets.items():
            tested[name] = (lab.data(settings), self.split)
            if self.split != "all" and self.split not in lab.data(settings).manifest["split"]:
                raise InputError(f"{name} has no {self.split} split; set study.split")
        folder = trained_run(lab)
        tasks = {name: partial(_test, folder, *where) for name, where in tested.items()}
        found = lab.map(tasks, f"Testing on {len(tasks)} data sets")
        table = pl.DataFrame(
            [{"data": name, **row} for name, rows in found.items() for row in rows], infer_schema_length=None
        )

        page = results.open_page(lab, "Cross-dataset generalization")
        for name in (name for name, settings in targets.items() if settings.is_generated):
            page.notice(f"The data set {name} is generated: drawn faces and synthetic speech.")
        page.figure(
            bars(table["data"] + ": " + table["category"], {"AUC": table["auc"]}),
            f"Each kind of forgery against its set's real clips. {SOURCE} is the training set's test split.",
        )
        shown = results.in_percent(table, ["data", "category", "real", "forged", "unreadable"], SHOWN)
        page.table(shown)
        results.publish(lab, page, table, shown)


def _settings_for(source: Settings, target: dict[str, Any]) -> Settings:
    entry = {key: value for key, value in target.items() if key != "name"}
    data = data_config(entry, source.options.cache, "study.targets")
    return source.vary({"data": data, "also": [], "real": [], "leave_out": []})


def _test(folder: str, data: Prepared, split: str, worker: Worker) -> list[dict[str, Any]]:
    """Rows for all forgeries, each modality and category, and FakeAVCeleb's averages if they apply."""
    wanted = pl.col("split").is_not_null() if split == "all" else pl.col("split") == split
    run, truth = Run(folder, worker.device), data.manifest.filter(wanted)
    clips = by_length(data.clips.filter(wanted))
    scored = run.score(zip(clips.table["id"], worker.samples(clips), strict=True))
    table = detections.gather([scored], data.failed.filter(wanted))
    result = metrics.evaluate(table, truth, run.config["protocol"], breakdown=True)
    overall = {**result, "n_fake": int((truth["label"] == 1).sum())}
    groups = {"all": overall, **result["by_modality"], **result["by_category"], **result["averages"]}
    return [
        {
            "category": category,
            "real": int((truth["label"] == 0).sum()),
            "forged": figures.get("n_fake"),
            "unreadable": figures.get("n_failed"),
            **{name: figures.get(name) for name in SHOWN},
        }
        for category, figures in groups.items()
    ]
