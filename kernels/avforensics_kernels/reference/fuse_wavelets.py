"""Ricker wavelets, evaluated once for all sets of weights.

With h = (1 - z²) / 2, the wavelet (1 - z²) exp(-z² / 2) is a constant times h exp(h): fewer passes.
"""

import math

import torch
from torch import Tensor

from avforensics_kernels.numerics import WAVELET_REACH
from avforensics_kernels.reference.batches import in_use, parts_by_count


def fuse_wavelets(spans: Tensor, weights: Tensor, counts: Tensor | None, fused: Tensor) -> None:
    n_frames = fused.shape[2]
    listed = in_use(counts, spans)
    start, end = spans.unbind(2)
    used = listed & (end > start)
    centre = ((start + end) / 2).where(used, 0)[..., None]
    per_sigma = (2 / (end - start)).where(used, 0)[..., None]
    weights = (weights * (2 / math.sqrt(math.e))).where(used, 0).transpose(0, 1)
    frames, half = torch.arange(n_frames, device=spans.device) + 0.5, spans.new_full((), 0.5)
    for clips, nodes in parts_by_count(listed, n_frames):
        z = (frames - centre[clips, nodes]).mul_(per_sigma[clips, nodes])
        h = torch.threshold_(torch.addcmul(half, z, z, value=-0.5, out=z), (1 - WAVELET_REACH) / 2, 0)
        fused[:, clips] = (weights[clips, :, nodes] @ h.exp().mul_(h)).transpose(0, 1)
