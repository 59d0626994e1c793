"""The engine as commands and studies see it. Ray is loaded and started only once there is work for it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, TypeVar

from avforensics import storage
from avforensics.config import refuse_overrides
from avforensics.console import counted, say
from avforensics.engine.jobs import Job, Point, Task
from avforensics.engine.pool import Pool
from avforensics.engine.prepare import prepare
from avforensics.errors import InputError
from avforensics.keys import key_of
from avforensics.settings import Settings
from avforensics.training import start, truth
from avforensics.training.board import Board
from avforensics.training.loop import Worker
from avforensics.training.repair import discard_damaged
from avforensics.training.stages import Node, execute
from avforensics.training.trial import Prepared, Trial

if TYPE_CHECKING:
    from avforensics.engine.search import Search

DATA_SETTINGS = (
    "data",
    "also",
    "real",
    "visual",
    "audio",
    "faces",
    "face_model",
    "subset",
    "split_seed",
    "leave_out",
    "cache",
)
Results = TypeVar("Results", list, dict)


class Lab:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.pool = settings, Pool(settings.options.cluster.address)
        self.failures: dict[str, str] = {}  # by trial name
        self._prepared: dict[str, Prepared] = {}

    @classmethod
    @contextmanager
    def open(cls, settings: Settings) -> Iterator["Lab"]:
        lab, wanted = cls(settings), settings.options.cluster
        with lab.pool:
            if lab.pool.has_cluster or wanted.workers > 1 or wanted.cpus or wanted.gpus:
                lab.pool.connect()
                from avforensics.engine.resources import Capacity

                Capacity.of_cluster().share(wanted, 1, wanted.workers)  # refuses before any work is done
            yield lab

    def data(self, settings: Settings | None = None) -> Prepared:
        settings = settings or self.settings
        key = key_of([settings.config[name] for name in DATA_SETTINGS])
        if key not in self._prepared:
            self._prepared[key] = self._prepare(settings)
        names, partial_truth = truth.wanted_by(settings.method.stages())
        if not names:
            return self._prepared[key]
        if (taught := key_of(key, names, partial_truth)) not in self._prepared:
            self._prepared[taught] = self._prepared[key].with_truth(
                settings.options.cache, names, partial_truth
            )
        return self._prepared[taught]

    def plan(self, name: str, changes: Mapping[str, Any] | Settings | None = None) -> Trial:
        """A trial of the lab's settings with some dotted keys changed, or of other settings altogether."""
        settings = changes if isinstance(changes, Settings) else self.settings.vary(dict(changes or {}))
        start.plan(settings.method.stages(), settings.options.init)  # refuses before any clip is decoded
        discard_damaged(trial := Trial.plan(name, settings, self.data(settings)))
        return trial

    def train(self, trial: Trial) -> None:
        """Complete one trial, all of it under Ray Train."""
        board = self._board([trial])
        if not trial.is_done():
            job = Job(trial.folder, trial.name, trial.nodes, self._task(trial))
            if failures := self._train_all([[job]], board):
                raise InputError(failures[job.key])
        board.copy()

    def complete(self, trials: Sequence[Trial]) -> list[Trial]:
        """Complete many trials and give those that succeeded. The others' causes go to `failures`.

        Heavy and shared stages run first, once each, under Ray Train. Ray Tune runs what builds on them.
        """
        board, undone = self._board(trials), [trial for trial in trials if not trial.is_done()]
        if len(undone) < len(trials):
            say(f"{len(trials) - len(undone)} of {len(trials)} trials are already done")
        pending: dict[str, Trial] = {}  # trials that differ only in name are run once
        for trial in undone:
            pending.setdefault(trial.folder, trial)
        uses = Counter(node.folder for trial in pending.values() for node in trial.nodes)
        causes = self._train_trunks(pending.values(), lambda n: n.stage.heavy or uses[n.folder] > 1, board)
        if ready := [t for t in pending.values() if not any(node.folder in causes for node in t.nodes)]:
            tasks, title = {t.name: self._task(t) for t in ready}, f"Running {counted(len(ready), 'trial')}"
            failures = self._sweep(tasks, title, board)[1]
            causes |= {trial.folder: failures[trial.name] for trial in ready if trial.name in failures}
        board.copy()
        failures = {
            trial.name: causes[folder]
            for trial in undone
            for folder in (trial.folder, *(node.folder for node in trial.nodes))
            if folder in causes
        }
        return self._settle([trial for trial in trials if trial.name not in failures], failures)

    def map(self, tasks: Mapping[str, Task], title: str) -> dict[str, Any]:
        """Run functions as named Ray Tune trials, and give the plain data of those that succeeded."""
        results, failures = self._sweep(tasks, title, self._board([])) if tasks else ({}, {})
        return self._settle({name: results[name] for name in tasks if name in results}, failures)

    def search(self, search: "Search", score: Callable[[Trial], float]) -> list[tuple[Point, int, Trial]]:
        """Seek the highest `score`. Gives each point that succeeded, its last budget and that trial."""

        def plan(point: Point, budget: int) -> Trial:
            settings = self.settings.vary(point)
            return self.plan(search.name_of(point), point | search.fewer_epochs(settings.config, budget))

        def evaluate(point: Point, budget: int, worker: Worker) -> float:
            if not (trial := plan(point, budget)).is_done():
                self._task(trial)(worker)
            return score(trial)

        refuse_overrides(self.settings.config, [d.key for d in search.space], "study.space searches it")
        self._prepare_choices(search)
        probes = [[plan(point, budget) for point in search.probes()] for budget in search.budgets]
        for point, trial in list(zip(search.probes(), probes[-1], strict=True))[1:]:
            if trial.folder == probes[-1][0].folder:
                raise InputError(f"{search.name_of(point)} is the same trial as {probes[-1][0].name}")
        # Stages that no key changes are trained first, so that concurrent trials do not each start on them.
        common = {n.folder for rung in probes for n in rung[0].nodes if all(n in t.nodes for t in rung)}
        firsts = [rung[0] for rung in probes]
        if causes := self._train_trunks(firsts, lambda node: node.folder in common, self._board([])):
            raise InputError(next(iter(causes.values())))
        self.pool.connect()
        outcomes = search.outcomes(evaluate, self.settings.options)
        reached = [(o.point, o.reports[-1]["budget"]) for o in outcomes if o.failure is None]
        found = [(point, budget, plan(point, budget)) for point, budget in reached]
        self._board([trial for _, _, trial in found]).copy()
        return self._settle(found, {search.name_of(o.point): o.failure for o in outcomes if o.failure})

    def _prepare(self, settings: Settings) -> Prepared:
        return prepare(settings, self.pool)

    def _prepare_choices(self, search: "Search") -> None:
        """A trial cannot prepare data, so every data set and extractor that a search may pick comes first."""
        choices = {d.key: d.values for d in search.space if d.key.partition(".")[0] in DATA_SETTINGS}
        for key in (key for key, values in choices.items() if not values):
            raise InputError(f"{key} changes the features, so it needs a list of values, not a range")
        for values in product(*choices.values()):
            self.data(self.settings.vary(dict(zip(choices, values, strict=True))))

    def _task(self, trial: Trial) -> Task:
        return partial(trial.complete, self.data(trial.settings))

    def _train_trunks(
        self, trials: Iterable[Trial], is_wanted: Callable[[Node], bool], board: Board
    ) -> dict[str, str]:
        """Run each trial's stages up to its last wanted one under Ray Train. Gives causes by node folder."""
        chains: dict[str, list[Job]] = {}  # by first stage
        seen: set[str] = set()
        for trial in trials:
            clips, folders = self.data(trial.settings).clips, tuple(node.folder for node in trial.nodes)
            end = max((i for i, node in enumerate(trial.nodes, 1) if is_wanted(node)), default=0)
            for i, node in enumerate(trial.nodes[:end]):
                if node.folder not in seen and (not node.is_trained() or len(node.lacking(clips))):
                    job = Job(node.folder, trial.name, [node], partial(execute, node, clips), folders[:i])
                    chains.setdefault(folders[0], []).append(job)
                seen.add(node.folder)
        return self._train_all(list(chains.values()), board) if chains else {}

    def _train_all(self, chains: Sequence[Sequence[Job]], board: Board) -> dict[str, str]:
        self.pool.connect()
        from avforensics.engine.train import train_all

        return train_all(chains, self.settings.options, board.copy_if_due)

    def _sweep(
        self, tasks: Mapping[str, Task], title: str, board: Board
    ) -> tuple[dict[str, Any], dict[str, str]]:
        self.pool.connect()
        from avforensics.engine.sweep import sweep

        tasks = {name: partial(_beside, self.settings, task) for name, task in tasks.items()}
        return sweep(tasks, self.settings.options, title, board.copy_if_due)

    def _board(self, trials: Sequence[Trial]) -> Board:
        return Board(storage.join(self.settings.options.output, "tensorboard"), trials)

    def _settle(self, succeeded: Results, failures: dict[str, str]) -> Results:
        self.failures |= failures
        if failures and not succeeded:
            raise InputError(f"every trial failed; the first: {next(iter(failures.values()))}")
        for name, cause in failures.items():
            say(f"Trial {name} failed: {cause}")
        return succeeded


def _beside(settings: Settings, task: Task, worker: Worker) -> Any:
    """Receiving the settings imports their extensions, which loading a run in the task never would."""
    return task(worker)
