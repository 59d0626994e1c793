"""Ways to remake the mouth in `[N, T, H, W]` grey frames, and to degrade a whole video."""

from functools import cache
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor
from torchaudio.functional import create_dct

from avforensics.augment.draws import Draws, Recipe, apply_one

MOUTH_HEIGHT = 0.52  # where the mouth lies in a crop of the lower face
BLOCK_PX = 8


def _axis(n: int, scale: Tensor, sigma: Tensor) -> Tensor:
    """`[..., n, n]`: Gaussian interpolation along one axis, about its middle."""
    places = torch.arange(n, device=scale.device) - (n - 1) / 2
    distance = ((places[:, None] / scale - places) / sigma).square()
    return (-distance / 2).clamp(min=distance.amin(-1, keepdim=True) / -2 - 30).softmax(-1)


def resample(
    frames: Tensor,
    sigma: Tensor,
    tall: Tensor | None = None,
    wide: Tensor | None = None,
) -> Tensor:
    """Blur and stretch in one. The settings broadcast against `[N, T, 1, 1]`."""
    one = torch.ones_like(sigma)
    rows = _axis(frames.shape[2], one if tall is None else tall, sigma)
    columns = _axis(frames.shape[3], one if wide is None else wide, sigma)
    return rows @ frames @ columns.mT


def _noise(frames: Tensor, draws: Draws) -> Tensor:
    return draws.normal(frames.shape[1], frames[0, 0].numel()).view_as(frames)


def _field(frames: Tensor, n_rows: int, draws: Draws) -> Tensor:
    """`[N, n_rows, H, W]` Gaussian noise that varies slowly over the picture."""
    knots = draws.normal(n_rows, 20).unflatten(2, (4, 5))
    rows, columns = (
        F.interpolate(torch.eye(n, device=frames.device)[None, None], (size, n), mode="bicubic")[0, 0]
        for n, size in zip((4, 5), frames.shape[2:], strict=True)
    )
    return rows @ knots @ columns.T


def ellipse(frames: Tensor, smallest: float, largest: float, draws: Draws) -> Tensor:
    """`[N, 1, H, W]` weights of a feathered ellipse round the mouth. Its radii are shares of the picture."""
    rows, columns = (torch.linspace(0, 1, n, device=frames.device) for n in frames.shape[2:])
    down = (rows[:, None] - MOUTH_HEIGHT - draws.uniform(-0.04, 0.07, 4)) / draws.uniform(
        smallest, largest, 4
    )
    across = (columns - 0.5) / draws.uniform(smallest, largest, 4)
    return ((1 - down.hypot(across)) / draws.uniform(0.25, 0.7, 4)).clamp(0, 1)


def transplant(frames: Tensor, other: Tensor, draws: Draws) -> Tensor:
    """The mouth of `other`, in the light of `frames`."""
    change = other - frames
    change -= resample(change, draws.uniform(6, 14, 4))
    return frames.addcmul(change, ellipse(frames, 0.2, 0.4, draws) * draws.uniform(0.6, 1, 4))


def warp(frames: Tensor, draws: Draws) -> Tensor:
    """Lips of a slightly other shape, which may tremble."""
    n_clips, n_frames, height, width = frames.shape
    flow = _field(frames, 2, draws) * draws.uniform(0.01, 0.06, 4) * ellipse(frames, 0.3, 0.5, draws)
    upright = torch.eye(2, 3, device=frames.device).expand(n_clips, 2, 3)
    grid = F.affine_grid(upright, [n_clips, 1, height, width], align_corners=True) + flow.permute(0, 2, 3, 1)
    moved = F.grid_sample(frames, grid, "bicubic", "border", align_corners=True)
    return frames.lerp(moved, 1 + draws.normal(n_frames, 1)[..., None] * draws.uniform(0, 0.25, 4))


def ghost(frames: Tensor, draws: Draws) -> Tensor:
    """Mixed with the frames before and after, as a model that is unsure of the timing draws it."""
    padded = torch.cat([frames[:, :1], frames, frames[:, -1:]], 1)
    return frames.lerp(padded[:, 2:].lerp(padded[:, :-2], 0.5), draws.uniform(0.2, 0.7, 4))


def soften(frames: Tensor, draws: Draws) -> Tensor:
    """Drawn at a lower resolution, and perhaps sharpened afterwards."""
    soft = resample(frames, draws.log_uniform(0.5, 1.4, 4))
    return soft.lerp(resample(soft, draws.uniform(1.2, 1.8, 4)), draws.uniform(-0.7, 0.8, 4).clamp(max=0))


def retouch(frames: Tensor, draws: Draws) -> Tensor:
    """Skin of a slightly other shade, which flickers."""
    shade = _field(frames, 1, draws).addcmul(_field(frames, frames.shape[1], draws), draws.uniform(0, 0.4, 4))
    return frames.addcmul(shade, draws.uniform(0, 2.5, 4))


# Applied in this order, each to that share of the edits. A generator has several of these faults at once.
REMAKES: dict[str, tuple[Recipe, float]] = {
    recipe.__name__: (recipe, share)
    for recipe, share in ((warp, 0.45), (ghost, 0.2), (soften, 0.6), (retouch, 0.6))
}


@cache
def _block_dct(size: int, device: torch.device) -> Tensor:
    sizes = [len(block) for block in torch.empty(size).split(BLOCK_PX)]
    return torch.block_diag(*(create_dct(n, n, "ortho").T for n in sizes)).to(device)


def compress(frames: Tensor, draws: Draws) -> Tensor:
    """The core of a video codec: each frame's change is quantised in blocks, and a small one is dropped.

    A forgery is encoded after it is made, which wipes out the faint traces that a network would learn first.
    """
    rows, columns = (_block_dct(size, frames.device) for size in frames.shape[2:])
    step = draws.log_uniform(2, 10, 4)
    levels = (rows @ frames @ columns.T / step).transpose(0, 1).contiguous()
    for before, now in pairwise(levels):
        change = now - before
        torch.add(before, change.add_(change.sign(), alpha=1 / 3).trunc_(), out=now)  # H.264's dead zone
    return rows.T @ (levels.transpose(0, 1) * step) @ columns


def _zoom(frames: Tensor, draws: Draws) -> Tensor:
    scale = draws.log_uniform(0.85, 1.2, 4)
    return resample(frames, draws.uniform(0.35, 0.6, 4), scale, scale * draws.log_uniform(0.92, 1.08, 4))


def _grain(frames: Tensor, draws: Draws) -> Tensor:
    return frames + _noise(frames, draws) * draws.log_uniform(2, 18, 4)


def _occlude(frames: Tensor, draws: Draws) -> Tensor:
    """Grey squares, elsewhere in every frame."""
    n_clips, n_frames, height, width = frames.shape
    cells = draws.normal(n_frames, -(-height // 4) * -(-width // 4)).view(
        n_clips, n_frames, -(-height // 4), -1
    )
    hit = F.interpolate((cells > draws.uniform(1.3, 2.4, 4)).float(), scale_factor=4)[..., :height, :width]
    return frames.lerp(draws.uniform(90, 170, 4), hit)


def degrade(frames: Tensor, share: float, draws: Draws) -> Tensor:
    """Put a share of the videos through one kind of damage from start to end."""
    kinds = (soften, _zoom, _grain, _occlude)
    choice = (draws.uniform() / max(share, 1e-9) * len(kinds)).floor()
    return apply_one(frames, kinds, choice, draws)
