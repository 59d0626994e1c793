"""Audio as it is, for methods that edit it while they train."""

from dataclasses import dataclass

import numpy as np
import torch

from avforensics.features.base import Encoder, Extractor
from avforensics.timeline import SAMPLES_PER_FRAME


@dataclass(frozen=True)
class Waveform(Extractor):
    """`[SAMPLES_PER_FRAME]` a frame."""

    def frame_bytes(self) -> int:
        return 2 * SAMPLES_PER_FRAME

    def load(self, device: torch.device) -> Encoder:
        return lambda chunks: np.concatenate(list(chunks)).reshape(-1, SAMPLES_PER_FRAME)
