"""From real face crops to a labelled benchmark in LAV-DF's layout: each clip once as it is, once forged."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import polars as pl

from avforensics import storage
from avforensics.datasets import splits
from avforensics.datasets.folder import list_videos
from avforensics.datasets.manifest import SPLITS
from avforensics.errors import DecodeError, InputError
from avforensics.faces.framing import poses_of, read_face
from avforensics.faces.models import choose, detector_for
from avforensics.forge import autoencoder, piper
from avforensics.forge.editor import FaceEditor
from avforensics.media.clip import Box, Clip, View
from avforensics.media.decode import read_clip
from avforensics.media.edits import Edit, EditMix, apply_edits, draw_edits
from avforensics.media.encode import write_clip
from avforensics.media.mouths import MOUTH
from avforensics.timeline import to_seconds

METADATA = "metadata.min.json"
FAILURES = "failures.json"

# `map_fn(function, jobs)` gives one result a job, in any order. Both arguments can be pickled.
MapFn = Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]


@dataclass(frozen=True)
class ForgeSettings:
    edits: EditMix = EditMix()  # noqa: RUF009
    mouth: Box = MOUTH
    crf: int = 20
    preset: str = "veryfast"
    seed: int = 0
    # Models are left out of the `repr`, which names the generated clips' folder.
    face_model: str | None = field(default=None, repr=False)  # as the setting of that name
    vae: str = field(default=autoencoder.MODEL, repr=False)  # a name on the hub, or a folder
    voice: str = field(default=piper.VOICE, repr=False)  # a Piper voice's name, or its ONNX file

    def __post_init__(self) -> None:
        left, top, right, bottom = self.mouth
        if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
            raise InputError(f"mouth must be (left, top, right, bottom) within 0 to 1, not {self.mouth}")
        if not 0 <= self.crf <= 51:
            raise InputError(f"crf must be from 0 to 51, not {self.crf}")


@dataclass(frozen=True)
class Original:
    """A real clip to forge."""

    name: str
    speaker: str | None
    split: str
    load: Callable[[], Clip]
    donor: str | None = None  # the path of another clip of this speaker
    crop: Callable[[str], Clip] | None = None  # what reads the donor, if `load` crops a face
    is_drawn: bool = True  # its mouth is in the usual place, and no landmarks are sought


@dataclass(frozen=True)
class Outcome:
    records: list[dict[str, Any]]  # as in the metadata, by file name
    failures: dict[str, str]  # the cause, by the name of an input that was left out


def forge(
    real_dir: str,
    out_dir: str,
    settings: ForgeSettings | None = None,
    map_fn: MapFn = map,
    crop_faces: bool | Literal["align"] = False,
) -> Outcome:
    """Forge every video under `real_dir` into `out_dir`, which must be new or empty.

    `crop_faces` is for whole pictures. With `"align"` the crops are also turned upright.
    """
    real_dir, out_dir = storage.absolute(real_dir), storage.absolute(out_dir)
    inputs, outputs = (os.path.realpath(uri) if storage.is_local(uri) else uri for uri in (real_dir, out_dir))
    if storage.join(outputs, "").partition("?")[0].startswith(storage.join(inputs, "").partition("?")[0]):
        raise InputError(f"{out_dir} lies within the real clips; give a folder outside them")
    if storage.info(out_dir).is_file or storage.list_files(out_dir):
        raise InputError(f"{out_dir} is not empty; give a new folder")
    given = settings or ForgeSettings()
    settings = _with_models(given)
    crop = None
    if crop_faces == "align":
        crop = partial(read_face, faces="align", face_model=settings.face_model)
    elif crop_faces:
        crop = partial(read_face, faces="track", face_model=choose(given.face_model, aligns=False))
    return build(_originals(real_dir, settings.seed, crop), out_dir, settings, map_fn)


def _with_models(settings: ForgeSettings) -> ForgeSettings:
    """With names that mean the same on every worker. A missing model is refused before any clip."""
    face_model = choose(settings.face_model, aligns=True)
    detector_for(View(1, 1, faces="align", face_model=face_model))
    vae = storage.absolute(settings.vae) if os.path.isdir(settings.vae) else settings.vae
    voice = storage.absolute(settings.voice) if settings.voice.endswith(".onnx") else settings.voice
    if "vae" in settings.edits.video_methods:
        autoencoder.load(vae)
    if "piper" in settings.edits.audio_methods:
        piper.load(voice)
    return replace(settings, face_model=face_model, vae=vae, voice=voice)


def build(originals: list[Original], out_dir: str, settings: ForgeSettings, map_fn: MapFn = map) -> Outcome:
    """Write the twins of each original, and the metadata last: a folder that has it is complete."""
    rng = np.random.default_rng(settings.seed)
    numbers = rng.permutation(2 * len(originals)).reshape(-1, 2).tolist()  # a name says nothing
    jobs = list(zip(originals, numbers, rng.integers(2**62, size=len(originals)).tolist(), strict=True))
    outcomes = list(map_fn(partial(_write_twins, out_dir, settings), jobs))
    records = sorted((record for part in outcomes for record in part.records), key=lambda r: r["file"])
    failures = dict(sorted(failure for part in outcomes for failure in part.failures.items()))
    if not records:
        name, cause = next(iter(failures.items()))
        raise InputError(f"none of the {len(originals)} clips could be forged; {name}: {cause}")
    storage.write_bytes(storage.join(out_dir, FAILURES), json.dumps(failures, indent=1).encode())
    lines = ",\n".join(map(json.dumps, records))
    storage.write_bytes(storage.join(out_dir, METADATA), f"[\n{lines}\n]\n".encode())
    return Outcome(records, failures)


def _originals(real_dir: str, seed: int, crop: Callable[[str], Clip] | None) -> list[Original]:
    """A clip's first sub-folder is its speaker. Too few speakers to fill the splits are split by clip."""
    videos = list_videos(real_dir).with_columns(speaker=pl.col("id").str.extract("^([^/]+)/"))
    enough = videos.select(pl.coalesce("speaker", "id").n_unique()).item() >= len(SPLITS)
    unknown = pl.lit(None, pl.String)
    videos = videos.with_columns(identity="speaker" if enough else unknown, original=unknown, split=unknown)
    rows = splits.complete(videos, seed).select("id", "path", "speaker", "split").rows()
    groups = defaultdict(list)
    for name, path, speaker, split in rows:
        groups[speaker, split].append((name, path))
    originals = []
    for (speaker, split), clips in groups.items():
        for index, (name, path) in enumerate(clips):
            donor = clips[index - 1][1] if speaker is not None and len(clips) > 1 else None
            load = partial(crop or read_clip, path)
            originals.append(Original(name, speaker, split, load, donor, crop, is_drawn=False))
    return originals


def _write_twins(out_dir: str, settings: ForgeSettings, job: tuple[Original, list[int], int]) -> Outcome:
    original, numbers, seed = job
    try:
        real = original.load()
        edits = draw_edits(real, settings.edits, seed)
        donor = _donor(original, real)
        if not original.is_drawn and (edits[0].video or edits[0].operation == "insert"):
            real = _posed(real, settings.face_model)
            if donor and real.faces is not None:
                donor = posed if (posed := _posed(donor, settings.face_model)).faces is not None else None
        editor = FaceEditor(settings.mouth, settings.vae, settings.voice)
        forgery = apply_edits(real, edits, seed + 1, donor, editor)
    except InputError as error:
        return Outcome([], {original.name: str(error)})
    real_file, fake_file = (f"{original.split}/{number:06d}.mp4" for number in numbers)
    # In the order of their names, so that file times say nothing either.
    for file, clip in sorted({real_file: real, fake_file: forgery.clip}.items()):
        write_clip(storage.join(out_dir, file), clip, settings.crf, settings.preset)
    shared = {
        "split": original.split,
        "duration": float(to_seconds(real.n_frames)),
        "video_frames": real.n_frames,
        "audio_channels": int(real.has_audio),
        "audio_frames": len(real.audio) if real.has_audio else 0,
        "speaker": original.speaker,
        "source": original.name,
        "landmarks": real.faces is not None,
    }
    labels = _labels(real_file, None, [], None), _labels(fake_file, real_file, forgery.segments, edits[0])
    return Outcome([label | shared for label in labels], {})


def _posed(clip: Clip, face_model: str | None) -> Clip:
    """Unchanged if it shows no face, as with a drawing. Its record then says so."""
    try:
        return replace(clip, faces=poses_of(clip.frames, face_model))
    except DecodeError:
        return clip


def _labels(file: str, twin: str | None, segments: list[list[float]], edit: Edit | None) -> dict[str, Any]:
    return {
        "file": file,
        "n_fakes": len(segments),
        "fake_periods": segments,
        "original": twin,
        "modify_video": bool(edit and edit.video),
        "modify_audio": bool(edit and edit.audio),
        "audio_method": edit and edit.audio,
        "video_method": edit and edit.video,
        "operation": edit and edit.operation,
    }


def _donor(original: Original, real: Clip) -> Clip | None:
    try:
        if original.donor and original.crop:
            return original.crop(original.donor)
        return read_clip(original.donor, View(*real.frames.shape[1:3])) if original.donor else None
    except DecodeError:
        return None  # its own job lists it; this clip supplies its own material
