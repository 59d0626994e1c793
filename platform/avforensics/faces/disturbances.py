"""What may befall a real face and look like a forged mouth. Each reaches beyond where a forgery ends."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from avforensics.faces.geometry import Face, Grey, resample

CALM, FROZEN, COVERED, JOLTED, BLURRED, RELIT = range(6)
USUAL_FRAMES = 101  # what is usual is the median of so many
FROZEN_SHARE = 0.25  # of the usual change, in head and mouth alike
COVER_LEVELS, COVER_RATIO = 6.0, 2.0  # in grey levels, and against the upper face: the head may move
COVER_MEMORY = 0.92  # of a change, from one frame to the next: half a second
JOLT_LEVELS, JOLT_RATIO = 1.0, 2.0  # against the usual change
BLURRED_SHARE = 0.65  # of the usual focus
RELIT_SHARE = 0.15  # by which the picture's brightness differs from the usual

SPAN, N_CELLS = 1.5, 15
_Y, _X = ((np.indices((N_CELLS, N_CELLS)) + 0.5) / N_CELLS - 0.5) * SPAN + 0.5  # the face is from 0 to 1
_JAW = (_Y > 0.55) & (_Y < 1.05)
UPPER_FACE = (_Y > 0.05) & (_Y < 0.55) & (abs(_X - 0.5) < 0.55)
MOUTH = (_Y > 0.65) & (_Y < 0.95) & (abs(_X - 0.5) < 0.35)
OUTSIDE = np.maximum(abs(_X - 0.5), abs(_Y - 0.5)) > 0.55  # a generator may redraw all within
WAYS_IN = (_Y > 1.05) & (abs(_X - 0.5) < 0.35), _JAW & (_X < -0.05), _JAW & (_X > 1.05)


def signs(grey: Grey, previous: Grey) -> NDArray[np.int16]:
    """`[H / 2, W / 2, 4]`: the changes in tone and in detail, which shows lettering; motion; focus."""
    tone, before = (pixels[:-1:2, :-1:2].astype(np.int16) for pixels in (grey, previous))
    detail = np.abs(tone - grey[1::2, 1::2]) - np.abs(before - previous[1::2, 1::2])
    change, focus = tone - before, np.zeros_like(tone)
    focus[1:-1] = np.diff(tone, 2, 0).clip(-180, 180) ** 2  # the square must fit
    return np.moveaxis(np.stack([change, detail, np.abs(change), focus]), 0, 2)  # planes resample sooner


class Watch:
    """One face and its surroundings, from its second frame on."""

    def __init__(self) -> None:
        self.recent = np.zeros((N_CELLS, N_CELLS, 2), np.float32)
        # Whether a cover has just come or gone; then motion and focus, of the upper face and outside it.
        self.rows: list[NDArray[np.float32]] = [np.zeros(5, np.float32)]

    def push(self, signs: NDArray[np.int16], face: Face) -> None:
        cells = resample(signs, face.times(0.5).box(SPAN), N_CELLS, N_CELLS)
        self.recent = COVER_MEMORY * self.recent + cells[..., :2]
        means = [cells[region, 2:].mean(0) for region in (UPPER_FACE, OUTSIDE)]
        self.rows.append(np.array([self._is_covered(), *np.ravel(means, "F")], np.float32))

    def _is_covered(self) -> bool:
        """A hand, a microphone or a caption reaches the mouth from outside the face."""
        levels = np.abs(self.recent).max(2)

        def level(region: NDArray[np.bool_]) -> float:
            return float(np.sort(levels[region])[-(region.sum() // 4) :].mean())

        bar = COVER_RATIO * level(UPPER_FACE) + COVER_LEVELS
        return level(MOUTH) > bar and any(level(way) > bar for way in WAYS_IN)


def classify(
    changes: NDArray[np.float64], rows: NDArray[np.float32], lights: NDArray[np.float64]
) -> NDArray[np.int8]:
    """For each frame of a track. `changes` `[T, 2]` are of head and mouth, and `rows` a `Watch`'s."""
    motion, focus, usual_light = rows[:, 1:3].T, rows[:, 3:].T, _usual(lights)
    found = {
        RELIT: np.abs(lights - usual_light) > RELIT_SHARE * usual_light,
        BLURRED: np.logical_and(*(part < BLURRED_SHARE * _usual(part) for part in focus)),
        JOLTED: _lasting(
            np.logical_and(*(part > JOLT_RATIO * _usual(part) + JOLT_LEVELS for part in motion))
        ),
        COVERED: rows[:, 0] > 0,
        FROZEN: _lasting((changes < FROZEN_SHARE * np.median(changes, 0)).all(1)),
    }
    return np.select(list(found.values()), list(found), CALM).astype(np.int8)


def _usual(values: NDArray[np.floating]) -> NDArray[np.floating]:
    return ndimage.median_filter(values, USUAL_FRAMES, mode="mirror")


def _lasting(flags: ArrayLike) -> NDArray[np.bool_]:
    return ndimage.binary_opening(flags, [1, 1])
