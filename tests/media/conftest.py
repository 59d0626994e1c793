from fractions import Fraction

import av
import numpy as np
import pytest

from avforensics.media.synthetic import talking_head


@pytest.fixture(scope="session")
def head():
    """Read-only, so that any test fails if the product writes into its input."""
    clip = talking_head(0, 0)
    clip.frames.flags.writeable = clip.audio.flags.writeable = False
    return clip


@pytest.fixture
def record(tmp_path):
    """Writes a file whose frames show their own number as 16 stripes, and whose audio holds clicks."""

    def write(
        name="a.mp4",
        fps=25,
        seconds=2,
        times=None,
        audio_s=(0, 2),
        clicks=(0.5, 1.5),
        gap_s=None,
        rate=16_000,
        layout="mono",
        codecs=("libx264", "aac"),
        pix_fmt="yuv420p",
        pictures=None,
        prepare=lambda stream: None,
        audio_last=False,
        options=None,
    ):
        tick = 1 / Fraction(fps) if times is None else Fraction(1, 1000)
        ticks = range(round(seconds * fps)) if times is None else [round(t * 1000) for t in times]
        if pictures is None:
            bits = (np.arange(len(ticks))[:, None] >> np.arange(16)) & 1
            pictures = np.broadcast_to(255 * bits.repeat(4, 1)[:, None, :, None], (len(ticks), 32, 64, 3))
        path = tmp_path / name
        with av.open(f"file:{path}", "w", container_options=options or {}) as container:
            video = container.add_stream(codecs[0], Fraction(fps), time_base=tick, pix_fmt=pix_fmt)
            video.codec_context.height, video.codec_context.width = pictures.shape[1:3]
            video.codec_context.thread_count = 1
            prepare(video)
            audio = container.add_stream(codecs[1], rate, layout=layout) if audio_s else None
            packets = []
            for pts, pixels in zip(ticks, pictures, strict=True):
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels, np.uint8), "rgb24")
                frame.pts, frame.time_base = pts, tick
                packets += video.encode(frame.reformat(format=pix_fmt, threads=1))
            packets += video.encode(None)
            if audio:
                first, end = (round(edge * rate) for edge in audio_s)
                now = np.arange(first, end) / rate
                wave = sum((0.5 * np.exp(-(((now - t) / 3e-4) ** 2)) for t in clicks), 0 * now)
                frame = av.AudioFrame.from_ndarray(
                    np.tile(np.float32(wave), (audio.codec_context.channels, 1)), "fltp", layout
                )
                frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), first
                sound = audio.encode(frame) + audio.encode(None)
                packets += [p for p in sound if not (gap_s and gap_s[0] < p.pts * p.time_base < gap_s[1])]
            container.mux(packets if audio_last else sorted(packets, key=lambda p: p.dts * p.time_base))
        return str(path)

    return write
