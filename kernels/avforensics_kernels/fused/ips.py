"""Algorithm 1 in one launch: the scores stay in registers and only the column scales v change.

The scores are a tuple with one [ROWS, CLIPS, LANES] tensor per class, so a row sum is a chain of
multiply-adds within a thread and no class count is padded. A thread holds ROWS frames of one clip. Short
clips share a warp, which shortens the shuffles of the column sums. What does not fit goes to `ips_tiled`.
"""

import triton
import triton.language as tl
from torch import Tensor

from avforensics_kernels.fused.common import (
    FEASIBLE_SLACK,
    MASS_FLOOR,
    SCALE_CAP,
    SCORE_FLOOR,
    block_for,
    dense,
    dense_output,
    join_four,
    load_at_least,
    load_count,
    reciprocal,
    split_four,
)
from avforensics_kernels.fused.ips_tiled import ips_tiled_kernel

# The code is unrolled over the classes, and Triton's compile time reaches minutes with many.
_MAX_CLASSES = 12
_MAX_LANES = 256


def ips(
    scores: Tensor,
    attention: Tensor,
    target: Tensor,
    lengths: Tensor | None,
    Q: Tensor,
    *reports_and_settings: object,
) -> None:
    n_clips, n_frames, n_classes = scores.shape
    rows = 16 if n_classes <= 8 else 8
    with dense_output(Q) as written:
        arguments = (
            *dense(scores, attention, target, lengths),
            written,
            *reports_and_settings,
            n_frames,
            n_classes,
        )
        if n_classes > _MAX_CLASSES or n_frames > rows * _MAX_LANES:
            width = triton.next_power_of_2(n_classes)
            frames = block_for(n_frames, 128, 8192 // width)
            ips_tiled_kernel[(n_clips,)](*arguments, width, frames, num_warps=frames * width // 1024)
            return
        lanes = block_for(triton.cdiv(n_frames, rows), 128 // rows, _MAX_LANES)
        clips = max(1, 32 // lanes)
        max_registers = 168 if n_classes <= 4 and lanes <= 32 else None  # 12 warps per SM instead of 8
        _ips_kernel[(triton.cdiv(n_clips, clips),)](
            *arguments, n_clips, rows, clips, lanes, num_warps=clips * lanes // 32, maxnreg=max_registers
        )


@triton.jit(do_not_specialize=["max_iters", "n_clips", "n_frames"])
def _ips_kernel(
    scores: tl.tensor,
    attention: tl.tensor,
    target: tl.tensor,
    lengths: tl.tensor | None,
    Q: tl.tensor,
    iterations_out: tl.tensor,
    residual_out: tl.tensor,
    feasible_out: tl.tensor,
    max_iters: tl.tensor,
    tol: tl.tensor,
    n_frames: tl.tensor,
    CLASSES: tl.constexpr,
    n_clips: tl.tensor,
    ROWS: tl.constexpr,
    CLIPS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    # Memory is addressed through a flat index, because only for that is the compiler's layout certain:
    # consecutive indices go to consecutive threads. The last program repeats the last clip to fill up.
    SHAPE: tl.constexpr = (ROWS, CLIPS, LANES)
    index = tl.arange(0, ROWS * CLIPS * LANES)
    thread_clip = tl.minimum(tl.program_id(0) * CLIPS + index // LANES % CLIPS, n_clips - 1)
    length = load_count(lengths, thread_clip, n_frames)
    # Frames count from the thread's first, which makes them constants that fold into the instructions.
    frame, lane = index // (CLIPS * LANES) * LANES, index % LANES
    origin, n_used = thread_clip.to(tl.int64) * n_frames + lane, length - lane
    used = frame < n_used
    S = _load(scores + origin * CLASSES + frame * CLASSES, used, CLASSES, SHAPE)
    per_frame = reciprocal(tl.maximum(length, 1).to(tl.float32))
    A = (load_at_least(attention + origin + frame, used, 0.0) * per_frame).reshape(SHAPE)

    clip = tl.minimum(tl.program_id(0) * CLIPS + tl.arange(0, CLIPS), n_clips - 1)
    zero = tl.zeros([CLIPS], tl.float32)
    q: tl.tuple = (zero,)
    v, wanted = (zero + 1,) * CLASSES, zero
    for c in tl.static_range(1, CLASSES):
        q += (load_at_least(target + clip.to(tl.int64) * CLASSES + c, clip >= 0, 0.0),)
        wanted += q[c]
    tl.store(feasible_out + clip, wanted <= _per_clip(A) * FEASIBLE_SLACK)

    # With tol = 0 no clip can stop early, so only the last iteration needs its residual.
    start, active, n_done = v, zero == 0, tl.where(tol > 0, 0, max_iters - 1)
    for _ in range(n_done):
        start = _restart(v, start, active)
        v = _column_scales(S, A, q, start)

    residual, iterations = zero, zero.to(tl.int32) + n_done
    while (n_done < max_iters) & (tl.max(active.to(tl.int32)) > 0):
        # A clip that has stopped repeats its last iteration, which leaves its Q as it is.
        old_start, old_v = start, v
        start = _restart(v, start, active)
        v = _column_scales(S, A, q, start)
        change = _squared_change(S, start, v, old_start, old_v, n_done == 0)  # line 6
        squares = _per_clip(tl.where(used.reshape(SHAPE), change, 0.0))
        residual = tl.where(active, tl.sqrt(squares), residual)
        iterations += active.to(tl.int32)
        active &= ~(residual < tol)
        n_done += 1
    tl.store(iterations_out + clip, iterations)
    tl.store(residual_out + clip, residual)

    u = tl.where(used.reshape(SHAPE), _row_scale(S, start), 0.0)
    _store(Q + origin * CLASSES + frame * CLASSES, frame < n_frames - lane, S, u, v)


@triton.jit
def _per_clip(x: tl.tensor) -> tl.tensor:
    return tl.sum(tl.sum(x, 0), 1)


@triton.jit
def _row_scale(S: tl.tuple, v: tl.tuple) -> tl.tensor:
    total = S[0]
    for c in tl.static_range(1, len(S)):
        total += S[c] * v[c][None, :, None]
    return reciprocal(total)


@triton.jit
def _column_scales(S: tl.tuple, A: tl.tensor, q: tl.tuple, start: tl.tuple) -> tl.tuple:
    """Lines 3 to 5, with A already divided by T."""
    mass = _masses(S, A * _row_scale(S, start))
    v: tl.tuple = (start[0],)
    for c in tl.static_range(1, len(q)):
        v += (tl.where(mass[c - 1] > MASS_FLOOR, q[c] * reciprocal(mass[c - 1]), start[c]),)
    return v


@triton.jit
def _masses(S: tl.tuple, weight: tl.tensor) -> tl.tuple:
    """The weighted sums of the classes from 1 on."""
    mass: tl.tuple = ()
    if weight.shape[2] <= 32:
        for c in tl.static_range(1, len(S)):
            mass += (_per_clip(S[c] * weight),)
    else:
        # A sum across warps waits at barriers, so four classes share one.
        partial = [tl.sum(column * weight, 0).reshape(weight.shape[2]) for column in S[1:] + (S[1],) * 3]
        for c in tl.static_range(0, len(S) - 1, 4):
            four = join_four(partial[c], partial[c + 1], partial[c + 2], partial[c + 3])
            mass += split_four(tl.sum(four, 0, keep_dims=True))
    return mass


@triton.jit
def _restart(v: tl.tuple, start: tl.tuple, active: tl.tensor) -> tl.tuple:
    """The scales that the next iteration starts from."""
    largest = tl.maximum(v[1], SCALE_CAP)
    for c in tl.static_range(2, len(v)):
        largest = tl.maximum(largest, v[c])
    shrink = SCALE_CAP * reciprocal(largest)
    result: tl.tuple = (v[0],)
    for c in tl.static_range(1, len(v)):
        result += (tl.where(active, v[c] * shrink, start[c]),)
    return result


@triton.jit
def _squared_change(
    S: tl.tuple, start: tl.tuple, v: tl.tuple, old_start: tl.tuple, old_v: tl.tuple, is_first: tl.tensor
) -> tl.tensor:
    """Per frame. The scales are subtracted first, so that a fixed point gives exactly zero."""
    old_u = tl.where(is_first, 0.0, _row_scale(S, old_start))
    u_change = _row_scale(S, start) - old_u
    total = (S[0] * u_change) * (S[0] * u_change)
    for c in tl.static_range(1, len(S)):
        change = S[c] * (u_change * v[c][None, :, None] + old_u * (v[c] - old_v[c])[None, :, None])
        total += change * change
    return total


@triton.jit
def _load(rows: tl.tensor, used: tl.tensor, CLASSES: tl.constexpr, SHAPE: tl.constexpr) -> tl.tuple:
    """Classes are read four at a time where that is aligned."""
    S: tl.tuple = ()
    if CLASSES % 4 == 0:
        for c in tl.static_range(0, CLASSES, 4):
            four = load_at_least(rows[:, None] + c + tl.arange(0, 4), used[:, None], SCORE_FLOOR)
            s0, s1, s2, s3 = split_four(four)
            S += (s0.reshape(SHAPE), s1.reshape(SHAPE), s2.reshape(SHAPE), s3.reshape(SHAPE))
    else:
        for c in tl.static_range(CLASSES):
            S += (load_at_least(rows + c, used, SCORE_FLOOR).reshape(SHAPE),)
    return S


@triton.jit
def _store(rows: tl.tensor, mask: tl.tensor, S: tl.tuple, u: tl.tensor, v: tl.tuple) -> None:
    Q: tl.tuple = ()
    for c in tl.static_range(len(S)):
        Q += ((S[c] * u * v[c][None, :, None]).reshape(rows.numel),)
    if len(S) % 4 == 0:
        for c in tl.static_range(0, len(S), 4):
            four = join_four(Q[c], Q[c + 1], Q[c + 2], Q[c + 3])
            tl.store(rows[:, None] + c + tl.arange(0, 4), four, mask[:, None])
    else:
        for c in tl.static_range(len(S)):
            tl.store(rows + c, Q[c], mask)
