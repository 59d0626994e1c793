"""Algorithm 1 for clips with too many frames or classes for the registers: each pass reads them in tiles."""

import triton
import triton.language as tl

from avforensics_kernels.fused.common import (
    FEASIBLE_SLACK,
    MASS_FLOOR,
    SCALE_CAP,
    load_at_least,
    load_count,
    load_tile,
    reciprocal,
    store_tile,
)


@triton.jit(do_not_specialize=["max_iters", "n_frames"])
def ips_tiled_kernel(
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
) -> None:
    clip, frame, column = tl.program_id(0).to(tl.int64), tl.arange(0, FRAMES), tl.arange(0, WIDTH)
    length = load_count(lengths, clip, n_frames)
    source = (scores + clip * n_frames * CLASSES, attention + clip * n_frames, length)
    fake, per_frame = (column > 0) & (column < CLASSES), 1.0 / tl.maximum(length, 1)
    q = load_at_least(target + clip * CLASSES + column, fake, 0.0)

    available = tl.zeros([], tl.float32)
    for first in range(0, length, FRAMES):
        available += tl.sum(load_tile(source, first + frame, column, CLASSES)[1])
    tl.store(feasible_out + clip, tl.sum(q) <= available * per_frame * FEASIBLE_SLACK)

    v = tl.full([WIDTH], 1.0, tl.float32)
    start, residual, iterations = v, tol, 0 * max_iters
    while (iterations < max_iters) & (residual >= tol):
        old_start, old_v = start, v
        start = tl.where(fake, v * (SCALE_CAP * reciprocal(tl.maximum(tl.max(v), SCALE_CAP))), 1.0)
        mass = tl.zeros([WIDTH], tl.float32)
        for first in range(0, length, FRAMES):
            S, A = load_tile(source, first + frame, column, CLASSES)
            mass += tl.sum(S * (A * per_frame * _row_scale(S, start))[:, None], 0)  # lines 3 and 4
        v = tl.where(fake & (mass > MASS_FLOOR), q * reciprocal(mass), start)  # line 5
        iterations += 1
        if (tol > 0) | (iterations == max_iters):  # line 6
            squares = tl.zeros([], tl.float32)
            for first in range(0, length, FRAMES):
                S, _ = load_tile(source, first + frame, column, CLASSES)
                old_u = tl.where(iterations == 1, 0.0, _row_scale(S, old_start))
                change = S * ((_row_scale(S, start) - old_u)[:, None] * v + old_u[:, None] * (v - old_v))
                squares += tl.sum(tl.where(first + frame < length, tl.sum(change * change, 1), 0.0))
            residual = tl.sqrt(squares)
    tl.store(iterations_out + clip, iterations)
    tl.store(residual_out + clip, residual)

    for first in range(0, n_frames, FRAMES):
        S, _ = load_tile(source, first + frame, column, CLASSES)
        u = tl.where(first + frame < length, _row_scale(S, start), 0.0)
        store_tile(Q, clip, first + frame, n_frames, S * u[:, None] * v, CLASSES)


@triton.jit
def _row_scale(S: tl.tensor, v: tl.tensor) -> tl.tensor:
    return reciprocal(tl.sum(S * v, 1))
