"""Audio-visual anomaly detection (Feng, Chen and Owens, CVPR 2023): trained on real video only."""

from dataclasses import dataclass
from typing import Literal

from avforensics.errors import InputError
from avforensics.methods.base import Stage
from avforensics.methods.fused import EditEncoder
from avforensics.methods.sync_anomaly.forecast import (
    ActivationForecast,
    Decoder,
    DelayFeatures,
    DelayForecast,
)
from avforensics.methods.sync_anomaly.pca import Pca
from avforensics.methods.sync_anomaly.scoring import Scoring
from avforensics.methods.sync_anomaly.sync import Sync

Features = Literal[DelayFeatures, "activations", "combined"]


@dataclass(frozen=True)
class SyncAnomaly:
    sync: Sync
    features: Features
    components: int
    forecast: Decoder
    mismatch: float
    activation_share: float
    encoder: EditEncoder | None = None
    traces: float = 0.0  # the encoder's share of the evidence

    def __post_init__(self) -> None:
        if not (0 <= self.mismatch <= 1 and 0 <= self.activation_share <= 1 and 0 <= self.traces <= 1):
            raise InputError("method.mismatch, activation_share and traces are shares, from 0 to 1")
        if bool(self.traces) != bool(self.encoder):
            raise InputError("sync_anomaly takes encoder=traces with method.traces above 0, or encoder=none")
        n_dims = 2 * self.sync.network.width
        if self.features in ("activations", "combined") and not 1 <= self.components <= n_dims:
            raise InputError(f"method.components must be from 1 to the activations' {n_dims} dimensions")

    def stages(self) -> tuple[Stage, ...]:
        stages: list[Stage] = [self.sync]
        share = {"activations": 1.0, "combined": self.activation_share}.get(self.features, 0.0)
        weights = {"delays": self.mismatch}
        if weight := (1 - self.mismatch) * (1 - share):
            kind = "distribution" if self.features in ("activations", "combined") else self.features
            stages.append(DelayForecast(self.forecast, kind))
            weights["delays_surprise"] = weight
        if weight := (1 - self.mismatch) * share:
            stages += [Pca(), ActivationForecast(self.forecast, self.components)]
            weights["components_surprise"] = weight
        if self.encoder:
            stages.append(self.encoder)
            weights = {name: weight * (1 - self.traces) for name, weight in weights.items()}
            weights["traces"] = self.traces
        return (*stages, Scoring({name: weight for name, weight in weights.items() if weight}))
