"""The paper's synchronization network: ResNet-18 2D+3D, VGG-M, and a Transformer over each pair."""

from typing import Any

import torch
from torch import Tensor, nn

from avforensics.errors import InputError
from avforensics.features.log_mel import N_BANDS, STEPS_PER_FRAME
from avforensics.methods.base import Batch, Shapes
from avforensics.methods.sync_anomaly.network import WINDOW_FRAMES, SyncNetwork, within
from avforensics.nn.frames import masked_mean

AUDIO_TOKENS = 4
LAYERS, HEADS = 3, 4
MIN_SIDE_PX = 64  # at 16 px, torch's bf16 3D convolution corrupts memory on the CPU
PIECE_WINDOWS = {"cpu": 8, "cuda": 256}  # encoded at once outside training


class _Residual(nn.Module):
    """ResNet's basic block, in two or three dimensions. It never strides in time."""

    def __init__(self, n_in: int, n_out: int, stride: int, n_dims: int) -> None:
        super().__init__()
        conv, norm = {2: (nn.Conv2d, nn.BatchNorm2d), 3: (nn.Conv3d, nn.BatchNorm3d)}[n_dims]
        strides: Any = (1, stride, stride)[-n_dims:]
        self.body = nn.Sequential(
            *(conv(n_in, n_out, 3, strides, 1, bias=False), norm(n_out), nn.ReLU(True)),
            *(conv(n_out, n_out, 3, 1, 1, bias=False), norm(n_out)),
        )
        self.skip = nn.Sequential()
        if stride > 1:
            self.skip.extend([conv(n_in, n_out, 1, strides, bias=False), norm(n_out)])

    def forward(self, values: Tensor) -> Tensor:
        return (self.body(values) + self.skip(values)).relu_()


def _stage(n_in: int, n_out: int, n_dims: int) -> list[nn.Module]:
    return [_Residual(n_in, n_out, n_out // n_in, n_dims), _Residual(n_out, n_out, 1, n_dims)]


def _layer(n_in: int, n_out: int, size: int, stride: int | tuple[int, int] = 1) -> list[nn.Module]:
    return [nn.Conv2d(n_in, n_out, size, stride, size // 2, bias=False), nn.BatchNorm2d(n_out), nn.ReLU(True)]


class PaperNetwork(SyncNetwork):
    large = True

    def __init__(self, width: int, shapes: Shapes) -> None:
        super().__init__()
        if min(shapes["visual"][:2]) < MIN_SIDE_PX:
            raise InputError(f"the paper's sync network needs frames of at least {MIN_SIDE_PX} px a side")
        unit = width // 8  # 64 channels at the published width
        self.resnet_2d = nn.Sequential(
            *_layer(shapes["visual"][2], unit, 7, 2),
            nn.MaxPool2d(3, 2, 1),
            *_stage(unit, unit, 2),
            *_stage(unit, 2 * unit, 2),
        ).to(memory_format=torch.channels_last)
        self.resnet_3d = nn.Sequential(*_stage(2 * unit, 4 * unit, 3), *_stage(4 * unit, width, 3))
        self.resnet_3d.to(memory_format=torch.channels_last_3d)
        self.vgg = nn.Sequential(
            *_layer(1, unit, 3),
            *_layer(unit, 3 * unit, 3, (1, 2)),
            nn.MaxPool2d(3, 2, 1),
            *_layer(3 * unit, 6 * unit, 3),
            *_layer(6 * unit, 4 * unit, 3),
            *_layer(4 * unit, 4 * unit, 3),
            nn.MaxPool2d((3, 2), 2),  # 20 steps of 80 bands are now 4 of 10
            nn.Conv2d(4 * unit, width, (1, N_BANDS // 8)),
        )
        self.cls = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn(1 + WINDOW_FRAMES + AUDIO_TOKENS, width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, HEADS, 4 * width, batch_first=True, norm_first=True)
            for _ in range(LAYERS)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 1, bias=False))

    def encode(self, stream: str, batch: Batch, at: Tensor) -> Tensor:
        around = torch.arange(WINDOW_FRAMES, device=at.device) - WINDOW_FRAMES // 2
        first_rows = batch.n_frames * torch.arange(len(at), device=at.device)[:, None, None]
        windows = (first_rows + within(at[..., None] + around, batch.lengths)).flatten(0, 1)
        # In training BatchNorm must see the whole batch.
        size = windows.numel() if self.training else PIECE_WINDOWS.get(at.device.type, 8)
        if stream == "audio":
            bands = batch.streams["audio"][..., :N_BANDS].float()
            bands = (bands - masked_mean(bands.mean((2, 3), keepdim=True), batch.mask)).flatten(0, 1)
            pieces = [self.hear(bands[rows]) for rows in windows.split(size)]
        else:
            # Windows overlap, and the 2D stages see one frame, so each frame passes them once.
            needed, places = windows.unique(return_inverse=True)
            frames = batch.streams["visual"].flatten(0, 1)
            maps = torch.cat([self.see_frames(frames[rows]) for rows in needed.split(size)])
            pieces = [self.see_windows(maps[rows]) for rows in places.split(size)]
        return torch.cat(pieces).unflatten(0, at.shape)

    def see_frames(self, frames: Tensor) -> Tensor:
        """`[N, H, W, C]` uint8 to maps `[N, h, w, c]`."""
        return self.resnet_2d(frames.permute(0, 3, 1, 2) / 64 - 2).permute(0, 2, 3, 1)

    def see_windows(self, maps: Tensor) -> Tensor:
        """`[N, 5, h, w, c]` to tokens `[N, 5, width]`."""
        return self.resnet_3d(maps.permute(0, 4, 1, 2, 3)).mean((3, 4)).transpose(1, 2)

    def hear(self, bands: Tensor) -> Tensor:
        """`[N, 5, 4, 80]` to tokens `[N, 4, width]`."""
        planes = bands.reshape(-1, 1, WINDOW_FRAMES * STEPS_PER_FRAME, N_BANDS)
        return self.vgg(planes)[..., 0].transpose(1, 2)

    def compare(self, visual: Tensor, audio: Tensor) -> Tensor:
        pairs = (*visual.shape[:2], audio.shape[1])
        parts = (self.cls, visual[:, :, None], audio[:, None])
        hidden = torch.cat([part.expand(*pairs, -1, -1) for part in parts], 3).flatten(0, 2) + self.positions
        for layer in self.layers:
            hidden = layer(hidden)
        return self.head(hidden[:, 0]).float().view(pairs)
