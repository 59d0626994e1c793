"""Soft-NMS in one launch, a clip per program. One pass decays the scores and finds the next best."""

import triton
import triton.language as tl
from torch import Tensor

from avforensics_kernels.fused.common import INFINITY, block_for, dense, iou_and_hull, load_count


def soft_nms(
    spans: Tensor, scores: Tensor, counts: Tensor | None, kept_spans: Tensor, *outputs_and_settings: object
) -> None:
    block = block_for(scores.shape[1], 256, 4096)
    _soft_nms_kernel[(len(scores),)](
        *dense(spans, counts),
        scores.new_empty(scores.shape).copy_(scores),
        kept_spans,
        *outputs_and_settings,
        scores.shape[1],
        kept_spans.shape[1],
        BLOCK=block,
        num_warps=block // 256,
    )


@triton.jit(do_not_specialize=["n_spans", "max_out"])
def _soft_nms_kernel(
    spans: tl.tensor,
    counts: tl.tensor | None,
    left: tl.tensor,
    kept_spans: tl.tensor,
    kept_scores: tl.tensor,
    kept_counts: tl.tensor,
    sigma: tl.tensor,
    min_score: tl.tensor,
    n_spans: tl.tensor,
    max_out: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    clip = tl.program_id(0).to(tl.int64)
    count = load_count(counts, clip, n_spans)
    spans, left = spans + clip * n_spans * 2, left + clip * n_spans
    # The first pass decays by an empty span, which changes nothing.
    best_start, best_end = tl.zeros([], tl.float32), tl.zeros([], tl.float32)
    taken, n_kept = 0 * count - 1, 0 * count
    for out in range(max_out):
        best, best_at = min_score, 0 * count - 1
        for first in range(0, tl.where(n_kept == out, count, 0), BLOCK):
            at = first + tl.arange(0, BLOCK)
            start = tl.load(spans + 2 * at, at < count, other=0.0)
            end = tl.load(spans + 2 * at + 1, at < count, other=0.0)
            score = tl.load(left + at, at < count, other=0.0)
            alive = (
                (score > min_score) & (at != taken) & (tl.abs(start) < INFINITY) & (tl.abs(end) < INFINITY)
            )
            iou, _ = iou_and_hull(start, end, best_start, best_end)
            score = tl.where(alive, score * tl.exp(iou * iou * (-1 / sigma)), 0.0)
            tl.store(left + at, score, at < count)
            top = tl.max(score)
            best_at = tl.where(top > best, tl.min(tl.where(score == top, at, count)), best_at)
            best = tl.maximum(best, top)
        tl.debug_barrier()  # the next pass reads what this one wrote
        taken, found = best_at, best_at >= 0
        best_start = tl.load(spans + 2 * taken, found, other=0.0)
        best_end = tl.load(spans + 2 * taken + 1, found, other=0.0)
        tl.store(kept_spans + 2 * (clip * max_out + out), best_start)
        tl.store(kept_spans + 2 * (clip * max_out + out) + 1, best_end)
        tl.store(kept_scores + clip * max_out + out, tl.where(found, best, 0.0))
        n_kept += found.to(tl.int32)
    tl.store(kept_counts + clip, n_kept)
