"""From any video to the face crops that a method reads, framed alike whatever the source."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import av
import numpy as np
from numpy.typing import NDArray

from avforensics.errors import DecodeError
from avforensics.faces.detectors import SMALLEST_PX, STANDARD, Detector, Face, detector, resample
from avforensics.faces.tracks import Footage, follow, main_tracks
from avforensics.media.clip import Box, Clip, View
from avforensics.media.decode import Video, open_video

Boxes = NDArray[np.float64]  # [T, 4]: left, top, right and bottom in pixels of the upright picture
GLANCE_FRAMES, GLANCE_STEP, GLANCE_PX = 19, 6, 96
AWAY = 0.14  # of its size: a face nearer than this to its standard place stays as it is
CROP_PX = 224
CROP_CHUNK_FRAMES = 25
REGION_MARGIN = 0.15  # of a box's width, for it to move in


def framed_chunks(path: str, view: View) -> Iterator[Clip]:
    """`iter_chunks`, with the view's box placed as its `faces` says. Raises `DecodeError`."""
    with open_video(path) as video:
        if view.faces != "track":
            yield from video.chunks(video.viewed(_placed(video, view)))
            return
        footage = follow(video, detector(view.face_model))
    with open_video(path) as video:
        yield from cropped_chunks(video, view, footage, boxes_for(_one_face(footage), view))


def read_face(path: str) -> Clip:
    """A whole uncropped video as a standard face crop."""
    return joined(framed_chunks(path, View(CROP_PX, CROP_PX, faces="track")))


def boxes_for(faces: NDArray[np.float64], view: View, framing: Face = STANDARD) -> Boxes:
    """The view's box in the crops that put each of `faces` `[T, 3]` at `framing`."""
    sides = faces[:, 2:] / framing.size
    return np.tile(faces[:, :2] - sides * framing[:2], 2) + sides * view.box


def cropped_chunks(video: Video, view: View, footage: Footage, boxes: Boxes) -> Iterator[Clip]:
    """Each frame's own box at the view's size; black where the box is NaN."""
    cropper, unused = _Cropper(video, view), iter(_on_pixels(boxes))
    stored = zip(video.frames, footage.counts, strict=False)
    crops = ((cropper(frame, box), 1) for (frame, _), count in stored for box in islice(unused, count))
    return video.chunks(crops, CROP_CHUNK_FRAMES)


class _Cropper:
    """libav converts only a region round the box, so that a face in a large picture costs little."""

    def __init__(self, video: Video, view: View) -> None:
        self.video, self.view, self.size = video, view, np.array([video.width, video.height])
        self.low, self.high = self.size, 0 * self.size  # of the region; at first there is none

    def __call__(self, frame: av.VideoFrame, box: Boxes) -> NDArray[np.uint8]:
        view = self.view
        if np.isnan(box[0]):
            return np.zeros((view.height, view.width, 1 if view.grey else 3), np.uint8)
        low, high = self._round(box, 2)
        if (
            (low < self.low).any()
            or (high > self.high).any()
            or (self.high - self.low > 2 * (high - low)).any()
        ):
            self.low, self.high = self._round(box, 2 + REGION_MARGIN * (box[2] - box[0]))
            width, height = (self.high - self.low).astype(int).tolist()
            region = (*(self.low / self.size), *(self.high / self.size))
            self.viewer = self.video.viewer(View(height, width, region, view.grey))
        within = box - np.tile(self.low, 2)
        return (resample(self.viewer(frame), within, view.height, view.width) + 0.5).astype(np.uint8)

    def _round(self, box: Boxes, margin: float) -> tuple[Boxes, Boxes]:
        """The corners of the pixels round a box. The first is even, as colour planes need."""
        low = (box[:2] - margin).clip(0, self.size - 1) // 2 * 2
        return low, np.ceil(box[2:] + margin).clip(low + 1, self.size)


def _on_pixels(boxes: Boxes) -> Boxes:
    """Whole pixels wherever a box rests, as the decoder cuts it in training: fractions blur a small face."""
    rests = np.flatnonzero(np.abs(np.diff(boxes, axis=0)).max(1) < 1e-6)
    if not len(rests):
        return boxes
    nudges = np.rint(boxes[rests]) - boxes[rests]
    return boxes + np.stack([np.interp(np.arange(len(boxes)), rests, nudge) for nudge in nudges.T], 1)


def joined(chunks: Iterable[Clip]) -> Clip:
    parts = list(chunks)
    frames, audio = np.concatenate([p.frames for p in parts]), np.concatenate([p.audio for p in parts])
    return Clip(frames, audio, parts[0].has_audio)


def excerpts(chunks: Iterable[Clip], spans: Iterable[tuple[int, int]]) -> Iterator[Clip]:
    """The frames of each span, as far as the video goes. Spans come in order of start, and may overlap."""
    source, held, position = iter(chunks), list[Clip](), 0  # `held` begins at frame `position`
    for start, end in spans:
        while position + sum(c.n_frames for c in held) < end and (chunk := next(source, None)):
            held.append(chunk)
            while len(held) > 1 and position + held[0].n_frames <= start:
                position += held.pop(0).n_frames
        yield joined(held).excerpt(start - position, end - position)


def glance(video: Video, finder: Detector) -> Face | None:
    """The largest face at a video's start, if two looks agree on it.

    A face that sits as in a standard crop is recognised at the first look, and given as `STANDARD` exactly.
    """
    faces: list[Face] = []
    height, width, viewer = video.height, video.width, video.viewer()
    for frame in islice(video.peek(), 0, GLANCE_FRAMES, GLANCE_STEP):
        scale = min(GLANCE_PX / min(height, width), 1)
        size = max(round(height * scale), 1), max(round(width * scale), 1)
        grey = resample(viewer(frame)[..., 1], (0, 0, width, height), *size).astype(np.uint8)
        if height == width:
            usual = STANDARD.times(len(grey))
            if (face := finder.near(grey, usual)) and face.resembles(usual):
                return STANDARD.times(height)
        margin = min(size) // 8  # in a tight crop, the face's square passes the picture's edge
        smallest_px = max(len(grey) // 2 * (height == width), SMALLEST_PX)  # a square is taken for a crop
        for x, y, side in finder.search(np.pad(grey, margin, "edge"), smallest_px)[:1]:
            faces.append(Face(x - margin, y - margin, side).times(1 / scale))
            if len(alike := [face for face in faces if face.resembles(faces[-1])]) > 1:
                return Face(*np.mean(alike, 0).tolist())
    return None


def placed(path: str, view: View) -> View:
    """A `find` view moved onto the face, if that is clearly not where a standard crop has it."""
    with open_video(path) as video:
        return _placed(video, view)


def placed_box(path: str, box: Box) -> Box:
    return placed(path, View(1, 1, box, faces="find")).box


def _placed(video: Video, view: View) -> View:
    if view.faces != "find":
        return view
    face, height, width = glance(video, detector(view.face_model)), video.height, video.width
    if face is None or (height == width and face.distance(STANDARD.times(height)) < AWAY):
        return view
    corners = boxes_for(np.array([face]), view).reshape(2, 2) / (width, height)
    extent = np.minimum(corners[1] - corners[0], 1)
    corner = corners[0].clip(0, 1 - extent)
    return replace(view, box=(*corner, *np.minimum(corner + extent, 1)))


def _one_face(footage: Footage) -> NDArray[np.float64]:
    """`[T, 3]`: the likeliest speaker in each frame. Where there is none, the crop stays where it was."""
    chosen, _ = main_tracks(footage.tracks, footage.n_frames)
    if (chosen < 0).all():
        raise DecodeError("no face was found")
    frames = np.arange(footage.n_frames)
    latest = np.maximum.accumulate(np.where(chosen >= 0, frames, (chosen >= 0).argmax()))
    return np.array([(track := footage.tracks[chosen[i]]).faces[i - track.start] for i in latest])
