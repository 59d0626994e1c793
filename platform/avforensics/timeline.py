"""Seconds, frames and samples: the only time arithmetic.

Frame i covers [i / FPS, (i + 1) / FPS). Spans are half-open, in frames; segments are in seconds.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

FPS = 25
FRAME_S = 1 / FPS
SAMPLE_RATE = 16_000
SAMPLES_PER_FRAME = SAMPLE_RATE // FPS


def to_fractional_frames(seconds: ArrayLike, rate: float = FPS) -> NDArray[np.float64]:
    return np.asarray(seconds, np.float64) * rate


def to_frames(seconds: ArrayLike, rate: float = FPS) -> NDArray[np.int64]:
    """The nearest boundary on a grid of `rate` steps a second, halves going up. The one rounding rule."""
    # The nudge keeps a half that floating point stored just too low on the upper side.
    return np.floor(to_fractional_frames(seconds, rate) + 0.5 + 1e-6).astype(np.int64)


def to_seconds(frames: ArrayLike, rate: float = FPS) -> NDArray[np.float64]:
    return np.asarray(frames, np.float64) / rate


def runs(mask: ArrayLike) -> NDArray[np.int64]:
    """The `[n, 2]` spans over which a one-dimensional mask is true."""
    edges = np.diff(np.asarray(mask, np.int8), prepend=0, append=0)
    return np.flatnonzero(edges).reshape(-1, 2)
