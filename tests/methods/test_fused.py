import json
from dataclasses import replace

import pytest
import torch

from avforensics.config import build, compose
from avforensics.methods.base import TRUE_STREAMS, TRUTH, Batch, Detections
from avforensics.methods.fused import format1, synchrony
from avforensics.methods.sync_anomaly.scoring import Scoring
from avforensics.nn.segments import INSIDE, Posterior
from avforensics.run import Run
from avforensics.run_folder import weights_file
from avforensics.training import weights
from avforensics.training.batches import Feed


def model_of(*overrides):
    stage = build(compose(overrides)["method"], "method")
    return stage.build({"visual": (64, 80, 1), "audio": (640,)})


def belief():
    """For three clips of 40 frames, that frames 10 to 19 of the sound are forged."""
    logits = torch.full((3, 2, 40, 3), -6.0)
    logits[:, 1, 10:20, 0] = logits[:, 1, 10, 1] = logits[:, 1, 19, 2] = 1
    return Posterior.of(logits, torch.zeros(2), torch.full((3, 2), -9.0), torch.ones(3, 40, dtype=torch.bool))


def test_a_forged_clip_is_taught_its_posterior_and_a_real_one_its_edits():
    edited = torch.zeros(3, 2, 40, dtype=torch.bool)
    edited[1, 0, 3:9] = edited[2, 1] = True
    batch = Batch({"audio": torch.zeros(3, 40, 640)}, torch.full((3,), 40), torch.tensor([1.0, 0, 0]))
    targets, whole = model_of()._targets(batch, edited, belief())
    assert torch.equal(targets[0, ..., INSIDE] > 0.5, belief().frames[0] > 0.3) and targets[0, 1, 15, 0] > 0.9
    assert torch.equal(targets[1, ..., INSIDE], edited[1].float())
    assert not targets[2].any() and whole[1:].tolist() == [[0, 0], [0, 1]]


def test_true_segments_are_used_where_a_clip_has_them():
    truth, streams = torch.zeros(3, 40, 2), torch.zeros(3, 40, 2, dtype=torch.uint8)
    truth[:2, 12:30], streams[0, 12:30, 0] = 1, 1  # with its stream, without it, and no segments at all
    batch = Batch({TRUTH: truth, TRUE_STREAMS: streams}, torch.full((3,), 40), torch.ones(3))
    nothing = torch.zeros(3, 2, 40, dtype=torch.bool)
    targets, _ = model_of("method.segments=true")._targets(batch, nothing, belief())
    sizes = (targets[..., INSIDE] > 0.5).sum(2)
    assert sizes.tolist() == [[18, 0], [0, 18], [0, 10]]


def test_training_starts_on_the_real_clips(lab):
    stage, clips = lab.settings.method, lab.data().clips
    feed = Feed(clips, replace(stage.schedule, epochs=4, real_first=0.5), 0, type(clips).read)
    assert [bool(feed.labels[feed.plan(epoch)].any()) for epoch in range(4)] == [False, False, True, True]


@pytest.mark.parametrize(
    ("overrides", "first"),
    [
        ("method=gem_tfl data=lavdf data.root=x", "encoder"),
        ("study=sweep_ema data=lavdf data.root=x", "encoder"),
        ("method=gem_tfl encoder=edits", "encoder"),
        ("method=gem_tfl", "phase1"),
        ("method=gem_tfl data=lavdf data.root=x encoder=none", "phase1"),
        ("method=gem_tfl data=lavdf data.root=x visual=timm", "phase1"),
        ("method=gem_tfl_paper data=lavdf data.root=x", "phase1"),
    ],
)
def test_gem_tfl_reads_the_edit_encoder_on_real_data_unless_given_other_features(overrides, first):
    stage = build(compose(overrides.split())["method"], "method").stages()[0]
    assert stage.name == first and stage.real_only == (first == "encoder") and not stage.teachers()


@pytest.mark.parametrize(
    ("overrides", "has_traces"),
    [("method=sync_anomaly", True), ("method=sync_anomaly profile=cpu", False), ("study=sweep_pca", False)],
)
def test_sync_anomaly_adds_the_encoders_traces_on_real_data(overrides, has_traces):
    stages = build(compose(["data=lavdf", "data.root=x", *overrides.split()])["method"], "method").stages()
    assert ("traces" in stages[-1].inputs()) == has_traces and all(stage.real_only for stage in stages)


def test_traces_that_last_the_whole_clip_are_not_forgiven():
    raised, speech = torch.full((1, 60), 2.0), torch.ones(1, 60, dtype=torch.bool)
    batch = Batch({"speech": speech, "traces": raised, "delays_surprise": raised}, torch.tensor([60]))
    evidence = [
        Scoring({name: 1.0}).build({}).evidence(batch)[0, 30] for name in ("traces", "delays_surprise")
    ]
    assert evidence == [2, 0]


@pytest.mark.parametrize(("peak", "sureness", "expected"), [(3, 5, 3), (-7, 5, -7), (0, 5, 0), (1, 0.1, 0)])
def test_only_a_clear_offset_is_believed(peak, sureness, expected):
    mask = torch.arange(60) < torch.tensor([[60], [60], [12]])
    delays = (sureness * (torch.arange(-10, 11) == peak).float()).log_softmax(0).expand(3, 60, -1)
    speech = mask & torch.tensor([[True], [False], [True]])
    assert synchrony.constant_offset(delays, speech, mask).tolist() == [expected, 0, 0]


def test_an_offset_is_removed_and_times_stay_those_of_the_file():
    late, clock = torch.tensor([3, -2, 0]), torch.arange(1.0, 21).expand(3, -1)
    batch = Batch({"visual": clock, "audio": clock - late[:, None]}, torch.tensor([20, 20, 20]))
    moved = format1.aligned(batch, late)
    assert moved.lengths.tolist() == [17, 18, 20] and torch.equal(*moved.streams.values())

    shown = moved.streams["visual"]
    spans = (shown == 10).float().argmax(1)[:, None, None] + torch.tensor([0.0, 1.0])
    found = Detections(torch.ones(3), shown, spans, torch.ones(3, 1), torch.ones(3), delays=shown[..., None])
    for in_audio, stream in enumerate(("visual", "audio")):
        back = format1.restored(found, late, moved.lengths, torch.full((3,), in_audio))
        assert batch.streams[stream].gather(1, back.spans[..., 0].long()).tolist() == [[10]] * 3
        assert ((back.frame_scores == clock).sum(1) == moved.lengths).all()


def test_a_run_of_format_one_opens_with_its_own_network(lab, tmp_path):
    box = {"height": 48, "width": 64, "box": [0.25, 0.52, 0.75, 0.895], "grey": True, "stored": True}
    method = {"width": 8, "levels": 2, "edits": {"share": 0.9}, "retimed": 0.4}
    config = {
        "method": {"_target_": "avforensics.methods.fused.Fused", **method},
        "visual": {"_target_": "avforensics.features.pixels.Pixels", **box},
        "audio": {"_target_": "avforensics.features.waveform.Waveform"},
    }
    shapes = {"visual": (48, 64, 1), "audio": (640,)}
    weights.save(
        format1.FusedFormat1(8, 2, 0.9).build(shapes).state_dict(), weights_file(str(tmp_path), "fused")
    )
    description = {"format": 1, "identity": "old", "generated_data": False, "config": config}
    (tmp_path / "run.json").write_text(json.dumps(description | {"shapes": {"fused": shapes}}))
    run = Run(tmp_path, "cpu")
    assert run.extractors["visual"].view().faces == "find"
    found = run.predict([lab.data().manifest["path"][0]]).row(0, named=True)
    assert found["error"] is None and 0 < found["score"] < 1 and found["segments"]
