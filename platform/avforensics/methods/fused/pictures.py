"""Ways to remake the mouth in `[N, T, H, W]` grey frames, and to spoil a whole video."""

import torch
import torch.nn.functional as F
from torch import Tensor

from avforensics.methods.fused.draws import Draws, Recipe, apply_one


def _axis(n: int, scale: Tensor, shift: Tensor, sigma: Tensor) -> Tensor:
    """`[..., n, n]`: Gaussian interpolation along one axis, about its middle."""
    places = torch.arange(n, device=scale.device) - (n - 1) / 2
    distance = ((places[:, None] / scale + shift - places) / sigma).square()
    return (-distance / 2).clamp(min=distance.amin(-1, keepdim=True) / -2 - 30).softmax(-1)


def resample(
    frames: Tensor,
    sigma: Tensor,
    tall: Tensor | None = None,
    wide: Tensor | None = None,
    down: Tensor | float = 0.0,
    across: Tensor | float = 0.0,
) -> Tensor:
    """Blur, stretch and move in one. The settings broadcast against `[N, T, 1, 1]`."""
    one = torch.ones_like(sigma)
    rows = _axis(frames.shape[2], one if tall is None else tall, down * one, sigma)
    columns = _axis(frames.shape[3], one if wide is None else wide, across * one, sigma)
    return rows @ frames @ columns.mT


def _per_frame(frames: Tensor, draws: Draws) -> Tensor:
    return draws.normal(frames.shape[1], 1)[..., None]


def _noise(frames: Tensor, draws: Draws) -> Tensor:
    return draws.normal(frames.shape[1], frames[0, 0].numel()).view_as(frames)


def _neighbours(frames: Tensor, step: int) -> Tensor:
    times = torch.arange(frames.shape[1], device=frames.device)
    return (frames[:, (times - step).clamp(min=0)] + frames[:, (times + step).clamp(max=len(times) - 1)]) / 2


def soften(frames: Tensor, draws: Draws) -> Tensor:
    """Drawn at a lower resolution."""
    return resample(frames, draws.log_uniform(0.5, 1.8, 4))


def freeze(frames: Tensor, draws: Draws) -> Tensor:
    """One still mouth, at rest or stretched up and down."""
    still = frames[:, frames.shape[1] // 4, None].expand_as(frames)
    stretch = (_neighbours(_per_frame(frames, draws), 1) * draws.uniform(-0.2, 0.3, 4).clamp(min=0)).exp()
    return resample(still, draws.uniform(0.25, 0.5, 4), tall=stretch)


def ghost(frames: Tensor, draws: Draws) -> Tensor:
    """Mixed with the mouths before and after, as a model that is unsure of the timing draws it."""
    near = (frames + 2 * _neighbours(frames, 1) + 2 * _neighbours(frames, 2)) / 5
    return frames.lerp(
        near.lerp(frames.mean(1, keepdim=True), draws.uniform(0, 0.8, 4)), draws.uniform(0.6, 1, 4)
    )


def warp(frames: Tensor, draws: Draws) -> Tensor:
    """Of the wrong size or in the wrong place, and perhaps trembling."""
    tremor = draws.uniform(-0.6, 0.8, 4).clamp(min=0)
    tall, wide = (draws.log_uniform(0.82, 1.22, 4) for _ in range(2))
    down, across = (draws.uniform(-1.5, 1.5, 4) + tremor * _per_frame(frames, draws) for _ in range(2))
    return resample(frames, draws.uniform(0.35, 0.55, 4), tall, wide, down, across)


def retouch(frames: Tensor, draws: Draws) -> Tensor:
    """Sharpened, with grain and a flicker of its own."""
    detail = frames - resample(frames, draws.uniform(0.7, 2, 4))
    grain = _noise(frames, draws) * draws.uniform(-3, 4, 4).clamp(min=0)
    return (
        frames
        + detail * draws.uniform(0.3, 1.2, 4)
        + grain
        + _per_frame(frames, draws) * draws.uniform(0, 2, 4)
    )


REMAKES: dict[str, Recipe] = {recipe.__name__: recipe for recipe in (soften, freeze, ghost, warp, retouch)}


def blend(old: Tensor, new: Tensor, draws: Draws) -> Tensor:
    """`new` within a feathered ellipse round the mouth, matched to the skin at the seam, though not quite."""
    rows, columns = (torch.linspace(-1, 1, n, device=old.device) for n in old.shape[2:])
    size = draws.log_uniform(0.45, 1.3, 4)
    down = (rows[:, None] - draws.uniform(-0.1, 0.2, 4)) / size
    across = (columns - draws.uniform(-0.1, 0.1, 4)) / (size * draws.uniform(0.9, 1.25, 4))
    alpha = ((1 - down.hypot(across)) / draws.uniform(0.1, 0.6, 4)).clamp(0, 1)
    change, seam = new - old, alpha * (1 - alpha) + 1e-4
    change -= (change * seam).mean((1, 2, 3), keepdim=True) / seam.mean((2, 3), keepdim=True)
    return old + alpha * (change + draws.uniform(-1.5, 1.5, 4) ** 3)


def _zoom(frames: Tensor, draws: Draws) -> Tensor:
    scale = draws.log_uniform(0.85, 1.2, 4)
    return resample(frames, draws.uniform(0.35, 0.6, 4), scale, scale * draws.log_uniform(0.92, 1.08, 4))


def _grain(frames: Tensor, draws: Draws) -> Tensor:
    return frames + _noise(frames, draws) * draws.log_uniform(2, 18, 4)


def _compress(frames: Tensor, draws: Draws) -> Tensor:
    """As a starved codec does: soft, and a block stays as it was until it has changed enough."""
    frames = resample(frames, draws.uniform(0.4, 1.0, 4))
    patience, size = draws.uniform(1, 5, 3), frames.shape[2:]
    for t in range(1, frames.shape[1]):
        change = frames[:, t] - frames[:, t - 1]
        stale = F.avg_pool2d(change.abs(), 8, ceil_mode=True) < patience
        frames[:, t] -= change * F.interpolate(stale[:, None].float(), size)[:, 0] * 0.9
    return frames


def _occlude(frames: Tensor, draws: Draws) -> Tensor:
    """Grey squares, elsewhere in every frame."""
    n_clips, n_frames, height, width = frames.shape
    cells = draws.normal(n_frames, -(-height // 4) * -(-width // 4)).view(
        n_clips, n_frames, -(-height // 4), -1
    )
    hit = F.interpolate((cells > draws.uniform(1.3, 2.4, 4)).float(), scale_factor=4)[..., :height, :width]
    return frames.lerp(draws.uniform(90, 170, 4), hit)


def spoil(frames: Tensor, share: float, draws: Draws) -> Tensor:
    """Put a share of the videos through one kind of damage from start to end."""
    kinds = (soften, _zoom, _grain, _compress, _occlude)
    choice = (draws.uniform() / max(share, 1e-9) * len(kinds)).floor()
    return apply_one(frames, kinds, choice, draws)
