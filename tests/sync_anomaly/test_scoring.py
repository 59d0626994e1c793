import pytest
import torch

from avforensics.errors import InputError
from avforensics.methods.base import Batch
from avforensics.methods.sync_anomaly.scoring import FALSE_ALARMS, Scoring


def real(n_clips, n_frames):
    size = (n_clips, n_frames)
    streams = {
        "surprise": torch.randn(size),
        "speech": torch.ones(size, dtype=torch.bool),
        "offset": torch.zeros(size),
    }
    return Batch(streams, torch.full((n_clips,), n_frames))


@pytest.fixture
def model():
    torch.manual_seed(0)
    model, batches = Scoring({"surprise": 1.0}).build({}), [real(200, 75) for _ in range(3)]
    model.fit(lambda: iter(batches))
    return model


def test_false_alarms_are_as_stated_and_do_not_rise_with_length(model):
    short, long = model.detect(real(600, 75)).scores, model.detect(real(60, 3000)).scores
    assert (short > 0.5).float().mean() == pytest.approx(FALSE_ALARMS, abs=0.03)
    assert long.mean() <= short.mean()


def test_a_short_edit_at_the_end_of_a_long_clip_is_found(model):
    batch = real(1, 3000)
    batch.streams["surprise"][0, 2980:2988] += 5
    found = model.detect(batch)
    assert found.scores > 0.9 and found.confidences[0, 0] > 0.5
    assert found.spans[0, 0].tolist() == pytest.approx([2980, 2988], abs=2)


def test_a_wholly_forged_clip_stands_out_and_an_unfamiliar_one_does_not(model):
    batch = real(2, 75)
    batch.streams["surprise"].add_(torch.tensor([[6.0], [2.0]]))
    scores = model.detect(batch).scores
    assert scores[0] > 0.99 and scores[1] < 0.5


def test_a_slow_change_of_conditions_is_not_evidence(model):
    batch = real(20, 1000)
    batch.streams["surprise"].add_(torch.linspace(-2.5, 2.5, 1000))
    assert model.detect(batch).scores.median() < 0.1


def test_silence_is_not_evidence(model):
    batch = real(2, 75)
    batch.streams["speech"][0], batch.streams["speech"][1, 30:] = False, False
    batch.streams["surprise"][:, 30:] = 50
    found = model.detect(batch)
    assert found.scores[0] == 0 and found.counts[0] == 0
    assert not found.frame_scores[:, 30:].any()
    assert found.scores[1] == pytest.approx(model.detect(batch.window(0, 30)).scores[1].item())
    assert found.extras["speech_s"].tolist() == pytest.approx([0, 1.2])


def test_calibration_needs_speech(model):
    batch = real(2, 9)
    batch.streams["speech"][:] = False
    with pytest.raises(InputError, match="no speech"):
        model.fit(lambda: iter([batch]))
