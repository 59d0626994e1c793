"""Training on a window of a long clip, chosen so that the clip's label still holds for it."""

from collections.abc import Callable, Sequence

import numpy as np

from avforensics.features.extract import Sample
from avforensics.methods.base import Schedule

Judge = Callable[[Sequence[Sample]], np.ndarray]  # how forged each sample looks to the model
# A window is some times the median clip, so that ordinary clips stay whole and one long clip pads no batch.
TIMES_MEDIAN = 4
MIN_FRAMES, MAX_FRAMES = 250, 800  # 32 s is the longest clip of the published corpora


def size_for(schedule: Schedule, lengths: np.ndarray) -> int:
    if schedule.batch_frames:
        return max(schedule.batch_frames // schedule.batch_size, 1)
    return int(np.clip(TIMES_MEDIAN * np.median(lengths), MIN_FRAMES, MAX_FRAMES))


def cut(sample: Sample, start: int, size: int) -> Sample:
    return Sample({name: values[start : start + size] for name, values in sample.streams.items()})


def anywhere(sample: Sample, size: int, draw: float) -> Sample:
    room = max(sample.n_frames - size, 0)
    return cut(sample, min(int(draw * (room + 1)), room), size)


def on_forgery(sample: Sample, size: int, draw: float, teachers: Sequence[str], judge: Judge) -> Sample:
    """A window that a teacher stream marks, or else the one that the model finds most forged.

    The latter is multiple-instance learning: a clip label only says that some window is forged.
    """
    room = sample.n_frames - size
    for name in teachers:
        marked = np.flatnonzero(sample.streams[name].reshape(sample.n_frames, -1).any(1))
        if 0 < len(marked) < sample.n_frames:
            which, place = divmod(float(draw) * len(marked), 1)
            start = marked[int(which)] - int((0.25 + place / 2) * size)  # in the window's middle half
            return cut(sample, int(np.clip(start, 0, room)), size)
    # Half-overlapping, so that a short forgery lies whole in one, and shifted anew each epoch.
    hop = max(size // 2, 1)
    starts = np.unique([0, *range(int(draw * hop), room, hop), room])
    candidates = [cut(sample, start, size) for start in starts]
    return candidates[int(judge(candidates).argmax())]
