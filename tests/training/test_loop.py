import itertools
import re
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch

from avforensics.methods.base import Schedule
from avforensics.training import batches, stages, weights
from avforensics.training.batches import Feed, ahead, epoch_plan
from avforensics.training.loop import DivergedError, Worker, read_curve

SCHEDULE = Schedule(epochs=2.5, batch_size=7, lr=1e-3, crop_frames=70)


class KilledError(Exception):
    pass


@pytest.fixture
def lab(make_lab):
    return make_lab("method=gem_tfl")


@pytest.fixture
def clips(lab):
    return stages.training_clips(lab.settings.method.stages()[0], lab.data().clips)


def feed(clips, **options):
    return Feed(clips, SCHEDULE, 3, Worker().read, **options)


def tensors(batch):
    return [*batch.streams.values(), batch.lengths, batch.labels, batch.draws]


def test_an_epoch_has_every_clip_in_batches_of_like_lengths():
    lengths = np.random.default_rng(0).integers(50, 800, 1000)
    plan = epoch_plan(lengths, 16, 0, 0)
    assert plan.shape == (63, 16) and set(plan.ravel()) == set(range(1000))
    assert lengths[plan].sum() / (16 * lengths[plan].max(1).sum()) > 0.85
    assert not np.array_equal(plan, epoch_plan(lengths, 16, 0, 1))


def test_workers_shares_make_up_the_global_batch(clips):
    shares = [feed(clips, rank=rank, n_workers=3).batches() for rank in range(3)]
    for whole, *parts in zip(feed(clips).batches(), *shares, strict=True):
        for rank, part in enumerate(parts):
            assert all(map(torch.equal, tensors(part), (tensor[rank::3] for tensor in tensors(whole))))


def test_batches_are_the_same_held_streamed_prefetched_or_resumed(clips, monkeypatch):
    held = list(feed(clips).batches())
    monkeypatch.setitem(batches.BATCHES_AHEAD, "cpu", 3)
    streamed = feed(clips, held_bytes=0)
    assert streamed.held is None
    for ours, theirs in zip(streamed.batches(5), held[5:], strict=True):
        assert all(map(torch.equal, tensors(ours), tensors(theirs)))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gets_the_same_batches(clips):
    on_gpu = feed(clips).batches(0, torch.device("cuda", 0))
    for ours, theirs in zip(on_gpu, feed(clips).batches(), strict=True):
        assert all(torch.equal(a.cpu(), b) for a, b in zip(tensors(ours), tensors(theirs), strict=True))


def test_threads_work_ahead_but_not_far():
    source, third_is_made = itertools.count(), threading.Event()
    made = ahead(lambda n: third_is_made.set() if n == 2 else n, source, 2)
    assert next(made) == 0 and third_is_made.wait(60) and next(source) == 3


def test_a_run_that_resumes_from_its_checkpoint_ends_with_the_same_weights(make_lab, plan_in):
    lab = make_lab("method=gem_tfl", "method.lad.delta=0.1", "method.enhancement.layers=1")
    whole, resumed = (plan_in(name, lab).nodes[0] for name in ("whole", "resumed"))
    stages.execute(whole, lab.data().clips, Worker())

    def die(stage, point):
        if point["step"] == 4:  # within the second epoch
            raise KilledError

    with pytest.raises(KilledError):
        stages.execute(resumed, lab.data().clips, Worker(checkpoint_every_s=0, on_point=die))
    steps = []
    stages.execute(resumed, lab.data().clips, Worker(on_point=lambda _, point: steps.append(point["step"])))
    assert steps == [5, 6]
    torch.testing.assert_close(
        *(weights.load(n.file(stages.WEIGHTS)) for n in (whole, resumed)), rtol=0, atol=0
    )
    assert [p["loss"] for p in read_curve(whole.folder)] == [p["loss"] for p in read_curve(resumed.folder)]


def test_a_loss_that_is_not_finite_names_its_batch_and_leaves_no_weights(lab, plan_in, clips):
    node, poisoned = plan_in("poisoned", lab).nodes[0], clips.table["id"][5]

    def read(some):
        for clip_id, sample in zip(some.table["id"], some.read(), strict=True):
            nans = {"audio": sample.streams["audio"] * np.nan} if clip_id == poisoned else {}
            yield replace(sample, streams=sample.streams | nans)

    with pytest.raises(
        DivergedError, match=rf"phase1: .* not finite at step \d, on: .*{re.escape(poisoned)}"
    ):
        stages.execute(node, lab.data().clips, Worker(read=read, held_bytes=0))
    assert not node.is_trained()
