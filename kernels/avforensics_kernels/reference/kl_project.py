"""Equation 1 through its dual, in base 2: Q[t, c] ∝ S[t, c] 2^(λ[c] A[t]).

λ minimises the convex Σ_t log2 Σ_c S 2^(λ A) / ΣA - λ·share, whose gradient is mass - share: each class's
part of the attention, as it is and as it should be. Newton's method is applied to log mass = log share,
which is nearly linear in λ even where class 0 is almost used up. A trust region guards it.
"""

import math
from functools import partial

import torch
from torch import Tensor

from avforensics_kernels import numerics
from avforensics_kernels.numerics import MASS_FLOOR, SHARE_FLOOR, TINY
from avforensics_kernels.reference.batches import none_left
from avforensics_kernels.reference.problem import Frames, project

_total = partial(torch.sum, dim=1, keepdim=True)


def _solve(
    frames: Frames, core: Frames, q: Tensor, length: Tensor, max_iters: int, tol: float
) -> tuple[Tensor, Tensor, Tensor]:
    peak = core.A.amax(2).clamp(min=MASS_FLOOR)
    attended = peak > MASS_FLOOR
    share = _shares(q * length, core.A.sum(2))
    A = core.A / peak[..., None]
    total = A.sum(2).clamp(min=1)

    dual, accepted, step, residual = (torch.zeros_like(like) for like in (share, share, share, total))
    lowest, radius = torch.full_like(total, math.inf), torch.full_like(total, numerics.FIRST_RADIUS)
    active, iterations = torch.ones_like(attended), torch.zeros_like(total, dtype=torch.int32)
    for iteration in range(1, max_iters + 1):
        # The largest λ is 0, so nothing overflows. The clamps avoid subnormal numbers, slow on the CPU.
        Q = (dual[..., None] * math.log(2) * A).clamp_(min=-58).exp_().mul_(core.S)
        row_sums = _total(Q)
        weighted = Q.div_(row_sums).clamp_(min=1e-18) * A
        mass = weighted.sum(2) / total
        residual = (share - mass).abs().amax(1, keepdim=True) * attended
        iterations += active
        active &= residual >= tol
        if iteration == max_iters or none_left(active):
            break

        log_sum, linear = row_sums.log2_().mul_(core.used).sum(2) / total, _total(dual * share)
        noise = numerics.OBJECTIVE_NOISE * (length / total + log_sum.abs() + linear.abs())
        better = log_sum - linear <= lowest + noise
        size = step.amax(1, keepdim=True) - step.amin(1, keepdim=True)
        radius = torch.where(better, torch.maximum(radius, 3 * size), size / 2)
        fresh = _direction(weighted @ weighted.mT / total[..., None], mass.clamp(min=TINY), share, radius)
        fresh -= fresh.amax(1, keepdim=True)
        fresh *= radius / torch.maximum(radius, -fresh.amin(1, keepdim=True)).clamp(min=TINY)
        step = torch.where(better, fresh, 0.3 * step)
        accepted, lowest = dual.where(better, accepted), (log_sum - linear).where(better, lowest)
        moved = accepted + step
        dual = torch.where(active, moved - moved.amax(1, keepdim=True), dual)
    Q *= core.used
    if core.places is not None:
        # The frames without attention are only normalised.
        rest = frames.S.mul_((frames.used - frames.A.sign()).div_(_total(frames.S)))
        Q = rest.scatter_add_(2, core.places, Q)
    return Q, iterations[:, 0], residual[:, 0]


def _shares(wanted: Tensor, available: Tensor) -> Tensor:
    """Each class's part of the attention. Class 0 takes what the others leave."""
    share = wanted / torch.maximum(_total(wanted), available).clamp(min=MASS_FLOOR)
    share[:, 0] = 1 - share.sum(1)
    share = share.clamp(min=SHARE_FLOOR)
    return share / _total(share)


def _direction(products: Tensor, mass: Tensor, share: Tensor, radius: Tensor) -> Tensor:
    """Newton's step, or that of plain iterative scaling where Newton's would go uphill.

    The Hessian is the Laplacian of `products`. Built from the entries off the diagonal, it loses no digits.
    """
    gap = (share / mass).log2()
    pull = mass * (gap - _total(mass * gap))
    # A class with no curvature would ask for a huge step, and the trust region would then halt the others.
    damping = numerics.MASS_RIDGE * mass + pull.abs() / radius.clamp(min=TINY)
    hessian = -products
    diagonal = hessian.diagonal(dim1=1, dim2=2).zero_()
    diagonal.copy_(damping - (1 + numerics.RIDGE) * hessian.sum(2))
    newton = torch.linalg.solve_ex(hessian, pull)[0]
    newton -= _total(newton * share)
    return torch.where(_total(newton * (share - mass)) > 0, newton, gap)


kl_project = partial(project, _solve)
