"""Ray Tune: trials in actors that outlive them."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.search import BasicVariantGenerator

from avforensics.console import progress
from avforensics.corpus import Options
from avforensics.engine.assignment import TRIAL_FAULTS, Assignment, assign, one_line
from avforensics.engine.jobs import Point, Task
from avforensics.engine.resources import Capacity
from avforensics.training.loop import Worker

Report = dict[str, Any]  # flat; a searcher or scheduler reads its `score`


@dataclass(frozen=True)
class Experiment:
    space: Mapping[str, Any]  # in Ray Tune's terms
    n_trials: int
    name_of: Callable[[Point], str]
    work: Callable[[Point, Worker], Iterator[Report]]  # safe to repeat
    seed: int = 0
    tuning: Mapping[str, Any] = field(default_factory=dict)  # further arguments of TuneConfig


@dataclass
class Outcome:
    point: Point
    reports: list[Report] = field(default_factory=list)
    failure: str | None = None


def sweep(
    tasks: Mapping[str, Task], options: Options, title: str, watch: Callable[[], None]
) -> tuple[dict[str, Any], dict[str, str]]:
    """Run each task as a trial of that name. Gives the results, and the causes of those that failed."""

    def work(point: Point, worker: Worker) -> Iterator[Report]:
        yield {"result": json.dumps(tasks[point["name"]](worker))}

    experiment = Experiment({"name": tune.grid_search(list(tasks))}, len(tasks), lambda p: p["name"], work)
    outcomes = {outcome.point["name"]: outcome for outcome in run(experiment, options, title, watch)}
    return (
        {name: json.loads(o.reports[-1]["result"]) for name, o in outcomes.items() if o.failure is None},
        {name: o.failure for name, o in outcomes.items() if o.failure is not None},
    )


def run(experiment: Experiment, options: Options, title: str, watch: Callable[[], None]) -> list[Outcome]:
    share = Capacity.of_cluster().share(options.cluster, experiment.n_trials, small=True)
    shared = ray.put((experiment.name_of, experiment.work))  # once, since the trials share their data set
    with assign(options, share) as assignment, progress(title, experiment.n_trials) as update:

        def tick(n_done: int) -> None:
            update(n_done, f"({n_done} of {experiment.n_trials})")
            watch()

        def trial(point: Point) -> None:
            _run_trial(point, shared, assignment)

        collector = _Collector(tick)
        plain = BasicVariantGenerator(max_concurrent=share.at_once, random_state=experiment.seed)
        tune.Tuner(
            tune.with_resources(trial, {"cpu": share.cpus, "gpu": share.gpus}),
            param_space=dict(experiment.space),
            tune_config=tune.TuneConfig(
                reuse_actors=True,
                max_concurrent_trials=share.at_once,
                trial_name_creator=partial(_name, experiment.name_of),
                trial_dirname_creator=lambda trial: trial.trial_id,
                **{"search_alg": plain, **experiment.tuning},
            ),
            run_config=tune.RunConfig(
                name="sweep",
                failure_config=tune.FailureConfig(max_failures=options.cluster.retries),
                callbacks=[collector],
                verbose=0,
                **assignment.ray_storage(),
            ),
        ).fit()
    return list(collector.outcomes.values())


def _name(name_of: Callable[[Point], str], trial: Any) -> str:
    return name_of(trial.config)


class _Collector(tune.Callback):
    def __init__(self, tick: Callable[[int], None]) -> None:
        self.tick, self.n_done = tick, 0
        self.outcomes: dict[str, Outcome] = {}

    def _outcome(self, trial: Any) -> Outcome:
        return self.outcomes.setdefault(trial.trial_id, Outcome(dict(trial.config)))

    def on_trial_start(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self._outcome(trial).reports.clear()  # a trial that lost its node starts over

    def on_trial_result(self, iteration: int, trials: list, trial: Any, result: dict, **info: Any) -> None:
        if "failure" in result:
            self._outcome(trial).failure = result["failure"]
        else:
            self._outcome(trial).reports.append(result)

    def on_trial_complete(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self.n_done += 1

    def on_trial_error(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self.n_done += 1
        traceback = Path(trial.error_file).read_text("utf-8") if trial.error_file else "it could not start"
        self._outcome(trial).failure = one_line(traceback)

    def on_step_end(self, iteration: int, trials: list, **info: Any) -> None:
        self.tick(self.n_done)

    def __reduce__(self) -> tuple:
        return tune.Callback, ()  # Tune saves its callbacks, and a live display cannot be saved


_unpacked: dict[str, Any] = {}  # an actor unpacks an experiment once, not once a trial


def _run_trial(point: Point, shared: ray.ObjectRef, assignment: Assignment) -> None:
    if shared.hex() not in _unpacked:
        _unpacked.clear()
        _unpacked[shared.hex()] = ray.get(shared)
    name_of, work = _unpacked[shared.hex()]
    try:
        for report in work(point, assignment.worker(name_of(point))):
            tune.report(report)
    except TRIAL_FAULTS as error:
        tune.report({"failure": one_line(error), "score": 0.0})  # a searcher learns to keep away
