"""Phase 1: frame-level attention and attributes, learnt from clip labels."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from avforensics.errors import InputError
from avforensics.methods.base import STREAMS, Batch, Model, Schedule, Shapes, Stage
from avforensics.methods.gem_tfl.enhance import Enhancement, Enhancer
from avforensics.methods.gem_tfl.lad import TINY, Decomposition, Lad
from avforensics.nn.frames import masked_mean, mlp

REFERENCE_FRAMES = 75


@dataclass(frozen=True)
class Pooling:
    kind: Literal["top_k", "window"] = "top_k"  # the k highest frames, or the best k in a row
    frames: int = 7  # k in a clip of 3 s

    def __post_init__(self) -> None:
        if self.frames < 1:
            raise InputError(f"pooling needs at least one frame, not {self.frames}")

    def pick(self, logits: Tensor, lengths: Tensor) -> Tensor:
        """The `[B, T]` mask of each clip's k frames."""
        frames = torch.arange(logits.shape[1], device=logits.device)
        # Forgeries are about as long in long clips as in short ones, so k grows slowly.
        k = (
            (self.frames * (lengths / REFERENCE_FRAMES) ** 0.25)
            .round()
            .long()
            .clamp(min=1)
            .minimum(lengths)[:, None]
        )
        logits, lengths = logits.detach(), lengths[:, None]
        if self.kind == "top_k":
            most = min(len(frames), int(self.frames * (len(frames) / REFERENCE_FRAMES) ** 0.25) + 1)
            order = logits.masked_fill(frames >= lengths, -torch.inf).topk(most).indices
            return torch.zeros_like(logits, dtype=torch.bool).scatter(1, order, frames[:most] < k)
        total = F.pad(logits.cumsum(1), (1, 0))
        sums = total.gather(1, (frames + k).clamp(max=len(frames))) - total[:, :-1]
        start = sums.masked_fill(frames + k > lengths, -torch.inf).argmax(1, keepdim=True)
        return (frames >= start) & (frames < start + k)


@dataclass(frozen=True)
class Classifier(Stage):
    name: ClassVar[str] = "phase1"
    heavy: ClassVar[bool] = True

    enhancement: Enhancement
    schedule: Schedule
    lad: Lad
    pooling: Pooling
    real_frames: float = 0.0  # the weight of calling every frame of a real clip real

    def inputs(self) -> tuple[str, ...]:
        return STREAMS

    def outputs(self) -> tuple[str, ...]:
        return ("attention", "attributes", "embedding")

    def training(self) -> Schedule:
        return self.schedule

    def build(self, shapes: Shapes) -> Model:
        return ClassifierModel(self, shapes)


class ClassifierModel(Model):
    def __init__(self, settings: Classifier, shapes: Shapes) -> None:
        super().__init__()
        self.settings = settings
        width = settings.enhancement.width
        self.enhancer = Enhancer(settings.enhancement, shapes)
        self.attention = mlp(2 * width, width, 1)
        self.attributes = mlp(2 * width, width, settings.lad.n_classes)
        self.decomposition = Decomposition(settings.lad)

    def emit(self, batch: Batch) -> dict[str, Tensor]:
        """A and S as logits, which half precision keeps better than probabilities."""
        embedding = self.enhancer(batch)
        # Few frames are forged, so both heads start out leaning to real.
        attributes = self.attributes(embedding).float()
        return {
            "attention": self.attention(embedding).float()[..., 0] - 2,
            "attributes": torch.cat([attributes[..., :1] + 3, attributes[..., 1:]], 2),
            "embedding": embedding,
        }

    def loss(self, batch: Batch, progress: float) -> Tensor:
        assert batch.labels is not None
        streams, labels = self.emit(batch), batch.labels
        logits, scores = streams["attention"], streams["attributes"].softmax(2)
        picked = self.settings.pooling.pick(logits, batch.lengths)
        q = masked_mean(scores, picked)[:, 0]

        loss = F.binary_cross_entropy_with_logits(masked_mean(logits, picked)[:, 0], labels, reduction="none")
        loss = loss - (torch.where(labels > 0, q[:, 1:].sum(1), q[:, 0]) + TINY).log()
        if self.settings.lad.enabled:
            loss = loss + self.decomposition(q, labels)
        if self.settings.real_frames:
            false_alarms = masked_mean(F.softplus(logits) - (scores[..., 0] + TINY).log(), batch.mask)[:, 0]
            loss = loss + self.settings.real_frames * (1 - labels) * false_alarms
        return loss.mean()

    def suspicion(self, batch: Batch) -> Tensor:
        logits = self.emit(batch)["attention"]
        return masked_mean(logits, self.settings.pooling.pick(logits, batch.lengths))[:, 0]

    def watch(self) -> dict[str, float]:
        return {f"prior_{c}": value for c, value in enumerate(self.decomposition.prior.tolist(), 1)}
