"""Working through padded batches. Only on the CPU do these look at values: a GPU would have to stall."""

from collections.abc import Iterator

import torch
from torch import Tensor

# The CPU is several times faster on parts that stay in its cache. A GPU only needs a bound on memory.
_CPU_ELEMENTS = 2**18
_GPU_ELEMENTS = 2**27


def parts(batch: Tensor, elements_per_clip: int) -> Iterator[slice]:
    """Slices of the first axis of `batch`, each small enough to work on at once."""
    budget = _CPU_ELEMENTS * torch.get_num_threads() if batch.is_cpu else _GPU_ELEMENTS
    step = max(1, budget // max(1, elements_per_clip))
    for first in range(0, len(batch), step):
        yield slice(first, first + step)


def parts_by_count(used: Tensor, elements_per_entry: int) -> Iterator[tuple[Tensor, slice]]:
    """Clips with similar counts, and the entries that they use, so that little work goes into padding."""
    counts, order = used.sum(1).sort()
    for part in parts(used, (int(counts[-1]) if used.is_cpu else used.shape[1]) * elements_per_entry):
        yield order[part], slice(max(1, int(counts[part][-1])) if used.is_cpu else None)


def in_use(counts: Tensor | None, padded: Tensor) -> Tensor:
    """[B, N] bool: which entries of `padded` [B, N, ...] are not padding."""
    if counts is None:
        return padded.new_ones(padded.shape[:2], dtype=torch.bool)
    return torch.arange(padded.shape[1], device=padded.device, dtype=torch.int32) < counts[:, None].int()


def ranks(group: Tensor, n_groups: int) -> tuple[Tensor, Tensor]:
    """For sorted group numbers, each entry's place within its group, and the groups' sizes."""
    sizes = torch.bincount(group, minlength=n_groups)
    return torch.arange(len(group), device=group.device) - (sizes.cumsum(0) - sizes)[group], sizes


def none_left(active: Tensor) -> bool:
    """Whether a loop may end early."""
    return active.is_cpu and not active.any()
