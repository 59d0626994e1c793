"""The small synchronization network: lean encoders and a cosine, so that all pairs cost one product."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avforensics.features.log_mel import N_BANDS, STEPS_PER_FRAME
from avforensics.methods.base import Batch, Shapes
from avforensics.methods.sync_anomaly.network import SyncNetwork, bands_of
from avforensics.nn.frames import TimeConv, masked_mean, take
from avforensics.nn.stems import conv_block, luma

HEIGHT, WIDTH = 24, 32  # at which the lips are read
COARSE_BANDS = 40
HIDDEN, DROPOUT = 128, 0.1


def _signed(batch: Batch) -> Tensor:
    """`[B, 7]` numbers in [-1, 1] that vary a clip in training, and zeros outside it."""
    zeros = torch.zeros(len(batch.lengths), 7, device=batch.lengths.device)
    return zeros if batch.draws is None else 2 * batch.draws[:, :7] - 1


def _smooth_noise(n_clips: int, n_planes: int, device: torch.device) -> Tensor:
    return F.interpolate(torch.randn(n_clips, n_planes, 4, 5, device=device), (HEIGHT, WIDTH), mode="bicubic")


class Lips(nn.Module):
    """A vector a frame, from the picture, its difference from the clip's mean, and its change."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            conv_block(3, 16, 4, 2, 1), conv_block(16, 32, 3, 2, 1), conv_block(32, 64, 3, 2, 1)
        )
        self.n_out = 64 * (HEIGHT // 8) * (WIDTH // 8)

    def forward(self, batch: Batch) -> Tensor:
        mask = batch.mask
        with torch.autocast(mask.device.type, enabled=False):
            grey = self._warp(luma(batch.streams["visual"]).float(), _signed(batch))
        grey -= grey.mean((2, 3), keepdim=True)
        moving = grey - masked_mean(grey, mask)
        grey /= masked_mean(grey.square().mean((2, 3), keepdim=True), mask).sqrt() + 1
        moving /= masked_mean(moving.square().mean((2, 3), keepdim=True), mask).sqrt() + 1
        planes = torch.stack([grey, moving, 2 * moving.diff(dim=1, prepend=moving[:, :1])], -1)
        hidden = self.blocks(planes.flatten(0, 1).permute(0, 3, 1, 2))
        return hidden.permute(0, 2, 3, 1).reshape(*mask.shape, -1)

    def _warp(self, frames: Tensor, signed: Tensor) -> Tensor:
        """Shrink `[B, T, H, W]`; in training also move, bend, mirror and relight it, like another face."""
        zoom_x, zoom_y, turn, x, y = signed[:, :5].unbind(1)
        mirror = torch.where(signed[:, 5] > 0, -1, 1)
        rows = [mirror * (0.85 + 0.16 * zoom_x), 0.1 * turn, 0.13 * x]
        rows += [-mirror * 0.15 * turn, 0.85 + 0.16 * zoom_y, 0.22 * y]
        size = [len(frames), 1, HEIGHT, WIDTH]
        grid = F.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), size, align_corners=False)
        if self.training:
            grid = grid + 0.05 * _smooth_noise(len(frames), 2, frames.device).permute(0, 2, 3, 1)
        grey = F.grid_sample(frames, grid, padding_mode="border", align_corners=False)
        if self.training:
            gain, shade = _smooth_noise(len(frames), 2, frames.device).split(1, 1)
            grey = (grey - grey.mean((1, 2, 3), keepdim=True)) * (0.3 * gain).exp() + 12 * shade
        return grey


class Voice(nn.Module):
    """A vector a frame, from log-mel bands smoothed to half their number."""

    def __init__(self) -> None:
        super().__init__()
        self.n_out = 2 * HIDDEN
        self.layer = _Layer(STEPS_PER_FRAME * COARSE_BANDS, self.n_out, 0)

    def forward(self, batch: Batch) -> Tensor:
        bands, mask, signed = bands_of(batch.streams["audio"]), batch.mask, _signed(batch)
        # In training the spectrum is stretched, as another voice would, and gets noise.
        centres = torch.linspace(0.5, N_BANDS - 1.5, COARSE_BANDS, device=mask.device)
        centres = (centres * (1 + 0.12 * signed[:, 6:7])).clamp(max=N_BANDS - 1)
        distances = torch.arange(N_BANDS, device=mask.device)[:, None] - centres[:, None]
        filters = (-distances.square() / 3).softmax(1)
        with torch.autocast(mask.device.type, enabled=False):
            coarse = (bands.flatten(1, 2) @ filters).unflatten(1, (-1, STEPS_PER_FRAME))
        coarse = coarse - masked_mean(coarse.mean(2, keepdim=True), mask)
        coarse = coarse / (masked_mean(coarse.square().mean((2, 3), keepdim=True), mask).sqrt() + 0.1)
        if self.training:
            gains = (0.2 * torch.randn_like(coarse[:, :1, :1])).exp()
            coarse = gains * coarse + 0.2 * torch.randn_like(coarse)
        return self.layer(coarse.flatten(2), mask)


class _Layer(nn.Module):
    def __init__(self, n_in: int, n_out: int, radius: int) -> None:
        super().__init__()
        self.conv, self.norm = TimeConv(n_in, n_out, radius), nn.BatchNorm1d(n_out)

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        hidden = self.norm(self.conv(values, mask).flatten(0, 1)).relu().unflatten(0, mask.shape)
        return F.dropout(hidden, DROPOUT, self.training)


class _Encoder(nn.Module):
    def __init__(self, stem: Lips | Voice, width: int) -> None:
        super().__init__()
        self.stem = stem
        self.layers = nn.ModuleList(
            [_Layer(stem.n_out, HIDDEN, 0), _Layer(HIDDEN, HIDDEN, 1), _Layer(HIDDEN, width, 1)]
        )
        self.out = nn.Linear(width, width)

    def forward(self, batch: Batch) -> Tensor:
        hidden, mask = self.stem(batch), batch.mask
        for layer in self.layers:
            hidden = layer(hidden, mask)
        return F.normalize(self.out(hidden).float(), dim=2)


class SmallNetwork(SyncNetwork):
    def __init__(self, width: int, shapes: Shapes) -> None:
        super().__init__()
        self.encoders = nn.ModuleDict({"visual": _Encoder(Lips(), width), "audio": _Encoder(Voice(), width)})
        self.log_scale = nn.Parameter(torch.tensor(math.log(10)))

    def encode(self, stream: str, batch: Batch, at: Tensor) -> Tensor:
        return take(self.encoders[stream](batch), at)[:, :, None]

    def compare(self, visual: Tensor, audio: Tensor) -> Tensor:
        return (visual[:, :, 0] @ audio[:, :, 0].transpose(1, 2)).float() * self.log_scale.exp()
