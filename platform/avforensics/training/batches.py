"""Clips to padded batches, in an order that depends on the seed alone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice

import numpy as np
import torch

from avforensics.features.clips import Clips
from avforensics.features.extract import CPU, Sample
from avforensics.methods.base import N_DRAWS, Batch, Schedule, Shapes
from avforensics.threads import ahead
from avforensics.training import windows

Reader = Callable[[Clips], Iterator[Sample]]  # gives the clips in order
HELD_BYTES = 1 << 30  # by default, a training set up to this size is read once and kept
BUCKET_BATCHES = 32  # this many batches' clips are sorted by length together
# Of one batch without gradient. A CPU is over twice as fast while the activations fit its cache.
PASS_FRAMES, PASS_BYTES = {"cpu": 640, "cuda": 65536}, 256 << 20
BATCHES_AHEAD = {"cuda": 3}  # a CPU has no idle time to hide the work in


def collate(samples: Sequence[Sample], pin: bool = False, n_frames: int = 0) -> Batch:
    """Padded to the longest sample, or to `n_frames` if that is more."""
    lengths = [sample.n_frames for sample in samples]
    n_frames = max(n_frames, *lengths)
    streams = {}
    for name, first in samples[0].streams.items():
        dtype = getattr(torch, first.dtype.name)
        streams[name] = torch.empty(len(samples), n_frames, *first.shape[1:], dtype=dtype, pin_memory=pin)
        for row, sample in zip(streams[name].numpy(), samples, strict=True):
            row[: sample.n_frames], row[sample.n_frames :] = sample.streams[name], 0
    return Batch(streams, torch.tensor(lengths))


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def collate_on(device: torch.device, samples: Sequence[Sample], n_frames: int = 0) -> Batch:
    """A GPU gets the batch from pinned memory, on a stream beside the one that it computes on."""
    if device.type != "cuda":
        return collate(samples, False, n_frames).to(device)
    with torch.cuda.device(device), torch.cuda.stream(_copy_stream(device)):
        batch = collate(samples, True, n_frames).to(device)
        _copy_stream(device).synchronize()
    for tensor in (batch.lengths, *batch.streams.values()):
        tensor.record_stream(torch.cuda.default_stream(device))
    return batch


def grouped(samples: Iterable[Sample], device: torch.device) -> Iterator[list[Sample]]:
    """Consecutive samples in groups that are small enough, padding included, for one pass."""
    group: list[Sample] = []
    longest = 0
    for sample in samples:
        limit = min(PASS_FRAMES.get(device.type, PASS_FRAMES["cpu"]), PASS_BYTES // frame_bytes(sample))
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


def is_small(clips: Clips, limit_bytes: int) -> bool:
    n_frames = clips.table["n_frames"].to_numpy().sum(dtype=np.int64)
    return not n_frames or frame_bytes(next(clips.take([0]).read())) * n_frames <= limit_bytes


def epoch_plan(lengths: np.ndarray, batch_size: int, seed: int, epoch: int) -> np.ndarray:
    """`[steps, batch_size]` rows. Every clip comes once, a few twice to fill the last batch."""
    rng = np.random.default_rng([seed, epoch])
    order = np.resize(rng.permutation(len(lengths)), -(-len(lengths) // batch_size) * batch_size)
    # Classes a tenth of an octave wide: exact lengths would put each forged clip beside its real twin.
    size_class = (np.log2(lengths[order]) * 10 + rng.random(len(order))).astype(int)
    bucket = np.arange(len(order)) // (BUCKET_BATCHES * batch_size)
    return rng.permutation(order[np.lexsort((size_class, bucket))].reshape(-1, batch_size))


def _undecided(samples: Sequence[Sample]) -> np.ndarray:
    return np.zeros(len(samples))


class Feed:
    """One worker's share of every training batch. The global batch is the same on any number of workers."""

    def __init__(
        self,
        clips: Clips,
        schedule: Schedule,
        seed: int,
        read: Reader,
        rank: int = 0,
        n_workers: int = 1,
        held_bytes: int = HELD_BYTES,
        teachers: Sequence[str] = (),
    ) -> None:
        self.clips, self.schedule, self.seed, self.read = clips, schedule, seed, read
        self.share = slice(rank, None, n_workers)
        self.lengths = clips.table["n_frames"].to_numpy()
        self.labels = torch.from_numpy(clips.table["label"].to_numpy().astype(np.float32))
        self.window, self.teachers = windows.size_for(schedule, self.lengths), teachers
        self.epoch_steps = -(-len(clips) // schedule.batch_size)
        self.n_steps = max(round(schedule.epochs * self.epoch_steps), 1)
        self.held = None
        if is_small(clips, held_bytes):  # copies, which leave Ray's object store free
            self.held = [Sample({name: v.copy() for name, v in s.streams.items()}) for s in read(clips)]

    def plan(self, epoch: int) -> np.ndarray:
        rows = np.arange(len(self.lengths))
        if epoch < round(self.schedule.real_first * self.schedule.epochs):
            rows = np.resize(np.flatnonzero(self.labels == 0), len(rows))
        lengths = self.lengths[rows].clip(max=self.window)
        return rows[epoch_plan(lengths, self.schedule.batch_size, self.seed, epoch)]

    def ids(self, step: int) -> list[str]:
        epoch, within = divmod(step, self.epoch_steps)
        return self.clips.table["id"][self.plan(epoch)[within]].to_list()

    def batches(
        self, step: int = 0, device: torch.device = CPU, judge: windows.Judge = _undecided
    ) -> Iterator[Batch]:
        """From `step` to the end, with their streams on the device."""

        def prepare(parts: tuple[int, np.ndarray, list[Sample]]) -> Batch | Callable[[], Batch]:
            # The judge is the model in training, so a batch that needs it cannot be made ahead of its step.
            make = partial(self._batch, device, judge, *parts)
            return make if (self.lengths[parts[1]] > self.window).any() else make()

        made = ahead(prepare, self._steps(step), BATCHES_AHEAD.get(device.type, 0))
        return (batch if isinstance(batch, Batch) else batch() for batch in made)

    def _steps(self, step: int) -> Iterator[tuple[int, np.ndarray, list[Sample]]]:
        """Each step's number, the rows of its global batch, and this worker's samples."""
        while step < self.n_steps:
            epoch, within = divmod(step, self.epoch_steps)
            plan = self.plan(epoch)[within : within + self.n_steps - step]
            order = plan[:, self.share].ravel()
            samples = (
                self.read(self.clips.take(order)) if self.held is None else map(self.held.__getitem__, order)
            )
            for rows in plan:
                yield step, rows, list(islice(samples, len(rows[self.share])))
                step += 1
            next(samples, None)  # lets a stream come to its own end

    def _batch(
        self, device: torch.device, judge: windows.Judge, step: int, rows: np.ndarray, samples: list[Sample]
    ) -> Batch:
        rng = np.random.default_rng([self.seed, step // self.epoch_steps, step])
        draws = rng.random((len(rows), N_DRAWS + 1), np.float32)[self.share]
        # Batch normalisation sees the padding, so every share is padded as the global batch would be.
        n_frames = min(self.schedule.crop_frames or self.window, self.window, int(self.lengths[rows].max()))
        labels, excerpts = self.labels[rows[self.share]], []
        for sample, label, draw in zip(samples, labels.tolist(), draws[:, -1], strict=True):
            if label and sample.n_frames > self.window:
                sample = windows.on_forgery(sample, self.window, draw, self.teachers, judge)
            excerpts.append(windows.anywhere(sample, n_frames, draw))
        batch = collate_on(device, excerpts, n_frames)
        return replace(batch, labels=labels, draws=torch.from_numpy(draws[:, :-1]))
