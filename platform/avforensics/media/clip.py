"""Decoded video and audio on the common clock, and the part of the picture that is wanted."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from avforensics.timeline import SAMPLES_PER_FRAME

Box = tuple[float, float, float, float]  # left, top, right, bottom
Shown = tuple[NDArray[np.uint8], int]  # a picture, and for how many frames of the common clock


@dataclass(frozen=True)
class View:
    """A box of the upright picture, as fractions, scaled to a size."""

    height: int
    width: int
    box: Box = (0.0, 0.0, 1.0, 1.0)
    grey: bool = False
    # For `framing.framed_chunks`, under which the box may be of a face crop instead of the picture.
    faces: Literal["fixed", "find", "track", "align"] = "fixed"
    face_model: str | None = None  # see `faces.models`


@dataclass(frozen=True)
class Clip:
    """Consecutive frames at `timeline.FPS`, and exactly the audio that plays under them."""

    frames: NDArray[np.uint8]  # [T, H, W, 3] RGB, or [T, H, W, 1] grey
    audio: NDArray[np.float32]  # [T * SAMPLES_PER_FRAME] mono; zeros where the file has none
    has_audio: bool = True
    faces: NDArray[np.float64] | None = None  # [T, 4]: each frame's pose, for edits that follow the face

    @property
    def n_frames(self) -> int:
        return len(self.frames)

    @property
    def loudness(self) -> NDArray[np.float32]:
        return self.audio.reshape(-1, SAMPLES_PER_FRAME).std(1)

    def excerpt(self, start: int, end: int) -> "Clip":
        sound = self.audio[start * SAMPLES_PER_FRAME : end * SAMPLES_PER_FRAME]
        faces = None if self.faces is None else self.faces[start:end]
        return Clip(self.frames[start:end], sound, self.has_audio, faces)
