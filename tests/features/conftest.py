import numpy as np
import polars as pl
import pytest

from avforensics.media.clip import Clip
from avforensics.media.encode import write_clip
from avforensics.timeline import SAMPLES_PER_FRAME


@pytest.fixture
def noise():
    """Makes a clip of random 32 px pictures and sound."""

    def make(n_frames=20, seed=0):
        rng = np.random.default_rng(seed)
        frames = rng.integers(0, 256, (n_frames, 32, 32, 3), np.uint8)
        return Clip(frames, 0.1 * rng.standard_normal(n_frames * SAMPLES_PER_FRAME, np.float32))

    return make


@pytest.fixture
def manifest(tmp_path, noise):
    """Three videos of 20, 21 and 22 frames."""
    ids = ["a.mp4", "b.mp4", "deep/c d.mp4"]
    paths = [str(tmp_path / "videos" / name) for name in ids]
    for index, path in enumerate(paths):
        write_clip(path, noise(20 + index, index))
    return pl.DataFrame({"id": ids, "path": paths, "split": "train", "label": [0, 1, 0]})


@pytest.fixture
def prepare():
    """What `avforensics prepare` does, in this process. Gives the clips and the failures."""

    def run(catalog, manifest):
        stamped = catalog.stamp(manifest)
        return catalog.clips(stamped, catalog.add(catalog.jobs(stamped).to_dicts()))

    return run
