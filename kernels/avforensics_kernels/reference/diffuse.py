"""Equation 5 as a Chebyshev series in T, whose terms serve every β.

The graph is undirected, so T's eigenvalues are real and in [-1, 1], where the series converges much faster
than equation 3: 35 terms instead of 153 at β = 0.9.
"""

import torch
from torch import Tensor

from avforensics_kernels.numerics import TINY, series_ratio, series_terms
from avforensics_kernels.reference.batches import in_use, parts_by_count
from avforensics_kernels.reference.spans import iou_and_hull


def diffuse(
    spans: Tensor,
    scores: Tensor,
    classes: Tensor,
    counts: Tensor | None,
    weights: Tensor,
    same_class: float,
    other_class: float,
    *betas: float,
) -> None:
    ratios = [series_ratio(beta) for beta in betas]
    n_terms = series_terms(max(ratios))
    r = torch.stack([scores.new_full((1,), ratio) for ratio in ratios])  # no copy from the host
    coefficients = 2 * (1 - r) / (1 + r) * r ** torch.arange(n_terms + 1, device=r.device)
    coefficients[:, 0] /= 2
    all_used = in_use(counts, spans)
    weights.zero_()
    for nodes in parts_by_count(all_used, spans.shape[1]):
        used = all_used[nodes]
        edges = _edges(spans[nodes], classes[nodes], used, same_class, other_class)
        transposed = edges.div_(edges.sum(1, keepdim=True).clamp_(min=TINY))
        terms = [scores[nodes].where(used, 0)[:, None]]
        for k in range(n_terms):
            moved = terms[-1] @ transposed
            terms.append(moved.mul_(2).sub_(terms[-2]) if k else moved)
        weights[:, *nodes] = (coefficients @ torch.stack(terms).flatten(1)).view(-1, *used.shape)


def _edges(spans: Tensor, classes: Tensor, used: Tensor, same_class: float, other_class: float) -> Tensor:
    start, end = (side.where(used, 0)[:, None] for side in spans.unbind(2))
    iou, hull = iou_and_hull(start, end, start.mT, end.mT)
    centre = (start + end) / 2
    edges = iou.sub_((centre - centre.mT).div_(hull).square_())  # DIoU
    label, mask = classes.float()[:, None], used.float()[:, None]
    edges.add_(torch.eq(label, label.mT, out=hull), alpha=same_class - other_class).add_(other_class)
    edges.diagonal(dim1=1, dim2=2).fill_(1 + same_class)  # also for an empty span
    return edges.clamp_(min=0).mul_(mask).mul_(mask.mT)
