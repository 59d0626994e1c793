"""What `scan` needs of a run beyond its weights: how real footage scores, and what it is like."""

import json
from dataclasses import asdict, dataclass
from itertools import islice

import numpy as np
import polars as pl
from pydantic import ConfigDict, TypeAdapter

from avforensics import formats, storage
from avforensics.errors import DecodeError, InputError
from avforensics.faces.framing import excerpts, framed_chunks, glance
from avforensics.faces.geometry import STANDARD, Face
from avforensics.faces.models import detector_for
from avforensics.features.extract import Extractors, view_for
from avforensics.features.imported import Imported
from avforensics.media.clip import View
from avforensics.media.decode import open_video
from avforensics.scanning import alarms, familiarity
from avforensics.threads import ahead, sharing_cores, usable_threads
from avforensics.timeline import to_seconds

FORMAT = 1
FILE = "calibration.json"
WINDOW_FRAMES = (50, 250)  # the least and the most
MAX_NULL_CLIPS, MAX_REFERENCE_CLIPS, MAX_FRAMING_CLIPS = 5000, 240, 24
MIN_HEADROOM = 2.0  # of the ceiling, over the highest real clip
MIN_CLIPS = alarms.clips_needed(alarms.FALSE_ALARMS)


class UncalibratedError(InputError):
    """A run cannot support a verdict; the message says why."""


@dataclass(frozen=True)
class Calibration:
    __pydantic_config__ = ConfigDict(allow_inf_nan=False)

    window_frames: int  # a typical validation clip's length: models normalise over what they are shown
    framing: Face  # where the face lies in the crops that the model saw
    null: list[float]  # the evidence in one window of each real validation clip
    ceiling: float  # the most evidence that the model gives, to a forgery
    new_speakers: bool  # whether those clips are all of speakers outside the train split
    ranges: dict[str, tuple[float, float]]  # see `familiarity`


def save(folder: str, extractors: Extractors, manifest: pl.DataFrame, predictions: pl.DataFrame) -> None:
    """Calibrate on the dev split, or record why that cannot be done. The test split is never read."""
    try:
        content = asdict(fit(extractors, manifest, predictions))
    except UncalibratedError as error:
        content = {"unavailable": str(error)}
    storage.write_bytes(storage.join(folder, FILE), json.dumps({"format": FORMAT, **content}).encode())


def load(folder: str) -> Calibration:
    uri = storage.join(folder, FILE)
    if not storage.exists(uri):
        raise UncalibratedError(f"the run has no {FILE}; repeat its train command to add one")
    with formats.opened(uri, FORMAT) as content:
        if "unavailable" in content:
            raise UncalibratedError(str(content["unavailable"]))
        found = TypeAdapter(Calibration).validate_python(content)
        if found.ranges.keys() != familiarity.LIMITS.keys() or found.window_frames < WINDOW_FRAMES[0]:
            raise ValueError("wrong traits or window")
        if found.ceiling <= max(found.null):
            raise ValueError("real clips above the ceiling")
    return found


def fit(extractors: Extractors, manifest: pl.DataFrame, predictions: pl.DataFrame) -> Calibration:
    if any(isinstance(extractor, Imported) for extractor in extractors.values()):
        raise UncalibratedError("the run reads imported features, which a new video does not have")
    known = manifest.filter(pl.col("split").is_in(["train", "dev"])).select(
        "id", "path", "split", "label", "identity"
    )
    dev = known.filter(split="dev").join(
        predictions.filter(pl.col("error").is_null()), "id", maintain_order="left"
    )
    real = dev.filter(label=0)
    if len(real) < alarms.MIN_NULL_CLIPS:
        raise UncalibratedError(
            f"the run's dev split has {len(real)} real clips, and a false-alarm rate of "
            f"{alarms.FALSE_ALARMS:.0%} needs {MIN_CLIPS}"
        )
    # A scanned video shows a stranger, and strangers score higher than the speakers that a model has learnt.
    strangers = real.drop_nulls("identity").join(known.filter(split="train"), "identity", "anti")
    new_speakers = len(strangers) >= MIN_CLIPS
    window = int(np.clip(np.median(dev["frame_scores"].list.len().to_numpy()), *WINDOW_FRAMES))
    null = [_evidence(row, window) for row in _spread(strangers if new_speakers else real, MAX_NULL_CLIPS)]

    forged = [_evidence(row, window) for row in _spread(dev.filter(label=1), MAX_NULL_CLIPS)]
    most = max(forged) if len(forged) >= MIN_CLIPS else float(alarms.log_odds(1))
    ceiling = max(most, max(null) + MIN_HEADROOM)

    view, paths = view_for(extractors), [row["path"] for row in _spread(known, MAX_REFERENCE_CLIPS)]
    with sharing_cores(n_threads := usable_threads()):
        measured = list(filter(None, ahead(lambda path: _traits(path, view, window), paths, n_threads)))
    if len(measured) < MIN_CLIPS:
        raise UncalibratedError(f"only {len(measured)} of the run's clips could be read and hold speech")
    columns = {name: [clip[name] for clip in measured] for name in measured[0]}
    columns[familiarity.UNEASE] = [
        familiarity.unease(np.array(row["frame_scores"][:window])) for row in _spread(dev, MAX_NULL_CLIPS)
    ]
    ranges = {name: familiarity.range_of(values) for name, values in columns.items()}
    return Calibration(window, _framing(paths, view), sorted(null), ceiling, new_speakers, ranges)


def _spread(clips: pl.DataFrame, n_clips: int) -> list[dict]:
    """At most so many rows, with each speaker in turn, so that a frequent one does not fill them."""
    turn = (
        pl.when(pl.col("identity").is_not_null()).then(pl.int_range(pl.len()).over("identity")).otherwise(0)
    )
    shuffled = clips.sort("id").sample(fraction=1, shuffle=True, seed=0)
    return shuffled.sort(turn, maintain_order=True).head(n_clips).to_dicts()


def _evidence(row: dict, window: int) -> float:
    segments = np.array(row["segments"]).reshape(-1, 3)
    within = segments[:, 1] < to_seconds(row["start_frame"] + window)
    return alarms.evidence(segments[within, 0], np.array(row["frame_scores"][:window]))


def _traits(path: str, view: View, window: int) -> familiarity.Traits | None:
    try:
        return familiarity.measure(next(excerpts(framed_chunks(path, view), [(0, window)])))
    except DecodeError:
        return None


def _framing(paths: list[str], view: View) -> Face:
    if view.faces != "fixed":
        return STANDARD
    faces = []
    for path in islice(paths, MAX_FRAMING_CLIPS):
        try:
            with open_video(path) as video:
                face, height, width = glance(video, detector_for(view)), video.height, video.width
        except DecodeError:
            continue
        if face and height != width:
            raise UncalibratedError("the run was trained on whole pictures; train it with faces=track")
        faces += [face.times(1 / height)] if face else []
    return Face(*np.median(faces, 0).tolist()) if faces else STANDARD
