"""Noticing times that are not in seconds. They would match nothing, and give an mAP of 0 with no word."""

import numpy as np
import polars as pl

from avforensics.errors import InputError
from avforensics.timeline import FRAME_S

# A segment may pass its clip's end by a little. Frames are at least 24 times too large.
PAST_THE_END = 4
APART = 8  # where no length is known: by how much two files' times must differ in both place and length


def check_truth(ids: pl.Series, segments: pl.Series, n_frames: pl.Series) -> None:
    """Refuse if most forged clips of a known length have a segment that ends far beyond it."""
    _check_ends(ids, _last_end(segments), n_frames, "true segments")


def check_proposals(clips: pl.DataFrame) -> None:
    """Likewise for each forged clip's most confident proposal. Weak ones may lie in a model's padding."""
    if "declared_frames" in clips.columns:
        clips = clips.filter(pl.col("segments").list.len() > 0, pl.col("declared_frames") > 0)
        _check_ends(
            clips["id"], _best(clips["proposals"]).arr.last(), clips["declared_frames"], "predictions"
        )


def compare(clips: pl.DataFrame) -> None:
    """For clips of unknown length: refuse if the `proposals` and the `segments` are on two scales."""
    clips = clips.filter(pl.col("declared_frames").is_null(), pl.col("segments").list.len() > 0)
    best, true = _best(clips["proposals"]), clips["segments"].list.first()
    times = pl.DataFrame(
        {
            "start": best.arr.get(1),
            "end": best.arr.get(2),
            "last_end": _last_end(clips["proposals"]),
            "true_start": true.arr.first(),
            "true_end": true.arr.last(),
        }
    ).filter(pl.col("end") > pl.col("start"), pl.col("true_end") > pl.col("true_start"))
    if times.is_empty():
        return
    start, end, last_end, true_start, true_end = times.cast(pl.Float64).to_numpy().T
    longer = np.median((end - start) / (true_end - true_start))
    # A poor model may call the whole clip forged, or only its first moment. But not in whole numbers.
    is_late = np.median(start) > APART * np.median(true_start) or _is_whole(start, end)
    if is_late and min(later := np.median(end / true_end), longer) > APART:
        raise _refusal("predictions", f"are about {later:,.0f} times the true times", later)
    if _is_whole(true_start, true_end) and min(later := np.median(true_end / last_end), 1 / longer) > APART:
        raise _refusal("true segments", f"are about {later:,.0f} times the predicted times", later)


def _check_ends(ids: pl.Series, ends: pl.Series, n_frames: pl.Series, what: str) -> None:
    table = pl.DataFrame({"id": ids, "end": ends, "duration_s": n_frames * FRAME_S})
    table = table.filter(pl.col("end") > 0, pl.col("duration_s") > 0)
    table = table.with_columns(ratio=pl.col("end") / pl.col("duration_s"))
    if 2 * len(late := table.filter(pl.col("ratio") > PAST_THE_END)) > len(table):
        name, end, duration_s, ratio = late.sort("ratio").row(len(late) // 2)
        raise _refusal(what, f"end far past their clips ({name}: at {end:g}, of {duration_s:.1f} s)", ratio)


def _refusal(what: str, evidence: str, ratio: float) -> InputError:
    unit = "frames" if ratio < 70 else "milliseconds" if ratio < 2000 else "samples"
    return InputError(f"the {what} {evidence}: they look like {unit}, and must be in seconds")


def _last_end(segments: pl.Series) -> pl.Series:
    return segments.list.eval(pl.element().arr.last()).list.max()


def _best(proposals: pl.Series) -> pl.Series:
    return proposals.list.get(proposals.list.eval(pl.element().arr.first()).list.arg_max(), null_on_oob=True)


def _is_whole(*times: np.ndarray) -> bool:
    return not (np.concatenate(times) % 1).any()
