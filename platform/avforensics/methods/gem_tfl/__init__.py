"""GEM-TFL (Zhu et al., CVPR 2026): temporal forgery localization from clip labels alone."""

from dataclasses import dataclass, replace

from avforensics.methods.base import Schedule, Stage
from avforensics.methods.fused import EditEncoder
from avforensics.methods.gem_tfl.classifier import Classifier, Pooling
from avforensics.methods.gem_tfl.enhance import Enhancement
from avforensics.methods.gem_tfl.lad import Lad
from avforensics.methods.gem_tfl.localizer import Localizer
from avforensics.methods.gem_tfl.pseudo_labels import Gpr, PseudoLabels, Tcr


@dataclass(frozen=True)
class Phase2:
    schedule: Schedule
    enabled: bool = True
    layers: int = 1  # of feature enhancement
    levels: int = 4
    reuse_embedding: bool = False


@dataclass(frozen=True)
class GemTfl:
    enhancement: Enhancement
    schedule: Schedule
    pooling: Pooling
    real_frames: float
    lad: Lad
    tcr: Tcr
    thresholds: tuple[float, ...]
    gpr: Gpr
    phase2: Phase2
    encoder: EditEncoder | None = None

    def stages(self) -> tuple[Stage, ...]:
        stages = (
            *([self.encoder] if self.encoder else []),
            Classifier(self.enhancement, self.schedule, self.lad, self.pooling, self.real_frames),
            PseudoLabels(self.pooling, self.tcr, self.gpr, self.thresholds),
        )
        last = self.phase2
        if not last.enabled:
            return stages
        enhancement = replace(self.enhancement, layers=last.layers)
        return (*stages, Localizer(enhancement, last.schedule, last.levels, last.reuse_embedding))
