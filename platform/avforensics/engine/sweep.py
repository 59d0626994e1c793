"""Ray Tune: trials in actors that outlive them."""

import json
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import ray
import torch
from ray import tune

from avforensics import storage
from avforensics.console import progress
from avforensics.engine import data
from avforensics.engine.cluster import marked, require_visible
from avforensics.engine.monitor import publish
from avforensics.engine.resources import Capacity, Share, assigned_device
from avforensics.errors import InputError
from avforensics.features.clips import Clips
from avforensics.settings import Options
from avforensics.training.batches import is_small
from avforensics.training.loop import Worker

Task = Callable[[Worker], Any]  # gives plain data


class _Progress(tune.Callback):
    def __init__(self, tick: Callable[[int], None]) -> None:
        self.tick, self.n_done = tick, 0

    def on_trial_complete(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self.n_done += 1
        self.tick(self.n_done)

    def __reduce__(self) -> tuple:
        return tune.Callback, ()  # Tune saves its callbacks, and a live display cannot be saved


def sweep(
    tasks: Mapping[str, Task], options: Options, title: str, watch: Callable[[], None] = lambda: None
) -> tuple[dict[str, Any], dict[str, str]]:
    """Run each task as a trial of that name. Gives the results, and the causes of those that failed."""
    share = Capacity.of_cluster().share(options.cluster, len(tasks), small=True)
    scratch = storage.join(options.cache, "ray", uuid.uuid4().hex)
    filesystem, path = storage.resolve(scratch)
    shared = ray.put(dict(tasks))  # once, since the tasks share their data set
    with marked(options.cache) as marker, progress(title, len(tasks)) as update:

        def tick(n_done: int) -> None:
            update(n_done, f"({n_done} of {len(tasks)})")
            watch()

        def trial(config: dict) -> None:
            tune.report(_run(config["name"], shared, share, marker, options.cluster.checkpoint_every_s))

        tuner = tune.Tuner(
            tune.with_resources(trial, {"cpu": share.cpus, "gpu": share.gpus}),
            param_space={"name": tune.grid_search(list(tasks))},
            tune_config=tune.TuneConfig(
                reuse_actors=True,
                max_concurrent_trials=share.at_once,
                trial_name_creator=lambda trial: trial.config["name"],
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="sweep",
                storage_path=path,
                storage_filesystem=filesystem,
                failure_config=tune.FailureConfig(max_failures=options.cluster.retries),
                callbacks=[_Progress(tick)],
                verbose=0,
            ),
        )
        try:
            grid = list(tuner.fit())
        finally:
            storage.remove(scratch)
    results, failures = {}, {}
    for outcome in grid:
        name = outcome.config["name"]
        if outcome.error or "failure" in outcome.metrics:
            failures[name] = outcome.metrics.get("failure") or str(outcome.error).strip().splitlines()[-1]
        else:
            results[name] = json.loads(outcome.metrics["result"])
    return results, failures


_tasks_of: dict[str, Mapping[str, Task]] = {}  # an actor unpacks the tasks once, not once a trial


def _run(
    name: str, shared: ray.ObjectRef, share: Share, marker: str, checkpoint_every_s: float
) -> dict[str, str]:
    if shared.hex() not in _tasks_of:
        _tasks_of.clear()
        _tasks_of[shared.hex()] = ray.get(shared)
    torch.set_num_threads(share.cpus)

    def read(clips: Clips) -> Any:
        # Starting Ray Data would cost a small trial more than its work.
        return clips.read() if not len(clips) or is_small(clips) else data.stream(clips, share.reader_cpus)

    worker = Worker(assigned_device(), read, 0, 1, checkpoint_every_s, partial(publish, name))
    try:
        require_visible([marker])
        return {"result": json.dumps(_tasks_of[shared.hex()][name](worker))}
    except InputError as error:
        return {"failure": str(error)}
