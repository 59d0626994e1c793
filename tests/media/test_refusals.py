"""A file that cannot be read rightly gives a named cause."""

import os
from pathlib import Path

import av
import numpy as np
import pytest

from avforensics.errors import DecodeError, InputError
from avforensics.media import container, decode
from avforensics.media.clip import View
from avforensics.media.decode import iter_chunks, probe, read_clip


@pytest.mark.parametrize("read", [read_clip, probe])
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "no such file"),
        (Path.touch, "empty file"),
        (Path.mkdir, "not a regular file"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.write_text("<html>Not found</html>"), "not a video"),
    ],
)
def test_not_a_video(tmp_path, read, make, cause):
    make(tmp_path / "a.mp4")
    with pytest.raises(DecodeError, match=cause):
        read(str(tmp_path / "a.mp4"))


def test_no_video(tmp_path):
    with av.open(str(tmp_path / "a.wav"), "w") as file:
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
        frame.sample_rate = 8000
        file.mux(file.add_stream("pcm_s16le", 8000, layout="mono").encode(frame))
    with pytest.raises(DecodeError, match="no video stream"):
        read_clip(tmp_path / "a.wav")


@pytest.mark.parametrize("share", [0.5, 0.7])
@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", None), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", None), ("a.avi", None)],
)
def test_truncated(record, head, name, options, share):
    path = Path(record(name, seconds=3, audio_s=(0, 3), pictures=head.frames, options=options))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(DecodeError, match="truncated"):
        read_clip(path)


def test_damage_in_the_middle(record, head):
    path = Path(record(seconds=3, audio_s=None, pictures=head.frames))
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 2000] = b"\xff" * 2000
    path.write_bytes(data)
    with pytest.raises(DecodeError, match="damaged video"):
        read_clip(path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("b.mp4", "ffconcat version 1.0\nfile a.ts\n"),
        ("b.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\na.ts\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_does_not_open_its_neighbours(record, tmp_path, name, text):
    record("a.ts")
    (tmp_path / name).write_text(text)
    with av.open(str(tmp_path / name)) as followed:
        assert followed.streams.video  # as libav would, left to itself
    with pytest.raises(DecodeError, match="playlists"):
        read_clip(tmp_path / name)


def test_timestamps_that_start_again(record):
    path = Path(record("a.ts"))
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(DecodeError, match="timestamps jump"):
        read_clip(path)


@pytest.mark.parametrize(("last_s", "cause"), [(700, "timestamps jump"), (7 * 3600, "longer than the limit")])
def test_a_small_file_cannot_ask_for_hours_of_frames(record, last_s, cause):
    with pytest.raises(DecodeError, match=cause):
        next(iter_chunks(record("a.mkv", times=[0, last_s], audio_s=None), View(1, 1)))


def test_size_limits(record, monkeypatch):
    path = record()
    monkeypatch.setattr(decode, "MAX_CLIP_BYTES", 100_000)
    with pytest.raises(DecodeError, match="once decoded"):
        read_clip(path)
    assert len(list(iter_chunks(path, None, 10))) == 5
    monkeypatch.setattr(container, "MAX_PIXELS", 2000)
    with pytest.raises(DecodeError, match="megapixels"):
        read_clip(path, View(1, 1))


def test_a_bad_view_is_not_blamed_on_the_file(record):
    with pytest.raises(InputError, match="box") as caught:
        read_clip(record(), View(8, 8, (0.5, 0, 0.2, 1)))
    assert not isinstance(caught.value, DecodeError)


def test_a_few_pictures_cannot_last_for_hours(record):
    with pytest.raises(DecodeError, match="claims to last 17 minutes with only 2 pictures"):
        list(iter_chunks(record("a.mkv", times=range(0, 20_000, 500), audio_s=None), View(1, 1)))
