"""What may befall a real face and look like a forged mouth. Each reaches beyond where a forgery ends."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from avforensics.media.faces import Face, Grey, resample

CALM, FROZEN, COVERED, RELIT = range(4)
FROZEN_SHARE = 0.25  # of the usual change, in head and mouth alike, twice in a row
RELIT_SHARE, LIGHT_FRAMES = 0.15, 101  # by which the picture's brightness differs from that of so many frames
COVER_LEVELS, COVER_RATIO = (
    6.0,
    2.0,
)  # in grey levels, and against the upper face: the head may move
MEMORY = 0.92  # of a change, from one frame to the next: half a second

SPAN, N_CELLS = 1.5, 15
_Y, _X = ((np.indices((N_CELLS, N_CELLS)) + 0.5) / N_CELLS - 0.5) * SPAN + 0.5  # the face is from 0 to 1
_JAW = (_Y > 0.55) & (_Y < 1.05)
UPPER_FACE = (_Y > 0.05) & (_Y < 0.55) & (abs(_X - 0.5) < 0.55)
MOUTH = (_Y > 0.65) & (_Y < 0.95) & (abs(_X - 0.5) < 0.35)
WAYS_IN = (_Y > 1.05) & (abs(_X - 0.5) < 0.35), _JAW & (_X < -0.05), _JAW & (_X > 1.05)


def tone_and_detail(grey: Grey) -> NDArray[np.int16]:
    """`[H / 2, W / 2, 2]`. Lettering may leave the tone as it was, but not the detail."""
    tone, diagonal = grey[:-1:2, :-1:2].astype(np.int16), grey[1::2, 1::2]
    return np.stack([tone, np.abs(tone - diagonal)], 2)


class Cover:
    """Watches a face for a hand, a microphone or a caption, which all reach the mouth from outside."""

    def __init__(self) -> None:
        self.recent = np.zeros((N_CELLS, N_CELLS, 2), np.float32)
        self.is_near = [False]  # by frame: whether one has just come or gone

    def push(self, change: NDArray[np.int16], face: Face) -> None:
        """`change` is that of `tone_and_detail` since the last frame."""
        self.recent = MEMORY * self.recent + resample(change, face.times(0.5).box(SPAN), N_CELLS, N_CELLS)
        levels = np.abs(self.recent).max(2)
        bar = COVER_RATIO * _top_quarter(levels[UPPER_FACE]) + COVER_LEVELS
        self.is_near.append(
            _top_quarter(levels[MOUTH]) > bar and any(_top_quarter(levels[way]) > bar for way in WAYS_IN)
        )


def _top_quarter(levels: NDArray[np.float32]) -> float:
    return float(np.sort(levels)[-(len(levels) // 4) :].mean())


def classify(
    changes: NDArray[np.float64], is_covered: NDArray[np.bool_], lights: NDArray[np.float64]
) -> NDArray[np.int8]:
    """For each frame of a track. `changes` `[T, 2]` are of head and mouth, `lights` of the picture."""
    is_still = (changes < FROZEN_SHARE * np.median(changes, 0)).all(1)
    usual = ndimage.median_filter(lights, LIGHT_FRAMES, mode="mirror")
    is_relit, is_frozen = (
        np.abs(lights - usual) > RELIT_SHARE * usual,
        ndimage.binary_opening(is_still, [1, 1]),
    )
    return np.select([is_relit, is_covered, is_frozen], [RELIT, COVERED, FROZEN], CALM).astype(np.int8)
