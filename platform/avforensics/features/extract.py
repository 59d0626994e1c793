"""From one video to its streams, in one pass, without the silence at its two ends."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch

from avforensics import storage
from avforensics.errors import DecodeError
from avforensics.faces.framing import framed_chunks
from avforensics.features.base import Encoder, Extractor
from avforensics.features.imported import Imported
from avforensics.media.clip import Clip, View
from avforensics.media.silence import sounding_span
from avforensics.timeline import SAMPLES_PER_FRAME

Extractors = Mapping[str, Extractor]  # by stream: `visual`, `audio` or both
CPU = torch.device("cpu")
NO_PICTURE = View(2, 2, grey=True)  # the pictures still set a clip's length
MAX_HELD_BYTES = 2 << 30  # of one video's pixels and samples; at the peak, they are held a few times over


@dataclass(frozen=True)
class Sample:
    streams: dict[str, np.ndarray]  # each [n_frames, ...]
    start_frame: int = 0  # the file's frame at which the streams begin

    @property
    def n_frames(self) -> int:
        return len(next(iter(self.streams.values())))


@lru_cache(maxsize=8)
def _encoder(extractor: Extractor, device: torch.device) -> Encoder:
    return extractor.load(device)


def view_for(extractors: Extractors) -> View:
    visual = extractors.get("visual")
    return NO_PICTURE if visual is None or isinstance(visual, Imported) else visual.view()


def decode(extractors: Extractors, path: str) -> Iterable[Clip]:
    """The chunks that `extract` needs: none if all is imported and there is no video."""
    if all(isinstance(extractor, Imported) for extractor in extractors.values()) and not storage.exists(path):
        return ()
    return framed_chunks(path, view_for(extractors))


@torch.inference_mode()
def extract(
    extractors: Extractors,
    chunks: Iterable[Clip],
    clip_id: str = "",
    device: torch.device = CPU,
    span: tuple[int, int] | None = None,
) -> Sample:
    """The streams of a clip that was decoded with `view_for(extractors)`. Raises `DecodeError`.

    They cover `span`, by default the frames between the leading and the trailing silence.
    """
    sounds: list[np.ndarray] = []

    def pictures() -> Iterator[np.ndarray]:
        n_bytes, keeps_pixels = 0, "visual" in extractors and not extractors["visual"].heavy
        for chunk in chunks:
            n_bytes += chunk.audio.nbytes + keeps_pixels * chunk.frames.nbytes
            if n_bytes > MAX_HELD_BYTES:
                raise DecodeError(f"too long to hold in {MAX_HELD_BYTES >> 30} GiB; `scan` takes any length")
            sounds.append(chunk.audio)
            yield chunk.frames

    whole: dict[str, np.ndarray] = {}
    frames = pictures()
    if "visual" in extractors and not isinstance(extractors["visual"], Imported):
        whole["visual"] = _encoder(extractors["visual"], device)(frames)
    for _ in frames:
        pass
    n_frames = sum(map(len, sounds)) // SAMPLES_PER_FRAME
    for name, extractor in extractors.items():
        if isinstance(extractor, Imported):
            whole[name] = extractor.read(clip_id, n_frames)
            n_frames = len(whole[name])
    audio = np.concatenate(sounds) if sounds else np.zeros(n_frames * SAMPLES_PER_FRAME, np.float32)
    sounds.clear()

    first, end = span or sounding_span(audio)
    streams = {name: values[first:end] for name, values in whole.items()}
    if "audio" in extractors and "audio" not in streams:
        # Cut before encoding, or an encoder's context would carry the silence into the frames that stay.
        sounding = audio[first * SAMPLES_PER_FRAME : end * SAMPLES_PER_FRAME]
        streams["audio"] = _encoder(extractors["audio"], device)(iter([sounding]))
    return Sample({name: as_stored(name, values, end - first) for name, values in streams.items()}, first)


def as_stored(name: str, values: np.ndarray, n_frames: int) -> np.ndarray:
    """Checked, and in half precision, so that fresh and stored features are the same numbers."""
    if len(values) != n_frames:
        raise ValueError(f"the {name} stream has {len(values)} rows for {n_frames} frames")
    if values.dtype.kind != "f":
        return values
    half = torch.from_numpy(np.ascontiguousarray(values)).half()
    if not half.isfinite().all():
        raise DecodeError(f"its {name} features are not finite in half precision")
    return half.numpy()
