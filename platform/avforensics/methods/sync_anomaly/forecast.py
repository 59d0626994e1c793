"""Stage 2: an autoregressive Transformer learns how real clips' features go on. Its surprise is evidence."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avforensics.errors import InputError
from avforensics.methods.base import Batch, Model, Schedule, Shapes, Stage
from avforensics.methods.sync_anomaly.feature_sets import (
    Activations,
    Bce,
    Discrete,
    Distribution,
    FeatureSet,
    Raster,
)
from avforensics.methods.windows import windowed
from avforensics.nn.frames import masked_mean

DelayFeatures = Literal["discrete", "distribution", "bce", "raster"]


@dataclass(frozen=True)
class Decoder:
    width: int
    heads: int
    layers: int
    dropout: float
    score: Literal["kl", "nll"]  # as released, or as in the paper
    schedule: Schedule  # its `crop_frames` is also the longest context

    def __post_init__(self) -> None:
        if min(self.width, self.heads, self.layers) < 1 or self.width % self.heads:
            raise InputError(f"the forecast needs a layer, and a width that its heads divide: {self}")
        if not 0 <= self.dropout < 1 or self.n_steps < 2:
            raise InputError(f"the forecast needs dropout in [0, 1) and crop_frames of 2 or more: {self}")

    @property
    def n_steps(self) -> int:
        return self.schedule.crop_frames or 0


@dataclass(frozen=True)
class Forecast(Stage):
    """Reads one stream, and emits the surprise at each of its frames and what was expected there."""

    real_only: ClassVar[bool] = True
    stream: ClassVar[str]

    decoder: Decoder

    def inputs(self) -> tuple[str, ...]:
        return (self.stream,)

    def outputs(self) -> tuple[str, ...]:
        return (f"{self.stream}_surprise", f"{self.stream}_expected")

    def training(self) -> Schedule:
        return self.decoder.schedule


@dataclass(frozen=True)
class DelayForecast(Forecast):
    name: ClassVar[str] = "delay_forecast"
    stream: ClassVar[str] = "delays"

    features: DelayFeatures

    def build(self, shapes: Shapes) -> Model:
        kinds = {"discrete": Discrete, "distribution": Distribution, "bce": Bce, "raster": Raster}
        return ForecastModel(self, kinds[self.features](self.decoder.width))


@dataclass(frozen=True)
class ActivationForecast(Forecast):
    name: ClassVar[str] = "activation_forecast"
    stream: ClassVar[str] = "components"

    n_components: int

    def build(self, shapes: Shapes) -> Model:
        return ForecastModel(self, Activations(self.n_components, self.decoder.width))


class ForecastModel(Model):
    def __init__(self, settings: Forecast, features: FeatureSet) -> None:
        super().__init__()
        self.settings, self.features = settings, features
        size = settings.decoder
        self.positions = nn.Parameter(0.02 * torch.randn(size.n_steps, size.width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                size.width, size.heads, 4 * size.width, size.dropout, batch_first=True, norm_first=True
            )
            for _ in range(size.layers)
        )
        self.norm = nn.LayerNorm(size.width)

    def fit(self, batches: Callable[[], Iterator[Batch]]) -> None:
        self.features.fit(batch.streams[self.settings.stream][batch.mask].float() for batch in batches())

    def loss(self, batch: Batch, progress: float) -> Tensor:
        return masked_mean(self._judge(batch)[0], batch.mask).mean()

    def emit(self, batch: Batch) -> dict[str, Tensor]:
        """Every frame of any length. Past the first window, a frame has at least a fifth of one before it."""

        def judge(window: Batch) -> dict[str, Tensor]:
            return dict(zip(self.settings.outputs(), self._judge(window), strict=True))

        return windowed(judge, batch, len(self.positions), len(self.positions) // 5)

    def _judge(self, batch: Batch) -> tuple[Tensor, Tensor]:
        x, n_frames = self.features.observe(batch.streams[self.settings.stream].float()), batch.n_frames
        size = self.settings.decoder
        # Step i reads frame i - 1, and the first step its position alone.
        hidden = F.pad(self.features.embed(x), (0, 0, 1, 0))[:, :-1] + self.positions[:n_frames]
        later = nn.Transformer.generate_square_subsequent_mask(n_frames, x.device)
        for layer in self.layers:
            hidden = layer(hidden, later, is_causal=True)
        surprise, expected = self.features.judge(self.norm(hidden), x)
        # The entropy has no gradient, so both scores train the same weights.
        return surprise - self.features.entropy(x) if size.score == "kl" else surprise, expected
