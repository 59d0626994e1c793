"""What both solvers of equation 1 do before and after their iterations."""

from collections.abc import Callable

import torch
from torch import Tensor

from avforensics_kernels.numerics import FEASIBLE_SLACK, SCORE_FLOOR
from avforensics_kernels.reference.batches import in_use, parts

# (S [B, C, T], A [B, 1, T], q [B, C, 1], used [B, 1, T], max_iters, tol) -> Q [B, C, T], iterations, residual
Solver = Callable[[Tensor, Tensor, Tensor, Tensor, int, float], tuple[Tensor, Tensor, Tensor]]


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
    """Run `solver` with frames on the last axis, where the CPU's vector instructions can reach them."""
    dtype = torch.promote_types(scores.dtype, torch.float32)
    for part in parts(scores, scores[0].numel()):
        used = in_use(None if lengths is None else lengths[part], scores[part])[:, None]
        S = scores[part].mT.contiguous().to(dtype).nan_to_num(0.0).clamp_(min=SCORE_FLOOR)
        A = attention[part, None].to(dtype).where(used, 0).nan_to_num_(0.0).clamp_(min=0)
        q = target[part, :, None].to(dtype).nan_to_num(0.0).clamp_(min=0)
        q[:, 0] = 0
        used = used.to(dtype)
        S.mul_(used).add_(1 - used)
        mean_attention = A.sum((1, 2)) / used.sum((1, 2)).clamp(min=1)
        feasible[part] = q.sum((1, 2)) <= mean_attention * FEASIBLE_SLACK
        solution, iterations[part], residual[part] = solver(S, A, q, used, max_iters, tol)
        Q[part] = solution.mT
