"""One very long clip among short ones."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from avforensics.errors import DecodeError
from avforensics.features import extract
from avforensics.features.clips import Clips
from avforensics.features.store import Entry, Store
from avforensics.methods.base import Schedule
from avforensics.training import stages
from avforensics.training.batches import Feed
from avforensics.training.loop import Worker

N_FRAMES, FORGED = 30_000, slice(21_000, 21_010)


@pytest.fixture
def clips(tmp_path):
    """The first clip is long and forged, and its stream is 1 where it is."""
    lengths, store = [N_FRAMES, N_FRAMES, *[50] * 6], Store(str(tmp_path))
    streams = [np.zeros((n, 1), np.uint8) for n in lengths]
    streams[0][FORGED] = 1
    store.write([Entry(str(i), values) for i, values in enumerate(streams)])
    table = pl.DataFrame({"key": list("01234567"), "n_frames": lengths, "label": [1] + [0] * 7})
    return Clips(table.with_columns(id="key", start_frame=0), {}).with_stream("marks", store)


@pytest.mark.parametrize("teachers", [(), ("marks",)])
@pytest.mark.parametrize(("batch_frames", "most"), [(None, 1000), (400, 400)])
def test_a_batch_is_bounded_and_a_forged_clips_window_holds_its_forgery(clips, teachers, batch_frames, most):
    def judge(samples):
        assert not teachers
        return np.array([sample.streams["marks"].sum() for sample in samples])

    feed = Feed(clips, Schedule(10, 4, 1e-3, batch_frames=batch_frames), 0, Clips.read, teachers=teachers)
    for batch in feed.batches(judge=judge):
        assert batch.streams["marks"].numel() <= most
        assert batch.streams["marks"].sum((1, 2)).tolist() == (10 * batch.labels).tolist()


@pytest.mark.parametrize("method", ["gem_tfl", "fused"])
def test_the_weak_methods_train_on_windows(make_lab, method):
    lab = make_lab(f"method={method}", "subset=12", "+method.schedule.batch_frames=400")
    node = lab.plan("windows").nodes[0]
    assert lab.data().clips.table.filter(split="train", label=1)["n_frames"].max() > 400 // 8
    stages.execute(replace(node, keeps=()), lab.data().clips, Worker())
    assert node.is_trained()


def test_a_video_too_long_to_hold_is_refused_by_itself(lab, monkeypatch):
    extractors, path = lab.settings.extractors, lab.data().manifest["path"][0]
    monkeypatch.setattr(extract, "MAX_HELD_BYTES", 1000)
    with pytest.raises(DecodeError, match="too long to hold"):
        extract.extract(extractors, extract.decode(extractors, path))
