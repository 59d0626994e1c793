"""Clip-level metrics. They use ranks alone, so the scores' scale does not matter."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avforensics.errors import InputError


class Ranking:
    """Clips ranked once, then scored under any weights: a bootstrap draw, or a mask for a category."""

    def __init__(self, labels: ArrayLike, scores: ArrayLike) -> None:
        self.is_fake = np.asarray(labels) == 1
        scores = np.asarray(scores, np.float64)
        if np.isnan(scores).any():
            raise InputError(f"{np.isnan(scores).sum()} of {len(scores)} scores are NaN")
        self.level = np.unique(-scores, return_inverse=True)[1]  # 0 is the highest; ties share a level

    def auc(self, weights: NDArray | None = None) -> float | None:
        fakes, reals = self._per_level(weights)
        n_pairs = fakes.sum() * reals.sum()
        return float(reals @ (fakes.cumsum() - fakes / 2) / n_pairs) if n_pairs else None

    def average_precision(self, weights: NDArray | None = None) -> float | None:
        fakes, reals = self._per_level(weights)
        if not (fakes.any() and reals.any()):
            return None
        precision = fakes.cumsum() / np.maximum((fakes + reals).cumsum(), 1)
        return float(fakes @ precision / fakes.sum())

    def _per_level(self, weights: NDArray | None) -> tuple[NDArray, NDArray]:
        scale = 1.0 if weights is None else weights
        return np.bincount(self.level, self.is_fake * scale), np.bincount(self.level, ~self.is_fake * scale)


def auc(labels: ArrayLike, scores: ArrayLike) -> float | None:
    """The chance that a fake outscores a real clip, a tie counting half. None with one class only."""
    return Ranking(labels, scores).auc()


def average_precision(labels: ArrayLike, scores: ArrayLike) -> float | None:
    """The mean precision at each fake clip, tied clips entering together. None with one class only."""
    return Ranking(labels, scores).average_precision()
