"""The reference's Chebyshev series in one launch, a clip per program. The graph never reaches memory.

The matrix is transposed, so that a thread holds the edges of one proposal and sums them on its own.
"""

import triton
import triton.language as tl
from torch import Tensor

from avforensics_kernels.fused.common import TINY, as_vector, block_for, dense, iou_and_hull, load_count
from avforensics_kernels.numerics import series_ratio, series_terms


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
    ratios = tuple(series_ratio(beta) for beta in betas)
    nodes = block_for(scores.shape[1], 32, 128)
    _diffuse_kernel[(len(scores),)](
        *dense(spans, scores, classes, counts),
        weights,
        same_class,
        other_class,
        ratios,
        series_terms(max(ratios)),
        scores.shape[1],
        BETAS=triton.next_power_of_2(len(betas)),
        NODES=nodes,
        num_warps=max(1, nodes * nodes // 2048),
    )


@triton.jit(do_not_specialize=["n_terms", "n_nodes"])
def _diffuse_kernel(
    spans: tl.tensor,
    scores: tl.tensor,
    classes: tl.tensor,
    counts: tl.tensor | None,
    weights: tl.tensor,
    same_class: tl.tensor,
    other_class: tl.tensor,
    ratios: tl.tuple,
    n_terms: tl.tensor,
    n_nodes: tl.tensor,
    BETAS: tl.constexpr,
    NODES: tl.constexpr,
) -> None:
    clip, node = tl.program_id(0).to(tl.int64), tl.arange(0, NODES)
    used, at = node < load_count(counts, clip, n_nodes), clip * n_nodes + node
    start, end = tl.load(spans + 2 * at, used, other=0.0), tl.load(spans + 2 * at + 1, used, other=0.0)
    label = tl.load(classes + at, used, other=0).to(tl.int32)

    iou, per_hull = iou_and_hull(start[:, None], end[:, None], start[None, :], end[None, :])
    distance = ((start[:, None] + end[:, None]) - (start + end)[None, :]) * 0.5 * per_hull
    diou = tl.where(node[:, None] == node[None, :], 1.0, iou - distance * distance)
    edges = tl.maximum(diou + tl.where(label[:, None] == label[None, :], same_class, other_class), 0.0)
    edges = tl.where(used[:, None], edges, 0.0)
    per_degree = tl.where(used, 1 / tl.maximum(tl.sum(edges, 0), TINY), 0.0)

    ratio = as_vector(ratios, BETAS)[:, None]
    coefficient = (1 - ratio) / (1 + ratio)
    term = tl.load(scores + at, used, other=0.0)
    previous, total = tl.zeros_like(term), coefficient * term[None, :]
    for k in range(n_terms):
        moved = tl.sum(edges * term[:, None], 0) * per_degree
        term, previous = tl.where(k == 0, moved, 2 * moved - previous), term
        coefficient *= ratio
        total += coefficient * (2 * term)[None, :]

    beta = tl.arange(0, BETAS)[:, None].to(tl.int64)
    out = weights + beta * tl.num_programs(0) * n_nodes + at[None, :]
    tl.store(out, total, (beta < len(ratios)) & (node < n_nodes)[None, :])
