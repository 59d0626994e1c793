"""The sweeps against independent trials, on generated clips. A baseline's cells are timed in part and scaled.

python benchmarks/sweeps.py grid|pca|trial [--cells N] [OVERRIDE ...]
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from contextlib import AbstractContextManager
from functools import partial
from itertools import product
from pathlib import Path

import polars as pl
import ray.train
from ray import tune
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from timing import require
from usage import Usage, measured

from avforensics.config import compose
from avforensics.engine import feed
from avforensics.engine.lab import Lab
from avforensics.engine.resources import Capacity, assigned_device
from avforensics.settings import Settings
from avforensics.studies import results
from avforensics.training.loop import Worker
from avforensics.training.stages import execute
from avforensics.training.trial import Prepared, Trial

DELTAS, BETAS = (1e-4, 1e-2, 1e-1), tuple(n / 10 for n in range(10))
N_TRIALS = 30


def report(title: str, ours: Usage, n_ours: int, baseline: Usage, n_timed: int, target: float) -> None:
    scale = n_ours / n_timed
    print(f"| | Wall, s | CPU, s |\n|---|---|---|\n| {title}, {n_ours} cells | {ours} |")
    print(f"| Baseline, {n_timed} of them | {baseline} |")
    wall, cpu = scale * baseline.wall_s / ours.wall_s, scale * baseline.cpu_s / ours.cpu_s
    print(
        f"speed-up: {wall:.1f}x in wall time, {cpu:.1f}x in CPU time; the target is {target:g}x", flush=True
    )


def independently(trials: list[Trial], prepared: Prepared, folder: str) -> None:
    """The plain pattern: each Tune trial starts a Train run, which does all of that trial's stages."""
    share = Capacity.of_cluster().share(trials[0].settings.options.cluster, len(trials))
    scaling = ray.train.ScalingConfig(
        use_gpu=share.gpus > 0,
        resources_per_worker={"CPU": share.cpus} | ({"GPU": share.gpus} if share.gpus else {}),
    )

    def work(trial: Trial) -> None:
        trial.complete(prepared, Worker(assigned_device(), partial(feed.stream, readers=share.readers)))

    works = [ray.put(partial(work, trial)) for trial in trials]  # so that only the worker imports torch

    def start(config: dict) -> None:
        task, run = works[config["cell"]], ray.train.RunConfig(f"cell-{config['cell']}", folder)
        DataParallelTrainer(lambda: ray.get(task)(), scaling_config=scaling, run_config=run).fit()

    tune.Tuner(
        tune.with_resources(start, {"cpu": 0.001}),
        param_space={"cell": tune.grid_search(range(len(trials)))},
        tune_config=tune.TuneConfig(max_concurrent_trials=share.at_once),
        run_config=tune.RunConfig(storage_path=folder, verbose=0),
    ).fit()


def open_lab(folder: str, overrides: list[str]) -> AbstractContextManager[Lab]:
    places = [f"cache={folder}/cache", f"output={folder}/out"]
    return Lab.open(Settings.of(compose(["method=gem_tfl", *places, *overrides])))


def grid(folder: str, overrides: list[str], n_timed: int) -> None:
    with open_lab(folder, overrides) as lab:
        prepared = lab.data()
        cells = [
            ({"delta": d, "beta": b}, {"method.lad.delta": d, "method.gpr.beta": b})
            for d, b in product(DELTAS, BETAS)
        ]
        with measured() as ours:
            table, trials = results.run_cells(lab, cells)
        require(len(table) == len(cells), "some trials failed")

        timed = list(trials.values())[:: math.ceil(len(trials) / n_timed)]
        alone = [
            Trial.plan(trial.name, trial.settings.vary({"cache": f"{folder}/alone-{i}"}), prepared)
            for i, trial in enumerate(timed)
        ]
        with measured() as baseline:
            independently(alone, prepared, f"{folder}/ray")
    require(all(a.metrics() == b.metrics() for a, b in zip(timed, alone, strict=True)), "the tables differ")
    report("δ x β", ours, len(cells), baseline, len(alone), 3)


def fixed_cost(folder: str, overrides: list[str], n_timed: int) -> None:
    """Trials with next to no work: pseudo labels from a trained phase 1, scored as they are."""
    with open_lab(folder, ["method.phase2.enabled=false", *overrides]) as lab:
        execute(lab.plan("phase 1").nodes[0], lab.data().clips, Worker())
        cells = [({"beta": n}, {"method.gpr.beta": n / N_TRIALS}) for n in range(N_TRIALS)]
        with measured() as usage:
            require(len(results.run_cells(lab, cells)[0]) == N_TRIALS, "some trials failed")
    wall_s, cpu_s = usage.wall_s / N_TRIALS, usage.cpu_s / N_TRIALS
    print(
        f"a trial, with its share of starting the actors: {wall_s:.2f} s wall, {cpu_s:.2f} s CPU; target 2 s"
    )


def pca(folder: str, overrides: list[str], n_timed: int) -> None:
    """Whole commands, each from video files and an empty cache."""
    overrides = [f"data.root={folder}/clips", *overrides]
    config = compose(["study=sweep_pca", *overrides])
    Settings.of(config).manifest()
    sizes = config["study"]["components"]
    method = [
        "method=sync_anomaly",
        *(f"method.{key}={config['method'][key]}" for key in ("features", "mismatch")),
    ]

    def command(name: str, *words: str) -> Path:
        places = [f"cache={folder}/cache-{name}", f"output={folder}/{name}"]
        subprocess.run([sys.executable, "-m", "avforensics", *words, *overrides, *places], check=True)
        return Path(folder, name)

    with measured() as ours:
        table = pl.read_parquet(command("sweep", "study", "sweep_pca") / "results.parquet")
    with measured() as baseline:
        runs = {d: command(f"d{d}", "train", *method, f"method.components={d}") for d in sizes[1:][:n_timed]}
    for d, run in runs.items():
        auc = json.loads((run / "metrics.json").read_text())["test"]["auc"]
        require(abs(auc - table.filter(D=d)["test_auc"].item()) < 0.02, f"the AUC differs at D = {d}")
    report("PCA", ours, len(sizes), baseline, len(runs), 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sweep", choices=["grid", "pca", "trial"])
    parser.add_argument("--cells", type=int, default=2, help="of the baseline to time")
    parser.add_argument("overrides", nargs="*")
    args = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        run = {"grid": grid, "pca": pca, "trial": fixed_cost}[args.sweep]
        run(
            folder,
            ["data.n_clips=40", "cluster.cpus=1", "cluster.address=local", *args.overrides],
            args.cells,
        )


if __name__ == "__main__":
    main()
