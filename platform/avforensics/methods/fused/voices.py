"""New speakers from few: a whole clip played faster or slower has another pitch and another throat."""

import torch
from torch import Tensor

from avforensics.methods.frames import along
from avforensics.methods.fused.draws import Draws
from avforensics.methods.fused.sounds import play_at
from avforensics.timeline import SAMPLES_PER_FRAME

SLOWEST, FASTEST = 0.85, 1.6


def retime(
    frames: Tensor, audio: Tensor, lengths: Tensor, real: Tensor, share: float, draws: Draws
) -> Tensor:
    """Change the speed of a share of `[B, T, H, W]` and `[B, T, samples]` in place. Gives the new lengths."""
    rate = draws.log_uniform(SLOWEST, FASTEST)
    # A slowed clip loses its end, which in a forged one may be the forgery.
    rows = (draws.chance(share) & (real | (rate > 1))).nonzero()[:, 0]
    rate, ends = rate[rows, None], lengths[rows, None]
    clock = torch.arange(audio.shape[1], device=audio.device)
    kept = clock < (ends / rate).long().clamp(min=1).minimum(ends)
    frames[rows] = frames[rows[:, None], ((clock + 0.5) * rate).long().minimum(ends - 1)]
    sound = play_at(audio[rows].flatten(1), rate).unflatten(1, (-1, SAMPLES_PER_FRAME))
    audio[rows] = sound * along(kept, sound)
    return lengths.index_put((rows,), kept.sum(1))
