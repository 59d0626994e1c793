"""Ricker wavelets, (1 - z²) exp(-z² / 2), evaluated once for all sets of weights."""

import torch
from torch import Tensor

from avforensics_kernels.numerics import WAVELET_REACH
from avforensics_kernels.reference.batches import in_use, parts, width_in_use


def fuse_wavelets(spans: Tensor, weights: Tensor, counts: Tensor | None, fused: Tensor) -> None:
    n_frames = fused.shape[2]
    listed = in_use(counts, spans)
    start, end = spans.unbind(2)
    used = listed & (end > start)
    centre = ((start + end) / 2).where(used, 0)[..., None]
    sigma = ((end - start) / 2).where(used, 1)[..., None]
    weights = weights.where(used, 0).transpose(0, 1)
    frames = torch.arange(n_frames, device=spans.device) + 0.5
    for part in parts(spans, spans.shape[1] * n_frames):
        nodes = slice(width_in_use(listed[part]))
        # The clamp also keeps exp away from subnormal numbers, which are very slow on the CPU.
        z2 = (frames - centre[part, nodes]).div_(sigma[part, nodes]).square_().clamp_(max=WAVELET_REACH)
        envelope = z2.mul(-0.5).exp_()
        wavelets = torch.threshold_(z2.neg_().add_(1), 1 - WAVELET_REACH, 0).mul_(envelope)
        fused[:, part] = (weights[part, :, nodes] @ wavelets).transpose(0, 1)
