"""Finding faces in a grey picture: a cascade's rough squares, or poses from landmarks."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from avforensics.errors import InputError
from avforensics.faces.geometry import STANDARD, Face, Grey, resample, shrunk, warp

SMALLEST_PX = 24  # the cascade's window
PATCH_PX, PATCH_SPAN = 64, 1.6  # a known face is sought again in a patch this many times its size
TILTS = (0.0, math.radians(35), math.radians(-35))  # at which a face is sought where none is upright


class Detector:
    """scikit-image's frontal cascade. OpenCV's own cascades are gone from OpenCV 5."""

    name = "cascade"  # as runs and scans record it
    aligns = False  # whether it gives a face's roll, and its place precisely enough to align by
    look_frames = 5  # a known face is sought this often

    def search(self, grey: Grey, smallest_px: int = SMALLEST_PX, known: Sequence[Face] = ()) -> list[Face]:
        """Every face, largest first. Each is seen twice, which removes most false ones.

        `known` faces have just been seen in this picture, and a detector may take them on trust.
        """
        faces: list[Face] = []
        for guess in sorted(self.detect(grey, smallest_px, min(grey.shape), 1.2), key=lambda f: -f.size):
            face = self.near(grey, guess) if guess.is_new(faces) else None
            if face and face.is_new(faces):
                faces.append(face)
        return faces

    def near(self, grey: Grey, last: Face) -> Face | None:
        """The face at about the place and size of `last`."""
        box, size_px = last.box(PATCH_SPAN), PATCH_PX / PATCH_SPAN
        patch = resample(grey, box, PATCH_PX, PATCH_PX).astype(np.uint8)
        found = self.detect(patch, int(0.75 * size_px), int(1.35 * size_px), 1.1)
        if not found:
            return None
        best = min(found, key=Face(PATCH_PX / 2, PATCH_PX / 2, size_px).distance)
        x, y, size, _ = best.times(last.size / size_px)
        return Face(box[0] + x, box[1] + y, size)

    def detect(self, grey: Grey, smallest_px: int, largest_px: int, step: float) -> list[Face]:
        if largest_px < smallest_px:
            return []
        sizes = (smallest_px, smallest_px), (largest_px, largest_px)
        found = _cascade().detect_multi_scale(grey, step, 1, *sizes, min_neighbor_number=2)
        return [Face(f["c"] + f["width"] / 2, f["r"] + f["width"] / 2, f["width"]) for f in found]


@cache
def _cascade() -> Any:
    from skimage import data, feature

    return feature.Cascade(data.lbp_frontal_face_cascade_filename())


class Aligner(Detector):
    """Gives poses. Something rough proposes faces, and `measure` verifies and refines each one upright."""

    aligns = True
    look_frames = 4
    patch_px: int
    patch_span: float
    MAX_STEPS = 4

    def measure(self, patch: Grey) -> Face | None:
        """The face near the middle of a patch, in the patch's pixels."""
        raise NotImplementedError

    def search(self, grey: Grey, smallest_px: int = SMALLEST_PX, known: Sequence[Face] = ()) -> list[Face]:
        for guesses in self._guesses(grey, smallest_px):
            if faces := self._verified(grey, guesses, known):
                return faces
        return []

    def near(self, grey: Grey, last: Face) -> Face | None:
        """A pose is exact only from a patch that fits the face, so a large step is followed by another."""
        for _ in range(self.MAX_STEPS):
            affine = last.patch(self.patch_span, self.patch_px)
            if not (found := self.measure(warp(grey, affine, self.patch_px, self.patch_px))):
                return None
            face = found.through(affine)
            if not (0 < face.x < grey.shape[1] and 0 < face.y < len(grey) and face.size > SMALLEST_PX / 2):
                return None
            if face.resembles(last) and abs(found.roll) < 0.15:
                return face
            last = face
        return None

    def _verified(self, grey: Grey, guesses: Iterable[Face], known: Sequence[Face]) -> list[Face]:
        faces = list(known)
        for guess in sorted(guesses, key=lambda face: -face.size):
            rough = self.near(grey, guess) if guess.is_new(faces) else None
            face = rough and self.near(grey, rough)
            if face and face.is_new(faces) and self._is_sure(grey, face):
                faces.append(face)
        return faces

    def _is_sure(self, grey: Grey, face: Face) -> bool:
        """Whether a new face clears a higher bar than one that is being followed."""
        return True

    def _guesses(self, grey: Grey, smallest_px: int) -> Iterator[list[Face]]:
        """Rounds of proposals, the cheap and likely ones first."""
        raise NotImplementedError

    def _centred(self, grey: Grey) -> list[Face]:
        """A face that fills the picture is cut off by its edges, and detectors miss it."""
        height, width = grey.shape
        size = STANDARD.size * min(height, width)
        return [
            Face(width / 2, STANDARD.y * height, share * size, roll) for share in (1, 0.7) for roll in TILTS
        ]


class YuNet(Detector):
    """Wu, Peng and Yu (2023), through OpenCV. It also finds turned faces. One thread may use it at a time."""

    def __init__(self, model: bytes, source: str, min_confidence: float = 0.7) -> None:
        self.name = f"yunet:{fingerprint(model)}"
        weights, none = np.frombuffer(model, np.uint8), np.zeros(0, np.uint8)
        try:
            # Two copies, as a change of the input's size makes OpenCV lay the network out again.
            self._for_patches, self._for_pictures = (
                cv2.FaceDetectorYN.create("onnx", weights, none, (64, 64), min_confidence) for _ in range(2)
            )
            self._for_patches.detect(np.zeros((64, 64, 3), np.uint8))
        except cv2.error as error:
            raise InputError(f"{source} is not a YuNet model in ONNX format") from error

    def landmarks(self, grey: Grey, is_patch: bool = False) -> NDArray[np.float32]:
        """`[N, 5, 2]`, the surest face first."""
        network = self._for_patches if is_patch else self._for_pictures
        if min(grey.shape) < PATCH_PX:  # on a side of 32 px or less, OpenCV reads memory that it never set
            grey = np.pad(grey, [(0, max(PATCH_PX - side, 0)) for side in grey.shape], "edge")
        network.setInputSize(grey.shape[::-1])
        rows = network.detect(cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR))[1]  # a box, five landmarks, a score
        return np.asarray([] if rows is None else rows[:, 4:14], np.float32).reshape(-1, 5, 2)

    def poses(self, grey: Grey, is_patch: bool = False) -> list[Face]:
        return [Face.of_landmarks(points) for points in self.landmarks(grey, is_patch)]

    def detect(self, grey: Grey, smallest_px: int, largest_px: int, step: float) -> list[Face]:
        faces = self.poses(grey, is_patch=grey.shape == (PATCH_PX, PATCH_PX))
        return [face._replace(roll=0.0) for face in faces if face.size >= smallest_px]


class YuNetAligner(Aligner):
    patch_px, patch_span = 96, PATCH_SPAN  # at 64 the landmarks tremble a quarter more
    MIN_CONFIDENCE = 0.5  # lower than for a lone detection: a face must also hold still under `near`
    SMALLEST_PX = 14  # pictures are shrunk until the smallest wanted face has this size

    def __init__(self, model: bytes, source: str) -> None:
        self.network = YuNet(model, source, self.MIN_CONFIDENCE)
        self.name = self.network.name

    def measure(self, patch: Grey) -> Face | None:
        middle = Face(len(patch) / 2, len(patch) / 2, len(patch) / self.patch_span)
        return min(self.network.poses(patch, True), key=middle.distance, default=None)

    def _guesses(self, grey: Grey, smallest_px: int) -> Iterator[list[Face]]:
        yield self._propose(grey, smallest_px)
        yield self._centred(grey)
        (height, width), side = grey.shape, max(max(grey.shape) // 2, 1)
        for roll in TILTS[1:]:
            affine = Face(width / 2, height / 2, 2 * side, roll).patch(1, side)
            yield [
                face.through(affine) for face in self._propose(warp(grey, affine, side, side), smallest_px)
            ]

    def _propose(self, grey: Grey, smallest_px: int) -> list[Face]:
        step = smallest_px / self.SMALLEST_PX
        faces = [face.times(step) for face in self.network.poses(shrunk(grey, step))]
        return [face for face in faces if face.size >= smallest_px]


def fingerprint(weights: bytes) -> str:
    """The start of a model file's SHA-256."""
    return hashlib.sha256(weights).hexdigest()[:16]
