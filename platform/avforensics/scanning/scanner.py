"""`scan`: one video and one run to a `Scan` and its files. A mistake is refused before torch is loaded."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from avforensics import storage
from avforensics.errors import DecodeError, InputError
from avforensics.media.container import probe
from avforensics.report import scan as report
from avforensics.run_folder import describe
from avforensics.scanning import alarms
from avforensics.scanning.result import Scan

if TYPE_CHECKING:
    from avforensics.run import Run

Path = str | os.PathLike[str]


def scan(
    video: Path,
    model: "Path | Run",
    output: Path | None = None,
    *,
    false_alarms: float = alarms.FALSE_ALARMS,
    face_model: str | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> Scan:
    """Judge a video of any length and framing with a run, given as its folder or already loaded.

    With `output`, that folder gets `scan.json`, `segments.vtt` and `report.html`. `face_model` names a YuNet
    ONNX file to find faces with, and `progress` hears the share that is done. Raises `InputError`, with the
    cause, for anything that cannot be used.
    """
    alarms.check_rate(false_alarms)
    path, folder = storage.absolute(video), None if output is None else storage.absolute(output)
    try:
        path.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{os.fspath(video)}: the name is not UTF-8; rename the file") from error
    try:
        probe(path)
        if folder:
            report.check_output(folder, path)
        if isinstance(model, str | os.PathLike):
            describe(storage.absolute(model))

        from avforensics.run import Run
        from avforensics.scanning.passes import examine

        run = model if isinstance(model, Run) else Run(model)
        result, preview = examine(path, run, false_alarms, face_model, progress, with_preview=bool(folder))
    except DecodeError as error:
        raise DecodeError(f"{os.fspath(video)}: {error}") from error
    if folder:
        report.write(result, preview, folder)
    return result
