"""Phase 2: the pyramid regressor, trained on the pseudo labels."""

from dataclasses import dataclass
from typing import ClassVar

import torch.nn.functional as F
from torch import Tensor

from avforensics.errors import InputError
from avforensics.methods.base import STREAMS, Batch, Detections, Model, Schedule, Shapes, Stage
from avforensics.methods.gem_tfl.enhance import Enhancement, Enhancer
from avforensics.methods.pyramid import Points, Pyramid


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


class LocalizerModel(Model):
    def __init__(self, settings: Localizer, shapes: Shapes) -> None:
        super().__init__()
        self.settings = settings
        width = settings.enhancement.width
        self.enhancer = None if settings.reuse_embedding else Enhancer(settings.enhancement, shapes)
        n_in = shapes["embedding"][0] if settings.reuse_embedding else 2 * width
        self.pyramid = Pyramid(n_in, width, settings.levels)

    def forward(self, batch: Batch) -> Points:
        features = batch.streams["embedding"].float() if self.enhancer is None else self.enhancer(batch)
        return self.pyramid(features, batch.mask)

    def loss(self, batch: Batch, progress: float) -> Tensor:
        assert batch.labels is not None
        points = self(batch)
        regression = points.regression_loss(
            batch.streams[self.settings.teacher].float() * batch.labels[:, None, None]
        )
        binary = F.binary_cross_entropy_with_logits(points.clip_logits, batch.labels, reduction="none")
        return (binary + (0.5 + 0.5 * progress) * regression).mean()  # γ rises from 0.5 to 1

    def detect(self, batch: Batch) -> Detections:
        return self(batch).detections(batch.lengths, batch.n_frames)
