"""Pixels as they are, for methods that train their own stem."""

from dataclasses import dataclass

import numpy as np
import torch

from avforensics.features.base import Encoder, Extractor
from avforensics.media.clip import View


@dataclass(frozen=True)
class Pixels(Extractor):
    """`[height, width, channels]` uint8 a frame. The default box is the lower face of a standard crop.

    Where a clip's face is clearly elsewhere, as in VoxCeleb2 and LRS crops, the box moves with it.
    """

    height: int = 48
    width: int = 64
    box: tuple[float, float, float, float] = (0.25, 0.52, 0.75, 0.895)
    grey: bool = True
    stored: bool = True

    def view(self) -> View:
        return View(self.height, self.width, self.box, self.grey, faces="find")

    def is_stored(self) -> bool:
        return self.stored

    def frame_bytes(self) -> int:
        return self.height * self.width * (1 if self.grey else 3)

    def load(self, device: torch.device) -> Encoder:
        return lambda chunks: np.concatenate(list(chunks))
