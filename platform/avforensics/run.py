"""A run: a trained method in a folder of its own, and all that predicting needs. No Ray."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import polars as pl
import torch

from avforensics import detections, storage
from avforensics.config import Config, build
from avforensics.devices import default_device
from avforensics.errors import DecodeError
from avforensics.features.extract import Sample, decode, extract
from avforensics.methods.base import Batch, Detections
from avforensics.methods.frames import along
from avforensics.run_folder import describe, weights_file
from avforensics.settings import extractors_of
from avforensics.threads import ahead
from avforensics.training.batches import collate, grouped
from avforensics.training.stages import emit, for_inference, load_model


class Run:
    def __init__(
        self,
        folder: str | os.PathLike[str],
        device: torch.device | str | None = None,
        faces: str | None = None,
    ) -> None:
        self.folder = storage.absolute(folder)
        self.device = default_device() if device is None else torch.device(device)
        self.description = describe(self.folder)
        self.config: Config = self.description["config"]
        self.extractors = extractors_of(self.config | ({"faces": faces} if faces else {}))
        self.stages = for_inference(build(self.config["method"], "method").stages())
        shapes = self.description["shapes"]
        self.models = {
            stage.name: load_model(
                stage, shapes[stage.name], weights_file(self.folder, stage.name), self.device
            )
            for stage in self.stages
        }

    @property
    def is_heavy(self) -> bool:
        """Whether an extractor runs a network. That keeps the device busy alone, and is loaded once."""
        return any(extractor.heavy for extractor in self.extractors.values())

    def sample(self, path: str, clip_id: str = "") -> Sample:
        """A video's streams, as training saw such streams. Raises `DecodeError`."""
        return extract(self.extractors, decode(self.extractors, path), clip_id, self.device)

    @torch.inference_mode()
    def enrich(self, batch: Batch) -> Batch:
        """The batch with the streams that the stages before the last add, rounded as the store would."""
        for stage in self.stages[:-1]:
            emitted, mask = emit(stage, self.models[stage.name], batch), batch.mask
            added = {name: values.masked_fill(~along(mask, values), 0) for name, values in emitted.items()}
            batch = replace(batch, streams=batch.streams | added)
        return batch

    @torch.inference_mode()
    def detect(self, samples: Sequence[Sample]) -> Detections:
        return self.models[self.stages[-1].name].detect(self.enrich(collate(samples).to(self.device)))

    def score(self, named: Iterable[tuple[str, Sample | DecodeError]]) -> pl.DataFrame:
        """The predictions table for samples that come one at a time with their ids."""
        ids: list[str] = []
        failed = []

        def samples() -> Iterator[Sample]:
            for clip_id, sample in named:
                if isinstance(sample, DecodeError):
                    failed.append((clip_id, str(sample)))
                else:
                    ids.append(clip_id)
                    yield sample

        names = iter(ids)
        tables = [
            detections.tabulate(list(islice(names, len(group))), group, self.detect(group))
            for group in grouped(samples(), self.device)
        ]
        return detections.gather(
            tables, pl.DataFrame(failed, {"id": pl.String, "error": pl.String}, orient="row")
        )

    def predict(self, videos: Iterable[tuple[str, str]], threads: int = 1) -> pl.DataFrame:
        """The predictions table for pairs of id and path. An unreadable video stays in it, with its cause."""

        def attempt(clip_id: str, path: str) -> tuple[str, Sample | DecodeError]:
            try:
                return clip_id, self.sample(path, clip_id)
            except DecodeError as error:
                return clip_id, error

        # A pretrained encoder keeps the device busy on its own, and should be loaded once.
        threads = 1 if any(extractor.heavy for extractor in self.extractors.values()) else min(threads, 16)
        return self.score(ahead(lambda video: attempt(*video), videos, threads))
