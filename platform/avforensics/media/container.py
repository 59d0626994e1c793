"""Opening a user's file safely, what it declares, and its packets stream by stream."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import av
import av.format
from av.container import InputContainer
from av.stream import Disposition, Stream

from avforensics import storage
from avforensics.errors import DecodeError

MAX_DURATION_S = 6 * 3600
MAX_PIXELS = 8192 * 4352
MAX_BACKLOG_BYTES = 32 << 20
PACKET_OVERHEAD_BYTES = 512
MAX_SHORTFALL_S = 0.5

# Self-contained formats only: HLS, DASH, concat and SDP name other files or hosts to open.
# The sound formats are here so that such a file is told that it has no video.
FORMATS = "mov,matroska,avi,mpeg,mpegts,flv,asf,ogg,mxf,nut,dv,ivf,yuv4mpegpipe,h264,hevc,wav,mp3,flac,aac"
# PyAV 18 must be told to accept a title that is not UTF-8; 19 always does.
LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}


@dataclass(frozen=True)
class Probe:
    """What a file says of itself. Sizes are as stored, before rotation and pixel aspect."""

    duration_s: float | None
    height: int
    width: int
    fps: float | None
    video_codec: str
    audio_codec: str | None
    sample_rate: int | None
    channels: int | None


def probe(path: str) -> Probe:
    with open_source(path, trust_index=False) as source:
        video, audio = source.video.codec_context, source.audio and source.audio.codec_context
        rate = source.video.average_rate or source.video.guessed_rate
        return Probe(
            duration_s=_declared_s(source.video) or source.duration_s,
            height=video.height,
            width=video.width,
            fps=float(rate) if rate else None,
            video_codec=video.codec.canonical_name,
            audio_codec=audio.codec.canonical_name if audio else None,
            sample_rate=audio.sample_rate if audio else None,
            channels=audio.channels if audio else None,
        )


@contextmanager
def open_source(path: str, trust_index: bool = True, threads: int = 1) -> Iterator["Source"]:
    """Whatever libav or the file system raises inside the block becomes a `DecodeError`."""
    try:
        info = storage.info(path)
        if not info.is_file:
            raise DecodeError("not a regular file" if storage.exists(path) else "no such file")
        if info.size == 0:
            raise DecodeError("empty file")
        with ExitStack() as stack:
            yield Source(path, stack, trust_index, threads)
    except (av.FFmpegError, OSError) as error:
        raise DecodeError(f"cannot be read: {error.strerror or error}") from error


class Source:
    """The main video and audio streams of a file, each readable at its own pace from one pass."""

    def __init__(self, path: str, stack: ExitStack, trust_index: bool, threads: int) -> None:
        self._path, self._stack, self.threads = path, stack, threads
        # libav decodes a few frames to learn about a file. The index of a plain MP4 makes that needless.
        quick = trust_index and path.lower().endswith(".mp4")
        container = self._open(trial_decode=not quick)
        if quick and not ("mp4" in container.format.name and all(s.frames for s in container.streams)):
            container = self._open()
        videos = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
        if not videos:
            raise DecodeError("no video stream")
        self.video = max(videos, key=_is_default)
        self.audio = max(container.streams.audio, key=_is_default, default=None)
        streams = [stream for stream in (self.video, self.audio) if stream is not None]
        for stream in streams:
            if stream.codec_context is None:
                raise DecodeError(f"unsupported {stream.type} codec")
            stream.codec_context.thread_count = threads if stream is self.video else 1
        self.video.codec_context.thread_type = "AUTO"
        self.video.codec_context.options = {"max_pixels": str(2 * MAX_PIXELS)}  # should the header understate
        self.duration_s = container.duration / av.time_base if container.duration else None
        check_limits(self.duration_s or 0, self.video.codec_context.width * self.video.codec_context.height)

        # Broadcast clocks start anywhere. Elsewhere a negative start is codec priming, which is not played.
        self._broadcast = bool(container.format.flags & av.format.Flags.ts_discont.value)
        start_s = (container.start_time or 0) / av.time_base
        self.zero_s = start_s if self._broadcast else max(start_s, 0.0)

        self._demuxer = container.demux()
        self._waiting: dict[int, deque[av.Packet]] = {stream.index: deque() for stream in streams}
        self._backlog_bytes = 0
        self._latest: dict[int, av.Packet] = {}

    def _open(self, trial_decode: bool = True) -> InputContainer:
        local = storage.is_local(self._path)
        # The prefix keeps a name such as "concat:a.mp4" from being taken for a protocol.
        file = f"file:{storage.absolute(self._path)}" if local else storage.open_input(self._path)
        if not isinstance(file, str):
            self._stack.enter_context(file)
        allowed = {"format_whitelist": FORMATS, "protocol_whitelist": "file" if local else "none"}
        try:
            container = av.open(
                file,
                "r",
                options={"max_pixels": str(MAX_PIXELS)} if trial_decode else {"codec_whitelist": "none"},
                container_options=allowed,
                **LENIENT_TAGS,
            )
        except av.error.ArgumentError as error:
            raise DecodeError("unsupported format (playlists and images are not read)") from error
        except (av.InvalidDataError, av.EOFError) as error:
            raise DecodeError("not a video, or truncated before its index") from error
        return self._stack.enter_context(container)

    def packets(self, stream: Stream) -> Iterator[av.Packet]:
        """Every packet of a stream. Raises at the end if the file stops short of what it declares."""
        last = None
        for last in self._shared(stream.index):
            yield last
        if self._broadcast:
            return  # these declare no length, and are often cut in mid-packet
        own_s = _declared_s(stream)
        declared_s = own_s or self.duration_s or 0
        ends = [last] if own_s else [last, *self._latest.values()]
        end_s = max((_end_s(p) for p in ends if p is not None), default=0.0)
        if (last is not None and last.is_corrupt) or end_s < declared_s - MAX_SHORTFALL_S:
            raise DecodeError(f"truncated: the {stream.type} ends at {end_s:.1f} s of {declared_s:.1f} s")

    def _shared(self, index: int) -> Iterator[av.Packet]:
        waiting, n_given = self._waiting[index], 0
        while waiting or self._backlog_bytes <= MAX_BACKLOG_BYTES:
            if waiting:
                self._backlog_bytes -= waiting[0].size + PACKET_OVERHEAD_BYTES
                n_given += 1
                yield waiting.popleft()
            elif (packet := next(self._demuxer, None)) is None:
                return
            elif packet.size:
                self._latest[packet.stream_index] = packet
                if (queue := self._waiting.get(packet.stream_index)) is not None:
                    queue.append(packet)
                    self._backlog_bytes += packet.size + PACKET_OVERHEAD_BYTES
        # The streams lie far apart in the file: this one goes on with a reader of its own.
        del self._waiting[index]
        yield from islice(self._alone(index), n_given, None)

    def _alone(self, index: int) -> Iterator[av.Packet]:
        for packet in self._open().demux():
            if packet.size:
                self._latest[-1 - packet.stream_index] = packet  # apart from the shared reader's
                if packet.stream_index == index:
                    yield packet


def check_limits(duration_s: float, n_pixels: int) -> None:
    if duration_s > MAX_DURATION_S:
        raise DecodeError(f"longer than the limit of {MAX_DURATION_S // 3600} hours")
    if n_pixels > MAX_PIXELS:
        raise DecodeError(f"frames larger than the limit of {MAX_PIXELS / 1e6:.1f} megapixels")


def _is_default(stream: Stream) -> bool:
    return bool(stream.disposition & Disposition.default)


def _declared_s(stream: Stream) -> float | None:
    return float(stream.duration * stream.time_base) if stream.duration and stream.time_base else None


def _end_s(packet: av.Packet) -> float:
    ticks = packet.pts if packet.pts is not None else packet.dts
    return float("inf") if ticks is None else float((ticks + (packet.duration or 0)) * packet.time_base)
