"""The engine as commands and studies see it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from avforensics import storage
from avforensics.console import say
from avforensics.engine import ingest
from avforensics.engine.cluster import connect
from avforensics.engine.monitor import Board
from avforensics.engine.resources import Capacity
from avforensics.engine.sweep import Task, sweep
from avforensics.engine.train import Job, train_all
from avforensics.errors import InputError
from avforensics.features.clips import Clips
from avforensics.keys import key_of
from avforensics.methods.base import TRUTH
from avforensics.settings import Settings
from avforensics.training.loop import Worker
from avforensics.training.stages import Node, execute
from avforensics.training.trial import Prepared, Trial

DATA_SETTINGS = ("data", "visual", "audio", "subset", "split_seed", "leave_out", "cache")


class Lab:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.failures: dict[str, str] = {}  # by trial name
        self._prepared: dict[str, Prepared] = {}

    @classmethod
    @contextmanager
    def open(cls, settings: Settings) -> Iterator["Lab"]:
        wanted = settings.options.cluster
        with connect(wanted.address):
            Capacity.of_cluster().share(wanted, 1, wanted.workers)  # refuses before any work is done
            yield cls(settings)

    def data(self, settings: Settings | None = None) -> Prepared:
        settings = settings or self.settings
        supervised = any(TRUTH in stage.teachers() for stage in settings.method.stages())
        key = key_of([settings.config[name] for name in DATA_SETTINGS], supervised)
        if key not in self._prepared:
            prepared = self._prepare(settings)
            self._prepared[key] = prepared.with_truth(settings.options.cache) if supervised else prepared
        return self._prepared[key]

    def plan(self, name: str, changes: Mapping[str, Any] | Settings | None = None) -> Trial:
        """A trial of the lab's settings with some dotted keys changed, or of other settings altogether."""
        settings = changes if isinstance(changes, Settings) else self.settings.vary(dict(changes or {}))
        return Trial.plan(name, settings, self.data(settings))

    def train(self, trial: Trial) -> None:
        """Complete one trial, all of it under Ray Train."""
        board = self._board([trial])
        if not trial.is_done():
            job = Job(trial.name, trial.nodes, partial(trial.complete, self.data(trial.settings)))
            if failures := train_all([job], self.settings.options, board.update):
                raise InputError(failures[trial.name])
        board.update()

    def complete(self, trials: Sequence[Trial]) -> list[Trial]:
        """Complete many trials and give those that succeeded. The others' causes go to `failures`.

        Heavy and shared stages run first, once each, under Ray Train. Ray Tune runs what builds on them.
        """
        board, options = self._board(trials), self.settings.options
        pending = list({trial.folder: trial for trial in reversed(trials) if not trial.is_done()}.values())[
            ::-1
        ]
        if n_done := sum(trial.is_done() for trial in trials):
            say(f"{n_done} of {len(trials)} trials are already done")
        causes: dict[str, str] = {}  # by the folder of a node or trial
        if jobs := self._trunks(pending):
            failures = train_all(jobs, options, board.update)
            for job in (job for job in jobs if job.name in failures):
                causes |= {node.folder: failures[job.name] for node in job.nodes if not node.is_trained()}
        pending = [trial for trial in pending if not any(node.folder in causes for node in trial.nodes)]
        if pending:
            tasks = {trial.name: partial(trial.complete, self.data(trial.settings)) for trial in pending}
            failures = sweep(tasks, options, f"Running {len(tasks)} trials", board.update)[1]
            causes |= {trial.folder: failures[trial.name] for trial in pending if trial.name in failures}
        board.update()
        for trial in trials:
            if found := [causes[part.folder] for part in (*trial.nodes, trial) if part.folder in causes]:
                self._fail(trial.name, found[0])
        return self._any([trial for trial in trials if trial.name not in self.failures])

    def map(self, tasks: Mapping[str, Task], title: str) -> dict[str, Any]:
        """Run functions as named Ray Tune trials, and give the plain data of those that succeeded."""
        results, failures = sweep(tasks, self.settings.options, title)
        for name, cause in failures.items():
            self._fail(name, cause)
        return self._any({name: results[name] for name in tasks if name in results})

    def _prepare(self, settings: Settings) -> Prepared:
        return ingest.prepare(settings)

    def _trunks(self, trials: Sequence[Trial]) -> list[Job]:
        """Per first stage, the stages up to the last one that is heavy or that several trials need."""
        uses = Counter(node.folder for trial in trials for node in trial.nodes)
        trunks: dict[str, tuple[Trial, list[Node]]] = {}
        for trial in trials:
            ends = [i for i, node in enumerate(trial.nodes, 1) if node.stage.heavy or uses[node.folder] > 1]
            clips = self.data(trial.settings).clips
            for node in trial.nodes[: max(ends, default=0)]:
                nodes = trunks.setdefault(trial.nodes[0].folder, (trial, []))[1]
                if node not in nodes and (not node.is_trained() or len(node.lacking(clips))):
                    nodes.append(node)
        return [
            Job(trial.name, nodes, partial(_execute_all, nodes, self.data(trial.settings).clips))
            for trial, nodes in trunks.values()
            if nodes
        ]

    def _board(self, trials: Sequence[Trial]) -> Board:
        return Board(storage.join(self.settings.options.output, "tensorboard"), trials)

    def _fail(self, name: str, cause: str) -> None:
        self.failures[name] = cause
        say(f"Trial {name} failed: {cause}")

    def _any(self, succeeded: Any) -> Any:
        if not succeeded:
            raise InputError(f"every trial failed; the first: {next(iter(self.failures.values()))}")
        return succeeded


def _execute_all(nodes: Sequence[Node], clips: Clips, worker: Worker) -> None:
    for node in nodes:
        execute(node, clips, worker)
