"""A trial: one method and seed, taken from prepared clips to predictions and metrics, and saved as a run."""

import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from itertools import chain, islice
from typing import Any

import numpy as np
import polars as pl
import torch

from avforensics import calibration, detections, metrics, outputs, predictions, run_folder, storage
from avforensics.errors import InputError
from avforensics.features.clips import Clips
from avforensics.features.framed import detector_name
from avforensics.keys import digest, key_of
from avforensics.report.tables import write_table
from avforensics.settings import Settings
from avforensics.sources import code_key
from avforensics.training import stages, truth, weights
from avforensics.training.loop import Point, Worker, read_curve
from avforensics.training.stages import Node

HELD_OUT = ("dev", "test")
MAX_CALIBRATION_CLIPS = 20_000  # their frame scores are held at once
RUN_FILES = (
    "metrics.json",
    "split.csv",
    "failed.csv",
    calibration.FILE,
    *(f"{split}/{name}" for split in HELD_OUT for name in predictions.FILES),
)
UNFINISHED = ".unfinished-run"  # marks the files of an interrupted save as ours
LIBRARIES = ("avforensics", "torch", "ray", "av", "numpy", "polars")


@dataclass(frozen=True)
class Prepared:
    """A data set whose features are in the store. Of this, training is handed `clips` alone."""

    manifest: pl.DataFrame
    clips: Clips
    failed: pl.DataFrame  # id, split, error

    def with_truth(self, cache: str, names: Sequence[str], partial: bool) -> "Prepared":
        """With the teacher streams that `truth.wanted_by` names."""
        return replace(self, clips=truth.add(self.clips, self.manifest, cache, names, partial))

    @cached_property
    def training_key(self) -> str:
        return stages.training_key(self.clips)

    @cached_property
    def scoring_key(self) -> str:
        """Of the held-out clips, and of who is in the train split: the calibration looks for strangers."""
        rows = self.manifest.filter(pl.col("split").is_in(HELD_OUT))
        rows = rows.join(self.clips.table.select("id", "key"), "id", "left", maintain_order="left")
        people = self.manifest.filter(split="train").select("identity")
        return digest(rows.write_ndjson() + people.write_csv())


@dataclass(frozen=True)
class Trial:
    name: str
    settings: Settings
    nodes: list[Node]
    folder: str  # of its predictions and metrics, in the cache

    @classmethod
    def plan(cls, name: str, settings: Settings, data: Prepared) -> "Trial":
        options = settings.options
        nodes = stages.plan(
            settings.method, options.seed, data.clips, data.training_key, options.cache, options.init
        )
        for node in nodes:
            stages.training_clips(node.stage, data.clips)
        key = key_of(data.scoring_key, options.protocol, code_key(__name__))
        return cls(name, settings, nodes, storage.join(nodes[-1].folder, f"scored-{key}"))

    def file(self, name: str) -> str:
        return storage.join(self.folder, name)

    def is_done(self) -> bool:
        return storage.exists(self.file("metrics.json"))

    def complete(self, data: Prepared, worker: Worker) -> None:
        """Do whatever is still to be done. The workers share the held-out clips, and each counts once."""
        for node in self.nodes:
            stages.execute(node, data.clips, worker)
        held_out = pl.col("split").is_in(HELD_OUT)
        clips = stages.by_length(self.nodes[-1].view(data.clips.filter(held_out)))
        parts = np.arange(len(clips)) // stages.PART_CLIPS
        is_mine = parts % worker.n_workers == worker.rank
        self._detect(clips.take(is_mine.nonzero()[0]), np.unique(parts[is_mine]), worker)
        worker.barrier()
        if worker.rank == 0:
            found = (part.drop("frame_scores") for part in self._parts())
            table = detections.gather(found, data.failed.filter(held_out)).drop("frame_scores")
            write_table(table, self.file("predictions.parquet"))
            scores = {}
            for split in HELD_OUT:
                if len(listed := data.manifest.filter(split=split)):
                    scored = predictions.as_written(table.join(listed.select("id"), "id", "semi"))
                    scores[split] = metrics.evaluate(
                        scored, listed, self.settings.options.protocol, breakdown=True
                    )
            storage.write_bytes(self.file("metrics.json"), json.dumps(scores, indent=1).encode())

    @torch.inference_mode()
    def _detect(self, clips: Clips, parts: np.ndarray, worker: Worker) -> None:
        """Write the parts that the clips make up. They are the same on any number of workers."""
        model, ids = stages.model_of(self.nodes[-1], worker.device), iter(clips.table["id"])
        samples = worker.samples(clips)
        for part in parts:
            tables = [
                detections.tabulate(list(islice(ids, len(group))), group, model.detect(batch))
                for group, batch in stages.passes(islice(samples, stages.PART_CLIPS), worker.device)
            ]
            write_table(pl.concat(tables), self.file(f"detections/{part:06d}.parquet"))

    def _parts(self) -> Iterator[pl.DataFrame]:
        names = storage.list_files(self.file("detections"))
        return (self._table(f"detections/{name}") for name in names if name.endswith(".parquet"))

    def _table(self, name: str) -> pl.DataFrame:
        return pl.read_parquet(io.BytesIO(storage.read_bytes(self.file(name))))

    def metrics(self) -> dict[str, dict[str, Any]]:
        """By split."""
        return json.loads(storage.read_bytes(self.file("metrics.json")))

    def predictions(self) -> pl.DataFrame:
        """Of every held-out clip, without frame scores."""
        return self._table("predictions.parquet")

    def frame_scores(self, ids: pl.Series) -> pl.DataFrame:
        """`id` and `frame_scores` of some held-out clips."""
        parts = chain([detections.SCHEMA.to_frame()], self._parts())
        return pl.concat(
            p.select("id", "frame_scores").filter(pl.col("id").is_in(ids.implode())) for p in parts
        )

    def node(self, stage_name: str) -> Node:
        return next(node for node in self.nodes if node.stage.name == stage_name)

    def curve(self, stage_name: str) -> list[Point]:
        return read_curve(self.node(stage_name).folder)

    @property
    def identity(self) -> str:
        return self.nodes[-1].folder.rpartition("-")[2]

    def calibration(self, data: Prepared) -> bytes:
        """The content of a run's `calibration.json`. It decodes some clips, so it is made once."""
        if not storage.exists(self.file(calibration.FILE)):
            dev = data.manifest.filter(split="dev")["id"]
            framed = self.frame_scores(dev.sample(min(len(dev), MAX_CALIBRATION_CLIPS), seed=0))
            found = self.predictions().join(framed, "id")
            calibration.save(self.folder, self.settings.extractors, data.manifest, found)
        return storage.read_bytes(self.file(calibration.FILE))

    def check_output(self, folder: str) -> None:
        """Refuse to put this run where another one, or anything else of the user's, would be overwritten."""
        if storage.exists(storage.join(folder, run_folder.DESCRIPTION)):
            if run_folder.describe(folder)["identity"] != self.identity:
                raise InputError(f"{folder} holds another run; choose another output or delete that folder")
        elif not storage.exists(storage.join(folder, UNFINISHED)):
            models = (run_folder.weights_file(folder, node.stage.name) for node in self.nodes)
            curves = (f"curves/{node.stage.name}.csv" for node in self.nodes)
            others = (storage.join(folder, name) for name in (*RUN_FILES, *curves))
            for uri in filter(storage.exists, [*models, *others]):
                raise InputError(f"the run would overwrite {uri}; choose another output")

    def save(self, data: Prepared, folder: str) -> None:
        """Copy out of the cache all that a run holds. An earlier run stays whole until all is written."""
        marker, description = (storage.join(folder, name) for name in (UNFINISHED, run_folder.DESCRIPTION))
        with outputs.replacing(folder, last=run_folder.DESCRIPTION) as staging:
            self._write(data, staging)
            storage.write_bytes(marker, b"")
            if storage.exists(description) and run_folder.describe(folder)["identity"] != self.identity:
                storage.remove(description)  # a study's earlier choice, which must not mix with this one
        storage.remove(marker)

    def _write(self, data: Prepared, folder: str) -> None:
        for node in self.nodes:
            if curve := read_curve(node.folder):
                write_table(pl.DataFrame(curve), storage.join(folder, "curves", f"{node.stage.name}.csv"))
        write_table(data.manifest.select("id", "split"), storage.join(folder, "split.csv"))
        write_table(data.failed, storage.join(folder, "failed.csv"))
        table, scores = self.predictions(), self.metrics()
        for split in scores:
            ids = data.manifest.filter(split=split).select("id")
            predictions.write(table.join(ids, "id", "semi"), storage.join(folder, split))
        storage.write_bytes(storage.join(folder, "metrics.json"), json.dumps(scores, indent=1).encode())
        storage.write_bytes(storage.join(folder, calibration.FILE), self.calibration(data))
        self.save_model(folder)

    def save_model(self, folder: str) -> None:
        """As much of a run as `Run` needs."""
        shapes = {}
        for node in self.nodes:
            name = node.stage.name
            shapes[name] = json.loads(storage.read_bytes(node.file(stages.SHAPES)))
            weights.save(weights.load(node.file(stages.WEIGHTS)), run_folder.weights_file(folder, name))
        for stream in self.settings.extractors:
            source = self.settings.config[stream].get("run")
            if source and storage.exists(storage.join(source, run_folder.DESCRIPTION)):
                run_folder.copy_model(source, run_folder.extractor_run(folder, stream))
        description = {
            "format": run_folder.FORMAT,
            "identity": self.identity,
            "generated_data": self.settings.is_generated,
            "face_detector": detector_name(self.settings.extractors["visual"]),
            "versions": {name: version(name) for name in LIBRARIES},
            "config": self.settings.config,
            "shapes": shapes,
            "started_from": {node.stage.name: node.start.describe() for node in self.nodes},
        }
        content = json.dumps(description, indent=1).encode()
        storage.write_bytes(storage.join(folder, run_folder.DESCRIPTION), content)
