"""Random numbers that follow the clip, so that augmentation is the same on any number of workers."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

BANK_SIZE = 1 << 21


@cache
def _bank(device: torch.device) -> Tensor:
    return torch.randn(BANK_SIZE, generator=torch.Generator().manual_seed(0)).to(device)


class Draws:
    """Hands out the columns of `Batch.draws` one by one. Every result has a row a clip."""

    def __init__(self, numbers: Tensor) -> None:
        self.numbers = numbers

    def split(self, n_columns: int, rows: Tensor | slice = slice(None)) -> "Draws":
        taken, self.numbers = self.numbers[rows, :n_columns], self.numbers[:, n_columns:]
        return Draws(taken)

    def uniform(self, low: float = 0.0, high: float = 1.0, ndim: int = 1) -> Tensor:
        """Shaped `[N, 1, ...]` with `ndim` dimensions."""
        return (low + (high - low) * self.split(1).numbers[:, 0]).view(-1, *[1] * (ndim - 1))

    def log_uniform(self, low: float, high: float, ndim: int = 1) -> Tensor:
        return self.uniform(math.log(low), math.log(high), ndim).exp()

    def chance(self, probability: float, ndim: int = 1) -> Tensor:
        return self.uniform(ndim=ndim) < probability

    def index(self, weights: Tensor) -> Tensor:
        """A column of `[N, K]`, drawn in proportion to the weights."""
        total = weights.cumsum(1)
        return (total <= self.uniform(ndim=2) * total[:, -1:]).sum(1).clamp(max=weights.shape[1] - 1)

    def normal(self, n_rows: int, size: int) -> Tensor:
        """`[N, n_rows, size]` Gaussian noise: each row is a stretch of one long draw."""
        device, room = self.numbers.device, BANK_SIZE - size
        starts = (self.uniform(0, room, 2).long() + 104_729 * torch.arange(n_rows, device=device)) % room
        return _bank(device).unfold(0, size, 1)[starts]


Recipe = Callable[[Tensor, Draws], Tensor]
RECIPE_DRAWS = 10


def apply_one(values: Tensor, recipes: Sequence[Recipe], choice: Tensor, draws: Draws) -> Tensor:
    """Put each row through the recipe that `choice` names, in place. Other numbers leave it as it is."""
    numbers = draws.split(RECIPE_DRAWS).numbers
    for index, recipe in enumerate(recipes):
        if len(rows := (choice == index).nonzero()[:, 0]):
            values[rows] = recipe(values[rows], Draws(numbers[rows]))
    return values


def apply_where(values: Tensor, recipe: Recipe, wanted: Tensor, draws: Draws) -> Tensor:
    """Put the wanted rows through a recipe, in place."""
    return apply_one(values, [recipe], wanted.long() - 1, draws)
