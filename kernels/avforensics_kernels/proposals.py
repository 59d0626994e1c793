"""From frame curves to scored spans, and from many overlapping spans to a few."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from avforensics_kernels.backends import Backend, run
from avforensics_kernels.checks import check_at_least, check_floats, check_integers


class Proposals(NamedTuple):
    spans: Tensor  # [B, K, 2] float32, half-open, in frames
    scores: Tensor  # [B, K] float32, best first
    classes: Tensor  # [B, K] int64: the column of `curves` that gave the span
    counts: Tensor  # [B] int64; the entries past a clip's count are zero


class Detections(NamedTuple):
    spans: Tensor  # [B, max_out, 2] float32
    scores: Tensor  # [B, max_out] float32, decayed, best first
    counts: Tensor  # [B] int64; the entries past a clip's count are zero


def propose(
    curves: Tensor,
    thresholds: Sequence[float],
    lengths: Tensor | None = None,
    margin: float = 0.25,
    max_proposals: int = 32,
    backend: Backend | None = None,
) -> Proposals:
    """Cut `curves` [B, T, C] at each threshold, and keep each clip's best runs by outer-inner contrast.

    A run is a longest stretch strictly above a threshold; one that several thresholds give counts once.
    Its score is the curve's mean inside it minus the mean over ceil(margin * length) frames on either side,
    as far as the clip reaches. Values that are not finite count as zero.
    """
    check_floats("curves", curves, "B", "T", "C")
    n_clips, n_frames, n_classes = curves.shape
    check_integers("lengths", lengths, n_clips)
    check_at_least("the number of thresholds", len(thresholds), 1)
    if not all(abs(threshold) < 1e38 for threshold in thresholds):
        raise ValueError(f"thresholds must be finite, not {list(thresholds)}")
    check_at_least("margin", margin, 0)
    check_at_least("max_proposals", max_proposals, 1)
    if n_frames > 2**24 or n_frames * n_classes * len(thresholds) >= 2**31:
        raise ValueError(f"{n_frames} frames are too many for one clip: cut it into parts")
    result = Proposals(
        curves.new_empty((n_clips, max_proposals, 2), dtype=torch.float32),
        curves.new_empty((n_clips, max_proposals), dtype=torch.float32),
        curves.new_empty((n_clips, max_proposals), dtype=torch.int64),
        curves.new_empty(n_clips, dtype=torch.int64),
    )
    ascending = sorted([float(threshold) for threshold in thresholds])
    run("propose", backend, (curves, lengths), result, (float(margin), *ascending))
    return result


def soft_nms(
    spans: Tensor,
    scores: Tensor,
    counts: Tensor | None = None,
    sigma: float = 0.5,
    max_out: int = 100,
    min_score: float = 0.0,
    backend: Backend | None = None,
) -> Detections:
    """Gaussian soft-NMS over `spans` [B, N, 2] and `scores` [B, N], of which `counts` [B] are in use.

    Each step keeps the best span left and multiplies the other scores by exp(-IoU² / sigma). It ends when no
    score is above `min_score`. Of equal scores the first is taken, and a NaN score is never kept.
    """
    check_floats("spans", spans, "B", "N", 2)
    n_clips, n_spans, _ = spans.shape
    check_floats("scores", scores, n_clips, n_spans)
    check_integers("counts", counts, n_clips)
    check_at_least("sigma", sigma, 1e-12)
    check_at_least("max_out", max_out, 1)
    check_at_least("min_score", min_score, 0)
    result = Detections(
        spans.new_empty((n_clips, max_out, 2), dtype=torch.float32),
        spans.new_empty((n_clips, max_out), dtype=torch.float32),
        spans.new_empty(n_clips, dtype=torch.int64),
    )
    run(
        "soft_nms", backend, (spans.float(), scores.float(), counts), result, (float(sigma), float(min_score))
    )
    return result
