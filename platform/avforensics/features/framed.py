"""The `faces` setting: a visual extractor that is given other face crops than its own default."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from avforensics.errors import InputError
from avforensics.faces.detectors import detector
from avforensics.features.base import Encoder, Extractor
from avforensics.features.imported import Imported
from avforensics.media.clip import View

MODES = ("auto", "fixed", "find", "track")


@dataclass(frozen=True)
class Framed(Extractor):
    extractor: Extractor
    faces: Any  # as in `View`
    face_model: str | None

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


def framed(extractor: Extractor, faces: str, face_model: str | None) -> Extractor:
    if faces not in MODES:
        raise InputError(f"faces must be one of {', '.join(MODES)}, not {faces!r}")
    if faces == "auto" and face_model is None:
        return extractor
    if isinstance(extractor, Imported):
        raise InputError("faces and face_model cannot be set for imported visual features")
    detector(face_model)  # a bad model is refused before any clip is decoded
    return Framed(extractor, extractor.view().faces if faces == "auto" else faces, face_model)
