"""The training clips' true segments as teacher streams. They exist only for a method that names them."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from avforensics import storage
from avforensics.errors import InputError
from avforensics.features.clips import Clips
from avforensics.features.store import Entry, Store
from avforensics.keys import digest
from avforensics.methods.base import TRUE_STREAMS, TRUTH, Stage
from avforensics.sources import code_key
from avforensics.timeline import to_fractional_frames
from avforensics.training.stages import PART_CLIPS


def _reach(clip: dict) -> np.ndarray:
    """`[T, 2]` in the form of `frames.reach_of_runs`. Boundaries keep their fractions of a frame."""
    n_frames = clip["n_frames"]
    reach, centres = np.zeros((n_frames, 2), np.float32), np.arange(n_frames) + 0.5
    spans = to_fractional_frames(clip["segments"] or []).reshape(-1, 2) - clip["start_frame"]
    for start, end in spans.clip(0, n_frames):
        inside = (centres >= start) & (centres < end)
        reach[inside] = np.stack([centres - start, end - centres], 1)[inside]
    return reach


def _forged_streams(clip: dict) -> np.ndarray:
    edited = [clip["modality"] in (stream, "both") for stream in ("video", "audio")]
    return np.outer(_reach(clip).any(1), edited).astype(np.uint8)


MAKERS: dict[str, Callable[[dict], np.ndarray]] = {TRUTH: _reach, TRUE_STREAMS: _forged_streams}


def wanted_by(stages: Sequence[Stage]) -> tuple[tuple[str, ...], bool]:
    """The true streams that the stages name, and whether they accept forged clips with no segments."""
    names = tuple(name for name in MAKERS if any(name in stage.teachers() for stage in stages))
    return names, all(stage.partial_truth for stage in stages if TRUTH in stage.teachers())


def add(clips: Clips, manifest: pl.DataFrame, cache: str, names: Sequence[str], partial: bool) -> Clips:
    train = clips.table.filter(split="train").join(
        manifest.select("id", "segments", "modality"), "id", maintain_order="left"
    )
    bare = train.filter((pl.col("label") == 1) & (pl.col("segments").list.len().fill_null(0) == 0))
    if len(bare) and not partial:
        raise InputError(f"this method needs true segments, and {bare['id'][0]} is forged but has none")
    train = train.select("key", "start_frame", "n_frames", "segments", "modality")
    key = digest(code_key(__name__) + train.write_ndjson())
    for name in names:
        store = Store(storage.join(cache, "features", f"{name}-{key}"))
        for block in train.join(store.index(), "key", "anti").iter_slices(PART_CLIPS):
            store.write([Entry(c["key"], MAKERS[name](c), c["start_frame"]) for c in block.to_dicts()])
        clips = clips.with_stream(name, store)
    return clips
