"""Per frame: what each stream shows on its own, whether the two agree, and whether each is forged."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avforensics.features.log_mel import N_BANDS, STEPS_PER_FRAME, LogMel
from avforensics.methods.frames import TimeConv, masked_mean
from avforensics.methods.stems import Stem
from avforensics.timeline import SAMPLES_PER_FRAME

MAX_DELAY, NEAR, SYNC_WIDTH = 10, 2, 32


def level_of(audio: Tensor, mask: Tensor) -> Tensor:
    """`[B, 1]`, the root mean square of `[B, T, samples]`."""
    return masked_mean(audio.square().mean(2), mask).sqrt() + 1e-6


class Network(nn.Module):
    def __init__(self, picture_shape: tuple[int, ...], width: int) -> None:
        super().__init__()
        self.stems = nn.ModuleList([Stem(picture_shape, width), Stem((STEPS_PER_FRAME, 2 * N_BANDS), width)])
        self.local = nn.ModuleList(TimeConv(2 * width, width) for _ in range(2))
        self.to_sync = nn.ModuleList(TimeConv(width, SYNC_WIDTH, 2) for _ in range(2))
        self.join = nn.Linear(2 * width + SYNC_WIDTH + 2 * (2 * NEAR + 1), width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.context = nn.ModuleList(TimeConv(width, width, dilation=dilation) for dilation in (1, 2, 4))
        self.head = nn.Linear(width, 2)
        self.own_heads = nn.ModuleList(nn.Linear(width, 1) for _ in range(2))

    def forward(self, frames: Tensor, audio: Tensor, mask: Tensor, draws: Tensor | None) -> dict[str, Tensor]:
        """Per frame: `features`, two `logits` (pictures, sound) and the log-probabilities of `delays`."""
        with torch.no_grad(), torch.autocast(audio.device.type, enabled=False):
            even = audio * (mask * 0.05 / level_of(audio, mask))[..., None]
            # The added frame makes a clip's end the same whether or not padding follows it.
            bands = LogMel().encode(F.pad(even.flatten(1), (0, SAMPLES_PER_FRAME)))[:, :-1]
        seen = [
            stem(stream, mask, draws)
            for stem, stream in zip(self.stems, (frames[..., None], bands), strict=True)
        ]
        # Beside each vector, how it differs from the rest of its clip: that holds for any speaker.
        own = [
            x + F.gelu(conv(torch.cat([x, x - masked_mean(x, mask)], 2), mask))
            for conv, x in zip(self.local, seen, strict=True)
        ]
        lips, voice = (
            F.normalize(conv(x, mask).float(), dim=2) * mask[..., None]
            for conv, x in zip(self.to_sync, seen, strict=True)
        )
        delays = 8 * (lips[..., None] * band(voice)).sum(2)
        delays = delays.masked_fill(band(mask[..., None].float())[:, :, 0] == 0, -30).log_softmax(2)
        near = delays[..., MAX_DELAY - NEAR : MAX_DELAY + NEAR + 1].clamp(min=-9) / 3 + 1

        hidden = self.join(torch.cat([*own, 8 * lips * voice, near, near - masked_mean(near, mask)], 2))
        for norm, conv in zip(self.norms, self.context, strict=True):
            hidden = hidden + F.gelu(conv(norm(hidden), mask))
        logits = self.head(hidden) + torch.cat(
            [head(x) for head, x in zip(self.own_heads, own, strict=True)], 2
        )
        return {"features": hidden.float(), "logits": logits.float() - 3, "delays": delays}


def band(values: Tensor) -> Tensor:
    """`[B, T, C]` to `[B, T, C, delays]`: the frames round each frame."""
    return F.pad(values, (0, 0, MAX_DELAY, MAX_DELAY)).unfold(1, 2 * MAX_DELAY + 1, 1)
