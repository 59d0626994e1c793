"""Stems: from a stored stream to one vector a frame. They see about one frame to each side."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avforensics.features.log_mel import N_BANDS
from avforensics.nn.frames import along, masked_mean

Pair = int | tuple[int, int]
JITTER_PX = 4  # pixels cut from each side of a stored frame; training moves the cut


def conv_block(n_in: int, n_out: int, size: Pair, stride: Pair, padding: Pair) -> nn.Module:
    layers = nn.Sequential(
        nn.Conv2d(n_in, n_out, size, stride, padding, bias=False), nn.BatchNorm2d(n_out), nn.ReLU(True)
    )
    return layers.to(memory_format=torch.channels_last)


def _along_time(blocks: nn.ModuleList, planes: Tensor, mask: Tensor) -> Tensor:
    """`[B, steps, bands, C]` to `[B, T, D]`, with the padding zeroed before each block."""
    hidden = planes.permute(0, 3, 1, 2)
    for block in blocks:
        hidden = block(hidden * mask.repeat_interleave(hidden.shape[2] // mask.shape[1], 1)[:, None, :, None])
    return hidden.permute(0, 2, 3, 1).flatten(2)


def jitter(frames: Tensor, draws: Tensor | None) -> Tensor:
    """Cut the border of `[B, T, H, W]`; in training at a random place, mirrored half of the time."""
    height, width = (size - 2 * JITTER_PX for size in frames.shape[2:])
    if draws is None:
        return frames[:, :, JITTER_PX:-JITTER_PX, JITTER_PX:-JITTER_PX]
    top, left = (draws[:, :2] * (2 * JITTER_PX + 1)).long().unbind(1)
    rows = top[:, None] + torch.arange(height, device=frames.device)
    columns = left[:, None] + torch.arange(width, device=frames.device)
    columns = torch.where(draws[:, 2:3] < 0.5, columns, columns.flip(1))
    pixels = (rows[:, :, None] * frames.shape[3] + columns[:, None]).flatten(1)
    cut = frames.flatten(2).gather(2, pixels[:, None].expand(-1, frames.shape[1], -1))
    return cut.unflatten(2, (height, width))


def luma(frames: Tensor) -> Tensor:
    """`[..., 1]` grey or `[..., 3]` RGB to `[...]` grey levels (BT.601)."""
    if frames.shape[-1] == 1:
        return frames[..., 0]
    with torch.autocast(frames.device.type, enabled=False):
        return frames.float() @ torch.tensor([0.299, 0.587, 0.114], device=frames.device)


def _typical(values: Tensor, mask: Tensor) -> Tensor:
    """The `[B, T]` mask of the middle two fifths of each clip's frames, by value."""
    rank = values.masked_fill(~mask, torch.inf).argsort(dim=1, stable=True).argsort(1)
    lengths = mask.sum(1, keepdim=True)
    return (rank >= 3 * lengths // 10) & (rank < lengths - 3 * lengths // 10)


def pixel_planes(grey: Tensor, mask: Tensor, faint: bool = False) -> Tensor:
    """`[B * T, 4, H, W]`: a frame, its sharpness against the rest of the clip, and its change both ways.

    `faint` keeps a generator's faint traces in sight: a step in the skin's brightness is not removed, and the
    change is bounded, so that a flicker is not lost beside the lips' motion.
    """
    brightness = grey.mean((2, 3), keepdim=True, dtype=torch.float32)
    grey = grey - (masked_mean(brightness, mask) if faint else brightness)
    spread = masked_mean(torch.linalg.vector_norm(grey, dim=(2, 3)), mask) / grey[0, 0].numel() ** 0.5
    grey /= spread[..., None, None] + 1
    detail = torch.zeros_like(grey)
    laplacian = detail[..., 1:-1, 1:-1].add_(grey[..., 1:-1, 1:-1], alpha=4)
    laplacian.sub_(grey[..., 2:, 1:-1]).sub_(grey[..., :-2, 1:-1])
    laplacian.sub_(grey[..., 1:-1, 2:]).sub_(grey[..., 1:-1, :-2])
    detail.abs_().add_(0.03).log_()
    # Against a plain mean, a soft forgery would make the real frames look sharp, and clip labels
    # cannot tell which of the two is the edit.
    detail -= masked_mean(detail, _typical(detail.mean((2, 3)), mask))
    change = grey.diff(dim=1).mul_(4 * mask[:, 1:, None, None])
    if faint:
        change /= change.abs().add_(0.6)
    # Filled in place and in the convolution's own type: these copies cost as much as the convolutions.
    kind = grey.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else grey.dtype
    planes = grey.new_empty(*grey.shape, 4, dtype=dtype)
    planes[..., 0], planes[..., 1] = grey.mul_(0.5), detail
    planes[:, 1:, ..., 2] = planes[:, :-1, ..., 3] = change  # both ways, or the evidence would lag
    planes[:, 0, ..., 2] = planes[:, -1, ..., 3] = 0
    return planes.flatten(0, 1).permute(0, 3, 1, 2)


class PixelStem(nn.Module):
    """Three convolutions on `pixel_planes`."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            conv_block(4, 32, 4, 4, 0), conv_block(32, 32, 3, 2, 1), conv_block(32, 48, 3, 2, 1)
        )
        self.n_out = 48 * math.prod(math.ceil((size - 2 * JITTER_PX) // 4 / 4) for size in shape[:2])

    def forward(self, frames: Tensor, mask: Tensor, draws: Tensor | None) -> Tensor:
        planes = pixel_planes(jitter(luma(frames), draws), mask)
        return self.blocks(planes).permute(0, 2, 3, 1).reshape(*mask.shape, -1)


class MelStem(nn.Module):
    """Three convolutions on log-mel bands, and two on the pulse statistics if the stream has them."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.bands = nn.ModuleList(
            [
                conv_block(1, 16, (3, 5), (1, 2), (1, 2)),
                conv_block(16, 32, 3, 2, 1),
                conv_block(32, 32, 3, 2, 1),
            ]
        )
        self.pulses = nn.ModuleList()
        self.n_out = 32 * N_BANDS // 8
        if n_pulses := shape[1] - N_BANDS:
            self.pulses.extend(
                [conv_block(n_pulses, 64, (3, 1), 1, (1, 0)), conv_block(64, 64, (8, 1), (4, 1), (2, 0))]
            )
            self.n_out += 64

    def forward(self, stream: Tensor, mask: Tensor, draws: Tensor | None) -> Tensor:
        bands = stream[..., :N_BANDS].float()
        # Each band's mean power holds the microphone and the loudness, neither of which is evidence. A mean
        # of logarithms would follow an edit that empties a band, and so show it in every frame.
        bands = (bands - masked_mean(bands.exp().mean(2, keepdim=True), mask).log()) / 3 + 1
        parts = [_along_time(self.bands, bands.flatten(1, 2)[..., None], mask)]
        if self.pulses:
            parts.append(
                _along_time(self.pulses, stream[..., N_BANDS:].float().flatten(1, 2)[:, :, None], mask)
            )
        return torch.cat(parts, 2)


class VectorStem(nn.Module):
    """An encoder's features need only a common scale."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.n_out = shape[0]

    def forward(self, features: Tensor, mask: Tensor, draws: Tensor | None) -> Tensor:
        return F.layer_norm(features.float(), (self.n_out,))


class Stem(nn.Module):
    """The stem that suits a stream: `[D]` features, `[4, bands]` log-mel or `[H, W, C]` pixels a frame."""

    def __init__(self, shape: tuple[int, ...], width: int) -> None:
        super().__init__()
        body: Any = {1: VectorStem, 2: MelStem, 3: PixelStem}[len(shape)](shape)
        self.body = body
        self.out = nn.Sequential(nn.Linear(body.n_out, width), nn.BatchNorm1d(width), nn.ReLU())

    def forward(self, stream: Tensor, mask: Tensor, draws: Tensor | None = None) -> Tensor:
        """`[B, T, ...]` to `[B, T, width]`. Draws 0 to 2 shift and mirror the pixels."""
        vectors = self.out(self.body(stream, mask, draws).flatten(0, 1)).unflatten(0, mask.shape).float()
        return vectors * along(mask, vectors)
