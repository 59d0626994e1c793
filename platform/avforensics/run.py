"""A run: a trained method in a folder of its own, and all that predicting needs. No Ray."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import polars as pl
import torch

from avforensics import detections, storage
from avforensics.config import Config, build
from avforensics.devices import default_device
from avforensics.errors import DecodeError
from avforensics.faces.models import of_run
from avforensics.features.extract import Sample, decode, extract
from avforensics.methods.base import STREAMS, Batch, Detections
from avforensics.methods.frames import along
from avforensics.run_folder import describe, extractor_run, weights_file
from avforensics.settings import extractors_of
from avforensics.threads import ahead, sharing_cores, usable_threads
from avforensics.training.batches import collate, grouped
from avforensics.training.stages import emit, for_inference, load_model

BLOCK_VIDEOS = 32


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
        changes: Config = {"face_model": of_run(self.description)} | ({"faces": faces} if faces else {})
        for stream in STREAMS:
            if "run" in self.config[stream] and storage.exists(copy := extractor_run(self.folder, stream)):
                changes[stream] = self.config[stream] | {"run": copy}
        self.extractors = extractors_of(self.config | changes)
        self.stages = for_inference(build(self.config["method"], "method").stages())
        shapes = self.description["shapes"]
        self.models = {
            stage.name: load_model(
                stage, shapes[stage.name], weights_file(self.folder, stage.name), self.device
            )
            for stage in self.stages
        }

    @property
    def n_threads(self) -> int:
        """How many videos to work on at once. An extractor's network keeps the device busy with one."""
        return 1 if any(extractor.heavy for extractor in self.extractors.values()) else usable_threads()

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

    def predict(self, videos: Iterable[tuple[str, str]], threads: int | None = None) -> pl.DataFrame:
        """The predictions table for pairs of id and path. An unreadable video stays in it, with its cause.

        By default it takes a thread for each core.
        """
        videos = list(videos)
        n_threads = max(min(threads or self.n_threads, len(videos)), 1)
        if n_threads == 1:
            return self.score((clip_id, self._attempt(path, clip_id)) for clip_id, path in videos)
        size = min(-(-len(videos) // n_threads), BLOCK_VIDEOS)
        blocks = (videos[start : start + size] for start in range(0, len(videos), size))
        with sharing_cores(n_threads):
            tables = list(ahead(partial(self.predict, threads=1), blocks, n_threads))
        return pl.concat(tables, how="diagonal_relaxed").sort("id")

    def _attempt(self, path: str, clip_id: str) -> Sample | DecodeError:
        try:
            return self.sample(os.fspath(path), clip_id)
        except DecodeError as error:
            return error
