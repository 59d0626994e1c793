"""One PCA of the sync model's activations. Every D of supplement A.3 is a slice of its output."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from avforensics.methods.base import Batch, Model, Shapes, Stage


@dataclass(frozen=True)
class Pca(Stage):
    name: ClassVar[str] = "pca"
    real_only: ClassVar[bool] = True

    def inputs(self) -> tuple[str, ...]:
        return ("activations",)

    def outputs(self) -> tuple[str, ...]:
        return ("components",)

    def build(self, shapes: Shapes) -> Model:
        return PcaModel(shapes["activations"][0])


class PcaModel(Model):
    mean: Tensor
    axes: Tensor  # columns, by falling variance
    variances: Tensor

    def __init__(self, n_dims: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(n_dims))
        self.register_buffer("axes", torch.eye(n_dims))
        self.register_buffer("variances", torch.ones(n_dims))

    def fit(self, batches: Callable[[], Iterator[Batch]]) -> None:
        """Exact, in one pass and the memory of one covariance matrix."""
        total, products, n = torch.zeros_like(self.mean).double(), torch.zeros_like(self.axes).double(), 0
        for batch in batches():
            rows = batch.streams["activations"][batch.mask].double()
            total, products, n = total + rows.sum(0), products + rows.T @ rows, n + len(rows)
        mean = total / n
        variances, axes = torch.linalg.eigh(products / n - mean[:, None] * mean)
        # An axis has no sign of its own; fixing one makes every worker and library agree.
        axes = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()
        self.mean.copy_(mean)
        self.axes.copy_(axes.flip(1))
        self.variances.copy_(variances.flip(0).clamp(min=0))

    def emit(self, batch: Batch) -> dict[str, Tensor]:
        return {"components": (batch.streams["activations"].float() - self.mean) @ self.axes}
