"""A small copy of any video that browsers play, on the same clock as the scan."""

import io
import math
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from fractions import Fraction

import av
from av.video.reformatter import VideoReformatter

from avforensics.media.clip import View
from avforensics.media.decode import iter_chunks, probe
from avforensics.media.picture import as_frame
from avforensics.media.tracks import upright_size
from avforensics.timeline import FPS, SAMPLE_RATE, SAMPLES_PER_FRAME, to_frames

# A long video gets smaller pictures and then fewer, so that their cost and size have a bound.
TOTAL_PIXELS, FRAME_PIXELS = 1e9, (320 * 180, 854 * 480)
AUDIO_BIT_RATE = 32_000
CHUNK_FRAMES = 25


@contextmanager
def previewing(path: str) -> Iterator[Future[bytes]]:
    """An H.264 and AAC file, made on another thread, which stops when the block ends."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(_encode, path, stop)
        finally:
            stop.set()


def _encode(path: str, stop: threading.Event) -> bytes:
    declared, size = probe(path), upright_size(path)
    n_frames = max(int(to_frames(declared.duration_s or 0)), 1)
    pixels = min(max(TOTAL_PIXELS / n_frames, FRAME_PIXELS[0]), FRAME_PIXELS[1], math.prod(size))
    every = max(round(n_frames * pixels / TOTAL_PIXELS), 1)
    height, width = (max(round(side * math.sqrt(pixels / math.prod(size)) / 2), 1) * 2 for side in size)

    file, reformatter, position = io.BytesIO(), VideoReformatter(), 0
    with av.open(file, "w", format="mp4") as container:
        video = container.add_stream("libx264", FPS, {"crf": "27", "preset": "superfast", "g": "50"})
        video.height, video.width, video.pix_fmt, video.codec_context.thread_count = (
            height,
            width,
            "yuv420p",
            1,
        )
        audio = None
        if declared.audio_codec:
            audio = container.add_stream("aac", SAMPLE_RATE, {"aac_coder": "fast"}, layout="mono")
            audio.codec_context.bit_rate = AUDIO_BIT_RATE
        for chunk in iter_chunks(path, View(height, width), CHUNK_FRAMES):
            if stop.is_set():
                raise CancelledError
            for index in range(-position % every, chunk.n_frames, every):
                frame = reformatter.reformat(as_frame(chunk.frames[index]), format="yuv420p", threads=1)
                frame.pts = position + index
                container.mux(video.encode(frame))
            if audio:
                samples = av.AudioFrame.from_ndarray(chunk.audio[None], "fltp", "mono")
                samples.sample_rate, samples.time_base = SAMPLE_RATE, Fraction(1, SAMPLE_RATE)
                samples.pts = position * SAMPLES_PER_FRAME
                container.mux(audio.encode(samples))
            position += chunk.n_frames
        container.mux([*video.encode(None), *(audio.encode(None) if audio else ())])
    return file.getvalue()
