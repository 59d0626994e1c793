"""Localization from clip labels, true segments or real clips alone: both papers' signals in one network.

Real clips are edited on the fly, which gives exact labels, and teach audio-visual synchrony. Forged clips
then teach their generators' own traces by EM: the posterior over their segments is their target.
"""

from dataclasses import dataclass, field, replace
from typing import ClassVar

from avforensics.augment.edits import Edits
from avforensics.errors import InputError
from avforensics.methods.base import STREAMS, TRUE_STREAMS, TRUTH, Model, Schedule, Shapes, Stage
from avforensics.methods.fused.model import FusedModel
from avforensics.nn.face import FaceSettings
from avforensics.nn.speech import SpeechSettings
from avforensics.timeline import SAMPLES_PER_FRAME


@dataclass(frozen=True)
class Fused(Stage):
    name: ClassVar[str] = "fused"
    heavy: ClassVar[bool] = True
    partial_truth: ClassVar[bool] = True

    width: int
    schedule: Schedule
    edits: Edits = field(default_factory=Edits)
    face: FaceSettings = field(default_factory=FaceSettings)
    speech: SpeechSettings = field(default_factory=SpeechSettings)
    segments: bool = False  # learn from true segments where the train split has them
    compressed: float = 1.0  # share of the edited clips that are encoded again; of the others, half as many
    degraded: float = 0.1  # share of the clips whose pictures, and whose sound, are damaged in training
    sync_weight: float = 0.1

    def __post_init__(self) -> None:
        if self.width < 1 or not (0 <= self.compressed <= 1 and 0 <= self.degraded <= 1):
            raise InputError("width must be positive, and compressed and degraded are shares, from 0 to 1")

    def stages(self) -> tuple[Stage, ...]:
        return (self,)

    def inputs(self) -> tuple[str, ...]:
        return STREAMS

    def teachers(self) -> tuple[str, ...]:
        return (TRUTH, TRUE_STREAMS) if self.segments else ()

    def pretrained(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.face.model, self.speech.model)))

    def training(self) -> Schedule:
        # The start on real clips is for the E-step's sake, which true segments do without.
        return replace(self.schedule, real_first=0) if self.segments else self.schedule

    def build(self, shapes: Shapes) -> Model:
        if shapes["audio"] != (SAMPLES_PER_FRAME,) or len(shapes["visual"]) != 3:
            raise InputError(f"{self.name} edits pixels and samples: it needs visual=cpu and audio=waveform")
        return FusedModel(self)


@dataclass(frozen=True)
class EditEncoder(Fused):
    """The same network as a first stage for other methods. It sees real clips and our own edits only.

    Its features take the place of the pixels and samples for the stages that follow, and `traces` has
    the log-odds that each frame is forged.
    """

    name: ClassVar[str] = "encoder"
    real_only: ClassVar[bool] = True

    def outputs(self) -> tuple[str, ...]:
        return (*STREAMS, "traces")
