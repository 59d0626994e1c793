"""Video files to `Clip`s: both streams by timestamp onto the common clock, in bounded memory."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice, repeat, starmap
from typing import Any

import av
import numpy as np
from av.stream import Stream
from numpy.typing import NDArray

from avforensics.errors import DecodeError
from avforensics.media.clip import Clip, Shown, View
from avforensics.media.container import Source, check_limits, open_source, probe
from avforensics.media.picture import Orientation, Viewer, apply_view
from avforensics.timeline import FPS, SAMPLE_RATE, SAMPLES_PER_FRAME, to_frames

__all__ = ["Video", "apply_view", "iter_chunks", "open_video", "probe", "read_clip"]

Stored = tuple[av.VideoFrame, int]  # and for how many frames of the common clock, if any, it is on screen

CHUNK_FRAMES = 250
MAX_CLIP_BYTES = 4 << 30
MAX_GAP_S = 600
MAX_PICTURE_S = 2  # on average, once a video is longer than the longest gap
MAX_REWIND_S = 1.0
AUDIO_JITTER_S = 0.02  # containers round timestamps; smaller steps than this are not gaps


def read_clip(path: str | os.PathLike[str], view: View | None = None) -> Clip:
    """A whole video in memory. With no view: upright, at its own size, with square pixels."""
    (clip,) = iter_chunks(path, view, chunk_frames=None)
    return clip


def iter_chunks(
    path: str | os.PathLike[str], view: View | None = None, chunk_frames: int | None = CHUNK_FRAMES
) -> Iterator[Clip]:
    """Consecutive clips of `chunk_frames` (the last may be shorter), from time zero to the last picture.

    Raises `DecodeError`, possibly after some chunks: a truncation shows only at the end.
    """
    if chunk_frames is not None and chunk_frames < 1:
        raise ValueError("chunk_frames must be positive")
    with open_video(os.fspath(path)) as video:
        yield from video.chunks(video.viewed(view), chunk_frames)


@contextmanager
def open_video(path: str, threads: int = 1) -> Iterator["Video"]:
    """For those who need more than one fixed view. Several `threads` decode ahead of the reader."""
    with open_source(path, threads=threads) as source:
        yield Video(source)


class Video:
    """An open file, to be read once: `frames`, to pictures by any means, to `chunks` with their sound."""

    def __init__(self, source: Source) -> None:
        first, count = next(frames := _stored(source))
        self.source = source
        self.frames: Iterator[Stored] = chain([(first, count)], frames)
        self.orientation = Orientation.of(first)
        aspect = source.video.sample_aspect_ratio or source.video.codec_context.sample_aspect_ratio or 1
        size = first.height, max(round(first.width * aspect), 1)
        # Of the upright picture, with square pixels.
        self.height, self.width = size[::-1] if self.orientation.transpose else size

    def viewer(self, view: View | None = None) -> Viewer:
        view = view or View(self.height, self.width)
        check_limits(0, view.height * view.width)
        return Viewer(view, self.orientation)

    def peek(self) -> Iterator[av.VideoFrame]:
        """The frame at each step of the common clock. All that this passes are held, and read again."""
        held: list[Stored] = []
        rest, self.frames = self.frames, chain(held, self.frames)
        for frame, count in rest:
            held += [(frame, count)] * (count > 0)
            yield from repeat(frame, count)

    def viewed(self, view: View | None) -> Iterator[Shown]:
        viewer = self.viewer(view)
        return ((viewer(frame), count) for frame, count in self.frames if count)

    def chunks(self, shown: Iterable[Shown], chunk_frames: int | None = CHUNK_FRAMES) -> Iterator[Clip]:
        pictures, sound = chain.from_iterable(starmap(repeat, shown)), _Sound(self.source)
        for first in pictures:
            most = MAX_CLIP_BYTES // (first.size + 4 * SAMPLES_PER_FRAME)
            if min(chunk_frames or np.inf, (self.source.duration_s or 0) * FPS) > most:
                raise _too_big()
            wanted = min(chunk_frames or np.inf, most + 1)
            # Copying each picture at once lets libav reuse its buffer.
            rows = islice(chain([first], pictures), int(wanted))
            frames: NDArray[Any] = np.fromiter(rows, np.dtype((np.uint8, first.shape)))
            if len(frames) > most:
                raise _too_big()
            yield Clip(frames, sound.take(len(frames) * SAMPLES_PER_FRAME), self.source.audio is not None)


def _too_big() -> DecodeError:
    return DecodeError(f"over {MAX_CLIP_BYTES >> 30} GiB once decoded: read it smaller or in shorter chunks")


def _frames(source: Source, stream: Stream) -> Iterator[Any]:
    """Decoded frames. Bad packets pass only at either end, where a recording may have been cut."""
    decode = stream.codec_context.decode  # type: ignore[union-attr]
    started, damage = False, None
    for packet in source.packets(stream):
        if damage is not None:
            raise DecodeError(f"damaged {stream.type} data") from damage
        try:
            frames = decode(packet)
        except av.FFmpegError as error:  # AAC reports bad data as "not permitted"
            damage = error if started else None
            continue
        started = started or bool(frames)
        yield from frames
    with suppress(av.FFmpegError):  # threads report a bad last packet only now
        yield from decode(None)


def _timed(source: Source, stream: Stream) -> Iterator[tuple[Any, float, float]]:
    """Each frame with its start and end in seconds from time zero."""
    tick_s, is_video = float(stream.time_base or 0), stream.type == "video"
    period_s = 1 / float(source.video.guessed_rate or FPS)
    start_s = end_s = 0.0
    for frame in _frames(source, stream):
        previous_s = start_s if end_s else -np.inf
        start_s = end_s if frame.pts is None else frame.pts * tick_s - source.zero_s
        if start_s < previous_s - MAX_REWIND_S or start_s > end_s + MAX_GAP_S:
            raise DecodeError(f"{stream.type} timestamps jump from {end_s:.1f} s to {start_s:.1f} s")
        length_s = (frame.duration * tick_s or period_s) if is_video else frame.samples / frame.sample_rate
        end_s = start_s + length_s
        yield frame, start_s, end_s


def _stored(source: Source) -> Iterator[Stored]:
    """Each frame of the common clock shows the stored frame that is on screen at its middle."""
    timed = _timed(source, source.video)
    first = next(timed, None)
    if first is None:
        raise DecodeError("no video frame could be decoded")
    (shown, _, end_s), n_given, n_stored = first, 0, 0
    while shown is not None:
        following, until_s, end_s = next(timed, (None, end_s, end_s))
        check_limits(until_s, shown.width * shown.height)
        if until_s > MAX_GAP_S + MAX_PICTURE_S * (n_stored := n_stored + 1):
            raise DecodeError(f"claims to last {until_s / 60:,.0f} minutes with only {n_stored:,} pictures")
        n_due = max(int(to_frames(until_s)), following is None, n_given)
        yield shown, n_due - n_given
        shown, n_given = following, n_due


def _pieces(source: Source) -> Iterator[tuple[int, NDArray[np.float32]]]:
    """Mono audio at `SAMPLE_RATE`, each piece with the index of its first sample."""
    if source.audio is None:
        return
    resampler: av.AudioResampler | None = None
    stored, position, due_s = None, 0, 0.0
    for frame, start_s, end_s in chain(_timed(source, source.audio), [(None, 0.0, 0.0)]):
        layout = frame and (frame.sample_rate, frame.format.name, frame.layout.name)
        restart = layout != stored or abs(start_s - due_s) > AUDIO_JITTER_S
        for piece in resampler.resample(None) if restart and resampler else ():
            yield position, _samples(piece)
            position += piece.samples
        if frame is None:
            return
        if restart or resampler is None:
            # Without the ceiling, swresample mixes equal channels to 1.4 times their level.
            resampler = av.AudioResampler("fltp", "mono", SAMPLE_RATE, options={"rematrix_maxval": "1"})
            stored, position, due_s = layout, int(to_frames(start_s, SAMPLE_RATE)), start_s
        due_s += end_s - start_s
        for piece in resampler.resample(frame):
            yield position, _samples(piece)
            position += piece.samples


def _samples(frame: Any) -> NDArray[np.float32]:
    return np.frombuffer(frame.planes[0], np.float32, frame.samples)


class _Sound:
    """Reads the audio in consecutive stretches, with zeros wherever the file has none."""

    def __init__(self, source: Source) -> None:
        self._pieces = _pieces(source)
        self._held: list[tuple[int, NDArray[np.float32]]] = []
        self._position = 0

    def take(self, n_samples: int) -> NDArray[np.float32]:
        audio = np.zeros(n_samples, np.float32)
        held, self._held = self._held, []
        for position, piece in chain(held, self._pieces):
            offset = position - self._position
            start, end = max(offset, 0), min(offset + len(piece), n_samples)
            if start < end:
                audio[start:end] = piece[start - offset : end - offset]
            if offset + len(piece) > n_samples:
                self._held = [(position, piece)]
                break
        self._position += n_samples
        if not np.isfinite(audio).all():
            raise DecodeError("damaged audio data: samples that are not numbers")
        return audio
