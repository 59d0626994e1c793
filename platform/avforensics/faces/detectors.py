"""Finding faces in a grey picture: a cascade that needs no download, or YuNet."""

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from avforensics import storage
from avforensics.errors import InputError

Grey = NDArray[np.uint8]  # [H, W]
SMALLEST_PX = 24  # the cascade's window
PATCH_PX, PATCH_SPAN = 64, 1.6  # a known face is sought again in a patch this many times its size


class Face(NamedTuple):
    """The centre and side of the square from brow to chin, in pixels or as fractions of a crop."""

    x: float
    y: float
    size: float

    def box(self, span: float = 1.0) -> tuple[float, float, float, float]:
        half = span * self.size / 2
        return self.x - half, self.y - half, self.x + half, self.y + half

    def times(self, scale: float) -> "Face":
        return Face(self.x * scale, self.y * scale, self.size * scale)

    def distance(self, other: "Face") -> float:
        """Between the centres, in sizes of the larger face."""
        return float(np.hypot(self.x - other.x, self.y - other.y)) / max(self.size, other.size)

    def is_new(self, known: Iterable["Face"]) -> bool:
        return all(self.distance(other) > 0.6 for other in known)

    def resembles(self, other: "Face") -> bool:
        """In place and size, to within what a head's sway and the detector's noise explain."""
        return self.distance(other) < 0.14 and abs(np.log(self.size / other.size)) < 0.27


STANDARD = Face(0.5, 0.48, 0.76)  # in a face crop whose mouth lies at a height of 0.7


def resample(pixels: NDArray[Any], box: Any, height: int, width: int) -> NDArray[np.float32]:
    """A box of `[H, W, ...]`, at fractional pixels, area-scaled as the decoder does. Edges repeat."""
    rows, down = _weights(box[1], box[3], height, pixels.shape[0])
    columns, across = _weights(box[0], box[2], width, pixels.shape[1])
    planes = pixels[rows, columns].T.astype(np.float32)
    return (across @ planes @ down.T).T


def _weights(start: float, end: float, n_out: int, n_in: int) -> tuple[slice, NDArray[np.float32]]:
    """Which stored pixels count, and the share `[n_out, those]` of each in each new pixel."""
    step = (end - start) / n_out
    reach = max(step, 1.0)  # when enlarging, this makes it linear interpolation
    first = min(max(int(start - 1), 0), n_in - 1)
    last = max(min(int(end + 2), n_in), first + 1)
    lows = start + (np.arange(n_out) + 0.5) * step - reach / 2
    below = ((np.arange(first, last + 1) - lows[:, None]) / reach).clip(0, 1).astype(np.float32)
    below[:, 0], below[:, -1] = 0, 1
    return slice(first, last), below[:, 1:] - below[:, :-1]


class Detector:
    """scikit-image's frontal cascade. OpenCV's own cascades are gone from OpenCV 5."""

    def search(self, grey: Grey, smallest_px: int = SMALLEST_PX) -> list[Face]:
        """Every face, largest first. Each is seen twice, which removes most false ones."""
        faces: list[Face] = []
        for guess in sorted(self._detect(grey, smallest_px, min(grey.shape), 1.2), key=lambda f: -f.size):
            face = self.near(grey, guess) if guess.is_new(faces) else None
            if face and face.is_new(faces):
                faces.append(face)
        return faces

    def near(self, grey: Grey, last: Face) -> Face | None:
        """The face at about the place and size of `last`."""
        box, size_px = last.box(PATCH_SPAN), PATCH_PX / PATCH_SPAN
        patch = resample(grey, box, PATCH_PX, PATCH_PX).astype(np.uint8)
        found = self._detect(patch, int(0.75 * size_px), int(1.35 * size_px), 1.1)
        if not found:
            return None
        best = min(found, key=Face(PATCH_PX / 2, PATCH_PX / 2, size_px).distance)
        x, y, size = best.times(last.size / size_px)
        return Face(box[0] + x, box[1] + y, size)

    def _detect(self, grey: Grey, smallest_px: int, largest_px: int, step: float) -> list[Face]:
        if largest_px < smallest_px:
            return []
        sizes = (smallest_px, smallest_px), (largest_px, largest_px)
        found = _cascade().detect_multi_scale(grey, step, 1, *sizes, min_neighbor_number=2)
        return [Face(f["c"] + f["width"] / 2, f["r"] + f["width"] / 2, f["width"]) for f in found]


@cache
def _cascade() -> Any:
    from skimage import data, feature

    return feature.Cascade(data.lbp_frontal_face_cascade_filename())


class YuNet(Detector):
    """Wu, Peng and Yu (2023), through OpenCV. It also finds turned faces. One thread may use it at a time."""

    MIN_CONFIDENCE = 0.7
    # The standard square from the line between eyes and mouth: where on it the centre lies, and its side.
    CENTRE, SIDE = 0.29, 2.45

    def __init__(self, model: str) -> None:
        try:
            import cv2
        except ImportError as error:
            raise InputError("YuNet needs OpenCV: pip install opencv-python-headless") from error
        weights, none = np.frombuffer(_model_bytes(model), np.uint8), np.zeros(0, np.uint8)
        try:
            self._network = cv2.FaceDetectorYN.create("onnx", weights, none, (64, 64), self.MIN_CONFIDENCE)
            self._network.detect(np.zeros((64, 64, 3), np.uint8))
        except cv2.error as error:
            raise InputError(f"{model} is not a YuNet model in ONNX format") from error

    def _detect(self, grey: Grey, smallest_px: int, largest_px: int, step: float) -> list[Face]:
        self._network.setInputSize(grey.shape[::-1])
        rows = self._network.detect(np.repeat(grey[..., None], 3, 2))[1]
        faces = []
        for row in () if rows is None else rows:  # a box, both eyes, the nose, the mouth's corners, a score
            eyes, mouth = (row[4:6] + row[6:8]) / 2, (row[10:12] + row[12:14]) / 2
            x, y = (eyes + self.CENTRE * (mouth - eyes)).tolist()
            faces.append(Face(x, y, self.SIDE * float(np.hypot(*(mouth - eyes)))))
        return [face for face in faces if face.size >= smallest_px]


_model_bytes = cache(storage.read_bytes)


def detector(model: str | None) -> Detector:
    return Detector() if model is None else YuNet(model)
