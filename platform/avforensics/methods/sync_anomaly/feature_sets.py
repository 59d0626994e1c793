"""The feature sets of supplement A.4: what the forecast reads, and what its errors cost."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avforensics.methods.sync_anomaly.delays import N_DELAYS

N_LEVELS = 8  # K
HISTOGRAM_BINS, LLOYD_STEPS = 4096, 200
CELL_WIDTH = 16


class FeatureSet(nn.Module):
    def __init__(self, n_in: int, n_out: int, width: int) -> None:
        super().__init__()
        self.embed, self.project = nn.Linear(n_in, width), nn.Linear(width, n_out)

    def fit(self, frames: Iterable[Tensor]) -> None:
        """Learn from the training frames, given in pieces `[N, ...]`, what `observe` needs."""

    def observe(self, stream: Tensor) -> Tensor:
        """x `[B, T, n_in]` from the stored stream."""
        return stream.softmax(2)

    def judge(self, context: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each frame's negative log-likelihood `[B, T]` and its forecast, given the frames before."""
        logits = self.project(context).float()
        return -(x * logits.log_softmax(2)).sum(2), logits.softmax(2)

    def entropy(self, x: Tensor) -> Tensor:
        """`[B, T]`: the negative log-likelihood that even a perfect forecast is left with."""
        return torch.special.entr(x).sum(2)


class Distribution(FeatureSet):
    """S(i, ·), with soft cross-entropy."""

    def __init__(self, width: int) -> None:
        super().__init__(N_DELAYS, N_DELAYS, width)


class Discrete(Distribution):
    """The likeliest delay alone."""

    def observe(self, stream: Tensor) -> Tensor:
        return F.one_hot(stream.argmax(2), N_DELAYS).float()


class Bce(Distribution):
    """Equations 6 and 7: the delays are independent."""

    def judge(self, context: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.project(context).float()
        return F.binary_cross_entropy_with_logits(logits, x, reduction="none").sum(2), logits.sigmoid()

    def entropy(self, x: Tensor) -> Tensor:
        return super().entropy(x) + super().entropy(1 - x)


class Raster(FeatureSet):
    """Equation 8: a quantised cell depends on earlier frames, and on its own frame's earlier cells."""

    levels: Tensor
    earlier: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(N_DELAYS * N_LEVELS, N_DELAYS * CELL_WIDTH, width)
        self.row = nn.Linear(N_DELAYS * N_LEVELS, N_DELAYS * CELL_WIDTH, bias=False)
        self.cell = nn.Linear(CELL_WIDTH, N_LEVELS)
        earlier = torch.kron(torch.ones(N_DELAYS, N_DELAYS).tril(-1), torch.ones(CELL_WIDTH, N_LEVELS))
        self.register_buffer("earlier", earlier, persistent=False)
        self.register_buffer("levels", torch.linspace(0, 1, N_LEVELS))

    def fit(self, frames: Iterable[Tensor]) -> None:
        self.levels.copy_(k_means((logits.softmax(1).flatten() for logits in frames), N_LEVELS))

    def observe(self, stream: Tensor) -> Tensor:
        return F.one_hot(_nearest(stream.softmax(2), self.levels), N_LEVELS).flatten(2).float()

    def judge(self, context: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.project(context) + F.linear(x, self.row.weight * self.earlier)
        logits = self.cell(hidden.unflatten(2, (N_DELAYS, -1)).relu()).float()
        return -(x * logits.log_softmax(3).flatten(2)).sum(2), logits.softmax(3) @ self.levels


class Activations(FeatureSet):
    """The first D principal components at unit length, with squared error."""

    def __init__(self, n_components: int, width: int) -> None:
        super().__init__(n_components, n_components, width)

    def observe(self, stream: Tensor) -> Tensor:
        return F.normalize(stream[..., : self.embed.in_features], dim=2)

    def judge(self, context: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        # Scaled so that at every D the untrained forecast is about as long as x.
        forecast = self.project(context).float() / x.shape[2] ** 0.5
        return (forecast - x).square().sum(2), forecast

    def entropy(self, x: Tensor) -> Tensor:
        return x.new_zeros(x.shape[:2])


def k_means(pieces: Iterable[Tensor], k: int) -> Tensor:
    """Ascending centres of values in [0, 1]. Lloyd's steps run on a histogram, so memory is constant."""
    counts, sums = torch.zeros(2, HISTOGRAM_BINS, dtype=torch.float64)
    for piece in pieces:
        values = piece.double().cpu()
        bins = (values * HISTOGRAM_BINS).long().clamp(max=HISTOGRAM_BINS - 1)
        counts += bins.bincount(minlength=HISTOGRAM_BINS)
        sums += bins.bincount(values, HISTOGRAM_BINS)
    points = sums / counts.clamp(min=1)
    centres = torch.linspace(0, float(points.max()), k, dtype=torch.float64)
    for _ in range(LLOYD_STEPS):
        owners = _nearest(points, centres)
        sizes = owners.bincount(counts, k)
        centres = torch.where(sizes > 0, owners.bincount(sums, k) / sizes, centres)
    return centres.float()


def _nearest(values: Tensor, centres: Tensor) -> Tensor:
    return torch.bucketize(values.contiguous(), (centres[1:] + centres[:-1]) / 2)
