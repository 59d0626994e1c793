"""Silence at a clip's two ends, which gives away the fakes of several data sets (Smeu et al., 2025)."""

import numpy as np
from numpy.typing import NDArray

from avforensics.timeline import SAMPLES_PER_FRAME

THRESHOLD = 5e-4
GUARD_FRAMES = 2  # AAC smears an edge over its block, so added silence can come back as faint noise


def edge_silence(audio: NDArray[np.float32]) -> tuple[int, int]:
    """How many samples are silent at the start and at the end. Wholly silent audio counts as both."""
    sounding = np.abs(audio) >= THRESHOLD
    if not sounding.any():
        return len(audio), len(audio)
    return int(sounding.argmax()), int(sounding[::-1].argmax())


def sounding_span(audio: NDArray[np.float32]) -> tuple[int, int]:
    """The frames `[first, end)` that a method may see: no edge silence, nor the guard at either end.

    Where that would leave nothing, only the guards go; a clip too short even for those is kept whole.
    """
    n_frames = len(audio) // SAMPLES_PER_FRAME
    # One frame goes beyond the silence. Up to a frame of silence thus fits in the guard and moves nothing.
    leading, trailing = (max(-(-n // SAMPLES_PER_FRAME) + 1, GUARD_FRAMES) for n in edge_silence(audio))
    for first, cut in ((leading, trailing), (GUARD_FRAMES, GUARD_FRAMES)):
        if first < n_frames - cut:
            return first, n_frames - cut
    return 0, n_frames
