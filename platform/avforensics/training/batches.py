"""Clips to padded batches, in an order that depends on the seed alone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import torch

from avforensics.features.clips import Clips
from avforensics.features.extract import Sample
from avforensics.methods.base import N_DRAWS, Batch, Schedule, Shapes

Reader = Callable[[Clips], Iterator[Sample]]  # gives the clips in order
MAX_HELD_BYTES = 1 << 30  # a training set up to this size is read once and kept
BUCKET_BATCHES = 32  # this many batches' clips are sorted by length together
PASS_FRAMES, PASS_BYTES = {"cpu": 2400, "cuda": 65536}, 256 << 20  # of one batch without gradient


def collate(samples: Sequence[Sample], pin: bool = False) -> Batch:
    lengths = [sample.n_frames for sample in samples]
    streams = {}
    for name, first in samples[0].streams.items():
        dtype = getattr(torch, first.dtype.name)
        streams[name] = torch.empty(len(samples), max(lengths), *first.shape[1:], dtype=dtype, pin_memory=pin)
        for row, sample in zip(streams[name].numpy(), samples, strict=True):
            row[: sample.n_frames], row[sample.n_frames :] = sample.streams[name], 0
    return Batch(streams, torch.tensor(lengths))


def grouped(samples: Iterable[Sample], device: torch.device) -> Iterator[list[Sample]]:
    """Consecutive samples in groups that are small enough, padding included, for one pass."""
    group: list[Sample] = []
    longest = 0
    for sample in samples:
        limit = min(PASS_FRAMES.get(device.type, 2400), PASS_BYTES // frame_bytes(sample))
        if group and max(longest, sample.n_frames) * (len(group) + 1) > limit:
            yield group
            group, longest = [], 0
        group.append(sample)
        longest = max(longest, sample.n_frames)
    if group:
        yield group


def frame_bytes(sample: Sample) -> int:
    return sum(values[:1].nbytes for values in sample.streams.values())


def shapes_of(clips: Clips) -> Shapes:
    return {name: values.shape[1:] for name, values in next(clips.take([0]).read()).streams.items()}


def is_small(clips: Clips) -> bool:
    return (
        frame_bytes(next(clips.take([0]).read())) * clips.table["n_frames"].to_numpy().sum(dtype=np.int64)
        <= MAX_HELD_BYTES
    )


def epoch_plan(lengths: np.ndarray, batch_size: int, seed: int, epoch: int) -> np.ndarray:
    """`[steps, batch_size]` rows. Every clip comes once, a few twice to fill the last batch."""
    rng = np.random.default_rng([seed, epoch])
    order = np.resize(rng.permutation(len(lengths)), -(-len(lengths) // batch_size) * batch_size)
    # Classes a tenth of an octave wide: exact lengths would put each forged clip beside its real twin.
    size_class = (np.log2(lengths[order]) * 10 + rng.random(len(order))).astype(int)
    bucket = np.arange(len(order)) // (BUCKET_BATCHES * batch_size)
    return rng.permutation(order[np.lexsort((size_class, bucket))].reshape(-1, batch_size))


class Feed:
    """One worker's share of every training batch. The global batch is the same on any number of workers."""

    def __init__(
        self, clips: Clips, schedule: Schedule, seed: int, read: Reader, rank: int = 0, n_workers: int = 1
    ) -> None:
        self.clips, self.schedule, self.seed, self.read = clips, schedule, seed, read
        self.share = slice(rank, None, n_workers)
        self.lengths = clips.table["n_frames"].to_numpy()
        self.labels = torch.from_numpy(clips.table["label"].to_numpy().astype(np.float32))
        self.epoch_steps = -(-len(clips) // schedule.batch_size)
        self.n_steps = max(round(schedule.epochs * self.epoch_steps), 1)
        self.held = list(read(clips)) if is_small(clips) else None

    def plan(self, epoch: int) -> np.ndarray:
        return epoch_plan(self.lengths, self.schedule.batch_size, self.seed, epoch)

    def ids(self, step: int) -> list[str]:
        epoch, within = divmod(step, self.epoch_steps)
        return self.clips.table["id"][self.plan(epoch)[within]].to_list()

    def batches(self, step: int = 0, pin: bool = False) -> Iterator[Batch]:
        """From `step` to the end."""
        while step < self.n_steps:
            epoch, within = divmod(step, self.epoch_steps)
            plan = self.plan(epoch)[within : within + self.n_steps - step, self.share]
            order = plan.ravel()
            samples = (
                self.read(self.clips.take(order)) if self.held is None else map(self.held.__getitem__, order)
            )
            for rows in plan:
                rng = np.random.default_rng([self.seed, epoch, step])
                draws = rng.random((self.schedule.batch_size, N_DRAWS + 1), np.float32)[self.share]
                batch = collate(list(map(self._excerpt, islice(samples, len(rows)), draws[:, -1])), pin)
                yield Batch(batch.streams, batch.lengths, self.labels[rows], torch.from_numpy(draws[:, :-1]))
                step += 1

    def _excerpt(self, sample: Sample, draw: float) -> Sample:
        size = min(self.schedule.crop_frames or sample.n_frames, sample.n_frames)
        start = min(int(draw * (sample.n_frames - size + 1)), sample.n_frames - size)
        return Sample({name: values[start : start + size] for name, values in sample.streams.items()})
