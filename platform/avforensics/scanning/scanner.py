"""`scan`: one video and one run to a `Scan`. Faces are followed in one pass, and judged in a second."""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial

from avforensics import calibration, storage
from avforensics.calibration import Calibration, UncalibratedError
from avforensics.errors import DecodeError, InputError
from avforensics.features.extract import NO_PICTURE, view_for
from avforensics.media.decode import iter_chunks, probe
from avforensics.media.faces import Detector, detector
from avforensics.media.framing import boxes_for, cropped_chunks, excerpts
from avforensics.media.tracks import follow
from avforensics.report import scan as report
from avforensics.report.scan_preview import previewing
from avforensics.run import Run
from avforensics.run_folder import weights_file
from avforensics.scanning import alarms, judge
from avforensics.scanning.plan import Gap, plan
from avforensics.scanning.result import ModelIdentity, Scan
from avforensics.timeline import to_frames, to_seconds

Path = str | os.PathLike[str]
Progress = Callable[[float], None]  # hears the share that is done


def scan(
    video: Path,
    model: Path | Run,
    output: Path | None = None,
    *,
    false_alarms: float = alarms.FALSE_ALARMS,
    face_model: str | None = None,
    progress: Progress = lambda share: None,
) -> Scan:
    """Judge a video of any length and framing with a run, given as its folder or already loaded.

    With `output`, that folder gets `scan.json`, `segments.vtt` and `report.html`. `face_model` names a YuNet
    ONNX file to find faces with. Raises `InputError`, with the cause, for anything that cannot be used.
    """
    path, folder = storage.absolute(video), None if output is None else storage.absolute(output)
    try:
        path.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{os.fspath(video)}: the name is not UTF-8; rename the file") from error
    try:
        probe(path)
        if folder:
            report.check_output(folder, path)
        run = model if isinstance(model, Run) else Run(os.fspath(model))
        finder = detector(face_model or run.config.get("face_model"))
        with previewing(path) if folder else nullcontext() as preview:
            result = _scan(path, run, finder, false_alarms, progress)
            if folder and preview:
                report.write(result, preview.result(), folder)
    except DecodeError as error:
        raise DecodeError(f"{os.fspath(video)}: {error}") from error
    return result


def _scan(path: str, run: Run, finder: Detector, false_alarms: float, progress: Progress) -> Scan:
    readings: list[judge.Reading] = []
    known: Calibration | None
    try:
        known = calibration.load(run.folder)
    except UncalibratedError as error:
        known, n_frames = None, _count_frames(path)
        gaps = [Gap(0, n_frames, "uncalibrated", str(error))]
    else:
        alarms.one_window(known.null, false_alarms)  # refuse a bad rate before the long part
        if probe(path).audio_codec is None:
            n_frames = _count_frames(path)
            gaps = [Gap(0, n_frames, "no_audio", "the file has no audio")]
        else:
            readings, gaps, n_frames = _read(path, run, known, finder, progress)
    identity = ModelIdentity(
        run.description["identity"],
        run.config["method"]["_target_"],
        _sha256(weights_file(run.folder, stage.name) for stage in run.stages),
        run.description["generated_data"],
    )
    found = judge.conclude(readings, gaps, n_frames, known, false_alarms)
    return Scan(
        os.path.basename(path), _sha256([path]), float(to_seconds(n_frames)), identity, false_alarms, **found
    )


def _read(
    path: str, run: Run, known: Calibration, finder: Detector, progress: Progress
) -> tuple[list[judge.Reading], list[Gap], int]:
    n_declared = max(int(to_frames(probe(path).duration_s or 0)), 1)
    footage = follow(path, finder, lambda n_frames: progress(min(n_frames / n_declared, 1) / 2))
    planned = plan(footage, known.framing, known.window_frames, run.description["generated_data"])
    view = view_for(run.extractors)
    chunks = cropped_chunks(path, view, footage, boxes_for(planned.faces, view, known.framing))
    readings, gaps = [], list(planned.gaps)
    for window, clip in zip(
        planned.windows, excerpts(chunks, [w.seen for w in planned.windows]), strict=True
    ):
        if reading := judge.read(run, window, clip):
            readings.append(reading)
        elif window.has_face:
            gaps.append(Gap(*window.own, "no_speech", judge.NO_SPEECH))
        else:
            gaps.append(Gap(*window.own, *judge.CAUSES[judge.NO_FACE]))
        progress((1 + window.own[1] / footage.n_frames) / 2)
    readings, strange = judge.familiar(readings, known)
    return readings, gaps + strange, footage.n_frames


def _count_frames(path: str) -> int:
    return sum(chunk.n_frames for chunk in iter_chunks(path, NO_PICTURE))


def _sha256(uris: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for uri in uris:
        with storage.open_input(uri) as file:
            for block in iter(partial(file.read, 1 << 20), b""):
                digest.update(block)
    return digest.hexdigest()
