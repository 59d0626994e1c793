"""What an extractor is: decoded pixels or audio in, one row of values a frame out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from avforensics.media.clip import View

# Takes one clip in consecutive chunks, `[T, H, W, C]` uint8 or `[T * SAMPLES_PER_FRAME]` float32,
# and gives `[T, ...]` for all of it. Audio comes as a single chunk.
Encoder = Callable[[Iterator[np.ndarray]], np.ndarray]


@dataclass(frozen=True)
class Extractor:
    """An extension point: a frozen dataclass, named by `_target_` in a `visual` or `audio` config."""

    revision: ClassVar[int] = 0  # raise it when values change for a cause outside its code and settings
    heavy: ClassVar[bool] = False  # runs a network, so it gets long-lived workers, on GPUs if there are any

    def view(self) -> View:
        """The pixels that a visual extractor wants."""
        raise NotImplementedError(f"{type(self).__name__} is not a visual extractor")

    def is_stored(self) -> bool:
        """False for values so large that decoding them again is cheaper than keeping them."""
        return True

    def frame_bytes(self) -> int:
        """The stored size of one frame, for the size estimate. Floats are stored in half precision."""
        raise NotImplementedError

    def load(self, device: torch.device) -> Encoder:
        raise NotImplementedError
