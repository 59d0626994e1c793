"""Latent attribute decomposition: EM over the hidden kinds of forgery, with a prior that moves by EMA."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from avforensics.errors import InputError
from avforensics.nn.frames import sum_over_workers

TINY = 1e-7


@dataclass(frozen=True)
class Lad:
    enabled: bool = True
    attributes: int = 3  # m
    delta: float = 1e-4  # δ
    init: Literal["uniform", "random", "gaussian"] = "uniform"
    temperature: float = 2.0
    nll_weight: float = 0.8
    entropy_weight: float = 0.5

    def __post_init__(self) -> None:
        if not 0 <= self.delta <= 1:
            raise InputError(f"delta must lie in [0, 1], not {self.delta}")
        if not 1 <= self.attributes <= 63 or self.temperature <= 0:
            raise InputError(f"attributes must be 1 to 63 and the temperature positive: {self}")

    @property
    def n_classes(self) -> int:
        return 1 + (self.attributes if self.enabled else 1)


def initial_prior(settings: Lad) -> Tensor:
    """Appendix table 2: equal, drawn uniformly and normalised, or the softmax of normal draws."""
    m = settings.n_classes - 1
    # Drawn whichever is used, so that runs with one seed share everything else.
    weights = {"uniform": torch.ones(m), "random": torch.rand(m) + TINY, "gaussian": torch.randn(m).exp()}
    return weights[settings.init] / weights[settings.init].sum()


def posterior(q: Tensor, prior: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """The E-step, `[B, m+1]`: a real clip is class 0, and a fake one is spread over 1 to m."""
    spread = (((prior + TINY).log() + (q.detach()[:, 1:] + TINY).log()) / temperature).softmax(1)
    return torch.cat([1 - labels[:, None], labels[:, None] * spread], 1)


class Decomposition(nn.Module):
    prior: Tensor

    def __init__(self, settings: Lad) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("prior", initial_prior(settings))

    def forward(self, q: Tensor, labels: Tensor) -> Tensor:
        """The M-step's NLL and entropy terms per clip. Also moves the prior by one step."""
        settings = self.settings
        belief = posterior(q, self.prior, labels, settings.temperature)
        nll = -(belief * (q + TINY).log()).sum(1)

        shares = (q[:, 1:] + TINY) / (q[:, 1:] + TINY).sum(1, keepdim=True) * labels[:, None]
        counts = torch.stack([labels.sum(), labels.new_ones(()) * len(labels)])
        totals = sum_over_workers(torch.cat([counts, belief[:, 1:].sum(0), shares.sum(0)]))
        n_fakes, n_clips = totals[0], totals[1]
        mean_belief, mean_share = (totals[2:] / n_fakes.clamp(min=1)).chunk(2)
        # Its mean over the global batch has the value and gradient of minus the entropy of `mean_share`.
        negative_entropy = (shares * (mean_share + TINY).log()).sum(1) * n_clips / n_fakes.clamp(min=1)

        self.prior.lerp_(mean_belief, settings.delta * (n_fakes > 0))
        return settings.nll_weight * nll + settings.entropy_weight * negative_entropy
