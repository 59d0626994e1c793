"""The right frames and samples at the right times."""

import shutil
import tracemalloc
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from avforensics import storage
from avforensics.media import container
from avforensics.media.clip import View
from avforensics.media.decode import apply_view, iter_chunks, probe, read_clip
from avforensics.media.encode import write_clip

STRIPES = View(1, 16, grey=True)
MOUTH = View(48, 64, (0.25, 0.55, 0.75, 0.925), grey=True)


def numbers(clip):
    return (clip.frames[:, 0, :, 0] > 128) @ (1 << np.arange(16))


def on_screen(times, n_frames):
    return (np.searchsorted(times, (np.arange(n_frames) + 0.5) / 25 - 1e-6) - 1).clip(0)


def clicks_s(clip):
    loud = np.flatnonzero(clip.audio > 0.2)
    return [
        run.mean() / 16_000 for run in np.split(loud, np.flatnonzero(np.diff(loud) > 100) + 1) if len(run)
    ]


def same(a, b):
    return np.array_equal(a.frames, b.frames) and np.array_equal(a.audio, b.audio)


@pytest.mark.parametrize("fps", [Fraction(24000, 1001), 24, 25, Fraction(30000, 1001), 30, 60, 10])
def test_any_rate_lands_on_the_clock(record, fps):
    clip = read_clip(record(fps=fps, seconds=6, audio_s=(0, 6), clicks=(0.5, 5.9)), STRIPES)
    assert numbers(clip).tolist() == on_screen(np.arange(round(6 * fps)) / float(fps), 150).tolist()
    assert clicks_s(clip) == pytest.approx([0.5, 5.9], abs=1e-4)


def test_variable_rate(record):
    times = np.cumsum([0, *np.random.default_rng(0).choice([7, 33, 41, 300], 30)]) / 1000
    clip = read_clip(record(times=times, audio_s=None), STRIPES)
    assert numbers(clip).tolist() == on_screen(times, clip.n_frames).tolist()
    assert clip.n_frames == pytest.approx(times[-1] * 25 + 1, abs=1)


@pytest.mark.parametrize(
    ("name", "codecs", "rate", "layout", "options"),
    [
        ("a.mp4", ("libx264", "aac"), 44_100, "stereo", None),
        ("a.mp4", ("libx264", "aac"), 48_000, "5.1", None),
        ("a.mov", ("mpeg4", "pcm_s16le"), 8_000, "mono", None),
        ("a.mkv", ("libx264", "flac"), 44_100, "stereo", None),
        ("a.mkv", ("libx264", "aac"), 48_000, "stereo", None),
        ("a.webm", ("libvpx", "libopus"), 48_000, "stereo", None),
        ("a.avi", ("mpeg4", "pcm_s16le"), 48_000, "stereo", None),
        ("a.mp4", ("libx264", "aac"), 48_000, "mono", {"movflags": "frag_keyframe+empty_moov+delay_moov"}),
    ],
)
def test_containers_and_channels(record, name, codecs, rate, layout, options):
    clip = read_clip(record(name, codecs=codecs, rate=rate, layout=layout, options=options), STRIPES)
    assert numbers(clip).tolist() == list(range(50))
    assert clicks_s(clip) == pytest.approx([0.5, 1.5], abs=2e-3)
    assert clip.audio.max() == pytest.approx(0.5, abs=0.12)
    assert clip.audio.shape == (50 * 640,)
    assert clip.audio.dtype == np.float32


@pytest.mark.parametrize("name", ["a.mkv", "a.mov"])
@pytest.mark.parametrize(("video_s", "audio_s"), [(0.4, 0), (0, 0.4), (10.4, 10)])
def test_time_zero_is_the_start_of_the_earlier_stream(record, name, video_s, audio_s):
    zero_s, times = min(video_s, audio_s), video_s + np.arange(40) / 25
    sound = {"audio_s": (audio_s, audio_s + 1.5), "clicks": [zero_s + 1], "codecs": ("libx264", "pcm_s16le")}
    clip = read_clip(record(name, times=times, **sound), STRIPES)
    assert numbers(clip)[:39].tolist() == on_screen(times - zero_s, 39).tolist()
    assert clicks_s(clip) == pytest.approx([1], abs=1e-3)


def test_broadcast_clock_keeps_sync(record):
    path = record("a.ts", times=100 + np.arange(50) / 25, audio_s=(100, 102), clicks=[101], rate=48_000)
    clip = read_clip(path, STRIPES)
    assert clicks_s(clip) == pytest.approx([numbers(clip).tolist().index(25) / 25], abs=0.02)


def test_audio_is_cut_or_padded_to_the_video(record):
    longer = read_clip(record(audio_s=(0, 4), clicks=(1, 3)), STRIPES)
    shorter = read_clip(record(audio_s=(0, 1), clicks=[0.5]), STRIPES)
    none = read_clip(record(audio_s=None), STRIPES)
    assert [len(clip.audio) for clip in (longer, shorter, none)] == [32_000] * 3
    assert clicks_s(longer) + clicks_s(shorter) + clicks_s(none) == pytest.approx([1, 0.5], abs=1e-3)
    assert (longer.has_audio, shorter.has_audio, none.has_audio) == (True, True, False)


def test_a_gap_in_the_audio_does_not_pull_later_sound_forward(record):
    clip = read_clip(record("a.mkv", gap_s=(0.7, 1.2), rate=44_100), STRIPES)
    assert clicks_s(clip) == pytest.approx([0.5, 1.5], abs=2e-3)


@pytest.mark.parametrize(("fps", "n_frames"), [(25, 1), (25, 4), (60, 1)])
def test_very_short(record, fps, n_frames):
    clip = read_clip(record(fps=fps, seconds=n_frames / fps, audio_s=None), STRIPES)
    assert numbers(clip).tolist() == list(range(n_frames))


def test_ten_bit(record):
    clip = read_clip(record(pix_fmt="yuv420p10le"), STRIPES)
    assert numbers(clip).tolist() == list(range(50))
    assert (clip.frames.min(), clip.frames.max()) == (0, 255)


def test_size_and_audio_format_change_mid_stream(record, tmp_path):
    parts = []
    for index, (side, rate, layout) in enumerate([(32, 48_000, "mono"), (96, 44_100, "stereo")]):
        pictures, start_s = np.full((25, side, side, 3), 50 + 150 * index), 1 + index
        sound = {
            "audio_s": (start_s, start_s + 0.9),
            "clicks": [start_s + 0.5],
            "rate": rate,
            "layout": layout,
        }
        parts.append(
            Path(record("a.ts", times=start_s + np.arange(25) / 25, pictures=pictures, **sound)).read_bytes()
        )
    (tmp_path / "b.ts").write_bytes(b"".join(parts))
    clip = read_clip(tmp_path / "b.ts")
    assert clip.frames.shape[1:] == (32, 32, 3)
    assert clip.frames[[5, 45]].mean((1, 2, 3)) == pytest.approx([50, 200], abs=2)
    assert np.diff(clicks_s(clip)) == pytest.approx([1], abs=2e-3)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_tag(record, head, degrees, mirrored):
    stored = head.frames[:2, :, 8:104]
    written = {"seconds": 0.08, "audio_s": None, "pictures": stored, "pix_fmt": "yuv444p"}
    expected = np.rot90(read_clip(record(**written)).frames, degrees // 90, (1, 2))
    expected = expected[:, :, ::-1] if mirrored else expected
    path = record(**written, prepare=lambda video: video.set_display_rotation(degrees, hflip=mirrored))
    assert np.array_equal(read_clip(path).frames, expected)
    view = View(12, 20, (0.1, 0.5, 0.6, 0.9), grey=True)
    assert np.abs(read_clip(path, view).frames.astype(int) - apply_view(expected, view)).max() <= 2


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_non_square_pixels(record, name):
    path = record(
        name, prepare=lambda video: setattr(video.codec_context, "sample_aspect_ratio", Fraction(2))
    )
    assert read_clip(path).frames.shape == (50, 32, 128, 3)


@pytest.mark.parametrize("view", [MOUTH, View(40, 30, (0.1, 0.2, 0.7, 1.0)), View(128, 128)])
def test_apply_view_matches_the_decoder(tmp_path, head, view):
    write_clip(tmp_path / "a.mp4", head)
    whole, direct = (read_clip(tmp_path / "a.mp4", v).frames for v in (None, view))
    error = np.abs(apply_view(whole, view).astype(int) - direct)
    # Colour differs more: its planes are stored at half size. RGB clips a few pixels that luma does not.
    assert np.quantile(error, 0.999) <= 1 if view.grey else error.mean() < 1.5


def test_a_view_is_the_mean_of_its_box():
    frames = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 1), np.uint8)
    expected = frames[:, 16:, 8:24].reshape(2, 4, 4, 8, 2, 1).mean((2, 4))
    assert np.abs(apply_view(frames, View(4, 8, (0.25, 0.5, 0.75, 1), grey=True)) - expected).max() <= 1


@pytest.mark.parametrize("chunk_frames", [1, 7, 50, 250])
def test_chunks_join_into_the_whole(record, chunk_frames):
    path = record(fps=30, rate=44_100)
    whole, chunks = read_clip(path, STRIPES), list(iter_chunks(path, STRIPES, chunk_frames))
    assert {chunk.n_frames for chunk in chunks[:-1]} <= {chunk_frames}
    assert np.array_equal(np.concatenate([chunk.frames for chunk in chunks]), whole.frames)
    assert np.array_equal(np.concatenate([chunk.audio for chunk in chunks]), whole.audio)


def test_badly_interleaved_file_reads_the_same_in_flat_memory(record, monkeypatch):
    def peak_bytes(seconds):
        sound = {"audio_s": (0, seconds), "clicks": [seconds - 0.1], "codecs": ("mpeg4", "pcm_s16le")}
        path = record(
            "a.nut", seconds=seconds, **sound, audio_last=True, options={"max_interleave_delta": "1"}
        )
        monkeypatch.undo()
        expected = read_clip(path, STRIPES)
        monkeypatch.setattr(container, "MAX_BACKLOG_BYTES", 20_000)
        assert same(read_clip(path, STRIPES), expected)
        assert clicks_s(expected) == pytest.approx([seconds - 0.1], abs=1e-3)
        tracemalloc.start()
        assert sum(chunk.n_frames for chunk in iter_chunks(path, STRIPES, 5)) == 25 * seconds
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(80) < 1.5 * peak_bytes(8)


@pytest.mark.parametrize("name", ["vidéo 1.2 (a).mp4", "concat:a.mp4", "pipe:0", "-a%03d.mp4", "a.ts"])
def test_a_name_is_only_a_name(record, tmp_path, monkeypatch, name):
    expected = read_clip(shutil.move(record(), tmp_path / "plain.mp4"))
    shutil.move(tmp_path / "plain.mp4", tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert same(read_clip(name), expected)


def test_tags_that_are_not_utf8(record):
    path = Path(record())
    assert b"VideoHandler" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert read_clip(path).n_frames == 50


def test_uri(record):
    path = record()
    storage.write_bytes("memory://decode/a.mp4", Path(path).read_bytes())
    assert same(read_clip("memory://decode/a.mp4"), read_clip(path))


def test_probe(record):
    found = probe(record(fps=30, rate=44_100, layout="stereo"))
    assert found == container.Probe(2.0, 32, 64, 30.0, "h264", "aac", 44_100, 2)
