"""Graph proposal refinement: diffuse the proposals' scores, then fuse them into one curve."""

import math
from collections.abc import Sequence

from torch import Tensor

from avforensics_kernels.backends import Backend, run
from avforensics_kernels.checks import check_at_least, check_floats, check_integers
from avforensics_kernels.proposals import Proposals

MAX_BETA = 0.999
# The kernel holds a whole graph in registers.
MAX_KERNEL_NODES = 128


def diffuse(
    proposals: Proposals,
    betas: Sequence[float],
    same_class: float = 1.0,
    other_class: float = 0.5,
    backend: Backend | None = None,
) -> Tensor:
    """Equation 5, (1 - β)(I - βT)⁻¹ω, for every β at once: [len(betas), B, K], zero past a clip's count.

    T is the row-normalised graph whose edges weigh max(0, DIoU + `same_class` or `other_class`). Every
    proposal has an edge to itself, so no row is empty.
    """
    spans, scores, classes, counts = proposals
    _check_spans(spans, counts)
    check_floats("scores", scores, *spans.shape[:2])
    check_integers("classes", classes, *spans.shape[:2])
    check_at_least("same_class", same_class, 0)
    check_at_least("other_class", other_class, 0)
    if not all(0 <= beta <= MAX_BETA for beta in betas):
        raise ValueError(f"each beta must be between 0 and {MAX_BETA}, not {list(betas)}")
    scores = scores.float()
    weights = scores.new_empty((len(betas), *scores.shape))
    settings = [float(value) for value in (same_class, other_class, *betas)]
    limit = f"takes at most {MAX_KERNEL_NODES} proposals" if spans.shape[1] > MAX_KERNEL_NODES else None
    run("diffuse", backend, (spans.float(), scores, classes, counts), [weights], settings, limit)
    return weights


def fuse_wavelets(
    spans: Tensor, weights: Tensor, counts: Tensor | None, n_frames: int, backend: Backend | None = None
) -> Tensor:
    """The weighted sum of Ricker wavelets at the frame centres t + 0.5: [..., B, n_frames] float32.

    `spans` is [B, K, 2] and `weights` [..., B, K]. A wavelet is 1 in the middle of its span and crosses zero
    at both ends, so the frames above zero are the pseudo labels. Empty spans add nothing.
    """
    _check_spans(spans, counts)
    leading = weights.shape[:-2]
    check_floats("weights", weights, *leading, *spans.shape[:2])
    check_at_least("n_frames", n_frames, 0)
    weights = weights.float().reshape(math.prod(leading), *spans.shape[:2])
    fused = weights.new_empty((*weights.shape[:2], n_frames))
    run("fuse_wavelets", backend, (spans.float(), weights, counts), [fused], ())
    return fused.view(*leading, *fused.shape[1:])


def _check_spans(spans: Tensor, counts: Tensor | None) -> None:
    check_floats("spans", spans, "B", "K", 2)
    check_integers("counts", counts, spans.shape[0])
