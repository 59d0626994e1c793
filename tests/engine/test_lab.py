"""The engine on one local Ray that these tests share. It has a single CPU, the likeliest to deadlock."""

import json
import os
import struct
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from ray.data._internal.execution.streaming_executor import StreamingExecutor
from tensorboardX.proto.event_pb2 import Event

from avforensics.config import build, compose
from avforensics.engine import data, feed, ingest
from avforensics.engine.cluster import connect
from avforensics.engine.lab import Lab
from avforensics.engine.pool import Pool
from avforensics.engine.predict import predict
from avforensics.engine.prepare import prepare
from avforensics.errors import InputError
from avforensics.features.catalog import Catalog
from avforensics.features.pixels import Pixels
from avforensics.media.encode import write_clip
from avforensics.media.synthetic import talking_head
from avforensics.run import Run
from avforensics.settings import Settings
from avforensics.studies import results


@pytest.fixture(scope="module")
def open_lab(tiny, make_lab, tmp_path_factory):
    """Labs on the shared Ray, with the session's clips and a cache of their own."""
    clips, cache = make_lab().settings.data.root, tmp_path_factory.mktemp("engine")
    make_lab().settings.manifest()

    def make(*overrides):
        places = [f"data.root={clips}", f"cache={cache}", f"output={tmp_path_factory.mktemp('output')}"]
        return Lab(Settings.of(compose(["method=gem_tfl", *tiny, *places, *overrides])))

    with patch.dict(os.environ, RAY_OVERRIDE_RESOURCES='{"CPU": 1, "GPU": 0}'), connect():
        yield make


@pytest.fixture
def lab(make_lab):
    """The same work, done in this process."""
    return make_lab("method=gem_tfl")


def cells(*names):
    changes = {
        "plain": {},
        "no diffusion": {"method.gpr.beta": 0.0},
        "more diffusion": {"method.gpr.beta": 0.9},
        "phase 1 diverges": {"method.schedule.lr": 1e30},
        "phase 2 diverges": {"method.phase2.schedule.lr": 1e30},
    }
    return [({"cell": name}, changes[name]) for name in names]


@pytest.fixture(scope="module")
def swept(open_lab):
    lab = open_lab()
    names = ("phase 1 diverges", "plain", "phase 2 diverges", "no diffusion")
    return lab, *results.run_cells(lab, cells(*names))


def stamps(lab):
    stages = Path(lab.settings.options.cache, "stages")
    return {file: file.stat().st_mtime_ns for file in stages.rglob("*") if file.is_file()}


def assert_same_samples(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        assert a.start_frame == b.start_frame and a.streams.keys() == b.streams.keys()
        for name in a.streams:
            # The last bit of a half-precision band depends on the number of threads.
            np.testing.assert_allclose(a.streams[name], b.streams[name], rtol=2e-3, atol=1e-3)


def test_ray_data_stores_and_streams_what_one_process_does(open_lab, lab, monkeypatch):
    ours, theirs = open_lab().data().clips, lab.data().clips
    assert ours.table["id"].to_list() == theirs.table["id"].to_list()
    order = np.random.default_rng(0).integers(len(ours), size=50)
    monkeypatch.setattr(feed, "BLOCK_BYTES", 2 << 20)
    assert_same_samples(feed.stream(ours.take(order)), theirs.take(order).read())


def test_ray_data_does_not_spin_while_its_consumer_is_busy(open_lab, monkeypatch):
    clips, steps = open_lab().data().clips, []
    monkeypatch.setattr(StreamingExecutor, "update_metrics", lambda self, spent_s: steps.append(spent_s))
    monkeypatch.setattr(feed, "BLOCK_BYTES", 1 << 20)
    began, samples = time.monotonic(), feed.stream(clips)
    next(samples)
    time.sleep(2)
    assert len(list(samples)) == len(clips) - 1
    assert 0 < len(steps) <= (time.monotonic() - began) / 0.05 + 2


def test_clips_that_are_decoded_on_one_node_and_encoded_on_another(open_lab, lab, tmp_path, monkeypatch):
    """The path for GPUs: pixels travel as bytes, but a long or broken video is left to the encoder."""
    (tmp_path / "broken.mp4").write_bytes(b"no video")
    for name, n_frames in (("short", 50), ("long", 70)):
        write_clip(str(tmp_path / f"{name}.mp4"), talking_head(0, 0, n_frames))
    ids = ["short", "long", "broken"]
    manifest = pl.DataFrame(
        {"id": ids, "path": [str(tmp_path / f"{name}.mp4") for name in ids], "split": "dev"}
    )
    catalog, plain = (Catalog(str(tmp_path / name), lab.settings.extractors) for name in ("shipped", "plain"))
    stamped = catalog.stamp(manifest)
    plain.add(plain.jobs(stamped).iter_rows(named=True))
    monkeypatch.setattr(ingest, "MAX_SHIPPED_FRAMES", 60)
    block = ingest.decode_clips(pa.Table.from_pylist(catalog.jobs(stamped).to_dicts()), catalog)
    assert block["frames"].is_valid().to_pylist() == [True, False, False]
    ingest.ExtractFeatures(catalog, [])(block)
    clips, failed = catalog.clips(stamped, {})
    assert failed["id"].to_list() == ["broken"]
    assert_same_samples(clips.read(), plain.clips(stamped, {})[0].read())


def test_a_sweep_trains_a_shared_stage_once_and_as_one_process_would(swept, lab):
    ours, table, trials = swept
    assert table["cell"].to_list() == ["plain", "no diffusion"]
    assert len(list(Path(ours.settings.options.cache).glob("stages/phase1-*/weights.safetensors"))) == 1
    lab.train(alone := lab.plan("alone"))
    losses = ([point["loss"] for point in t.curve("phase1")] for t in (trials[table["trial"][0]], alone))
    np.testing.assert_allclose(*losses, rtol=0.02)  # bf16, on another number of threads


def test_trials_that_diverge_are_named_in_the_table_with_their_batch(swept, capsys):
    lab, table, _ = swept
    results.publish(lab, results.open_page(lab, "Sweep"), table, table.select("cell"))
    written = pl.read_csv(Path(lab.settings.options.output, "results.csv"))
    failures = dict(written.select("trial", "failure").drop_nulls().iter_rows())
    assert failures.keys() == {f"cell=phase {n} diverges,seed=0" for n in (1, 2)}
    for n, (_, cause) in enumerate(sorted(failures.items()), 1):
        assert cause.startswith(f"phase{n}: the loss or its gradient is not finite") and ".mp4" in cause
    assert "failed trial" in capsys.readouterr().out


def test_curves_go_to_tensorboard(swept):
    lab, table, trials = swept
    name, points = table["trial"][0], []
    for file in sorted(Path(lab.settings.options.output, "tensorboard", name, "phase1").iterdir()):
        records = file.read_bytes()
        while records:
            (size,) = struct.unpack("<Q", records[:8])
            event, records = Event.FromString(records[12 : 12 + size]), records[16 + size :]
            points.append(
                (event.step, {value.tag: value.simple_value for value in event.summary.value}["loss"])
            )
    np.testing.assert_allclose(points, [(p["step"], p["loss"]) for p in trials[name].curve("phase1")], 1e-6)


def test_a_rerun_does_nothing_and_a_larger_grid_only_what_is_new(swept, open_lab, capfd):
    lab = open_lab("cluster.held_mb=0")  # so that Ray Data feeds a Tune trial that holds the only CPU
    before = stamps(lab)
    assert results.run_cells(lab, cells("plain", "no diffusion"))[0].equals(swept[1])
    assert stamps(lab) == before
    capfd.readouterr()
    assert len(results.run_cells(lab, cells("plain", "more diffusion"))[0]) == 2
    assert before.items() < stamps(lab).items()
    out, err = capfd.readouterr()
    assert not out and all(line.startswith(("1 of 2 trials", "Running 1 ")) for line in err.splitlines())


def test_tasks_share_an_actor_and_each_failure_is_one_line(open_lab, capfd):
    def refuse(worker):
        raise InputError("a bad file")

    lab = open_lab("cluster.retries=0")
    tasks = {"a": lambda w: os.getpid(), "b": refuse, "c": lambda w: os.getpid(), "d": lambda w: 1 / 0}
    found = lab.map(tasks, "Asking")
    assert list(found) == ["a", "c"] and found["a"] == found["c"]
    assert lab.failures == {"b": "a bad file", "d": "ZeroDivisionError: division by zero"}
    assert "Traceback" not in capfd.readouterr().err
    with pytest.raises(InputError) as raised:
        list(data.map_tasks(refuse, [0], "Refusing"))
    assert str(raised.value) == "a bad file"


def test_a_plan_that_cannot_fit_is_refused(open_lab):
    refusal = r"2 x \(1 CPUs, 0 GPUs\) cannot fit: the cluster can scale to 1 x \(1 CPUs, 0 GPUs\)"
    with pytest.raises(InputError, match=refusal), Lab.open(open_lab("cluster.workers=2").settings):
        pass


def search(open_lab, *overrides):
    space = (
        "[{key:method.phase2.schedule.lr,low:1e-4,high:3e-2,log:true},{key:method.gpr.beta,values:[0.0,0.7]}]"
    )
    lab = open_lab("study=search", f"study.space={space}", *overrides)
    build(lab.settings.config["study"], "study").run(lab)
    return lab, pl.read_parquet(Path(lab.settings.options.output, "results.parquet"))


def test_a_search_chooses_on_dev_among_points_that_share_their_first_stage(swept, open_lab):
    before = {file: stamp for file, stamp in stamps(swept[0]).items() if "phase1-" in str(file)}
    lab, table = search(open_lab, "study.points=3")
    assert {file: stamp for file, stamp in stamps(lab).items() if "phase1-" in str(file)} == before
    assert len(table) == 3 and table["dev_map"][0] == table["dev_map"].max()
    assert table["test_map"].is_null().to_list() == [False, True, True]
    best = json.loads(Path(lab.settings.options.output, "best/run.json").read_text())["config"]["method"]
    assert best["phase2"]["schedule"]["lr"] == table["method.phase2.schedule.lr"][0]


@pytest.mark.slow
@pytest.mark.parametrize("searcher", ["random", "optuna"])
def test_asha_stops_poor_points_early_and_a_rerun_trains_nothing(open_lab, searcher):
    options = (f"study.searcher={searcher}", "study.points=6", "study.rungs=2", "study.reduction=2")
    lab, table = search(open_lab, *options)
    assert len(table) == 6 and table["share_of_epochs"].unique(maintain_order=True).to_list() == [1, 0.5]
    before = stamps(lab)
    assert search(open_lab, *options)[1].equals(table) and stamps(lab) == before


@pytest.mark.parametrize(
    ("space", "refusal"),
    [
        ("{key:method.gpr.bta,values:[0,1]}", "did you mean 'method.gpr.beta'"),
        ("{key:method.lad.delta,low:0.5,high:2.0}", "delta must lie in"),
        ("{key:method.lad.delta,low:0.0,high:0.1,log:true}", "a low above 0"),
        ("{key:method.lad.delta,values:[0.1]}", "two or more values"),
        ("{key:profile.gem_tfl.heads,values:[1,2]}", "is the same trial as"),
        ("{key:visual.height,low:16,high:32}", "needs a list of values"),
    ],
)
def test_a_bad_space_is_refused_before_any_training(open_lab, space, refusal):
    with pytest.raises(InputError, match=refusal):
        search(open_lab, f"study.space=[{space}]")


@pytest.mark.slow
def test_an_extractor_with_a_network_runs_in_actors(open_lab, lab):
    @dataclass(frozen=True)
    class Heavy(Pixels):
        __qualname__ = "Heavy"  # as in a worker, where it is part of the store's name
        heavy = True

    settings = open_lab().settings
    extractors = {**settings.extractors, "visual": Heavy(**asdict(settings.extractors["visual"]))}
    assert_same_samples(
        prepare(replace(settings, extractors=extractors), Pool(None)).clips.read(), lab.data().clips.read()
    )


@pytest.mark.slow
def test_ray_predicts_what_one_process_does(open_lab, lab, run_folder):
    videos = lab.data().manifest.head(10).select("id", "path")
    ours, theirs = predict(run_folder, videos).sort("id"), Run(run_folder).predict(videos.iter_rows())
    assert ours["id"].equals(theirs["id"])
    np.testing.assert_allclose(ours["score"], theirs["score"], atol=1e-4)
