import numpy as np
import pytest
import torch

from avforensics.features import log_mel
from avforensics.features.extract import CPU, extract
from avforensics.features.log_mel import LogMel
from avforensics.features.pixels import Pixels
from avforensics.media.clip import Clip
from avforensics.timeline import SAMPLES_PER_FRAME

EXTRACTORS = {"visual": Pixels(), "audio": LogMel()}


@pytest.mark.parametrize("frame", [0, 4, 5, 11])
@pytest.mark.parametrize("offset", [10, 170, 470, 630])
def test_a_click_lands_on_its_own_log_mel_step(monkeypatch, frame, offset):
    monkeypatch.setattr(log_mel, "BLOCK_FRAMES", 5)
    audio = np.zeros(12 * SAMPLES_PER_FRAME, np.float32)
    audio[frame * SAMPLES_PER_FRAME + offset] = 1
    power = np.exp(LogMel(pulses=False).load(CPU)(iter([audio]))).sum(2)
    assert divmod(power.argmax(), 4) == (frame, offset // 160)


@pytest.mark.parametrize("n_frames", [1, 10, 11])
def test_log_mel_blocks_are_seamless(monkeypatch, noise, n_frames):
    encode, audio = LogMel().load(CPU), noise(n_frames).audio
    whole = encode(iter([audio]))
    assert whole.shape == (n_frames, 4, 160)
    assert 2 * whole[0].size == LogMel().frame_bytes()
    monkeypatch.setattr(log_mel, "BLOCK_FRAMES", 5)
    torch.testing.assert_close(encode(iter([audio])), whole, atol=1e-3, rtol=0)


@pytest.mark.parametrize("edge", [slice(None, 400), slice(-400, None)])
def test_25_ms_of_edge_silence_changes_no_feature(noise, edge):
    clip, silenced = noise(), noise()
    silenced.audio[edge] = 0
    plain, other = (extract(EXTRACTORS, [one]) for one in (clip, silenced))
    assert plain.start_frame == other.start_frame
    np.testing.assert_equal(plain.streams, other.streams)


def test_long_edge_silence_reaches_no_feature_and_moves_no_time(noise):
    clip, padded = noise(40), noise(40)
    padded.audio[: 10 * SAMPLES_PER_FRAME] = padded.audio[-7 * SAMPLES_PER_FRAME :] = 0
    sample = extract(EXTRACTORS, [padded])
    assert (sample.start_frame, sample.n_frames) == (11, 21)
    np.testing.assert_equal(sample.streams["visual"], clip.frames[11:32])
    np.testing.assert_equal(sample.streams, extract(EXTRACTORS, [clip], span=(11, 32)).streams)


def test_chunking_changes_nothing(noise):
    clip = noise()
    chunks = map(Clip, np.split(clip.frames, [7]), np.split(clip.audio, [7 * SAMPLES_PER_FRAME]))
    np.testing.assert_equal(extract(EXTRACTORS, chunks).streams, extract(EXTRACTORS, [clip]).streams)


@pytest.mark.parametrize(("n_frames", "n_kept"), [(1, 1), (4, 4), (9, 5)])
def test_short_and_silent_clips_have_features(noise, n_frames, n_kept):
    clip = noise(n_frames)
    clip.audio[:] = 0
    assert [len(values) for values in extract(EXTRACTORS, [clip]).streams.values()] == [n_kept, n_kept]
