from dataclasses import replace

import numpy as np
import pytest

from avforensics.media.clip import Clip, View
from avforensics.media.decode import read_clip
from avforensics.media.encode import write_clip
from avforensics.media.silence import edge_silence, sounding_span


def through_file(tmp_path, clip, view=None):
    write_clip(tmp_path / "a.mp4", clip)
    return read_clip(tmp_path / "a.mp4", view)


def test_round_trip_keeps_every_frame_and_sample_in_place(tmp_path, head):
    back = through_file(tmp_path, head)
    error = back.frames.astype(int) - head.frames
    assert abs(error.mean()) < 1.5
    assert np.abs(error).mean() < 4
    agreement = [back.audio @ np.roll(head.audio, lag) for lag in range(-1100, 1101)]
    assert np.argmax(agreement) == 1100
    assert np.corrcoef(back.audio, head.audio)[0, 1] > 0.98


def test_same_clip_same_bytes(tmp_path, head):
    for name in "ab":
        write_clip(tmp_path / name, head)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


def test_odd_size_grey_and_no_audio(tmp_path, head):
    clip = Clip(head.frames[:3, :51, :33, 1:2], np.zeros(3 * 640, np.float32), has_audio=False)
    back = through_file(tmp_path, clip, View(51, 33, grey=True))
    assert not back.has_audio
    assert np.abs(back.frames.astype(int) - clip.frames).mean() < 4


def sound(n_frames, leading=0, trailing=0):
    return np.pad(np.full(n_frames * 640 - leading - trailing, -0.1, np.float32), (leading, trailing))


def test_edge_silence():
    assert edge_silence(sound(10, 400, 7) + np.float32(4e-4)) == (400, 7)
    assert edge_silence(np.zeros(640, np.float32)) == (640, 640)


@pytest.mark.parametrize(
    ("audio", "span"),
    [
        (sound(20), (2, 18)),
        (sound(20, 400, 640), (2, 18)),
        (sound(20, 641, 3200), (3, 14)),
        (sound(20, 6400, 6000), (2, 18)),
        (sound(20) * 0, (2, 18)),
        (sound(5), (2, 3)),
        (sound(4), (0, 4)),
        (sound(1), (0, 1)),
    ],
)
def test_sounding_span(audio, span):
    assert sounding_span(audio) == span


def test_the_span_holds_no_trace_of_25_ms_of_silence_after_aac(tmp_path, head):
    clip = Clip(head.frames[:, :16, :16], head.audio)
    muted = replace(clip, audio=np.pad(clip.audio[400:-400], 400))
    plain, marked = (through_file(tmp_path, c).audio for c in (clip, muted))
    first, end = sounding_span(marked)
    assert (first, end) == sounding_span(plain)
    decibels = 20 * np.log10(marked.reshape(-1, 160).std(1) / plain.reshape(-1, 160).std(1) + 1e-9)
    assert max(decibels[0], decibels[-1]) < -10
    assert np.abs(decibels[4 * first : 4 * end]).max() < 4  # AAC alone moves a level by up to 3 dB
