"""Several nodes on this machine: losing one, losing the driver, and autoscaling from zero."""

import json
import socket
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import ray
import torch
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FAKE_HEAD_NODE_TYPE
from ray.cluster_utils import Cluster

from avforensics.engine.cluster import PRIVATE, THRIFTY, connect, on_loopback
from avforensics.studies import results
from avforensics.training.stages import WEIGHTS

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
QUICK_TO_NOTICE = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}


@pytest.fixture
def cluster(monkeypatch, ray_tmpdir):
    """A head without CPUs, and one worker, so that losing it is sure to hit the work."""
    monkeypatch.setenv("RAY_TMPDIR", ray_tmpdir)
    with on_loopback():
        cluster = Cluster(shutdown_at_exit=False)
        try:
            cluster.add_node(num_cpus=0, include_dashboard=False, _system_config=QUICK_TO_NOTICE)
            cluster.add_node()
            yield cluster
        finally:
            cluster.shutdown()


@pytest.fixture
def submit(cluster, launch, overrides):
    def start(*words, more=()):
        return launch(
            "avforensics", *words, *overrides, *more, f"cluster.address={cluster.address}", **PRIVATE
        )

    return start


@pytest.fixture
def undisturbed(make_lab):
    """Labs in this process, on one thread as the workers are."""
    n_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield lambda *overrides: make_lab("method=gem_tfl", *overrides)
    torch.set_num_threads(n_threads)


def replace_the_worker(cluster):
    cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
    cluster.add_node()


def test_losing_a_node_in_prepare_then_in_training_changes_no_bit(cluster, submit, undisturbed, tmp_path):
    cache, method = tmp_path / "cache", ["method=supervised", "method.schedule.epochs=16"]
    command = submit("train", more=[*method, "cluster.checkpoint_every_s=0"])
    command.until(lambda: any(cache.glob("features/visual-*/part-*")), 0.05)
    replace_the_worker(cluster)
    assert "Preparing: done" not in command.output
    command.until(lambda: any(cache.glob("stages/*/checkpoint.safetensors")), 0.05)
    replace_the_worker(cluster)
    assert not any(cache.glob("stages/*/weights.safetensors"))
    assert "40 clips ready, 0 unreadable" in command.finish()

    lab = undisturbed(*method)
    lab.train(calm := lab.plan("calm"))
    ours, theirs = tmp_path / "out/weights/phase2.safetensors", Path(calm.nodes[0].file(WEIGHTS))
    assert ours.read_bytes() == theirs.read_bytes()
    assert json.loads((tmp_path / "out/metrics.json").read_text()) == calm.metrics()


def test_losing_one_of_two_data_parallel_workers_changes_no_bit(cluster, submit, tmp_path):
    cluster.add_node()
    shared = ["method=supervised", "method.schedule.epochs=16", "cluster.workers=2"]
    command = submit("train", more=[*shared, "cluster.checkpoint_every_s=0"])
    command.until(lambda: any(tmp_path.glob("cache/stages/*/checkpoint.safetensors")), 0.05)
    replace_the_worker(cluster)
    assert not any(tmp_path.glob("cache/stages/*/weights.safetensors"))
    command.finish()

    submit("train", more=[*shared, f"cache={tmp_path}/calm-cache", f"output={tmp_path}/calm"]).finish()
    for name in ("weights/phase2.safetensors", "metrics.json"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "calm" / name).read_bytes()


def test_a_sweep_survives_losing_a_node_and_then_its_driver(cluster, submit, undisturbed, tmp_path):
    betas, longer = [0.0, 0.3, 0.5, 0.7, 0.9], "method.phase2.schedule.epochs=4"
    more = [longer, "study.deltas=[1e-4]", f"study.betas={betas}"]

    def finished():
        return {file: file.stat().st_mtime_ns for file in tmp_path.glob("cache/stages/*/*/metrics.json")}

    command = submit("study", "sweep_ema", more=more)
    command.until(finished, 0.05)
    replace_the_worker(cluster)
    n_before = len(finished())
    command.until(lambda: len(finished()) > n_before, 0.05)
    command.process.kill()
    kept = finished()
    assert len(kept) < len(betas)
    assert "trials are already done" in submit("study", "sweep_ema", more=more).finish()
    assert kept.items() < finished().items()

    cells = [({"beta": beta}, {"method.gpr.beta": beta}) for beta in betas]
    expected = results.run_cells(undisturbed(longer), cells)[0].select("beta", "^(dev|test)_.*$")
    found = pl.read_parquet(tmp_path / "out/results.parquet").select(expected.columns)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_cache_that_the_nodes_do_not_share_is_refused_at_once(submit):
    output = submit("prepare", more=["cache=memory://only-in-the-driver"]).finish(2)
    assert output.count("\n") == 1 and "cannot see memory://only-in-the-driver" in output


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_the_autoscaler_adds_workers_for_a_job_and_removes_them(launch, overrides, home, tmp_path):
    """As under `ray up`, but with Ray's fake provider.

    `AutoscalingCluster` would run `ray stop` on the whole machine, and needs a file that Ray's wheel lacks.
    """
    port, dashboard = free_port(), free_port()
    address = f"127.0.0.1:{port}"
    config = {
        "cluster_name": "test",
        "auth": {},
        "file_mounts": {},
        **{f"{kind}_commands": [] for kind in ("initialization", "setup", "head_setup", "worker_setup")},
        **{
            key: []
            for key in ("cluster_synced_files", "head_start_ray_commands", "worker_start_ray_commands")
        },
        "max_workers": 2,
        "idle_timeout_minutes": 0.5,
        "provider": {
            "type": "external",  # by its own name, it needs that file too
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "gcs_address": address,
            "launch_multiple": True,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "head_node_type": FAKE_HEAD_NODE_TYPE,
        "available_node_types": {
            FAKE_HEAD_NODE_TYPE: {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": {"CPU": 1}, "node_config": {}, "min_workers": 0, "max_workers": 2},
        },
    }
    # With this file in its home, Ray also does not ask the cloud metadata addresses who hosts it.
    (file := home / "ray_bootstrap_config.yaml").write_text(json.dumps(config))
    fake = {
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
    }
    options = [f"--port={port}", f"--dashboard-port={dashboard}", f"--autoscaling-config={file}"]
    head = launch("ray", "start", "--head", "--block", "--num-cpus=0", *options, **PRIVATE, **THRIFTY, **fake)
    head.until(lambda: "Ray runtime started" in head.output)

    grid = ["study.deltas=[1e-4]", "study.betas=[0,0.7]"]
    script = ["python", ROOT / "experiments/sweep_ema.py", *overrides, *grid]
    job = launch("ray", "job", "submit", f"--address=http://127.0.0.1:{dashboard}", "--", *script, **PRIVATE)
    assert "succeeded" in job.finish()
    assert len(pl.read_parquet(tmp_path / "out/results.parquet")) == 2

    with on_loopback(), connect(address):
        assert len(ray.nodes()) > 1
        head.until(lambda: sum(node["Alive"] for node in ray.nodes()) == 1)
