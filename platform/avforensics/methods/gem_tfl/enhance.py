"""Feature enhancement: each stream attends to itself and to the other, and the two are joined."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avforensics.errors import InputError
from avforensics.methods.base import STREAMS, Batch, Shapes
from avforensics.methods.windows import windowed
from avforensics.nn.frames import TimeConv, mlp
from avforensics.nn.stems import Stem

WINDOW_FRAMES, CONTEXT_FRAMES = 750, 25  # attention spans at most 30 s


@dataclass(frozen=True)
class Enhancement:
    width: int = 512
    heads: int = 4
    layers: int = 1
    local: bool = False  # a convolution over three frames first

    def __post_init__(self) -> None:
        if self.heads < 1 or self.width < 1 or self.width % self.heads or self.layers < 0:
            raise InputError(f"width must be a positive multiple of heads, and layers at least 0: {self}")


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.key_value = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width))
        self.out = nn.Linear(width, width)
        nn.init.zeros_(self.out.weight)  # frames start out independent, which keeps the evidence local

    def forward(self, own: Tensor, other: Tensor, mask: Tensor) -> Tensor:
        query, key, value = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in (self.query(own), *self.key_value(other).chunk(2, 2))
        )
        mixed = F.scaled_dot_product_attention(query, key, value, mask[:, None, None])
        return own + self.out(mixed.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    """One stream's self-attention, cross-attention and feed-forward network."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.within, self.across = Attention(width, heads), Attention(width, heads)
        self.feed = nn.Sequential(nn.LayerNorm(width), mlp(width, 2 * width, width))

    def forward(self, own: Tensor, other: Tensor, mask: Tensor) -> Tensor:
        own = self.across(self.within(own, own, mask), other, mask)
        return own + self.feed(own)


class Enhancer(nn.Module):
    def __init__(self, settings: Enhancement, shapes: Shapes) -> None:
        super().__init__()
        width = settings.width
        self.stems = nn.ModuleList(Stem(shapes[name], width) for name in STREAMS)
        self.local = nn.ModuleList(TimeConv(width, width) for _ in STREAMS if settings.local)
        self.visual, self.audio = (
            nn.ModuleList(Layer(width, settings.heads) for _ in range(settings.layers)) for _ in STREAMS
        )

    def forward(self, batch: Batch) -> Tensor:
        """`[B, T, 2 * width]`: the visual channels, then the audio ones."""
        return windowed(self._enhance, batch, WINDOW_FRAMES, CONTEXT_FRAMES)["joined"]

    def _enhance(self, batch: Batch) -> dict[str, Tensor]:
        mask = batch.mask
        both = [
            stem(batch.streams[name], mask, batch.draws)
            for name, stem in zip(STREAMS, self.stems, strict=True)
        ]
        for i, conv in enumerate(self.local):
            both[i] = both[i] + F.gelu(conv(both[i], mask))
        visual, audio = both
        for visual_layer, audio_layer in zip(self.visual, self.audio, strict=True):
            visual, audio = visual_layer(visual, audio, mask), audio_layer(audio, visual, mask)
        return {"joined": torch.cat([visual, audio], 2)}
