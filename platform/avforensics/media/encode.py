"""`Clip`s to H.264 and AAC in MP4, and frames through a lossy codec and back."""

import io
import os
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter
from numpy.typing import NDArray

from avforensics import storage
from avforensics.media.clip import Clip, View
from avforensics.media.picture import Orientation, Viewer, as_frame
from avforensics.timeline import FPS, SAMPLE_RATE

AUDIO_BIT_RATE = 48_000


def write_clip(path: str | os.PathLike[str], clip: Clip, crf: int = 20, preset: str = "veryfast") -> None:
    """Write atomically. The same clip gives the same bytes, and decodes with its audio in place."""
    if clip.n_frames == 0:
        raise ValueError("a clip with no frames cannot be written")
    file = io.BytesIO()  # the muxer seeks, which a remote file does not allow
    with av.open(file, "w", format="mp4", container_options={"fflags": "+bitexact"}) as container:
        video = container.add_stream("libx264", FPS, {"crf": str(crf), "preset": preset})
        _set_up(video.codec_context, clip.frames)
        if clip.has_audio:
            audio = add_aac(container, AUDIO_BIT_RATE)
        frames = _yuv(video.codec_context, clip.frames)
        packets: list[av.Packet] = [packet for frame in frames for packet in video.encode(frame)]
        if clip.has_audio:
            packets += audio.encode(audio_frame(clip.audio)) + audio.encode(None)
        container.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * packet.time_base))
    storage.write_bytes(os.fspath(path), file.getvalue())


def add_aac(container: av.container.OutputContainer, bit_rate: int) -> av.AudioStream:
    stream = container.add_stream("aac", SAMPLE_RATE, {"aac_coder": "fast"}, layout="mono")
    stream.codec_context.bit_rate = bit_rate
    return stream


def audio_frame(audio: NDArray[np.float32], first_sample: int = 0) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(audio)[None], "fltp", "mono")
    frame.sample_rate, frame.time_base, frame.pts = SAMPLE_RATE, Fraction(1, SAMPLE_RATE), first_sample
    return frame


def recode(frames: NDArray[np.uint8], codec: str, options: dict[str, str]) -> NDArray[np.uint8]:
    """`[T, H, W, C]` after encoding with `codec` (libx264 or mjpeg) and decoding again."""
    encoder: Any = av.CodecContext.create(codec, "w")
    encoder.options = options
    _set_up(encoder, frames)
    decoder: Any = av.CodecContext.create(encoder.codec.canonical_name, "r")
    decoder.thread_count = 1
    _, height, width, channels = frames.shape
    viewer = Viewer(View(height, width, grey=channels == 1), Orientation())
    packets = [packet for frame in _yuv(encoder, frames) for packet in encoder.encode(frame)]
    decoded = (frame for packet in [*packets, None] for frame in decoder.decode(packet))
    result = np.empty_like(frames)
    for pixels, frame in zip(result, decoded, strict=True):
        pixels[:] = viewer(frame)
    return result


def _set_up(encoder: Any, frames: NDArray[np.uint8]) -> None:
    encoder.height, encoder.width = frames.shape[1:3]
    odd = encoder.height % 2 or encoder.width % 2  # which 4:2:0 cannot hold
    encoder.pix_fmt = "yuv444p" if odd else "yuv420p"
    encoder.color_range = ColorRange.JPEG if encoder.name == "mjpeg" else ColorRange.MPEG
    encoder.time_base, encoder.framerate = Fraction(1, FPS), Fraction(FPS)
    # x264's output depends on its thread count, and its fastest routines read uninitialised memory.
    encoder.thread_count = 1
    if encoder.name == "libx264":
        encoder.options = encoder.options | {"x264-params": "cpu-independent=1"}


def _yuv(encoder: Any, frames: NDArray[np.uint8]) -> Iterator[av.VideoFrame | None]:
    """The frames as the encoder takes them, then the None that flushes it."""
    reformatter, pix_fmt, color_range = VideoReformatter(), encoder.pix_fmt, encoder.color_range
    for index, pixels in enumerate(frames):
        frame = reformatter.reformat(as_frame(pixels), format=pix_fmt, dst_color_range=color_range, threads=1)
        frame.pts = index
        yield frame
    yield None
