"""Pieces that several kernels use."""

from collections.abc import Iterator
from contextlib import contextmanager

import triton
import triton.language as tl
from torch import Tensor

from avforensics_kernels import numerics

# A kernel may read a global only if it is a constexpr.
FEASIBLE_SLACK = tl.constexpr(numerics.FEASIBLE_SLACK)
INFINITY = tl.constexpr(float("inf"))
MASS_FLOOR = tl.constexpr(numerics.MASS_FLOOR)
SCALE_CAP = tl.constexpr(numerics.SCALE_CAP)
SCORE_FLOOR = tl.constexpr(numerics.SCORE_FLOOR)
TINY = tl.constexpr(numerics.TINY)
_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


def dense(*tensors: Tensor | None) -> list[Tensor | None]:
    """Kernels assume contiguous input, which lets the compiler prove that wide loads are aligned."""
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]


@contextmanager
def dense_output(tensor: Tensor) -> Iterator[Tensor]:
    """Contiguous memory to write in place of `tensor`."""
    written = tensor if tensor.is_contiguous() else tensor.new_empty(tensor.shape)
    yield written
    if written is not tensor:
        tensor.copy_(written)


def block_for(size: int, smallest: int, largest: int) -> int:
    """The power of two that holds `size`, within bounds. Only a new block compiles, not a new size."""
    return min(max(triton.next_power_of_2(size), smallest), largest)


@triton.jit
def reciprocal(x: tl.tensor) -> tl.tensor:
    """1 / x to one ulp in one instruction; a division takes several, to guard against subnormal numbers."""
    if _INTERPRETED:
        result = 1 / x
    else:
        result = tl.inline_asm_elementwise("rcp.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)
    return result


@triton.jit
def log2(x: tl.tensor) -> tl.tensor:
    """log2 in one instruction; `tl.log2` evaluates a polynomial."""
    if _INTERPRETED:
        result = tl.log2(x)
    else:
        result = tl.inline_asm_elementwise("lg2.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)
    return result


@triton.jit
def load_at_least(pointers: tl.tensor, mask: tl.tensor, floor: tl.constexpr) -> tl.tensor:
    """As float32. Smaller values, NaN and what is masked become `floor`."""
    values = tl.load(pointers, mask, other=0.0).to(tl.float32)
    return tl.where(values > floor, values, floor)


@triton.jit
def load_count(counts: tl.tensor | None, clip: tl.tensor, capacity: tl.tensor) -> tl.tensor:
    """How many entries of `clip` are in use. A wrong count must not lead outside the clip's memory."""
    if counts is None:
        count = capacity + tl.zeros_like(clip)
    else:
        count = tl.minimum(tl.maximum(tl.load(counts + clip).to(tl.int32), 0), capacity)
    return count.to(tl.int32)


@triton.jit
def load_tile(source: tl.tuple, frame: tl.tensor, column: tl.tensor, CLASSES: tl.constexpr) -> tl.tuple:
    """Scores [frames, columns] and attention [frames] of one clip. Columns past the classes are zero."""
    scores, attention, length = source
    used, real = frame < length, column[None, :] < CLASSES
    S = load_at_least(
        scores + frame[:, None].to(tl.int64) * CLASSES + column, used[:, None] & real, SCORE_FLOOR
    )
    return tl.where(real, S, 0.0), load_at_least(attention + frame, used, 0.0)


@triton.jit
def store_tile(
    Q: tl.tensor,
    clip: tl.tensor,
    frame: tl.tensor,
    n_frames: tl.tensor,
    tile: tl.tensor,
    CLASSES: tl.constexpr,
) -> None:
    column, row = tl.arange(0, tile.shape[1]), clip * n_frames + frame[:, None]
    tl.store(Q + row * CLASSES + column, tile, (frame[:, None] < n_frames) & (column < CLASSES))


@triton.jit
def as_vector(values: tl.tuple, SIZE: tl.constexpr) -> tl.tensor:
    """Numbers passed as arguments, padded with zeros. A tensor of them would need a copy from the host."""
    vector = tl.zeros([SIZE], tl.float32)
    for i in tl.static_range(len(values)):
        vector = tl.where(tl.arange(0, SIZE) == i, values[i], vector)
    return vector


@triton.jit
def split_four(x: tl.tensor) -> tl.tuple:
    """The columns of [N, 4]. It costs nothing where a thread holds whole rows."""
    even, odd = x.reshape(x.shape[0], 2, 2).split()
    x0, x2 = even.split()
    x1, x3 = odd.split()
    return x0, x1, x2, x3


@triton.jit
def join_four(x0: tl.tensor, x1: tl.tensor, x2: tl.tensor, x3: tl.tensor) -> tl.tensor:
    """The inverse of `split_four`."""
    return tl.join(tl.join(x0, x2), tl.join(x1, x3)).reshape(x0.numel, 4)


@triton.jit
def iou_and_hull(start: tl.tensor, end: tl.tensor, other_start: tl.tensor, other_end: tl.tensor) -> tl.tuple:
    """IoU, and 1 / the length of the shortest span around both."""
    per_hull = reciprocal(tl.maximum(tl.maximum(end, other_end) - tl.minimum(start, other_start), TINY))
    return tl.maximum(tl.minimum(end, other_end) - tl.maximum(start, other_start), 0.0) * per_hull, per_hull
