"""The corruptions of DeeperForensics-1.0 (Jiang et al., 2020), real JPEG, and audio noise."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from avforensics.errors import InputError
from avforensics.media.clip import Clip
from avforensics.media.encode import recode
from avforensics.media.vocoders import rms

LEVELS: dict[str, tuple[float, ...]] = {
    "saturation": (0.4, 0.3, 0.2, 0.1, 0.0),
    "contrast": (0.85, 0.725, 0.6, 0.475, 0.35),
    "blocks": (16, 32, 48, 64, 80),
    "noise": (0.001, 0.002, 0.005, 0.01, 0.05),
    "blur": (7, 9, 13, 17, 21),
    "pixelate": (2, 3, 4, 5, 6),
    "compression": (30, 32, 35, 38, 40),
    "jpeg": (6, 10, 15, 22, 31),
}
VISUAL = tuple(LEVELS)
NAMES = (*VISUAL, "audio_noise")

LUMA = (0.299, 0.587, 0.114)
# What a step in each of studio-range Y, Cb and Cr (rows) adds to R, G and B (BT.601).
YCBCR_TO_RGB = np.array([[1.164, 1.164, 1.164], [0, -0.392, 2.017], [1.596, -0.813, 0]], np.float32)
BLOCK_PX, BLOCK_GREY = 8, 128
BATCH_VALUES = {"cpu": 800_000, "cuda": 100_000_000}  # a CPU batch should stay in the cache

# A step corrupts a batch `[B, H, W, C]` of uint8, into values within 0 to 255 of any type.
Step = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Corruption:
    name: str
    level: float  # 1 to 5; for audio_noise, the SNR in dB

    def __post_init__(self) -> None:
        if self.name not in NAMES:
            raise InputError(f"no corruption is named {self.name}; there are {', '.join(NAMES)}")
        if not (self.level in range(1, 6) if self.name in VISUAL else math.isfinite(self.level)):
            raise InputError(f"{self.name} has no level {self.level}; levels are 1 to 5, or an SNR in dB")

    @property
    def stream(self) -> str:
        return "visual" if self.name in VISUAL else "audio"

    def apply(self, clip: Clip, seed: int, device: str | torch.device = "cpu") -> Clip:
        """A corrupted clip that shares its other stream with `clip`. No draw depends on the device."""
        rng = np.random.default_rng(seed)
        if self.stream == "audio":
            scale = np.float32(rms(clip.audio) * 10 ** (-self.level / 20))
            return replace(clip, audio=clip.audio + scale * rng.standard_normal(len(clip.audio), np.float32))
        p = LEVELS[self.name][int(self.level) - 1]
        if self.name == "compression":
            return replace(clip, frames=recode(clip.frames, "libx264", {"crf": str(p), "preset": "medium"}))
        if self.name == "jpeg":
            return replace(clip, frames=recode(clip.frames, "mjpeg", {"qmin": str(p), "qmax": str(p)}))
        device = torch.device(device)
        step = _STEPS[self.name](p, clip.frames.shape, rng, device)
        return replace(clip, frames=_in_batches(step, clip.frames, device))


def _in_batches(step: Step, frames: NDArray[np.uint8], device: torch.device) -> NDArray[np.uint8]:
    result = frames.copy()
    size = max(BATCH_VALUES.get(device.type, BATCH_VALUES["cpu"]) // frames[0].size, 1)
    for batch in torch.from_numpy(result).split(size):
        batch.copy_(step(batch.to(device)).to(torch.uint8))
    return result


def _saturation(p: float, shape: tuple[int, ...], rng: np.random.Generator, device: torch.device) -> Step:
    if shape[3] == 1:
        return lambda frames: frames
    mix = (p * torch.eye(3) + (1 - p) * torch.tensor(LUMA)[:, None]).to(device)  # Y + p (pixel - Y)
    # Eight pixels to a row: a product with only three columns is slow.
    n_pixels = math.gcd(shape[1] * shape[2], 8)
    mix = torch.block_diag(*[mix] * n_pixels)
    return lambda frames: (frames.view(-1, len(mix)).float() @ mix).add_(0.5).view(frames.shape)


def _contrast(p: float, shape: tuple[int, ...], rng: np.random.Generator, device: torch.device) -> Step:
    return lambda frames: frames.float().mul_(p)


def _blocks(p: float, shape: tuple[int, ...], rng: np.random.Generator, device: torch.device) -> Step:
    n_frames, height, width, _ = shape
    side = min(height, width)
    # Below 256 px, where the reference draws none, they cover as much of the picture as at 256.
    n_blocks = side // 256 * int(p) or max(round(p * (side / 256) ** 2), 1)
    size = min(BLOCK_PX, side)
    corners = rng.integers([height - size + 1, width - size + 1], size=(n_frames, n_blocks, 2))
    unused = torch.from_numpy(corners).to(device)
    within = torch.arange(size, device=device)

    def step(frames: Tensor) -> Tensor:
        nonlocal unused
        (top, left), unused = unused[: len(frames), :, None, None].unbind(-1), unused[len(frames) :]
        index = torch.arange(len(frames), device=device)[:, None, None, None]
        frames[index, top + within[:, None], left + within] = BLOCK_GREY
        return frames

    return step


def _noise(p: float, shape: tuple[int, ...], rng: np.random.Generator, device: torch.device) -> Step:
    """Each frame takes its own stretch of one long draw: drawing every value would cost most of the time."""
    n_frames, height, width, channels = shape
    n_pixels, n_starts = height * width, max(2 * height * width, 64 * n_frames)
    draw = rng.standard_normal((n_pixels + n_starts, channels), np.float32) * np.float32(255 * math.sqrt(p))
    field = torch.from_numpy((draw @ YCBCR_TO_RGB[:channels, :channels]).round().astype(np.int16)).to(device)
    starts = iter(rng.choice(n_starts, n_frames, replace=False).tolist())

    def step(frames: Tensor) -> Tensor:
        noise = torch.stack([field.narrow(0, next(starts), n_pixels) for _ in range(len(frames))])
        return noise.view(frames.shape).add_(frames.short()).clamp_(0, 255)

    return step


def _blur(p: float, shape: tuple[int, ...], rng: np.random.Generator, device: torch.device) -> Step:
    reach = int(p) // 2
    taps = torch.softmax(-0.5 * (torch.arange(-reach, reach + 1, device=device) / (p / 6)) ** 2, 0)
    border = "reflect" if reach < min(shape[1:3]) else "replicate"

    def step(frames: Tensor) -> Tensor:
        # Every colour plane of every frame becomes a channel, so that one vector instruction serves many.
        planes = F.pad(frames.permute(0, 3, 1, 2).flatten(0, 1)[None], (reach,) * 4, border).float()
        n_planes = planes.shape[1]
        for kernel in (taps[:, None], taps[None, :]):
            planes = F.conv2d(planes, kernel.expand(n_planes, 1, -1, -1), groups=n_planes)
        return planes.add_(0.5).to(torch.uint8).view(len(frames), -1, *shape[1:3]).permute(0, 2, 3, 1)

    return step


def _pixelate(p: float, shape: tuple[int, ...], rng: np.random.Generator, device: torch.device) -> Step:
    small = [max(side // int(p), 1) for side in shape[1:3]]

    def step(frames: Tensor) -> Tensor:
        planes = frames.permute(0, 3, 1, 2)
        for size in (small, shape[1:3]):
            if device.type == "cpu":  # the only device that resizes uint8, and far faster than floats
                planes = F.interpolate(planes, size, mode="bilinear")
            else:
                planes = F.interpolate(planes.float(), size, mode="bilinear").round_()
        return planes.permute(0, 2, 3, 1)

    return step


_STEPS = {
    "saturation": _saturation,
    "contrast": _contrast,
    "blocks": _blocks,
    "noise": _noise,
    "blur": _blur,
    "pixelate": _pixelate,
}
