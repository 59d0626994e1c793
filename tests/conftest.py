"""Tiny generated data, tiny models, and a stand-in for the engine that needs no Ray."""

import numpy as np
import pytest

from avforensics.timeline import to_frames

TINY = [
    "profile=cpu",
    "data.n_clips=40",
    "profile.gem_tfl.width=16",
    "profile.fused={width:16,epochs:2,batch_size:8}",
    "profile.supervised={epochs:2,batch_size:8}",
    "profile.gem_tfl.phase1={epochs:2,batch_size:8}",
    "profile.gem_tfl.phase2={epochs:2,batch_size:8}",
]


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def tiny(cache):
    """Overrides that make every run small."""
    return [*TINY, f"cache={cache}"]


@pytest.fixture(scope="session")
def make_lab(tiny, tmp_path_factory):
    """`make_lab("study=sweep_ema", ...)`: a Lab with those overrides that does everything in this process."""
    from avforensics.config import compose
    from avforensics.engine.lab import Lab
    from avforensics.features.catalog import Catalog
    from avforensics.settings import Settings
    from avforensics.training.loop import Worker
    from avforensics.training.trial import Prepared

    class LocalLab(Lab):
        def _prepare(self, settings):
            table, catalog = settings.manifest(), Catalog(settings.options.cache, settings.extractors)
            stamped = catalog.stamp(table)
            passing = catalog.add(catalog.jobs(stamped).iter_rows(named=True))
            return Prepared(table, *catalog.clips(stamped, passing))

        def train(self, trial):
            if not trial.is_done():
                trial.complete(self.data(trial.settings), Worker())

        def complete(self, trials):
            for trial in trials:
                self.train(trial)
            return list(trials)

        def map(self, tasks, title):
            return {name: task(Worker()) for name, task in tasks.items()}

    def make(*overrides):
        output = tmp_path_factory.mktemp("output")
        own_data = any(override.startswith("data=") for override in overrides)
        base = [override for override in tiny if not (own_data and override.startswith("data."))]
        if any(override.startswith("study.runs=") for override in overrides):  # nothing is trained
            base = [override for override in base if not override.startswith("profile.")]
        if own_data:  # such files are generated clips too, whose drawn faces have no landmarks
            base += ["profile=cpu", "faces=find"]
        return LocalLab(Settings.of(compose([*base, f"output={output}", *overrides])))

    return make


@pytest.fixture
def lab(make_lab):
    return make_lab()


@pytest.fixture(scope="session")
def run_folder(make_lab):
    """A saved run of a tiny `gem_tfl`."""
    lab = make_lab("method=gem_tfl")
    trial = lab.plan("tiny")
    lab.train(trial)
    trial.save(lab.data(), lab.settings.options.output)
    return lab.settings.options.output


@pytest.fixture(scope="session")
def frame_mask():
    """Which of so many frames lie in any of the segments."""

    def mask(segments, n_frames):
        starts, ends = to_frames(segments).reshape(-1, 2, 1).swapaxes(0, 1)
        return ((starts <= np.arange(n_frames)) & (np.arange(n_frames) < ends)).any(0)

    return mask
