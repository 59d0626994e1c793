"""`scan`: one video and one run to a `Scan` and its files. A mistake is refused before torch is loaded."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
    check(video, model, output, false_alarms)

    from avforensics.run import Run
    from avforensics.scanning.passes import examine

    run, path = model if isinstance(model, Run) else Run(model), storage.absolute(video)
    with _naming(video):
        result, preview = examine(path, run, false_alarms, face_model, progress, output is not None)
    if output is not None:
        report.write(result, preview, storage.absolute(output))
    return result


def check(video: Path, model: "Path | Run", output: Path | None, false_alarms: float) -> None:
    """Raise what `scan` would about its arguments, as far as that shows without loading the model."""
    alarms.check_rate(false_alarms)
    path = storage.absolute(video)
    try:
        path.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{os.fspath(video)}: the name is not UTF-8; rename the file") from error
    with _naming(video):
        probe(path)
    if output is not None:
        report.check_output(storage.absolute(output), path)
    if isinstance(model, str | os.PathLike):
        describe(storage.absolute(model))


@contextmanager
def _naming(video: Path) -> Iterator[None]:
    try:
        yield
    except DecodeError as error:
        raise DecodeError(f"{os.fspath(video)}: {error}") from error
