"""The ops as dense tensor code with nothing that depends on values, which suits torch.compile best."""

import torch
from torch import Tensor


def ips_literal(S: Tensor, A: Tensor, q: Tensor) -> Tensor:
    """Twenty iterations of Algorithm 1, line by line."""
    Q, is_real = S, torch.arange(S.shape[2], device=S.device) == 0
    for _ in range(20):
        Q = Q / Q.sum(2, keepdim=True)
        Q = Q * torch.where(is_real, 1, q / (A[..., None] * Q).mean(1))[:, None]
    return Q


def ips_scales(S: Tensor, A: Tensor, q: Tensor) -> Tensor:
    """The same, carrying only the column scales."""
    v, is_real = torch.ones_like(q), torch.arange(S.shape[2], device=S.device) == 0
    for _ in range(20):
        normalised = S / (S * v[:, None]).sum(2, keepdim=True)
        v = torch.where(is_real, 1, q / (A[..., None] * normalised).mean(1))
    return normalised * v[:, None]


def ips_columns(S: Tensor, A: Tensor, q: Tensor) -> Tensor:
    """The same with a tensor per class, so that an iteration can fuse into one reduction over frames."""
    real, *fakes = S.unbind(2)
    scales = [torch.ones_like(q[:, :1]) for _ in fakes]
    for _ in range(20):
        u = 1 / sum((fake * scale for fake, scale in zip(fakes, scales, strict=True)), real)
        scales = [q[:, c + 1, None] / (A * u * fake).mean(1, keepdim=True) for c, fake in enumerate(fakes)]
    return torch.stack([real * u, *(fake * u * scale for fake, scale in zip(fakes, scales, strict=True))], 2)


def transitions(spans: Tensor, classes: Tensor) -> Tensor:
    """The row-normalised graph, with `diffuse`'s default weights."""
    iou, hull = _iou_and_hull(spans[:, :, None], spans[:, None])
    centre = spans.mean(2)
    diou = iou - ((centre[:, :, None] - centre[:, None]) / hull) ** 2
    edges = (diou + torch.where(classes[:, :, None] == classes[:, None], 1.0, 0.5)).relu()
    return edges / edges.sum(2, keepdim=True)


def fuse_wavelets(spans: Tensor, weights: Tensor, n_frames: int) -> Tensor:
    start, end = spans[..., :1], spans[..., 1:]
    z2 = ((2 * torch.arange(n_frames, device=spans.device) + 1 - start - end) / (end - start)) ** 2
    return (weights[..., None] * (1 - z2) * (-z2 / 2).exp()).sum(1)


def soft_nms_scores(spans: Tensor, scores: Tensor, max_out: int) -> Tensor:
    kept = []
    for _ in range(max_out):
        score, best = scores.max(1, keepdim=True)
        iou, _ = _iou_and_hull(spans, spans.take_along_dim(best[..., None], 1))
        scores = (scores * (-(iou**2) / 0.5).exp()).scatter(1, best, 0)
        kept.append(score)
    return torch.cat(kept, 1)


def _iou_and_hull(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    low, high = torch.minimum(a, b), torch.maximum(a, b)
    hull = high[..., 1] - low[..., 0]
    return (low[..., 1] - high[..., 0]).relu() / hull, hull
