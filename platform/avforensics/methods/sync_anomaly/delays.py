"""The band of pairs around the diagonal, the constant offset in it, and where there is speech to judge."""

import torch
import torch.nn.functional as F
from torch import Tensor

from avforensics.methods.sync_anomaly.network import SyncNetwork, bands_of, within
from avforensics.nn.delays import ABSENT, offset_support
from avforensics.nn.frames import take

MAX_DELAY = 15  # τ. Column τ + d pairs frame i with the audio of frame i + d.
N_DELAYS = 2 * MAX_DELAY + 1
PIECE_FRAMES = {"cpu": 32, "cuda": 512}  # whose pairs are compared at once

# Levels are natural logarithms of power: 2.3 is 10 dB.
BELOW_PEAK, ABOVE_FLOOR, QUIETEST = 6.9, 2.3, -7.0
PEAK_FRAMES, FLOOR_FRAMES, HOLD_FRAMES = 125, 12, 2


def band(network: SyncNetwork, visual: Tensor, audio: Tensor, lengths: Tensor) -> Tensor:
    """Logits `[B, T, 2τ + 1]` from both streams' tokens `[B, T, n, width]`."""
    n_clips, n_frames = visual.shape[:2]
    frames = torch.arange(n_frames, device=lengths.device)
    partners = (frames[:, None] + _delays(lengths.device)).expand(n_clips, -1, -1)
    nearest = within(partners, lengths)
    rows = (nearest + n_frames * torch.arange(n_clips, device=lengths.device)[:, None, None]).flatten(0, 1)
    size, sounds = PIECE_FRAMES.get(lengths.device.type, 32), audio.flatten(0, 1)
    pieces = zip(visual.flatten(0, 1).split(size), rows.split(size), strict=True)
    logits = torch.cat([network.compare(pictures[:, None], sounds[at]) for pictures, at in pieces])
    return logits.view_as(partners).masked_fill(partners != nearest, ABSENT)


def constant_offset(logits: Tensor, speech: Tensor) -> Tensor:
    """`[B]` frames by which the audio is late: the delay with the most support. Zero without speech."""
    return (offset_support(logits, speech).argmax(1) - MAX_DELAY) * speech.any(1)


def advance(values: Tensor, offsets: Tensor, lengths: Tensor) -> Tensor:
    """An audio stream `[B, T, ...]`, moved to the frames that it belongs to."""
    return take(
        values, within(torch.arange(values.shape[1], device=values.device) + offsets[:, None], lengths)
    )


def speaking(audio: Tensor, mask: Tensor) -> Tensor:
    """`[B, T]`: frames in or beside sound that is near the local peak and stands out from the local floor."""

    def highest(values: Tensor, radius: int) -> Tensor:
        return F.max_pool1d(values.masked_fill(~mask, -torch.inf), 2 * radius + 1, 1, radius)

    level = bands_of(audio).flatten(2).logsumexp(2)
    bar = torch.maximum(highest(level, PEAK_FRAMES) - BELOW_PEAK, ABOVE_FLOOR - highest(-level, FLOOR_FRAMES))
    return (highest((level > bar.clamp(min=QUIETEST)).float(), HOLD_FRAMES) > 0) & mask


def _delays(device: torch.device) -> Tensor:
    return torch.arange(-MAX_DELAY, MAX_DELAY + 1, device=device)
