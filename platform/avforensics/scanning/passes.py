"""A scan's two passes over the video: faces are followed in the first, and judged in the second."""

import hashlib
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from avforensics import calibration, storage
from avforensics.calibration import Calibration, UncalibratedError
from avforensics.faces.detectors import Detector
from avforensics.faces.framing import excerpts, face_chunks
from avforensics.faces.models import detector_for
from avforensics.faces.tracks import Footage, follow
from avforensics.features.extract import NO_PICTURE, view_for
from avforensics.media.clip import Clip
from avforensics.media.decode import Video, open_video
from avforensics.report.scan_preview import Preview
from avforensics.run import Run
from avforensics.run_folder import weights_file
from avforensics.scanning import alarms, judge
from avforensics.scanning.plan import Gap, plan
from avforensics.scanning.result import ModelIdentity, Reason, Scan
from avforensics.threads import ahead, sharing_cores, usable_threads
from avforensics.timeline import to_frames, to_seconds

Progress = Callable[[float], None]
FIRST_PASS_SHARE = 0.6  # of the time


def examine(
    path: str, run: Run, false_alarms: float, face_model: str | None, progress: Progress, with_preview: bool
) -> tuple[Scan, bytes]:
    """The result, and a copy of the video for the report if one is wanted."""
    view, n_threads = view_for(run.extractors), usable_threads()
    finder = detector_for(replace(view, face_model=face_model or view.face_model))
    known, obstacle = _calibration(run, false_alarms)
    with sharing_cores(run.n_threads):
        with open_video(path, n_threads) as video:
            if not (obstacle or video.source.audio):
                obstacle = "no_audio", "the file has no audio"
            preview = Preview(video) if with_preview else None
            footage = _survey(video, None if obstacle else finder, preview, progress)
        copy = preview.finish() if preview else b""
        if obstacle:
            readings, gaps = list[judge.Reading](), [Gap(0, footage.n_frames, *obstacle)]
        else:
            assert known is not None
            with open_video(path, n_threads) as video:
                readings, gaps = _read(video, footage, run, known, progress)
    identity = ModelIdentity(
        run.description["identity"],
        run.config["method"]["_target_"],
        _sha256(weights_file(run.folder, stage.name) for stage in run.stages),
        run.description["generated_data"],
    )
    found = judge.conclude(readings, gaps, footage.n_frames, known, false_alarms)
    duration_s = float(to_seconds(footage.n_frames))
    found["face_detector"] = finder.name
    return Scan(os.path.basename(path), _sha256([path]), duration_s, identity, false_alarms, **found), copy


def _calibration(run: Run, false_alarms: float) -> tuple[Calibration | None, tuple[Reason, str] | None]:
    """The run's calibration, or else why it has none."""
    try:
        known = calibration.load(run.folder)
    except UncalibratedError as error:
        return None, ("uncalibrated", str(error))
    cause = alarms.obstacle(known.null, false_alarms)
    return (None, ("uncalibrated", cause)) if cause else (known, None)


def _survey(video: Video, finder: Detector | None, preview: Preview | None, progress: Progress) -> Footage:
    """With no `finder`, it only counts the frames."""
    n_declared, n_frames = max(int(to_frames(video.source.duration_s or 0)), 1), 0

    def passed(chunk: Clip) -> None:
        nonlocal n_frames
        n_frames += chunk.n_frames
        if preview:
            preview.add_sound(chunk)
        progress(FIRST_PASS_SHARE * min(n_frames / n_declared, 1))

    if finder:
        return follow(video, finder, passed)
    for chunk in video.chunks(video.viewed(NO_PICTURE)):
        passed(chunk)
    return Footage(video.height, video.width, n_frames, [], [0, n_frames])


def _read(
    video: Video, footage: Footage, run: Run, known: Calibration, progress: Progress
) -> tuple[list[judge.Reading], list[Gap]]:
    planned = plan(footage, known.framing, known.window_frames, run.description["generated_data"])
    view, windows = view_for(run.extractors), planned.windows
    chunks = face_chunks(video, view, footage, planned.faces, known.framing)
    clips = zip(windows, excerpts(chunks, [window.seen for window in windows]), strict=True)
    n_threads = max(run.n_threads // 2, 1)  # the other cores decode
    readings, gaps = [], list(planned.gaps)
    for window, reading in zip(
        windows,
        ahead(lambda pair: judge.read(run, *pair, planned.disturbance), clips, n_threads),
        strict=True,
    ):
        if reading:
            readings.append(reading)
        else:
            gaps.append(window.left_open("no_speech", judge.NO_SPEECH))
        progress(FIRST_PASS_SHARE + (1 - FIRST_PASS_SHARE) * window.own[1] / footage.n_frames)
    readings, strange = judge.familiar(readings, known)
    return readings, gaps + strange


def _sha256(uris: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for uri in uris:
        with storage.open_input(uri) as file:
            for block in iter(partial(file.read, 1 << 20), b""):
                digest.update(block)
    return digest.hexdigest()
