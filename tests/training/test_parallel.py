"""Two workers against one, as plain processes."""

import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
import torch
from ray import cloudpickle

from avforensics import storage
from avforensics.engine.cluster import LOOPBACK_INTERFACE
from avforensics.training.loop import DivergedError, Worker
from avforensics.training.trial import Trial

STEPS = "{epochs:1,batch_size:5}"  # an odd batch, so the shares differ
METHODS = {
    "gem_tfl": [f"profile.gem_tfl.phase{n}={STEPS}" for n in (1, 2)] + ["method.lad.delta=0.1"],
    "fused": [f"profile.fused={STEPS}"],
    "supervised": [f"profile.supervised={STEPS}"],
    "sync_anomaly": [
        "profile.sync_anomaly.network.width=16",
        f"profile.sync_anomaly.sync={STEPS}",
        "profile.sync_anomaly.curriculum={first_share:0.3,windows:[8,8]}",
        "profile.sync_anomaly.forecast={width:16,heads:2,epochs:3}",
        "method.features=combined",
        "method.components=4",
        "method.forecast.dropout=0",
    ],
}


@pytest.fixture(scope="module")
def trained(make_lab, tmp_path_factory):
    """By method, its trials on one worker and on two. Those two first meet a trial that diverges."""
    folder = tmp_path_factory.mktemp("parallel")
    labs = {name: make_lab(f"method={name}", *overrides) for name, overrides in METHODS.items()}
    labs = {"diverges": make_lab("method=supervised", "method.schedule.lr=1e30"), **labs}
    jobs = {
        n_workers: {
            name: (
                Trial.plan(name, lab.settings.vary({"cache": f"{folder}/{n_workers}"}), lab.data()),
                lab.data(),
            )
            for name, lab in labs.items()
        }
        for n_workers in (1, 2)
    }

    def without_noise(name):
        """Each worker draws its own dropout and noise, which are alike in distribution only."""
        stack = ExitStack()
        if name == "sync_anomaly":
            stack.enter_context(patch.multiple(torch, randn=torch.zeros, randn_like=torch.zeros_like))
        stack.enter_context(patch("torch.nn.functional.dropout", lambda values, *args, **options: values))
        return stack

    def work(rank, n_workers):
        if n_workers > 1:
            torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
        fp32 = patch("torch.cpu.get_capabilities", dict)  # bf16 would round each share's sums its own way
        # Adam makes whole steps of a gradient that is only rounding noise, as before a batch normalisation.
        damped = patch("torch.optim.AdamW", partial(torch.optim.AdamW, eps=1e-3))
        with fp32, damped, patch("avforensics.training.stages.PART_CLIPS", 5):
            for name, (trial, data) in jobs[n_workers].items():
                try:
                    with without_noise(name):
                        trial.complete(data, Worker(rank=rank, n_workers=n_workers))
                except DivergedError as error:
                    (folder / f"{name}-{rank}-of-{n_workers}").write_text(str(error))

    (folder / "work").write_bytes(cloudpickle.dumps(work))
    script = "import pickle, sys; pickle.load(open(sys.argv[1], 'rb'))(int(sys.argv[2]), 2)"
    with patch.dict("os.environ", GLOO_SOCKET_IFNAME=LOOPBACK_INTERFACE, OMP_NUM_THREADS="1"):
        ranks = [subprocess.Popen([sys.executable, "-c", script, folder / "work", rank]) for rank in "01"]
    try:
        work(0, 1)
        assert [rank.wait(600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return folder, {name: (jobs[1][name][0], jobs[2][name][0], labs[name].data()) for name in labs}


@pytest.mark.parametrize("method", METHODS)
def test_two_workers_match_one(trained, method):
    one, two, data = trained[1][method]
    for i, stage in enumerate(stage for stage in one.settings.method.stages() if stage.training()):
        ours, theirs = (pl.DataFrame(trial.curve(stage.name)).drop("clips_per_s") for trial in (one, two))
        if not i:  # the loss and the LAD prior, before and after one step
            np.testing.assert_allclose(ours[:2], theirs[:2], rtol=2e-4)
        # Later, rounding can flip a best frame or a thresholded label.
        np.testing.assert_allclose(ours, theirs, rtol=3e-2, err_msg=stage.name)
    held_out = data.manifest.filter(pl.col("split") != "train")["id"].sort()
    assert two.predictions()["id"].equals(held_out) and two.frame_scores(held_out)["id"].sort().equals(
        held_out
    )
    assert (one.predictions()["score"] - two.predictions()["score"]).abs().mean() < 5e-3


def test_each_clip_is_emitted_by_one_worker(trained):
    _, two, data = trained[1]["gem_tfl"]
    store = two.node("phase1").store("attention")
    parts = store.index()["part"]
    assert len(parts) == len(data.clips) and set(parts) == set(storage.list_files(store.uri))


def test_all_workers_stop_at_the_batch_that_diverges(trained):
    assert len({(trained[0] / f"diverges-{who}").read_text() for who in ("0-of-1", "0-of-2", "1-of-2")}) == 1
