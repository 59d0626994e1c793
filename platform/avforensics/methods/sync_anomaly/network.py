"""What a synchronization network is: two encoders of short windows, and a logit for any pair of windows."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from avforensics.devices import mixed_precision
from avforensics.features.log_mel import N_BANDS, LogMel
from avforensics.methods.base import Batch
from avforensics.methods.windows import windowed

WINDOW_FRAMES = 5
BLOCK_FRAMES, CONTEXT_FRAMES = 256, 8  # a long clip is encoded in overlapping blocks


def within(frames: Tensor, lengths: Tensor) -> Tensor:
    """Frame numbers `[B, ...]`, each moved to the nearest frame of its clip."""
    return frames.clamp(min=0).minimum(lengths.view(-1, *[1] * (frames.ndim - 1)) - 1)


def bands_of(audio: Tensor) -> Tensor:
    """`[B, T, 4, bands]`, from a stream of log-mel bands or of samples."""
    if audio.ndim == 3:
        with torch.autocast(audio.device.type, enabled=False):
            return LogMel(pulses=False).encode(audio.float().flatten(1))
    return audio[..., :N_BANDS].float()


class SyncNetwork(nn.Module):
    large: ClassVar[bool] = False  # worth scoring in bf16

    def precision(self, device: torch.device) -> torch.autocast:
        return mixed_precision(device, self.large)

    def encode(self, stream: str, batch: Batch, at: Tensor) -> Tensor:
        """Tokens `[B, K, n, width]` for the windows centred on the frames `at` `[B, K]`."""
        raise NotImplementedError

    def compare(self, visual: Tensor, audio: Tensor) -> Tensor:
        """Logits `[G, Q, K]` for all pairs of `[G, Q, n, width]` and `[G, K, m, width]` in each group."""
        raise NotImplementedError

    def encode_all(self, stream: str, batch: Batch) -> Tensor:
        """Tokens `[B, T, n, width]`, each window encoded once."""

        def encode(block: Batch) -> dict[str, Tensor]:
            frames = torch.arange(block.n_frames, device=block.lengths.device).expand(len(block.lengths), -1)
            return {stream: self.encode(stream, block, frames)}

        return windowed(encode, batch, BLOCK_FRAMES, CONTEXT_FRAMES)[stream]
