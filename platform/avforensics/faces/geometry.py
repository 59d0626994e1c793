"""Where a face is, and cutting pictures at fractional pixels. Pixel `i` covers `i` to `i + 1`."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from avforensics.media.clip import View

cv2.setNumThreads(1)  # videos are spread over the cores already

Grey = NDArray[np.uint8]  # [H, W]
Faces = NDArray[np.float64]  # [T, 4]: a `Face` a frame
Affine = NDArray[np.float64]  # [..., 2, 3]: from a crop's pixels to those of the picture that it is cut from
# The standard square from the line between eyes and mouth: where on it the centre lies, and its side.
CENTRE, SIDE = 0.29, 2.45


class Face(NamedTuple):
    """The centre and side of the square from brow to chin, in pixels or as fractions of a crop."""

    x: float
    y: float
    size: float
    roll: float = 0.0  # in radians, clockwise on the screen

    @staticmethod
    def of_landmarks(points: NDArray[np.floating]) -> "Face":
        """From `[5, 2]`: the eyes, the nose and the mouth's corners, each pair from the picture's left."""
        left_eye, right_eye, _, left_lip, right_lip = (complex(x, y) for x, y in points.tolist())
        eyes, mouth = (left_eye + right_eye) / 2, (left_lip + right_lip) / 2
        centre = eyes + CENTRE * (mouth - eyes)
        # Three lines vote on the roll by their length, as a turned head shortens the two level ones.
        across = right_eye - left_eye + right_lip - left_lip - 1j * (mouth - eyes)
        return Face(centre.real, centre.imag, SIDE * abs(mouth - eyes), math.atan2(across.imag, across.real))

    def box(self, span: float = 1.0) -> tuple[float, float, float, float]:
        half = span * self.size / 2
        return self.x - half, self.y - half, self.x + half, self.y + half

    def times(self, scale: float) -> "Face":
        return Face(self.x * scale, self.y * scale, self.size * scale, self.roll)

    def through(self, affine: Affine) -> "Face":
        """A face of a crop, in the picture that the crop was cut from. The crop's pixels must be square."""
        (a, b, left), (c, d, top) = affine.tolist()
        x, y = a * self.x + b * self.y + left, c * self.x + d * self.y + top
        return Face(x, y, self.size * math.hypot(a, c), self.roll + math.atan2(c, a))

    def patch(self, span: float, side_px: int) -> Affine:
        """The upright square round the face, `span` times its size."""
        step, half = span * self.size / side_px, side_px / 2
        cos, sin = step * math.cos(self.roll), step * math.sin(self.roll)
        return np.array([[cos, -sin, self.x - half * (cos - sin)], [sin, cos, self.y - half * (sin + cos)]])

    def distance(self, other: "Face") -> float:
        """Between the centres, in sizes of the larger face."""
        return math.hypot(self.x - other.x, self.y - other.y) / max(self.size, other.size)

    def is_new(self, known: Iterable["Face"]) -> bool:
        return all(self.distance(other) > 0.6 for other in known)

    def resembles(self, other: "Face") -> bool:
        """In place and size, to within what a head's sway and the detector's noise explain."""
        return self.distance(other) < 0.14 and abs(np.log(self.size / other.size)) < 0.27


STANDARD = Face(0.5, 0.48, 0.76)  # in a face crop whose mouth lies at a height of 0.7


def affines_for(faces: Faces, view: View) -> Affine:
    """`[T, 2, 3]`: the view's box in the upright crops that put each face at `STANDARD`."""
    left, top, right, bottom = view.box
    from_centre = np.array(
        [
            [(right - left) / view.width, 0, left - STANDARD.x],
            [0, (bottom - top) / view.height, top - STANDARD.y],
            [0, 0, 1],
        ]
    )
    x, y, size, roll = faces.T
    cos, sin = size / STANDARD.size * np.cos(roll), size / STANDARD.size * np.sin(roll)
    return np.stack([cos, -sin, x, sin, cos, y], 1).reshape(-1, 2, 3) @ from_centre


def bounds(affines: Affine, height: int, width: int) -> NDArray[np.float64]:
    """`[..., 4]`: the upright box round what a crop of this size reads."""
    corners = affines @ np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])
    return np.concatenate([corners.min(-1), corners.max(-1)], -1)


def warp(pixels: NDArray[Any], affine: Affine, height: int, width: int, min_samples: int = 2) -> NDArray[Any]:
    """A crop of `[H, W]` or `[H, W, C]`. Edges repeat.

    Each new pixel is the mean of a grid of samples, at most one stored pixel apart. That prevents aliasing,
    and keeps the sharpness from flickering as the crop slides over the pixels.
    """
    (a, b, _), (c, d, _) = affine.tolist()
    n = max(math.ceil(max(math.hypot(a, c), math.hypot(b, d))), min_samples)
    matrix = for_opencv(affine, n)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    fine = cv2.warpAffine(pixels, matrix, (n * width, n * height), None, flags, cv2.BORDER_REPLICATE)
    crop = fine if n == 1 else cv2.resize(fine, (width, height), interpolation=cv2.INTER_AREA)
    return crop.reshape(height, width, *pixels.shape[2:])


def for_opencv(affine: Affine, n: int = 1) -> Affine:
    """OpenCV counts from the first pixel's centre. The crop has `n` times as many pixels each way."""
    (a, b, left), (c, d, top) = affine.tolist()
    a, b, c, d = a / n, b / n, c / n, d / n
    return np.array([[a, b, left + (a + b - 1) / 2], [c, d, top + (c + d - 1) / 2]])


def shrunk(grey: Grey, step: float) -> Grey:
    """With one pixel for every `step`."""
    height, width = (max(round(side / step), 1) for side in grey.shape)
    return np.asarray(cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA), np.uint8)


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
