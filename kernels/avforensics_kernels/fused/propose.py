"""Proposals in one launch, a clip per program, with the best ones so far kept in registers.

A run is found at its last frame, where a running maximum knows its start. A candidate is ranked by one
64-bit key: its score above, and below a serial number that settles ties and gives back its class and end.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from avforensics_kernels.fused.common import INFINITY, as_vector, block_for, dense, load_count

EMPTY = tl.constexpr(-(2**63))
LOW_BITS = tl.constexpr(2**31 - 1)


def propose(
    curves: Tensor,
    lengths: Tensor | None,
    spans: Tensor,
    scores: Tensor,
    classes: Tensor,
    counts: Tensor,
    margin: float,
    *thresholds: float,
) -> None:
    n_clips, n_frames, n_classes = curves.shape
    frames = 256 if n_frames <= 2048 else 2048
    _propose_kernel[(n_clips,)](
        *dense(curves, lengths),
        curves.new_empty((n_clips, n_frames + 1), dtype=torch.float64),
        spans,
        scores,
        classes,
        counts,
        margin,
        thresholds,
        n_frames,
        n_classes,
        MAX_PROPOSALS=scores.shape[1],
        SLOTS=block_for(scores.shape[1], 32, 2**20),
        LEVELS=triton.next_power_of_2(len(thresholds)),
        FRAMES=frames,
        num_warps=frames // 256,
    )


@triton.jit(do_not_specialize=["n_frames", "n_classes"])
def _propose_kernel(
    curves: tl.tensor,
    lengths: tl.tensor | None,
    sums: tl.tensor,
    spans: tl.tensor,
    scores: tl.tensor,
    classes: tl.tensor,
    counts: tl.tensor,
    margin: tl.tensor,
    thresholds: tl.tuple,
    n_frames: tl.tensor,
    n_classes: tl.tensor,
    MAX_PROPOSALS: tl.constexpr,
    SLOTS: tl.constexpr,
    LEVELS: tl.constexpr,
    FRAMES: tl.constexpr,
) -> None:
    clip = tl.program_id(0).to(tl.int64)
    length = load_count(lengths, clip, n_frames)
    sums += clip * (n_frames + 1)
    cuts, slot = as_vector(thresholds, LEVELS), tl.arange(0, SLOTS)
    best, best_start = tl.full([SLOTS], EMPTY, tl.int64), tl.zeros([SLOTS], tl.int32)
    for c in range(n_classes):
        curve = (curves + clip * n_frames * n_classes + c, n_classes, length)
        _store_running_sums(sums, curve, FRAMES)
        lower_cut = tl.full([], -INFINITY, tl.float32)
        for level in range(len(thresholds)):
            cut = tl.sum(tl.where(tl.arange(0, LEVELS) == level, cuts, 0.0))
            open_start = 0 * length
            for first in range(0, length, FRAMES):
                frame = first + tl.arange(0, FRAMES)
                above, after = _read(curve, frame, -INFINITY) > cut, _read(curve, frame + 1, -INFINITY)
                start = tl.associative_scan(tl.where(above, open_start, frame + 1), 0, _larger)
                open_start = tl.max(start)
                ends = above & (after <= cut)
                if tl.max(ends.to(tl.int32)) > 0:
                    # A run repeats the one below it unless a neighbour lies between the two thresholds.
                    ends &= (level == 0) | (tl.maximum(_read(curve, start - 1, -INFINITY), after) > lower_cut)
                    score = _contrast(sums, start, frame + 1, ends, length, margin)
                    serial = (c * len(thresholds) + level) * n_frames + frame
                    key = (_ordered(score.to(tl.int32, bitcast=True)).to(tl.int64) << 32) + (
                        LOW_BITS - serial
                    )
                    best, best_start = _merge(best, best_start, tl.where(ends, key, EMPTY), start)
            lower_cut = cut

    found = best != EMPTY
    count = tl.minimum(tl.sum(found.to(tl.int32)), MAX_PROPOSALS)
    tl.store(counts + clip, count)
    rank, left = tl.full([SLOTS], MAX_PROPOSALS, tl.int32), best
    for place in range(count):
        top = left == tl.max(left)
        rank, left = tl.where(top, place, rank), tl.where(top, EMPTY, left)
    # Slots fill from the front, so those past the count are empty and can write the padding.
    rank = tl.where(found, rank, slot)
    out, kept = clip * MAX_PROPOSALS + rank, rank < MAX_PROPOSALS
    serial = tl.where(found, LOW_BITS - (best & LOW_BITS).to(tl.int32), 0)
    best_score = _ordered((best >> 32).to(tl.int32)).to(tl.float32, bitcast=True)
    tl.store(spans + 2 * out, best_start, kept)
    tl.store(spans + 2 * out + 1, tl.where(found, serial % n_frames + 1, 0), kept)
    tl.store(scores + out, tl.where(found, best_score, 0.0), kept)
    tl.store(classes + out, serial // n_frames // len(thresholds), kept)


@triton.jit
def _larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b)


@triton.jit
def _ordered(bits: tl.tensor) -> tl.tensor:
    """Turns a float's bits into an integer that orders like the float, and back."""
    return bits ^ ((bits >> 31) & LOW_BITS)


@triton.jit
def _read(curve: tl.tuple, frame: tl.tensor, outside: tl.constexpr) -> tl.tensor:
    first_value, stride, length = curve
    inside = (frame >= 0) & (frame < length)
    value = tl.load(first_value + frame * stride, inside, other=0.0).to(tl.float32)
    return tl.where(inside, tl.where(tl.abs(value) < INFINITY, value, 0.0), outside)


@triton.jit
def _store_running_sums(sums: tl.tensor, curve: tl.tuple, FRAMES: tl.constexpr) -> None:
    """sums[t] is the sum of the frames before t. Other threads read it, hence the barriers."""
    tl.debug_barrier()
    carry = tl.zeros([], tl.float64)
    for first in range(0, curve[2] + 1, FRAMES):
        frame = first + tl.arange(0, FRAMES)
        values = _read(curve, frame - 1, 0.0).to(tl.float64)
        tl.store(sums + frame, carry + tl.cumsum(values), frame <= curve[2])
        carry += tl.sum(values)
    tl.debug_barrier()


@triton.jit
def _contrast(
    sums: tl.tensor, start: tl.tensor, end: tl.tensor, mask: tl.tensor, length: tl.tensor, margin: tl.tensor
) -> tl.tensor:
    reach = tl.minimum(tl.ceil((end - start) * margin), length).to(tl.int32)
    left, right = tl.maximum(start - reach, 0), tl.minimum(end + reach, length)
    inner = tl.load(sums + end, mask, other=0.0) - tl.load(sums + start, mask, other=0.0)
    outer = tl.load(sums + right, mask, other=0.0) - tl.load(sums + left, mask, other=0.0) - inner
    # Correctly rounded, so that the ranking is the reference's to the bit.
    inner_mean = tl.div_rn(inner.to(tl.float32), tl.maximum(end - start, 1).to(tl.float32))
    return inner_mean - tl.div_rn(
        outer.to(tl.float32), tl.maximum(right - end + start - left, 1).to(tl.float32)
    )


@triton.jit
def _merge(best: tl.tensor, best_start: tl.tensor, key: tl.tensor, start: tl.tensor) -> tl.tuple:
    """Put each candidate that beats the worst one kept in its place."""
    slot = tl.arange(0, best.numel)
    top, worst = tl.max(key), tl.min(best)
    while top > worst:
        place = slot == tl.min(tl.where(best == worst, slot, best.numel))
        best_start = tl.where(place, tl.max(tl.where(key == top, start, 0)), best_start)
        best, key = tl.where(place, top, best), tl.where(key == top, EMPTY, key)
        top, worst = tl.max(key), tl.min(best)
    return best, best_start
