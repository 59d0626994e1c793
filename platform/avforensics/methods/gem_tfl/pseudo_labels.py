"""From phase 1's frame scores to pseudo labels: TCR, proposals, GPR and wavelet fusion."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

import avforensics_kernels as kernels
from avforensics.errors import InputError
from avforensics.methods.base import Batch, Detections, Model, Shapes, Stage
from avforensics.methods.gem_tfl.classifier import Pooling
from avforensics.methods.gem_tfl.lad import TINY
from avforensics.nn.frames import masked_mean, reach_of_runs

MAX_FILL = 0.98  # of what is feasible; Algorithm 1 slows down without bound towards 1


@dataclass(frozen=True)
class Tcr:
    enabled: bool = True
    solver: Literal["ips", "kl_project"] = "ips"
    attended: float = 0.5  # share of a clip's highest attention from which a frame takes part


@dataclass(frozen=True)
class Gpr:
    enabled: bool = True
    beta: float = 0.7  # β
    other_attribute: float = 0.5  # semantic similarity of proposals with different attributes

    def __post_init__(self) -> None:
        if not 0 <= self.beta <= 0.99:
            raise InputError(f"beta must lie in [0, 0.99], not {self.beta}")


def feasible_problem(attention: Tensor, q: Tensor, lengths: Tensor, attended: float) -> tuple[Tensor, Tensor]:
    """The attention and target for equation 1, which as published has no solution for a short forgery.

    Only the attended frames take part, and the target is `q` scaled to their mass.
    """
    weights = attention * (attention >= attended * attention.amax(1, keepdim=True))
    fill = (MAX_FILL / q[:, 1:].sum(1, keepdim=True)).clamp(max=1)
    return weights, q * fill * weights.sum(1, keepdim=True) / lengths[:, None]


def refine(scores: Tensor, attention: Tensor, q: Tensor, lengths: Tensor, tcr: Tcr) -> Tensor:
    """TCR: the attended frames' attributes, brought into line with the clip's. Rows sum to 1."""
    weights, target = feasible_problem(attention, q, lengths, tcr.attended)
    if tcr.solver == "kl_project":
        return kernels.kl_project(scores, weights, target, lengths).Q
    refined = kernels.ips(scores, weights, target, lengths).Q
    refined /= refined.sum(2, keepdim=True) + TINY
    # Algorithm 1 scales whole columns, and so would also make the background fake.
    return refined.lerp_(scores, 1 - weights.sign()[..., None])


@dataclass(frozen=True)
class PseudoLabels(Stage):
    name: ClassVar[str] = "pseudo_labels"

    pooling: Pooling
    tcr: Tcr
    gpr: Gpr
    thresholds: tuple[float, ...] = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)  # of the clip's highest curve

    def inputs(self) -> tuple[str, ...]:
        return ("attention", "attributes")

    def outputs(self) -> tuple[str, ...]:
        return ("pseudo_labels",)

    def build(self, shapes: Shapes) -> Model:
        return PseudoLabeler(self)


class PseudoLabeler(Model):
    """Finds the likeliest stretches of every clip. Phase 2 drops those of clips labelled real."""

    def __init__(self, settings: PseudoLabels) -> None:
        super().__init__()
        self.settings = settings

    def proposals(self, batch: Batch) -> tuple[kernels.Proposals, Tensor]:
        """OIC-scored proposals, and each clip's score."""
        settings, mask = self.settings, batch.mask
        logits = batch.streams["attention"].float()
        # With the frames adjacent in memory, the CPU's vector instructions serve every step from here on.
        scores = batch.streams["attributes"].float().mT.softmax(1).mT
        attention = logits.sigmoid() * mask
        picked = settings.pooling.pick(logits, batch.lengths)
        if settings.tcr.enabled:
            scores = refine(scores, attention, masked_mean(scores, picked)[:, 0], batch.lengths, settings.tcr)
        curves = (scores[..., 1:] * attention[..., None]).sqrt_()
        curves /= curves.amax((1, 2), keepdim=True) + TINY
        proposals = kernels.propose(curves, settings.thresholds, batch.lengths)
        return proposals, masked_mean(logits, picked)[:, 0].sigmoid()

    def evidence(self, proposals: kernels.Proposals, batch: Batch) -> Tensor:
        """`[B, T]`, above zero on the pseudo labels."""
        gpr = self.settings.gpr
        if gpr.enabled:
            weights = kernels.diffuse(proposals, [gpr.beta], other_class=gpr.other_attribute)[0]
            fused = kernels.fuse_wavelets(
                proposals.spans, weights.clamp(min=0), proposals.counts, batch.n_frames
            )
            return fused * batch.mask
        spans, scores, _ = kernels.soft_nms(proposals.spans, proposals.scores, proposals.counts, 0.01, 8)
        centres = torch.arange(batch.n_frames, device=spans.device) + 0.5
        inside = (centres > spans[..., :1]) & (centres < spans[..., 1:])
        return (inside * (scores * (scores >= scores[:, :1] / 2))[..., None]).amax(1)

    def emit(self, batch: Batch) -> dict[str, Tensor]:
        return {"pseudo_labels": reach_of_runs(self.evidence(self.proposals(batch)[0], batch) > 0)}

    def detect(self, batch: Batch) -> Detections:
        proposals, clip_scores = self.proposals(batch)
        if self.settings.gpr.enabled:
            fused = F.relu(self.evidence(proposals, batch))[..., None]
            proposals = kernels.propose(fused / (fused.amax(1, keepdim=True) + TINY), [0.0], batch.lengths)
        spans, scores, counts = kernels.soft_nms(proposals.spans, proposals.scores, proposals.counts, 0.1)
        confidences = scores / (scores[:, :1] + TINY) * clip_scores[:, None]
        return Detections(
            clip_scores, batch.streams["attention"].float().sigmoid(), spans, confidences, counts
        )
