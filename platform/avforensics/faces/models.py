"""Which detector finds the faces: a YuNet file that the user names, the hub's YuNet, or the built-in ones."""

import os
import threading
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from avforensics import storage
from avforensics.errors import InputError
from avforensics.faces.detectors import Detector, YuNet, YuNetAligner
from avforensics.hub import hub_file
from avforensics.media.clip import View

VARIABLE = "AVFORENSICS_FACE_MODEL"
# A source of a detector is a file or one of these two.
BUILT_IN, HUB = "builtin", "opencv/face_detection_yunet"
HUB_FILE = "face_detection_yunet_2023mar.onnx"


def named(face_model: str | None = None) -> str | None:
    """The source that the user asks for, if any, as a worker in another directory can find it."""
    source = face_model or os.environ.get(VARIABLE) or None
    return source if source is None or source in (BUILT_IN, HUB) else storage.absolute(source)


def choose(face_model: str | None, aligns: bool, may_download: bool = False) -> str:
    """The source to use. Only aligning turns to the hub unasked, so older runs score as they always did."""
    return named(face_model) or (HUB if aligns and _hub_serves(may_download) else BUILT_IN)


def of_run(description: Mapping[str, Any]) -> str | None:
    """`face_model` for a saved run: the user's, else that of its training if it is here, else the default."""
    own = description["config"].get("face_model")
    if os.environ.get(VARIABLE):
        return None
    if str(description.get("face_detector")).startswith("landmarks:"):
        return BUILT_IN
    try:
        return own if own and (own == BUILT_IN or storage.exists(own)) else None
    except (InputError, OSError):  # a bucket that this machine cannot reach
        return None


def detector_for(view: View) -> Detector:
    """Raises `InputError` if the view or the environment names a model that cannot be used."""
    aligns = view.faces == "align"
    return _detector(choose(view.face_model, aligns), aligns, threading.get_ident())


@lru_cache(maxsize=32)
def _detector(source: str, aligns: bool, thread: int) -> Detector:
    """One a thread, as OpenCV's networks cannot be shared."""
    if source != BUILT_IN:
        model = fetch_yunet() if source == HUB else storage.read_bytes(source)
        return (YuNetAligner if aligns else YuNet)(model, source)
    if aligns:
        from avforensics.faces.landmarks import LandmarkAligner  # the only one that needs torch

        return LandmarkAligner()
    return Detector()


def fetch_yunet(may_download: bool = True) -> bytes:
    """The hub's YuNet. Raises `InputError`."""
    return hub_file(HUB, HUB_FILE, may_download).read_bytes()


@cache
def _hub_serves(may_download: bool) -> bool:
    try:
        YuNet(fetch_yunet(may_download), HUB)
    except InputError:
        return False
    return True
