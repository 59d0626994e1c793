"""Equation 1 through its dual: minimise mean_t log Σ_c S exp(λ_c A_t) - λ·q by damped Newton steps."""

from functools import partial

import torch
from torch import Tensor

from avforensics_kernels.reference.batches import none_left
from avforensics_kernels.reference.problem import project


def _newton(
    S: Tensor, A: Tensor, q: Tensor, used: Tensor, max_iters: int, tol: float
) -> tuple[Tensor, Tensor, Tensor]:
    dtype = S.dtype
    log_S, A, q = S.double().log(), A.double(), q.double()
    total = A.sum(2, keepdim=True).clamp(min=1e-30)
    share = q * used.sum(2, keepdim=True) / total
    share = share / share.sum(1, keepdim=True).clamp(min=1)
    share[:, 0] = 1 - share.sum(1)
    dual, best, step = torch.zeros_like(q), torch.zeros_like(q), torch.zeros_like(q)
    lowest = torch.full_like(total, torch.inf)
    damping = torch.full_like(total, 0.1)
    iterations = S.new_zeros(len(S), dtype=torch.int32)
    active = S.new_ones(len(S), dtype=torch.bool)
    for _ in range(max_iters):
        logits = log_S + dual * A
        Q = logits.softmax(1)
        value = (logits.logsumexp(1, keepdim=True) * used).sum(2, keepdim=True) / total
        value -= (dual * share).sum(1, keepdim=True)
        gradient = (A * Q).sum(2, keepdim=True) / total - share
        residual = gradient.abs().amax((1, 2)) * (total[:, 0, 0] > 1e-30)
        iterations += active
        active &= residual >= tol
        if none_left(active):
            break
        better = value <= lowest
        damping = torch.where(better, damping / 3, damping * 4)
        hessian = (torch.diag_embed((A * A * Q).sum(2)) - (A * Q) @ (A * Q).mT) / total
        hessian.diagonal(dim1=1, dim2=2).add_(damping[:, 0] * residual[:, None] + 1e-12)
        step = torch.where(better, torch.linalg.solve_ex(hessian, -gradient)[0], step / 4)
        best, lowest = torch.where(better, dual, best), torch.where(better, value, lowest)
        dual = torch.where(active[:, None, None], best + step, dual)
    return (Q * used).to(dtype), iterations, residual


kl_project = partial(project, _newton)
