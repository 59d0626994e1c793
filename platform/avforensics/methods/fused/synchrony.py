"""How well lips and voice agree at each delay, and the constant offset that a recording may have."""

import torch
from torch import Tensor

from avforensics.augment.edits import is_speech
from avforensics.nn.delays import ABSENT, offset_support
from avforensics.nn.frames import band

MAX_DELAY, NEAR, SYNC_WIDTH = 10, 2, 32
N_NEAR = 2 * NEAR + 1
MIN_LEAD, LEAD_PER_STEP = 0.3, 0.05  # over no offset, in nats a frame of speech; a larger offset needs more
MIN_SPEECH_FRAMES = 10


def speech_of(audio: Tensor, mask: Tensor) -> Tensor:
    return is_speech(audio.float().std(2) * mask)


def delays_of(lips: Tensor, voice: Tensor, mask: Tensor) -> Tensor:
    """`[B, T, delays]`: the log-probability of each delay of the audio, from unit vectors."""
    exists = band(mask[..., None], MAX_DELAY)[:, :, 0]
    return (8 * (lips[..., None] * band(voice, MAX_DELAY)).sum(2)).masked_fill(~exists, -30).log_softmax(2)


def near_zero(delays: Tensor) -> Tensor:
    """The smallest delays, scaled as a network's input."""
    return delays[..., MAX_DELAY - NEAR : MAX_DELAY + NEAR + 1].clamp(min=-9) / 3 + 1


def constant_offset(delays: Tensor, speech: Tensor, mask: Tensor) -> Tensor:
    """`[B]` frames by which the audio is late, from the network's `delays`. Zero unless that is clear."""
    n_speech = speech.sum(1, keepdim=True)
    support = offset_support(delays.masked_fill(~band(mask[..., None], MAX_DELAY)[:, :, 0], ABSENT), speech)
    steps = torch.arange(-MAX_DELAY, MAX_DELAY + 1, device=delays.device)
    doubt = (MIN_LEAD + LEAD_PER_STEP * steps.abs()) * (steps != 0) * n_speech
    offsets = steps[(support - doubt).argmax(1)]
    return offsets * (n_speech[:, 0] >= MIN_SPEECH_FRAMES + offsets.abs())
