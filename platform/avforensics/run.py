"""A run: a trained method in a folder of its own, and all that predicting needs. No Ray."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import polars as pl
import torch

from avforensics import detections, predictions, storage
from avforensics.config import Config, build
from avforensics.devices import default_device
from avforensics.errors import DecodeError, InputError, first_line
from avforensics.faces.models import of_run
from avforensics.features.extract import Sample, decode, extract
from avforensics.methods.base import STREAMS, Batch, Detections
from avforensics.nn.frames import along
from avforensics.run_folder import DESCRIPTION, describe, extractor_run, weights_file
from avforensics.settings import extractors_of
from avforensics.threads import ahead, sharing_cores, usable_threads
from avforensics.training.batches import collate, grouped
from avforensics.training.stages import emit, for_inference, load_model

BLOCK_VIDEOS = 32
Path = str | os.PathLike[str]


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
        uri = storage.join(self.folder, DESCRIPTION)
        try:
            self._load(faces)
        except InputError as error:
            raise InputError(str(error) if self.folder in str(error) else f"{uri}: {error}") from error
        except (KeyError, TypeError, ValueError, AttributeError, IndexError, NotImplementedError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
            raise InputError(f"{uri} is damaged: {cause}") from error

    def _load(self, faces: str | None) -> None:
        changes: Config = {"face_model": of_run(self.description)} | ({"faces": faces} if faces else {})
        for stream in STREAMS:
            if "run" in self.config[stream] and storage.exists(copy := extractor_run(self.folder, stream)):
                changes[stream] = self.config[stream] | {"run": copy}
        self.extractors = extractors_of(self.config | changes)
        parts = [build((self.config | changes)[group], group) for group in ("method", *STREAMS)]
        self.classes = [type(part) for part in parts]
        self.stages = for_inference(parts[0].stages())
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

        def tabulate(group_ids: list[str], group: list[Sample]) -> list[pl.DataFrame]:
            try:
                table = detections.tabulate(group_ids, group, self.detect(group))
                predictions.conform(table)
                return [table]
            except (InputError, RuntimeError, MemoryError) as error:  # torch reports a full memory as either
                if len(group) == 1:
                    failed.append((group_ids[0], f"cannot be scored: {first_line(error)}"))
                    return []
            return [
                t for one_id, one in zip(group_ids, group, strict=True) for t in tabulate([one_id], [one])
            ]

        groups = grouped(samples(), self.device)
        tables = [table for group in groups for table in tabulate(list(islice(names, len(group))), group)]
        return detections.gather(
            tables, pl.DataFrame(failed, {"id": pl.String, "error": pl.String}, orient="row")
        )

    def predict(
        self, videos: Path | Iterable[Path | tuple[str, Path]], threads: int | None = None
    ) -> pl.DataFrame:
        """The predictions table for paths, or pairs of id and path. An unreadable video gets its cause.

        By default it takes a thread for each core.
        """
        pairs = [_named(video) for video in ([videos] if isinstance(videos, str | os.PathLike) else videos)]
        n_threads = max(min(threads or self.n_threads, len(pairs)), 1)
        if n_threads == 1:
            return self.score((clip_id, self._attempt(path, clip_id)) for clip_id, path in pairs)
        size = min(-(-len(pairs) // n_threads), BLOCK_VIDEOS)
        blocks = (pairs[start : start + size] for start in range(0, len(pairs), size))
        with sharing_cores(n_threads):
            tables = list(ahead(partial(self.predict, threads=1), blocks, n_threads))
        return pl.concat(tables, how="diagonal_relaxed").sort("id")

    def _attempt(self, path: str, clip_id: str) -> Sample | DecodeError:
        try:
            return self.sample(path, clip_id)
        except DecodeError as error:
            return error
        except InputError:  # of the run, and so the same for every video
            raise
        except Exception as error:  # whatever else one file provokes must not cost the others
            return DecodeError(f"cannot be read: {type(error).__name__}: {first_line(error)}")


def _named(video: Path | tuple[str, Path]) -> tuple[str, str]:
    match video:
        case str() | os.PathLike():
            return storage.spelled_out(os.fspath(video)), os.fspath(video)
        case (str() as name, str() | os.PathLike() as path):
            return name, os.fspath(path)
    raise InputError(f"expected a video's path, or a pair of its name and its path, not {video!r}")
