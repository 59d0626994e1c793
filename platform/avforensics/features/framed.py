"""The `faces` setting: a visual extractor that is given other face crops than its own default."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from avforensics.errors import InputError
from avforensics.faces.models import BUILT_IN, choose, detector_for, named
from avforensics.features.base import Encoder, Extractor
from avforensics.features.imported import Imported
from avforensics.media.clip import View

MODES = ("auto", "fixed", "find", "track", "align")


@dataclass(frozen=True)
class Framed(Extractor):
    extractor: Extractor
    faces: Any  # as in `View`
    face_model: str = field(compare=False)  # a moved file keeps its features
    detector: str  # its name and digest

    @property
    def heavy(self) -> bool:  # type: ignore[override]
        return self.extractor.heavy

    def view(self) -> View:
        return replace(self.extractor.view(), faces=self.faces, face_model=self.face_model)

    def is_stored(self) -> bool:
        return self.extractor.is_stored()

    def frame_bytes(self) -> int:
        return self.extractor.frame_bytes()

    def load(self, device: torch.device) -> Encoder:
        return self.extractor.load(device)


def framed(extractor: Extractor, faces: str, face_model: str | None, may_download: bool = False) -> Extractor:
    """The extractor with its detector settled, so that every worker uses the one that its key names."""
    if faces not in MODES:
        raise InputError(f"faces must be one of {', '.join(MODES)}, not {faces!r}")
    if isinstance(extractor, Imported):
        if faces != "auto" or face_model:
            raise InputError("faces and face_model cannot be set for imported visual features")
        return extractor
    own = extractor.view()
    # Aligning follows the face too, and a model that learnt from aligned crops needs them.
    mode: Any = own.faces if faces == "auto" or (faces, own.faces) == ("track", "align") else faces
    source = choose(face_model or own.face_model, mode == "align", may_download)
    if faces == "auto" and mode != "align" and source == BUILT_IN and not named():
        return extractor
    # A bad model is refused here, before any clip is decoded.
    return Framed(extractor, mode, source, detector_for(replace(own, faces=mode, face_model=source)).name)


def detector_name(extractor: Extractor) -> str | None:
    """What a run records of the detector behind its visual stream."""
    if isinstance(extractor, Framed):
        return extractor.detector
    return None if isinstance(extractor, Imported) else detector_for(extractor.view()).name
