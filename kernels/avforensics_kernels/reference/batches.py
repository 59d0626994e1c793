"""Working through padded batches."""

from collections.abc import Iterator

import torch
from torch import Tensor

# The CPU is several times faster on parts that stay in its cache. A GPU only needs a bound on memory.
_CPU_ELEMENTS = 2**18
_GPU_ELEMENTS = 2**27


def parts(batch: Tensor, elements_per_clip: int) -> Iterator[slice]:
    """Slices of the first axis of `batch`, each small enough to work on at once."""
    budget = _CPU_ELEMENTS * torch.get_num_threads() if batch.is_cpu else _GPU_ELEMENTS
    step = max(1, budget // elements_per_clip)
    for first in range(0, len(batch), step):
        yield slice(first, first + step)


def in_use(counts: Tensor | None, padded: Tensor) -> Tensor:
    """[B, N] bool: which entries of `padded` [B, N, ...] are not padding."""
    if counts is None:
        return padded.new_ones(padded.shape[:2], dtype=torch.bool)
    return torch.arange(padded.shape[1], device=padded.device) < counts[:, None]


def width_in_use(used: Tensor) -> int:
    """How many columns of a mask from `in_use` need any work. Only the CPU can look for free."""
    return max(1, int(used.any(0).sum())) if used.is_cpu else used.shape[1]


def none_left(active: Tensor) -> bool:
    """Whether a loop may end early. On a GPU it runs on, since asking would stall the stream."""
    return active.is_cpu and not active.any()
