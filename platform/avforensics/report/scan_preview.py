"""A small copy of any video that browsers play, on the same clock as the scan."""

import io
import math
from collections.abc import Iterator
from fractions import Fraction

import av

from avforensics.media.clip import Clip, View
from avforensics.media.decode import Stored, Video
from avforensics.media.encode import add_aac, audio_frame
from avforensics.media.picture import Viewer
from avforensics.threads import usable_threads
from avforensics.timeline import FPS, to_frames

# A long video gets smaller pictures and then fewer, so that their cost and size have a bound.
TOTAL_PIXELS, FRAME_PIXELS = 1e9, (320 * 180, 640 * 360)
AUDIO_BIT_RATE = 32_000


class _ForEncoder(Viewer):
    def _conversion(self, size: str) -> dict[str, str]:
        return {"scale": f"{size}:flags=area:out_range=limited:out_color_matrix=bt601", "format": "yuv420p"}


class Preview:
    """An H.264 and AAC file of a video that someone else reads, and whose chunks they pass to `add_sound`."""

    def __init__(self, video: Video) -> None:
        n_frames, size = max(int(to_frames(video.source.duration_s or 0)), 1), (video.height, video.width)
        pixels = min(max(TOTAL_PIXELS / n_frames, FRAME_PIXELS[0]), FRAME_PIXELS[1], math.prod(size))
        height, width = (max(round(side * math.sqrt(pixels / math.prod(size)) / 2), 1) * 2 for side in size)
        self._every = max(round(n_frames * pixels / TOTAL_PIXELS), 1)
        self._viewer = _ForEncoder(View(height, width), video.orientation)
        self._file, self._n_samples = io.BytesIO(), 0
        self._container = av.open(self._file, "w", format="mp4")
        self._video = self._container.add_stream(
            "libx264", FPS, {"crf": "27", "preset": "superfast", "g": "50"}
        )
        encoder = self._video.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = height, width, "yuv420p"
        # With threads of its own, the encoder works beside the reader.
        encoder.thread_type, encoder.thread_count = "FRAME", usable_threads()
        self._audio = add_aac(self._container, AUDIO_BIT_RATE) if video.source.audio else None
        video.frames = self._passing(video.frames)

    def _passing(self, frames: Iterator[Stored]) -> Iterator[Stored]:
        position = 0
        for frame, count in frames:
            for index in range(position + -position % self._every, position + count, self._every):
                small = self._viewer.filtered(frame)
                small.pts, small.duration, small.time_base = index, self._every, Fraction(1, FPS)
                small.pict_type = av.video.frame.PictureType.NONE  # or the source's would be forced
                self._container.mux(self._video.encode(small))
            position += count
            yield frame, count

    def add_sound(self, chunk: Clip) -> None:
        if self._audio:
            self._container.mux(self._audio.encode(audio_frame(chunk.audio, self._n_samples)))
            self._n_samples += len(chunk.audio)

    def finish(self) -> bytes:
        self._container.mux([*self._video.encode(None), *(self._audio.encode(None) if self._audio else ())])
        self._container.close()
        return self._file.getvalue()
