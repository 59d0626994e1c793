"""Searching any settings on Ray Tune: random or Optuna points, and ASHA over shares of the epochs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, Literal

from ray import tune
from ray.tune.schedulers import ASHAScheduler

from avforensics.config import Config
from avforensics.corpus import Options
from avforensics.engine.jobs import Point
from avforensics.engine.sweep import Experiment, Outcome, Report, run
from avforensics.errors import InputError
from avforensics.training.loop import Worker


@dataclass(frozen=True)
class Dimension:
    """A dotted key with its `values`, or with a range: of whole numbers if both ends are."""

    key: str
    values: tuple[str | bool | int | float | None, ...] = ()
    low: int | float | None = None
    high: int | float | None = None
    log: bool = False

    def __post_init__(self) -> None:
        low, high = self.low, self.high
        is_list = len(self.values) > 1 and low is None and high is None
        is_range = not self.values and low is not None and high is not None and low < high
        if not (is_list or is_range):
            raise InputError(f"{self.key} needs two or more values, or else a low and a higher high")
        if self.log and not (low or 0) > 0:
            raise InputError(f"{self.key} needs a low above 0 to be searched on a log scale")

    @property
    def landmarks(self) -> tuple[Any, ...]:
        return self.values or (self.low, self.high)

    def domain(self) -> Any:
        if self.values:
            return tune.choice(list(self.values))
        if isinstance(self.low, int) and isinstance(self.high, int):
            return (tune.lograndint if self.log else tune.randint)(self.low, self.high + 1)
        return (tune.loguniform if self.log else tune.uniform)(*self.landmarks)


@dataclass(frozen=True)
class Search:
    """ASHA's budgets are whole trainings of fewer epochs, since a cosine schedule cannot be cut short."""

    space: tuple[Dimension, ...]
    points: int = 20
    searcher: Literal["random", "optuna"] = "random"
    rungs: int = 1  # ASHA's budgets; 1 trains every point in full
    reduction: int = (
        3  # one point in this many goes on to the next rung, which has this many times the epochs
    )

    def __post_init__(self) -> None:
        if not self.space or len({dimension.key for dimension in self.space}) < len(self.space):
            raise InputError("study.space needs at least one key, and each only once")
        if min(self.points, self.rungs) < 1 or self.reduction < 2:
            raise InputError(
                "study.points and study.rungs must be at least 1, and study.reduction at least 2"
            )
        if self.searcher == "optuna" and not find_spec("optuna"):
            raise InputError("study.searcher=optuna needs Optuna: pip install 'avforensics[search]'")

    @property
    def budgets(self) -> list[int]:
        return [self.reduction**rung for rung in range(self.rungs)]

    def name_of(self, point: Point) -> str:
        values = {dimension.key: point[dimension.key] for dimension in self.space}
        return ",".join(
            f"{key.removeprefix('method.')}={f'{value:g}' if isinstance(value, float) else value}"
            for key, value in values.items()
        )

    def fewer_epochs(self, config: Config, budget: int) -> dict[str, float]:
        """The changes that give every stage of the method the budget's share of its epochs."""
        share = budget / self.budgets[-1]
        return {key: epochs * share for key, epochs in _epochs(config["method"], "method") if share < 1}

    def probes(self) -> list[Point]:
        """The first landmarks of all keys, and every point that differs from those in one key."""
        first = {dimension.key: dimension.landmarks[0] for dimension in self.space}
        return [first] + [first | {d.key: value} for d in self.space for value in d.landmarks[1:]]

    def outcomes(self, score: Callable[[Point, int, Worker], float], options: Options) -> list[Outcome]:
        budgets, seed = self.budgets, options.seed
        goal: dict[str, Any] = {"metric": "score", "mode": "max"}

        def work(point: Point, worker: Worker) -> Iterator[Report]:
            for budget in budgets:
                yield {"score": score(point, budget, worker), "budget": budget}

        tuning: dict[str, Any] = {"num_samples": self.points}
        if self.searcher == "optuna":
            import optuna
            from ray.tune.search.optuna import OptunaSearch

            optuna.logging.set_verbosity(optuna.logging.ERROR)
            tuning["search_alg"] = OptunaSearch(seed=seed, **goal)
        if self.rungs > 1:
            tuning["scheduler"] = ASHAScheduler(
                "budget", max_t=budgets[-1], grace_period=1, reduction_factor=self.reduction, **goal
            )
        space = {dimension.key: dimension.domain() for dimension in self.space}
        experiment = Experiment(space, self.points, self.name_of, work, seed, tuning)
        return run(experiment, options, f"Searching {self.points} points", lambda: None)


def _epochs(node: Any, key: str) -> Iterator[tuple[str, float]]:
    if isinstance(node, dict):
        for name, child in node.items():
            yield from _epochs(child, f"{key}.{name}")
    elif key.endswith(".epochs"):
        yield key, node
