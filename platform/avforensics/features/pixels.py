"""Pixels as they are, for methods that train their own stem."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from avforensics.features.base import Encoder, Extractor
from avforensics.media.clip import View


@dataclass(frozen=True)
class Pixels(Extractor):
    """`[height, width, channels]` uint8 a frame. The box is a part of a standard face crop.

    The defaults are those of format 1 runs, whose settings lack `faces`. The configs have today's.
    """

    height: int = 48
    width: int = 64
    box: tuple[float, float, float, float] = (0.25, 0.52, 0.75, 0.895)
    grey: bool = True
    stored: bool = True
    faces: Literal["fixed", "find", "track", "align"] = "find"

    def view(self) -> View:
        return View(self.height, self.width, self.box, self.grey, self.faces)

    def is_stored(self) -> bool:
        return self.stored

    def frame_bytes(self) -> int:
        return self.height * self.width * (1 if self.grey else 3)

    def load(self, device: torch.device) -> Encoder:
        return lambda chunks: np.concatenate(list(chunks))
