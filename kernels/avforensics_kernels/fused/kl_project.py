"""The exact solver in one launch, a clip per program. The reference explains the method.

The scores stay in registers as a [FRAMES, WIDTH] tile, with the classes padded to a power of two. A clip too
long for one tile is read again in each iteration.
"""

import triton
import triton.language as tl
from torch import Tensor

from avforensics_kernels import numerics
from avforensics_kernels.fused.common import (
    FEASIBLE_SLACK,
    INFINITY,
    MASS_FLOOR,
    TINY,
    block_for,
    dense,
    dense_output,
    load_at_least,
    load_count,
    load_tile,
    log2,
    reciprocal,
    split_four,
    store_tile,
)

FIRST_RADIUS = tl.constexpr(numerics.FIRST_RADIUS)
MASS_RIDGE = tl.constexpr(numerics.MASS_RIDGE)
OBJECTIVE_NOISE = tl.constexpr(numerics.OBJECTIVE_NOISE)
RIDGE = tl.constexpr(numerics.RIDGE)
SHARE_FLOOR = tl.constexpr(numerics.SHARE_FLOOR)


def kl_project(
    scores: Tensor,
    attention: Tensor,
    target: Tensor,
    lengths: Tensor | None,
    Q: Tensor,
    *reports_and_settings: object,
) -> None:
    n_clips, n_frames, n_classes = scores.shape
    width = 4 if n_classes <= 4 else block_for(n_classes, 16, 64)  # tl.dot needs 16
    frames = block_for(n_frames, 128, 2048) if width == 4 else 2048 // width
    with dense_output(Q) as written:
        _kl_project_kernel[(n_clips,)](
            *dense(scores, attention, target, lengths),
            written,
            *reports_and_settings,
            n_frames,
            CLASSES=n_classes,
            WIDTH=width,
            FRAMES=frames,
            TILED=n_frames > frames,
            num_warps=max(1, frames // 256) if width == 4 else 4,
        )


@triton.jit(do_not_specialize=["max_iters", "n_frames"])
def _kl_project_kernel(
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
    WIDTH: tl.constexpr,
    FRAMES: tl.constexpr,
    TILED: tl.constexpr,
) -> None:
    clip = tl.program_id(0).to(tl.int64)
    length = load_count(lengths, clip, n_frames)
    source = (scores + clip * n_frames * CLASSES, attention + clip * n_frames, length)
    end = length if TILED else 1
    frame, column = tl.arange(0, FRAMES), tl.arange(0, WIDTH)
    real = column < CLASSES

    S, A = load_tile(source, frame, column, CLASSES)
    available, peak = tl.sum(A), tl.maximum(tl.max(A), MASS_FLOOR)
    if TILED:
        for first in range(FRAMES, end, FRAMES):
            S, A = load_tile(source, first + frame, column, CLASSES)
            available, peak = available + tl.sum(A), tl.maximum(peak, tl.max(A))
    per_peak = reciprocal(peak)
    per_total = reciprocal(tl.maximum(available * per_peak, 1.0))

    q = load_at_least(target + clip * CLASSES + column, real & (column > 0), 0.0)
    tl.store(feasible_out + clip, tl.sum(q) * tl.maximum(length, 1) <= available * FEASIBLE_SLACK)
    share = q * length / tl.maximum(tl.maximum(tl.sum(q) * length, available), MASS_FLOOR)
    share = tl.where(real, tl.maximum(tl.where(column == 0, 1 - tl.sum(share), share), SHARE_FLOOR), 0.0)
    share /= tl.sum(share)

    dual = tl.zeros([WIDTH], tl.float32)
    accepted, step = dual, dual
    lowest, radius, residual = tl.full([], INFINITY, tl.float32), tl.full([], FIRST_RADIUS, tl.float32), peak
    iterations, active = 0 * max_iters, max_iters > 0
    while active:
        mass, products = tl.zeros([WIDTH], tl.float32), tl.zeros([WIDTH, WIDTH], tl.float32)
        log_sum = 0 * peak
        for first in range(0, end, FRAMES):
            if TILED:
                S, A = load_tile(source, first + frame, column, CLASSES)
            tilted, row_sums = _tilt(S, A * per_peak, dual)
            weighted = tilted * (A * per_peak * reciprocal(row_sums))[:, None]
            mass += tl.sum(weighted, 0) * per_total
            products += _products(weighted) * per_total
            log_sum += tl.sum(tl.where(first + frame < length, log2(row_sums), 0.0)) * per_total
        residual = tl.where(peak > MASS_FLOOR, tl.max(tl.abs(share - mass)), 0.0)
        iterations += 1
        active = (residual >= tol) & (iterations < max_iters)
        if active:
            linear, size = tl.sum(dual * share), -tl.min(step)
            noise = OBJECTIVE_NOISE * (length * per_total + tl.abs(log_sum) + tl.abs(linear))
            if log_sum - linear <= lowest + noise:
                accepted, lowest, radius = dual, log_sum - linear, tl.maximum(radius, 3 * size)
                step = _below_zero(_direction(products, tl.maximum(mass, TINY), share, radius, CLASSES), real)
                step *= radius * reciprocal(tl.maximum(tl.maximum(radius, -tl.min(step)), TINY))
            else:
                step, radius = 0.3 * step, size / 2
            dual = _below_zero(accepted + step, real)
    tl.store(iterations_out + clip, iterations)
    tl.store(residual_out + clip, residual)

    for first in range(0, n_frames if TILED else 1, FRAMES):
        if TILED:
            S, A = load_tile(source, first + frame, column, CLASSES)
        tilted, row_sums = _tilt(S, A * per_peak, dual)
        solution = tilted * tl.where(first + frame < length, reciprocal(row_sums), 0.0)[:, None]
        store_tile(Q, clip, first + frame, n_frames, solution, CLASSES)


@triton.jit
def _tilt(S: tl.tensor, A: tl.tensor, dual: tl.tensor) -> tl.tuple:
    tilted = S * tl.exp2(A[:, None] * dual[None, :])
    return tilted, tl.sum(tilted, 1)


@triton.jit
def _products(x: tl.tensor) -> tl.tensor:
    """xᵀx, of which the diagonal is not needed."""
    if x.shape[1] > 4:
        products = tl.dot(x.trans(), x, input_precision="tf32x3")
    else:
        # Six sums within each thread; a broadcast product would send x through shared memory.
        columns, cell = split_four(x), tl.arange(0, 4)[:, None] * 4 + tl.arange(0, 4)[None, :]
        products = tl.zeros([4, 4], tl.float32)
        for i in tl.static_range(4):
            for j in tl.static_range(i):
                pair = (cell == 4 * i + j) | (cell == 4 * j + i)
                products = tl.where(pair, tl.sum(columns[i] * columns[j]), products)
    return products


@triton.jit
def _below_zero(x: tl.tensor, real: tl.tensor) -> tl.tensor:
    """Adding one number to every λ changes nothing, so make the largest 0."""
    return tl.where(real, x - tl.max(tl.where(real, x, -INFINITY)), 0.0)


@triton.jit
def _direction(
    products: tl.tensor, mass: tl.tensor, share: tl.tensor, radius: tl.tensor, CLASSES: tl.constexpr
) -> tl.tensor:
    column = tl.arange(0, mass.numel)
    gap = tl.where(column < CLASSES, log2(tl.maximum(share, TINY) * reciprocal(mass)), 0.0)
    newton = mass * (gap - tl.sum(mass * gap))
    damping = MASS_RIDGE * mass + tl.abs(newton) * reciprocal(tl.maximum(radius, TINY))
    on_diagonal = column[:, None] == column[None, :]
    diagonal = (1 + RIDGE) * tl.sum(tl.where(on_diagonal, 0.0, products), 1) + damping
    hessian = tl.where(on_diagonal, diagonal[:, None], -products)
    # Gauss-Jordan elimination. The matrix is diagonally dominant, so it needs no pivoting.
    for k in tl.range(CLASSES, loop_unroll_factor=4 if CLASSES <= 4 else 1):
        row = tl.sum(tl.where(column[:, None] == k, hessian, 0.0), 0)
        below = tl.sum(tl.where(column[None, :] == k, hessian, 0.0), 1)
        per_pivot = reciprocal(tl.maximum(tl.sum(tl.where(column == k, below, 0.0)), MASS_RIDGE * TINY))
        row, value = row * per_pivot, tl.sum(tl.where(column == k, newton, 0.0)) * per_pivot
        hessian = tl.where(column[:, None] == k, row[None, :], hessian - below[:, None] * row[None, :])
        newton = tl.where(column == k, value, newton - below * value)
    newton -= tl.sum(newton * share)
    return tl.where(tl.sum(newton * (share - mass)) > 0, newton, gap)
