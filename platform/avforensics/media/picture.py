"""From a stored frame to a `View` of the upright picture: cropped and area-scaled in libav."""

import struct
from dataclasses import dataclass
from typing import Any

import av
import av.filter
import numpy as np
from numpy.typing import NDArray

from avforensics.errors import InputError
from avforensics.media.clip import View

# The colour matrices that swscale converts, by their numbers in ITU-T H.273. Any other is read as BT.2020's.
CONVERTED = {0, 1, 2, 4, 5, 6, 7, 9}
FROM_BT_2020 = np.array([[0.2627, 0.678, 0.0593], [-0.13963, -0.36037, 0.5], [0.5, -0.45979, -0.04021]])
# RGB from the three planes of those that differ much from it: YCgCo, and ICtCp without its transfer curve.
TO_RGB = {
    8: np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]]),
    14: np.array([[1, 0.0903, 0.6375], [1, -0.1316, -0.2465], [1, 0.6306, -0.3526]]),
}


@dataclass(frozen=True)
class Orientation:
    """How to stand a stored picture upright: transpose first, then flip."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @staticmethod
    def of(frame: av.VideoFrame) -> "Orientation":
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return Orientation()
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))  # (x, y) is shown at (ax + cy, bx + dy)
        return Orientation(True, c < 0, b < 0) if abs(b) > abs(a) else Orientation(False, a < 0, d < 0)


class Viewer:
    """Gives `[H, W, C]` pixels for each frame of one video, whose stored size may change on the way."""

    def __init__(self, view: View, orientation: Orientation) -> None:
        left, top, right, bottom = view.box
        if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1 and min(view.height, view.width) > 0):
            raise InputError(f"{view} needs a positive size and a box within 0 to 1")
        self.view, self.orientation = view, orientation
        self.shape = (view.height, view.width, 1 if view.grey else 3)
        self._stored: tuple[object, ...] = ()

    def __call__(self, frame: av.VideoFrame) -> NDArray[np.uint8]:
        plane: Any = self.filtered(frame).planes[0]
        return np.ndarray(self.shape, np.uint8, plane, 0, (plane.line_size, self.shape[2], 1))

    def filtered(self, frame: av.VideoFrame) -> av.VideoFrame:
        stored = (frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range)
        if stored != self._stored:
            self._stored = stored
            self._configure(frame)
        self._source.push(frame)
        return self._sink.pull()  # type: ignore[return-value]

    def _configure(self, frame: av.VideoFrame) -> None:
        view, turn = self.view, self.orientation
        across, down = (view.box[0::2], turn.flip_x), (view.box[1::2], turn.flip_y)
        width, height = view.width, view.height
        if turn.transpose:
            across, down, width, height = down, across, height, width
        (x, w), (y, h) = _extent(*across, frame.width), _extent(*down, frame.height)
        matrix = int(frame.colorspace)
        filters = {
            "buffer": f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1"
            f":pixel_aspect=1/1:colorspace={int(frame.colorspace)}:range={int(frame.color_range)}",
            # swscale refuses some values of these.
            "setparams": "color_trc=unknown:color_primaries=unknown"
            + ("" if matrix in CONVERTED else ":colorspace=bt2020nc"),
            "crop": f"{w}:{h}:{x}:{y}:exact=1",
            **_recolouring(matrix),
            **self._conversion(f"{width}:{height}"),
            **({"transpose": "cclock_flip"} if turn.transpose else {}),
            # vflip alone would leave the rows in memory upside down.
            **dict.fromkeys(["hflip"] * turn.flip_x + ["vflip"] * turn.flip_y + ["copy"] * turn.flip_y),
            "buffersink": None,
        }
        self._graph = av.filter.Graph()
        self._graph.threads = 1
        nodes = [self._graph.add(name, arguments) for name, arguments in filters.items()]
        self._graph.link_nodes(*nodes).configure()
        self._source, self._sink = nodes[0], nodes[-1]

    def _conversion(self, size: str) -> dict[str, str]:
        return {
            "scale": f"{size}:flags=area+accurate_rnd+full_chroma_int:out_range=full",
            "format": "gray" if self.view.grey else "rgb24",
        }


def _recolouring(matrix: int) -> dict[str, str]:
    """The filter that corrects RGB which was made with BT.2020's matrix in place of this one."""
    if matrix not in TO_RGB:
        return {}
    mix = TO_RGB[matrix] @ FROM_BT_2020
    gains = (f"{'rgb'[out]}{'rgb'[into]}={gain:.4f}" for (out, into), gain in np.ndenumerate(mix))
    return {"colorchannelmixer": ":".join(gains)}


def _extent(edges: tuple[float, ...], flipped: bool, size: int) -> tuple[int, int]:
    """The first stored pixel, and how many, between two fractions of the upright picture."""
    start = min(round(edges[0] * size), size - 1)
    end = max(round(edges[1] * size), start + 1)
    return size - end if flipped else start, end - start


def apply_view(frames: NDArray[np.uint8], view: View) -> NDArray[np.uint8]:
    """What the decoder gives for `view`, from whole upright frames `[T, H, W, 3 or 1]`."""
    viewer = Viewer(view, Orientation())
    result = np.empty((len(frames), *viewer.shape), np.uint8)
    for index, pixels in enumerate(frames):
        result[index] = viewer(as_frame(pixels))
    return result


def as_frame(pixels: NDArray[np.uint8]) -> av.VideoFrame:
    """A libav frame holding `[H, W, 3]` RGB or `[H, W, 1]` grey."""
    if pixels.shape[2] == 1:
        return av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels[..., 0]), format="gray")
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
