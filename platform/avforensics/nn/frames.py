"""Masked operations along time, shared by the methods."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def along(mask: Tensor, like: Tensor) -> Tensor:
    """A `[B, T]` mask shaped to multiply `[B, T, ...]`."""
    return mask.reshape(*mask.shape, *[1] * (like.ndim - 2))


def take(values: Tensor, at: Tensor) -> Tensor:
    """`values[b, at[b, ...]]` for every clip b."""
    return values[torch.arange(len(at), device=at.device).view(-1, *[1] * (at.ndim - 1)), at]


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """`[B, T, ...]` to `[B, 1, ...]`; zero where the mask is empty."""
    weights = mask.to(values.dtype) / mask.sum(1, keepdim=True).clamp(min=1)
    with torch.autocast(values.device.type, enabled=False):
        mean = weights[:, None] @ values.reshape(*mask.shape, -1)
    return mean.view(len(values), 1, *values.shape[2:])


def masked_median(values: Tensor, mask: Tensor) -> Tensor:
    """`[B, T, C]` to `[B, 1, C]`, the lower middle value of each channel."""
    return values.masked_fill(~mask[..., None], torch.nan).nanmedian(1, keepdim=True).values


def band(values: Tensor, reach: int) -> Tensor:
    """`[B, T, C]` to `[B, T, C, 2 * reach + 1]`: the frames round each frame."""
    return F.pad(values, (0, 0, reach, reach)).unfold(1, 2 * reach + 1, 1)


def sum_over_workers(values: Tensor) -> Tensor:
    """The sum over all data-parallel workers, without gradient."""
    total = values.detach().clone()
    if torch.distributed.is_initialized():
        torch.distributed.all_reduce(total)
    return total


def reach_of_runs(inside: Tensor) -> Tensor:
    """`[B, T, 2]`: from a frame's centre back to its run's start and on to its end; zero outside runs."""
    frames = torch.arange(inside.shape[1], device=inside.device)
    start = torch.where(inside, -1, frames).cummax(1).values + 1
    end = torch.where(inside, inside.shape[1], frames).flip(1).cummin(1).values.flip(1)
    return torch.stack([frames + 0.5 - start, end - frames - 0.5], 2) * inside[..., None]


def mlp(n_in: int, n_hidden: int, n_out: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(n_in, n_hidden), nn.GELU(), nn.Linear(n_hidden, n_out))


class TimeConv(nn.Conv1d):
    """A convolution along the time of `[B, T, C]` that does not see padding."""

    def __init__(self, n_in: int, n_out: int, radius: int = 1, stride: int = 1, dilation: int = 1) -> None:
        super().__init__(n_in, n_out, 2 * radius + 1, stride, radius * dilation, dilation)

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward((values * mask[..., None]).transpose(1, 2)).transpose(1, 2)


class TimeNorm(nn.Module):
    """Batch normalisation of `[B, T, C]`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(width)

    def forward(self, values: Tensor) -> Tensor:
        return self.norm(values.flatten(0, 1)).view_as(values)
