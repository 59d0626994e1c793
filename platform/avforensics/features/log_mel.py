"""Log-mel bands every 10 ms, and what a second, much shorter window shows of the voice's pulses."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchaudio.functional import melscale_fbanks

from avforensics.features.base import Encoder, Extractor
from avforensics.timeline import SAMPLE_RATE, SAMPLES_PER_FRAME

N_BANDS = 80
STEPS_PER_FRAME = 4
BLOCK_FRAMES = 500  # bounds the memory of the short-window transform


@dataclass(frozen=True)
class LogMel(Extractor):
    """`[4, 80]` a frame, or `[4, 160]` with the pulse statistics behind the bands."""

    pulses: bool = True

    def frame_bytes(self) -> int:
        return 2 * STEPS_PER_FRAME * N_BANDS * (1 + self.pulses)

    def load(self, device: torch.device) -> Encoder:
        def encode(chunks: Iterator[np.ndarray]) -> np.ndarray:
            audio = np.pad(np.concatenate(list(chunks)), SAMPLES_PER_FRAME, "reflect")
            size, context = BLOCK_FRAMES * SAMPLES_PER_FRAME, 2 * SAMPLES_PER_FRAME
            blocks = (audio[start : start + size + context] for start in range(0, len(audio) - context, size))
            return np.concatenate([self.encode(torch.from_numpy(block)[None])[0, 1:-1] for block in blocks])

        return encode

    def encode(self, audio: Tensor) -> Tensor:
        """`[B, T * SAMPLES_PER_FRAME]` to `[B, T, 4, bands]`."""
        planes = [_log_bands(audio, 512, 320, 160, N_BANDS, 1e-7)]
        if self.pulses:
            planes.append(_pulse_statistics(audio))
        return torch.cat(planes, 1).transpose(1, 2).unflatten(1, (-1, STEPS_PER_FRAME))


@cache
def _filters(n_fft: int, n_bands: int) -> Tensor:
    return melscale_fbanks(n_fft // 2 + 1, 0, SAMPLE_RATE / 2, n_bands, SAMPLE_RATE)


def _log_bands(audio: Tensor, n_fft: int, window: int, hop: int, n_bands: int, floor: float) -> Tensor:
    """`[B, n_bands, steps]`, with step i centred on the middle of the i-th hop."""
    margin = (window - hop) // 2
    pieces = F.pad(audio, (margin, margin)).unfold(1, window, hop)
    spectrum = torch.fft.rfft(pieces * torch.hann_window(window, device=audio.device), n_fft)
    power = spectrum.real.square() + spectrum.imag.square()
    return (power @ _filters(n_fft, n_bands).to(audio.device) + floor).log().transpose(1, 2)


def _pulse_statistics(audio: Tensor) -> Tensor:
    """Eight statistics of the envelopes of ten bands, taken every millisecond: `[B, 80, steps]`.

    A voice excites all bands at once, sharply, and then decays. Vocoders rebuild the magnitudes that a 20 ms
    window sees but blur or over-regularise these pulses, which the ordinary bands cannot show.
    """
    emphasised = audio - 0.97 * F.pad(audio, (1, -1))
    envelope = _log_bands(emphasised, 64, 64, 16, 10, 1e-9).contiguous() / 2
    ripple = envelope - F.avg_pool1d(envelope, 11, 1, 5, count_include_pad=False)
    slope = ripple.diff(dim=2, prepend=ripple[..., :1])

    def mean(values: Tensor) -> Tensor:
        halves = F.pad(values, (5, 5)).unflatten(2, (-1, 10)).mean(3)
        return (halves[..., 1:] + halves[..., :-1]) / 2

    def depth(values: Tensor) -> Tensor:
        return (mean(values.square()) + 1e-4).sqrt()

    ripple_depth, slope_depth = depth(ripple), depth(slope)

    def agreement(other: Tensor) -> Tensor:
        return 2 * mean(ripple * other) / ripple_depth / depth(other)

    statistics = [
        ripple_depth.log() + 1,
        slope_depth.log() + 1,
        mean(ripple**3) / ripple_depth**3,
        mean(slope**3) / slope_depth**3,
        agreement(ripple.sum(1, keepdim=True) - ripple),  # with all other bands
        agreement(ripple.roll(1, 1)),  # with the band below
        agreement(slope.roll(1, 1)),  # whether it leads or lags the band below
        agreement(ripple.roll(2, 2)),  # with itself 2 ms earlier
    ]
    return torch.cat(statistics, 1)
