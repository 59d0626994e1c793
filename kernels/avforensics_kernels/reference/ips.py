"""Algorithm 1. Its iterate is always diag(u) S diag(v), so only the column scales v are carried."""

from functools import partial

import torch
from torch import Tensor

from avforensics_kernels.numerics import MASS_FLOOR, SCALE_CAP
from avforensics_kernels.reference.batches import none_left, parts
from avforensics_kernels.reference.problem import Frames, project

_norm = partial(torch.linalg.vector_norm, dim=(1, 2))


def _solve(
    frames: Frames, core: Frames, q: Tensor, length: Tensor, max_iters: int, tol: float
) -> tuple[Tensor, Tensor, Tensor]:
    weighted, q = (core.S * (core.A / length[..., None])).mT, q[:, None]
    start = v = torch.ones_like(q)
    Q, spare = torch.zeros_like(core.S), torch.empty_like(core.S)
    active = q.new_ones(len(q), dtype=torch.bool)
    iterations, residual = q.new_zeros(len(q), dtype=torch.int32), q.new_zeros(len(q))
    for iteration in range(1, max_iters + 1):
        # A clip that has stopped repeats its last iteration, which leaves its Q as it is.
        old_start, old_v = start, v * (iteration > 1)
        start = torch.where(
            active[:, None, None], v * (SCALE_CAP / v.amax(2, keepdim=True)).clamp_(max=1), start
        )
        start[..., 0] = 1
        u = core.used / (start @ core.S)  # line 3
        mass = u @ weighted  # line 4
        v = torch.where(mass > MASS_FLOOR, q / mass, start)  # line 5
        v[..., 0] = 1
        iterations += active
        if tol == 0 and iteration < max_iters - 1:
            continue
        Q, spare = torch.mul(core.S, u, out=spare).mul_(v.mT), Q
        change = _norm(spare.sub_(Q))  # line 6
        if core is not frames:
            # The other frames can only add to the change, so they matter just when a clip is about to stop.
            (ending,) = (active & ((change < tol) | (iteration == max_iters))).nonzero(as_tuple=True)
            if len(ending):
                change[ending] = _whole_change(frames, ending, old_start, old_v, start, v)
        residual = torch.where(active, change, residual)
        active &= ~(residual < tol)
        if none_left(active):
            break
    return Q if core is frames else _iterate(frames.S, frames.used, start, v), iterations, residual


def _whole_change(frames: Frames, clips: Tensor, *scales: Tensor) -> Tensor:
    changes = []
    for part in parts(clips, 2 * frames.S[0].numel()):
        S, used, old_start, old_v, start, v = (
            x.index_select(0, clips[part]) for x in (frames.S, frames.used, *scales)
        )
        changes.append(_norm(_iterate(S.clone(), used, old_start, old_v).sub_(_iterate(S, used, start, v))))
    return torch.cat(changes)


def _iterate(S: Tensor, used: Tensor, start: Tensor, v: Tensor) -> Tensor:
    """Q, in the memory of S."""
    return S.mul_(used / (start @ S)).mul_(v.mT)


ips = partial(project, _solve)
