"""A data set, an extractor and a method from outside the package. docs/extending.md walks through them."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import polars as pl
import torch
import torch.nn.functional as F
from torch import Tensor

from avforensics.features.base import Encoder, Extractor
from avforensics.methods.base import Batch, Detections, Model, Schedule, Shapes, Stage
from avforensics.timeline import SAMPLES_PER_FRAME
from avforensics_kernels import propose


@dataclass(frozen=True)
class TwoFolders:
    """Videos in `root/real` and `root/fake`."""

    root: str

    def manifest(self) -> pl.DataFrame:
        paths = sorted(Path(self.root).glob("*/*.mp4"))
        return pl.DataFrame(
            {"path": map(str, paths), "label": [path.parent.name == "fake" for path in paths]}
        )


@dataclass(frozen=True)
class Spectrum(Extractor):
    """Each frame's log spectrum, in coarse bands."""

    bands: int = 32

    def frame_bytes(self) -> int:
        return 2 * self.bands

    def load(self, device: torch.device) -> Encoder:
        def encode(chunks):
            frames = np.concatenate(list(chunks)).reshape(-1, SAMPLES_PER_FRAME)
            magnitudes = np.abs(np.fft.rfft(frames))[:, 1:]
            return np.log(magnitudes.reshape(len(frames), self.bands, -1).mean(2) + 1e-4)

        return encode


@dataclass(frozen=True)
class LinearProbe(Stage):
    """A method of one stage: a linear score a frame, and a clip is as fake as its worst frame."""

    name: ClassVar[str] = "probe"
    epochs: int = 20

    def stages(self) -> tuple[Stage, ...]:
        return (self,)

    def inputs(self) -> tuple[str, ...]:
        return ("audio",)

    def training(self) -> Schedule:
        return Schedule(self.epochs, batch_size=16, lr=1e-2)

    def build(self, shapes: Shapes) -> Model:
        return ProbeModel(shapes["audio"][0])


class ProbeModel(Model):
    def __init__(self, n_features: int) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(n_features, 1)

    def forward(self, batch: Batch) -> Tensor:
        return self.linear(batch.streams["audio"].float())[..., 0].float().masked_fill(~batch.mask, -30)

    def loss(self, batch: Batch, progress: float) -> Tensor:
        return F.binary_cross_entropy_with_logits(self(batch).amax(1), batch.labels)

    def detect(self, batch: Batch) -> Detections:
        scores = self(batch).sigmoid()
        found = propose(scores[..., None], [0.3, 0.5, 0.7], batch.lengths)
        return Detections(scores.amax(1), scores, found.spans, found.scores.clamp(0, 1), found.counts)
