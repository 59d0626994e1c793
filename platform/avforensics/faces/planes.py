"""Reading a frame's luma and chroma where the decoder left them. Converting all of it would take longer."""

from functools import cache
from typing import Any

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from avforensics.faces.geometry import Affine, Grey, warp
from avforensics.media.clip import View
from avforensics.media.decode import Video
from avforensics.media.picture import Orientation

FULL_RANGE = 2  # as libav numbers it
BT_601, BT_709 = (0.299, 0.114), (0.2126, 0.0722)  # the shares of red and blue in luma
COLOUR_SPACES = {1: BT_709, 2: BT_601, 5: BT_601, 6: BT_601}  # 2 is "unspecified"


def is_plain(frame: av.VideoFrame, video: Video) -> bool:
    """Whether the frame is 8-bit 4:2:0, upright and of square pixels, as nearly all are."""
    return (
        frame.format.name == "yuv420p"
        and int(frame.colorspace) in COLOUR_SPACES
        and (frame.height, frame.width, video.orientation) == (video.height, video.width, Orientation())
    )


def grey_of(frame: av.VideoFrame) -> Grey:
    return _to_grey(_plane(frame, 0), frame)


def warp_planes(frame: av.VideoFrame, affine: Affine, view: View) -> NDArray[np.uint8]:
    """`warp` of a plain frame, in the view's size and colour."""
    luma = warp(_plane(frame, 0), affine, view.height, view.width)
    if view.grey:
        return _to_grey(luma, frame)[..., None]
    chroma = [warp(_plane(frame, i), affine / 2, view.height, view.width, min_samples=1) for i in (1, 2)]
    matrix = _to_rgb(int(frame.colorspace), int(frame.color_range))
    return np.asarray(cv2.transform(cv2.merge([luma, *chroma]), matrix))


def _plane(frame: av.VideoFrame, index: int) -> Grey:
    plane: Any = frame.planes[index]
    return np.ndarray((plane.height, plane.width), np.uint8, plane, 0, (plane.line_size, 1))


def _to_grey(luma: Grey, frame: av.VideoFrame) -> Grey:
    if int(frame.color_range) == FULL_RANGE:
        return luma
    return np.asarray(cv2.addWeighted(luma, 255 / 219, luma, 0, -16 * 255 / 219))


@cache
def _to_rgb(colour_space: int, colour_range: int) -> NDArray[np.float64]:
    """`[3, 4]`: RGB from Y, Cb, Cr and one."""
    red, blue = COLOUR_SPACES[colour_space]
    luma = np.array([red, 1 - red - blue, blue])
    from_rgb = np.stack([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
    black, spans = (0, [255, 255, 255]) if colour_range == FULL_RANGE else (16, [219, 224, 224])
    matrix = np.linalg.inv(from_rgb) * 255 / spans
    return np.column_stack([matrix, -matrix @ [black, 128, 128]])
