"""What a method is: a chain of stages, each reading and adding named per-frame streams.

The extractors give the streams `visual` and `audio`. The engine trains each stage once per distinct
setting and stores what it emits, so a sweep over a late stage never repeats an early one.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Protocol

import torch
from torch import Tensor, nn

from avforensics.errors import InputError

Shapes = Mapping[str, tuple[int, ...]]  # per stream, the shape of one frame
STREAMS = ("visual", "audio")  # what the extractors give
N_DRAWS = 256
TRUTH = "truth"  # the stream of true segments, which exists only for a method that names it as a teacher
TRUE_STREAMS = "true_streams"  # likewise: `[T, 2]` uint8, whether the video and the audio are forged


@dataclass(frozen=True)
class Batch:
    """All that a method ever sees of its clips: no names, segment times, modality flags or twins."""

    streams: dict[str, Tensor]  # [B, T, ...], zero past each clip's length
    lengths: Tensor  # [B]
    labels: Tensor | None = None  # [B], 1 forged; in training only
    # [B, N_DRAWS] uniform numbers for augmentation; in training only. They follow the clip, not the
    # worker, so a run is the same on any number of workers.
    draws: Tensor | None = None

    @property
    def n_frames(self) -> int:
        return next(iter(self.streams.values())).shape[1]

    @property
    def mask(self) -> Tensor:
        """`[B, T]`, true on a clip's own frames."""
        return torch.arange(self.n_frames, device=self.lengths.device) < self.lengths[:, None]

    def to(self, device: torch.device) -> "Batch":
        def move(tensor: Tensor) -> Tensor:
            return tensor.to(device, non_blocking=True)

        return Batch(
            {name: move(stream) for name, stream in self.streams.items()},
            move(self.lengths),
            None if self.labels is None else move(self.labels),
            None if self.draws is None else move(self.draws),
        )

    def window(self, start: int, end: int) -> "Batch":
        streams = {name: stream[:, start:end] for name, stream in self.streams.items()}
        # A clip that ended earlier keeps one padded frame, so that no mean is over nothing.
        return replace(self, streams=streams, lengths=(self.lengths - start).clamp(1, end - start))


@dataclass(frozen=True)
class Detections:
    scores: Tensor  # [B] in [0, 1], higher is more fake
    frame_scores: Tensor  # [B, T] in [0, 1]
    spans: Tensor  # [B, K, 2] in frames
    confidences: Tensor  # [B, K] in [0, 1]
    counts: Tensor  # [B] spans in use
    extras: dict[str, Tensor] = field(default_factory=dict)  # each [B]: further prediction columns
    delays: Tensor | None = None  # [B, T, 2τ + 1] how likely each delay of the audio is; zero in silence


@dataclass(frozen=True)
class Schedule:
    """AdamW with a linear warm-up and a cosine decay."""

    epochs: float
    batch_size: int  # over all workers
    lr: float
    warmup: float = 0.1  # share of the steps
    weight_decay: float = 0.01
    crop_frames: int | None = None  # train on random excerpts of at most this length
    batch_frames: int | None = None  # the most frames in a batch; none: it follows the clips' usual length
    real_first: float = 0.0  # share of the epochs, at the start, that draw real clips only

    def __post_init__(self) -> None:
        if self.epochs <= 0 or self.batch_size < 1 or self.lr <= 0 or not 0 <= self.warmup <= 1:
            raise InputError(f"epochs, batch_size and lr must be positive and warmup in [0, 1]: {self}")
        if not 0 <= self.real_first <= 1:
            raise InputError(f"real_first is a share of the epochs, from 0 to 1, not {self.real_first}")


class Model(nn.Module):
    """A stage's network. All that it learns lies in its state dict."""

    def adopt(self, weights: dict[str, dict[str, Tensor]]) -> None:
        """Take what is needed from the state dicts of the stage's `pretrained` models, before `fit`."""

    def fit(self, batches: Callable[[], Iterator[Batch]]) -> None:
        """Learn what needs no gradient, before any step. Each call of `batches` is one pass."""

    def loss(self, batch: Batch, progress: float) -> Tensor:
        """A mean over clips, so that workers' gradients average to the global batch's."""
        raise NotImplementedError

    def suspicion(self, batch: Batch) -> Tensor:
        """`[B]`, higher is more fake. It picks the window of a long forged clip that training sees."""
        return self.detect(batch).scores

    def watch(self) -> dict[str, float]:
        """Values to record along the training curve."""
        return {}

    def emit(self, batch: Batch) -> dict[str, Tensor]:
        """The stage's output streams, each `[B, T, ...]`."""
        raise NotImplementedError

    def detect(self, batch: Batch) -> Detections:
        """The method's answer. Only the last stage is asked."""
        raise NotImplementedError


@dataclass(frozen=True)
class Stage:
    """A stage's settings. Its fields, and the keys of the streams that it reads, are its identity."""

    name: ClassVar[str]
    real_only: ClassVar[bool] = False  # fitted on real clips alone
    heavy: ClassVar[bool] = False  # worth a Ray Train run of its own
    partial_truth: ClassVar[bool] = False  # accepts forged clips with no true segments: their truth is zero

    def inputs(self) -> tuple[str, ...]:
        """The streams that it reads."""
        raise NotImplementedError

    def teachers(self) -> tuple[str, ...]:
        """Further streams that it reads in training only."""
        return ()

    def pretrained(self) -> tuple[str, ...]:
        """Models that its training starts from: names on the Hugging Face hub, or local folders."""
        return ()

    def outputs(self) -> tuple[str, ...]:
        return ()

    def training(self) -> Schedule | None:
        """None for a stage that takes no gradient steps."""
        return None

    def build(self, shapes: Shapes) -> Model:
        raise NotImplementedError


class Method(Protocol):
    """An extension point: a frozen dataclass, named by `_target_` in a `method` config."""

    def stages(self) -> tuple[Stage, ...]: ...
