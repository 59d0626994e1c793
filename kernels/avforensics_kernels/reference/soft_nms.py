"""Gaussian soft-NMS (Bodla et al., 2017), one step for all clips at a time."""

from torch import Tensor

from avforensics_kernels.reference.batches import in_use, none_left, parts
from avforensics_kernels.reference.spans import iou_and_hull


def soft_nms(
    spans: Tensor,
    scores: Tensor,
    counts: Tensor | None,
    kept_spans: Tensor,
    kept_scores: Tensor,
    kept_counts: Tensor,
    sigma: float,
    min_score: float,
) -> None:
    used = in_use(counts, scores) & (scores > min_score) & spans.isfinite().all(2)
    kept_spans.zero_()
    kept_scores.zero_()
    for part in parts(scores, scores.shape[1]):
        left = scores[part].where(used[part], 0)
        start, end = (side.where(used[part], 0) for side in spans[part].unbind(2))
        for step in range(min(scores.shape[1], kept_scores.shape[1])):
            score, index = left.max(1, keepdim=True)
            if none_left(score > min_score):
                break
            best_start, best_end = start.gather(1, index), end.gather(1, index)
            kept_scores[part, step] = score[:, 0]
            kept_spans[part, step, 0], kept_spans[part, step, 1] = best_start[:, 0], best_end[:, 0]
            iou, _ = iou_and_hull(start, end, best_start, best_end)
            left.mul_(iou.square_().div_(-sigma).exp_()).scatter_(1, index, 0)
    dropped = ~(kept_scores > min_score)
    kept_scores.masked_fill_(dropped, 0)
    kept_spans.masked_fill_(dropped[..., None], 0)
    kept_counts.copy_((~dropped).sum(1))
