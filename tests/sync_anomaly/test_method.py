import shutil
from dataclasses import replace

import numpy as np
import pytest

from avforensics.errors import InputError
from avforensics.features.extract import extract, view_for
from avforensics.features.sync import SyncAudio, SyncVisual
from avforensics.keys import key_of
from avforensics.media.decode import read_clip
from avforensics.run import Run
from avforensics.run_folder import weights_file
from avforensics.studies.probing import trained_run
from avforensics.timeline import FPS, SAMPLES_PER_FRAME
from avforensics.training import weights
from avforensics.training.batches import collate


@pytest.fixture(scope="module")
def path(sync_lab):
    return sync_lab().data().manifest.filter(split="test", label=0)["path"][0]


@pytest.fixture(scope="module")
def clip(sync_run, path):
    return read_clip(path, view_for(sync_run.extractors))


def test_late_audio_has_a_positive_offset(sync_run, clip):
    shifts = [-8, 0, 6]
    moved = [replace(clip, audio=np.roll(clip.audio, n * SAMPLES_PER_FRAME)) for n in shifts]
    found = sync_run.detect([extract(sync_run.extractors, [each]) for each in moved])
    assert (found.extras["audio_offset_s"] * FPS).tolist() == pytest.approx(shifts, abs=1.01)


def test_windows_that_pass_an_end_of_either_stream_are_not_judged(sync_run, clip):
    late = replace(clip, audio=np.roll(clip.audio, 6 * SAMPLES_PER_FRAME))
    streams = sync_run.enrich(collate([extract(sync_run.extractors, [late])])).streams
    speech, offset = streams["speech"][0], int(streams["offset"][0, 0])
    assert speech.any() and not speech[:2].any() and not speech[-offset - 2 :].any()


def test_silent_and_tiny_clips_are_scored_as_if_alone(sync_run, clip):
    silent = replace(clip, audio=0 * clip.audio)
    tiny = replace(clip, frames=clip.frames[:2], audio=clip.audio[: 2 * SAMPLES_PER_FRAME])
    samples = [extract(sync_run.extractors, [each]) for each in (silent, tiny, clip)]
    scores = sync_run.detect(samples).scores.tolist()
    assert scores[0] == 0 < scores[2]
    assert scores == pytest.approx([sync_run.detect([sample]).scores.item() for sample in samples], abs=5e-3)


def test_a_run_scores_as_its_trial_did(sync_lab, sync_run, path):
    lab = sync_lab("method.features=combined")
    clip_id = lab.data().manifest.filter(path=path)["id"][0]
    stored = lab.plan("same").predictions().filter(id=clip_id)["score"][0]
    assert sync_run.predict([(clip_id, path)])["score"][0] == pytest.approx(stored, abs=5e-3)


def test_the_paper_profile_trains_on_frames_decoded_on_the_fly(sync_lab, path):
    lab = sync_lab(
        "profile=paper",
        "subset=10",
        "visual.height=64",
        "visual.width=64",
        "profile.sync_anomaly.network.width=8",
        "profile.sync_anomaly.curriculum.windows=[1,4]",
        "profile.sync_anomaly.sync={epochs:2,batch_size:2}",
    )
    assert not lab.settings.extractors["visual"].is_stored()
    assert 0 < Run(trained_run(lab), "cpu").predict([("clip", path)])["score"][0] < 1


def test_the_extractors_give_the_activations(sync_lab, sync_run, clip):
    extractors = sync_lab("visual=sync", "audio=sync", f"visual.run={sync_run.folder}").settings.extractors
    streams = extract(extractors, [clip]).streams
    emitted = sync_run.enrich(collate([extract(sync_run.extractors, [clip])])).streams
    assert emitted["offset"][0, 0] == 0
    activations = np.hstack([streams["visual"], streams["audio"]])
    # The picture is cut after encoding, so its ends have more context, and its mean a few more frames.
    np.testing.assert_allclose(activations[4:-4], emitted["activations"][0, 4:-4], atol=0.1)


def test_an_extractor_follows_the_weights_not_the_folder(sync_run, run_folder, tmp_path):
    copy = str(shutil.copytree(sync_run.folder, tmp_path / "run"))
    assert key_of(SyncVisual(copy)) == key_of(SyncVisual(sync_run.folder)) != key_of(SyncAudio(copy))
    state = weights.load(weights_file(copy, "sync"))
    weights.save({name: 2 * values for name, values in state.items()}, weights_file(copy, "sync"))
    assert key_of(SyncVisual(copy)) != key_of(SyncVisual(sync_run.folder))
    with pytest.raises(InputError, match="must be a run of method=sync_anomaly"):
        SyncVisual(run_folder)


def test_a_run_on_sync_features_outlives_the_sync_run(make_lab, sync_run, path, tmp_path):
    source = shutil.copytree(sync_run.folder, tmp_path / "sync")
    lab = make_lab("method=supervised", "visual=sync", "audio=sync", f"visual.run={source}", "subset=12")
    lab.train(trial := lab.plan("t"))
    trial.save_model(folder := str(tmp_path / "run"))
    before = Run(folder).predict([("", path)])
    shutil.rmtree(source)
    assert Run(folder).predict([("", path)]).equals(before) and before["error"][0] is None


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("method.features=activations method.components=65", "64 dimensions"),
        ("method.features=pixels", "method.features"),
        ("method.mismatch=2", "from 0 to 1"),
        ("method.forecast.heads=5", "heads divide"),
        ("method.forecast.schedule.crop_frames=null", "crop_frames"),
        ("method.sync.network.width=20", "multiple of 8"),
        ("method.sync.curriculum.windows=[1,1]", "windows"),
    ],
)
def test_bad_settings_are_named(sync_lab, overrides, cause):
    with pytest.raises(InputError, match=cause):
        sync_lab(*overrides.split())
