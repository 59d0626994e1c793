"""Temporal consistency refinement: two solvers for GEM-TFL's appendix B."""

from typing import NamedTuple

import torch
from torch import Tensor

from avforensics_kernels.backends import Backend, run
from avforensics_kernels.checks import check_at_least, check_floats, check_integers

MAX_CLASSES = 64


class Projection(NamedTuple):
    Q: Tensor  # [B, T, m+1] in the scores' type and memory layout; zero past a clip's length
    iterations: Tensor  # [B] int32
    residual: Tensor  # [B] float32: what the solver compares with `tol`
    feasible: Tensor  # [B] bool: sum(target[1:]) <= mean(attention), so equation 1 has a solution


def ips(
    scores: Tensor,
    attention: Tensor,
    target: Tensor,
    lengths: Tensor | None = None,
    max_iters: int = 20,
    tol: float = 1e-6,
    backend: Backend | None = None,
) -> Projection:
    """Algorithm 1, iterative proportional scaling, as published.

    `scores` is [B, T, m+1], `attention` [B, T], `target` [B, m+1] (column 0 is ignored) and `lengths` [B].
    A clip stops once `residual`, the Frobenius norm of Q's last change, is under `tol`. The algorithm ends
    on a column step, so rows sum to 1 only at convergence, and never if the target is infeasible.
    Scores under 1e-12 count as 1e-12, and NaN counts as zero. With no attention, only the rows are scaled.
    """
    return _project("ips", scores, attention, target, lengths, max_iters, tol, backend)


def kl_project(
    scores: Tensor,
    attention: Tensor,
    target: Tensor,
    lengths: Tensor | None = None,
    max_iters: int = 50,
    tol: float = 2e-6,
    backend: Backend | None = None,
) -> Projection:
    """The minimiser of equation 1, Q[t, c] ∝ S[t, c] exp(λ[c] A[t]), by damped Newton steps on λ.

    Shapes are those of `ips`. Rows always sum to 1. A clip stops once `residual`, its largest constraint
    violation as a share of its mean attention, is under `tol`. An infeasible target is first scaled down to
    the largest feasible one, and `residual` refers to that.
    """
    return _project("kl_project", scores, attention, target, lengths, max_iters, tol, backend)


def _project(
    op: str,
    scores: Tensor,
    attention: Tensor,
    target: Tensor,
    lengths: Tensor | None,
    max_iters: int,
    tol: float,
    backend: Backend | None,
) -> Projection:
    check_floats("scores", scores, "B", "T", "m+1")
    n_clips, n_frames, n_classes = scores.shape
    if not 2 <= n_classes <= MAX_CLASSES:
        raise ValueError(f"scores must have 2 to {MAX_CLASSES} classes, not {n_classes}")
    check_floats("attention", attention, n_clips, n_frames)
    check_floats("target", target, n_clips, n_classes)
    check_integers("lengths", lengths, n_clips)
    check_at_least("max_iters", max_iters, 1)
    check_at_least("tol", tol, 0)
    result = Projection(
        torch.empty_like(scores),
        scores.new_empty(n_clips, dtype=torch.int32),
        scores.new_empty(n_clips, dtype=torch.float32),
        scores.new_empty(n_clips, dtype=torch.bool),
    )
    run(op, backend, (scores, attention, target, lengths), result, (int(max_iters), float(tol)))
    return result
