"""Phase 2: an anchor-free pyramid regressor with a clip classifier on top."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import avforensics_kernels as kernels
from avforensics.errors import InputError
from avforensics.methods.base import Batch, Detections, Model, Schedule, Shapes, Stage
from avforensics.methods.frames import TimeConv, masked_mean
from avforensics.methods.gem_tfl.enhance import STREAMS, Enhancement, Enhancer, mlp

MAX_CANDIDATES, MAX_SEGMENTS = 2000, 100


@dataclass(frozen=True)
class Localizer(Stage):
    name: ClassVar[str] = "phase2"

    enhancement: Enhancement
    schedule: Schedule
    levels: int = 4
    reuse_embedding: bool = False  # read phase 1's enhanced features instead of learning its own
    teacher: str = "pseudo_labels"  # a stream in the form of `frames.reach_of_runs`

    def __post_init__(self) -> None:
        if not 1 <= self.levels <= 10:
            raise InputError(f"levels must be 1 to 10, not {self.levels}")

    def inputs(self) -> tuple[str, ...]:
        return ("embedding",) if self.reuse_embedding else STREAMS

    def teachers(self) -> tuple[str, ...]:
        return (self.teacher,)

    def training(self) -> Schedule:
        return self.schedule

    def build(self, shapes: Shapes) -> Model:
        return LocalizerModel(self, shapes)


class Points(NamedTuple):
    """The pyramid's points, level after level."""

    frames: Tensor  # [N] the frame that a point sits on
    strides: Tensor  # [N]
    mask: Tensor  # [B, N]
    logits: Tensor  # [B, N]
    reach: Tensor  # [B, N, 2] frames back to the start and on to the end
    clip_logits: Tensor  # [B]


def focal_loss(logits: Tensor, positive: Tensor) -> Tensor:
    error = F.softplus(torch.where(positive, -logits, logits))
    return error * (1 - (-error).exp()) ** 2


def diou_loss(reach: Tensor, target: Tensor) -> Tensor:
    """One minus the distance-IoU of two spans round the same point."""
    overlap, hull = reach.minimum(target).sum(2), reach.maximum(target).sum(2) + 1e-6
    distance = (reach.diff(dim=2) - target.diff(dim=2))[..., 0] / 2
    return 1 - overlap / hull + (distance / hull) ** 2


class LocalizerModel(Model):
    def __init__(self, settings: Localizer, shapes: Shapes) -> None:
        super().__init__()
        self.settings = settings
        width = settings.enhancement.width
        self.enhancer = None if settings.reuse_embedding else Enhancer(settings.enhancement, shapes)
        self.embed = nn.Linear(shapes["embedding"][0] if settings.reuse_embedding else 2 * width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(settings.levels))
        self.levels = nn.ModuleList(TimeConv(width, width, 2) for _ in range(settings.levels))
        self.tower = nn.ModuleList(TimeConv(width, width, 2) for _ in range(2))
        self.head = nn.Linear(width, 3)
        self.classifier = mlp(width + 1, width, 1)

    def forward(self, batch: Batch) -> Points:
        features = batch.streams["embedding"].float() if self.enhancer is None else self.enhancer(batch)
        hidden, mask = self.embed(features), batch.mask
        frames = torch.arange(batch.n_frames, device=mask.device)
        levels = []
        for level, (norm, conv) in enumerate(zip(self.norms, self.levels, strict=True)):
            if level:
                hidden = F.max_pool1d(hidden.masked_fill(~mask[..., None], -1e4).transpose(1, 2), 3, 2, 1)
                mask, frames = mask[:, ::2], frames[::2]
                hidden = hidden.transpose(1, 2) * mask[..., None]
            hidden = tower = hidden + F.gelu(conv(norm(hidden), mask))
            for layer in self.tower:
                tower = tower + F.gelu(layer(tower, mask))
            levels.append((frames, torch.full_like(frames, 2**level), mask, tower))
        frames, strides = (torch.cat([level[i] for level in levels]) for i in (0, 1))
        mask, towers = (torch.cat([level[i] for level in levels], 1) for i in (2, 3))

        outputs = self.head(towers).float()
        logits = (outputs[..., 0] - 3).masked_fill(~mask, -30)
        reach = F.softplus(outputs[..., 1:] + 1) * 2 * strides[:, None]
        best = logits.argmax(1)[:, None, None].expand(-1, 1, towers.shape[2])
        peak = logits.amax(1, keepdim=True)
        clip_logits = self.classifier(torch.cat([towers.gather(1, best)[:, 0], peak], 1)).float() + peak
        return Points(frames, strides, mask, logits, reach, clip_logits[:, 0])

    def loss(self, batch: Batch, progress: float) -> Tensor:
        assert batch.labels is not None
        points = self(batch)
        target = batch.streams[self.settings.teacher].float()[:, points.frames] * batch.labels[:, None, None]
        # A level answers for spans of 6 to 24 of its steps; the first and last also for all beyond.
        steps = target.sum(2) / points.strides
        last = 2 ** (self.settings.levels - 1)
        positive = (
            (steps > 0) & ((steps >= 6) | (points.strides == 1)) & ((steps <= 24) | (points.strides == last))
        )
        n_positive = positive.sum(1).clamp(min=8)
        focal = (focal_loss(points.logits, positive) * points.mask).sum(1) / n_positive
        regression = focal + masked_mean(diou_loss(points.reach, target), positive)[:, 0]
        binary = F.binary_cross_entropy_with_logits(points.clip_logits, batch.labels, reduction="none")
        return (binary + (0.5 + 0.5 * progress) * regression).mean()  # γ rises from 0.5 to 1

    def detect(self, batch: Batch) -> Detections:
        points = self(batch)
        clip_scores, scores = points.clip_logits.sigmoid(), points.logits.sigmoid() * points.mask
        centres = points.frames + 0.5
        spans = torch.stack([centres - points.reach[..., 0], centres + points.reach[..., 1]], 2)
        spans = spans.clamp(min=0).minimum(batch.lengths[:, None, None])
        best, order = scores.topk(min(scores.shape[1], MAX_CANDIDATES))
        spans = spans.gather(1, order[..., None].expand(-1, -1, 2))
        spans, best, counts = kernels.soft_nms(spans, best, None, 0.25, MAX_SEGMENTS, 1e-3)
        confidences = best * clip_scores[:, None].sqrt()
        return Detections(clip_scores, scores[:, : batch.n_frames], spans, confidences, counts)
