"""Undoing a conversion from 25 to 30 fps.

Such a video repeats one picture in five. Going back by timestamp alone may keep the repeat and drop another
picture, and a model takes the stutter for a forged mouth.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from avforensics.media.clip import Shown

CYCLE_FRAMES = 5
REPEAT = 0.6  # a picture that changes by less than this share of the cycle's usual change


def without_repeats(pictures: Iterable[Shown]) -> Iterator[Shown]:
    """Where one picture of six must go, a repeat goes if there is one. No picture moves by over a frame."""
    cycle: list[Shown] = []
    before = None
    for shown in pictures:
        if shown[1] and sum(count for _, count in cycle) >= CYCLE_FRAMES:
            yield from _thinned(cycle, before)
            before, cycle = cycle[-1][0], []
        cycle.append(shown)
        if len(cycle) > CYCLE_FRAMES + 1:  # another rate after all
            yield from cycle
            before, cycle = shown[0], []
    yield from cycle


def _thinned(cycle: list[Shown], before: NDArray[np.uint8] | None) -> list[Shown]:
    if sorted(count for _, count in cycle) != [0] + [1] * CYCLE_FRAMES:
        return cycle
    pictures = [pixels for pixels, _ in cycle]
    row = pictures if before is None else [before, *pictures]
    steps = np.diff(np.array([pixels[::3, ::3] for pixels in row], np.float32), axis=0)
    changes = np.sqrt(np.square(steps).mean((1, 2, 3)))
    if changes.min() >= REPEAT * np.median(changes):
        return cycle
    repeat = int(changes.argmin()) + (before is None)
    return [(pixels, int(index != repeat)) for index, pixels in enumerate(pictures)]
