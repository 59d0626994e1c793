"""Algorithm 1. Its iterate is always diag(u) S diag(v), so only the two scales are carried."""

from functools import partial

import torch
from torch import Tensor

from avforensics_kernels.numerics import MASS_FLOOR, SCALE_CAP
from avforensics_kernels.reference.batches import none_left
from avforensics_kernels.reference.problem import project


def _scale(
    S: Tensor, A: Tensor, q: Tensor, used: Tensor, max_iters: int, tol: float
) -> tuple[Tensor, Tensor, Tensor]:
    weighted = (S * (A / used.sum(2, keepdim=True).clamp(min=1))).mT
    q = q.mT
    v = torch.ones_like(q)
    start = v
    Q, previous = torch.zeros_like(S), torch.empty_like(S)
    active = S.new_ones(len(S), dtype=torch.bool)
    iterations = S.new_zeros(len(S), dtype=torch.int32)
    residual = S.new_zeros(len(S))
    for iteration in range(1, max_iters + 1):
        # A clip that has stopped repeats its last iteration, which leaves its Q as it is.
        start = torch.where(active[:, None, None], v, start)
        start[..., 1:] *= (SCALE_CAP / start.amax(2, keepdim=True)).clamp(max=1)
        u = used / (start @ S)  # line 3
        mass = u @ weighted  # line 4
        v = torch.where(mass > MASS_FLOOR, q / mass, start)  # line 5
        v[..., 0] = 1
        iterations += active
        if tol > 0 or iteration >= max_iters - 1:
            Q, previous = torch.mul(S, u, out=previous).mul_(v.mT), Q
            change = torch.linalg.vector_norm(previous.sub_(Q), dim=(1, 2))  # line 6
            residual = torch.where(active, change, residual)
            active &= residual >= tol
            if none_left(active):
                break
    return Q, iterations, residual


ips = partial(project, _scale)
