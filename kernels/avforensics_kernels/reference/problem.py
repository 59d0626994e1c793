"""What both solvers of equation 1 do before and after their iterations."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from avforensics_kernels.numerics import FEASIBLE_SLACK, SCORE_FLOOR
from avforensics_kernels.reference.batches import in_use, parts, ranks


class Frames(NamedTuple):
    """Frames lie on the last axis, where the CPU's vector instructions can reach them."""

    S: Tensor  # [B, C, T], positive
    A: Tensor  # [B, 1, T], zero on padding
    used: Tensor  # [B, 1, T], one or zero
    places: Tensor | None = None  # [B, C, T]: where packed frames lie in their clip


# (all frames, those that the iterations need, q [B, C], lengths [B, 1], max_iters, tol)
# -> Q [B, C, T], iterations [B], residual [B]
Solver = Callable[[Frames, Frames, Tensor, Tensor, int, float], tuple[Tensor, Tensor, Tensor]]

# With under a quarter of the frames attended, it pays to pack those together.
_SPARSE = 4


def project(
    solver: Solver,
    scores: Tensor,
    attention: Tensor,
    target: Tensor,
    lengths: Tensor | None,
    Q: Tensor,
    iterations: Tensor,
    residual: Tensor,
    feasible: Tensor,
    max_iters: int,
    tol: float,
) -> None:
    dtype = torch.promote_types(scores.dtype, torch.float32)
    used = in_use(lengths, scores)[:, None].to(dtype)
    A = attention[:, None].to(dtype).clamp(min=0).mul_(used).nan_to_num_(0.0)
    q = target.to(dtype).nan_to_num(0.0).clamp_(min=0)
    q[:, 0] = 0
    length = used.sum(2).clamp(min=1)
    feasible.copy_(q.sum(1) * length[:, 0] <= A.sum((1, 2)) * FEASIBLE_SLACK)
    sparse = A.is_cpu and bool(A.sign().sum(2).max() * _SPARSE < A.shape[2])
    for part in parts(scores, scores[0].numel() // (_SPARSE if sparse else 1)):
        S = scores[part].mT.contiguous().to(dtype).nan_to_num(0.0).clamp_(SCORE_FLOOR, 1 / SCORE_FLOOR)
        frames = Frames(S, A[part], used[part])
        core = _attended(frames) if sparse else frames
        solution, iterations[part], residual[part] = solver(
            frames, core, q[part], length[part], max_iters, tol
        )
        Q[part] = solution.mT


def _attended(frames: Frames) -> Frames:
    """Frames without attention have no say in the scales, and TCR attends to few."""
    clip, frame = frames.A[:, 0].bool().nonzero(as_tuple=True)
    rank, sizes = ranks(clip, len(frames.A))
    index = frame.new_zeros(len(sizes), 1, max(1, int(sizes.max())))
    index[clip, 0, rank] = frame
    used = in_use(sizes, index[:, 0])[:, None].to(frames.A.dtype)
    A, index = frames.A.gather(2, index) * used, index.expand(-1, frames.S.shape[1], -1)
    return Frames(frames.S.gather(2, index), A, used, index)
