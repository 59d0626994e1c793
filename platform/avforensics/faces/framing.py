"""From any video to the face crops that a method reads, framed alike whatever the source."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice, repeat
from typing import Literal

import av
import numpy as np
from numpy.typing import NDArray

from avforensics.errors import DecodeError
from avforensics.faces.detectors import SMALLEST_PX, Detector
from avforensics.faces.geometry import STANDARD, Affine, Face, Faces, affines_for, bounds, resample, warp
from avforensics.faces.models import detector_for
from avforensics.faces.planes import is_plain, warp_planes
from avforensics.faces.tracks import Footage, follow, follow_frames, main_tracks
from avforensics.media.clip import Box, Clip, Shown, View
from avforensics.media.decode import Stored, Video, apply_view, open_video

Boxes = NDArray[np.float64]  # [T, 4]: left, top, right and bottom in pixels of the upright picture
GLANCE_FRAMES, GLANCE_STEP, GLANCE_PX = 19, 6, 96
AWAY = 0.14  # of its size: a face nearer than this to its standard place stays as it is
CROP_PX = 224
CROP_CHUNK_FRAMES = 25
MAX_HELD_PIXELS = 100_000_000  # 150 MB as most videos store them: 80 s of 224 px, or 4 s of 720p
REGION_MARGIN = 0.15  # of a box's width, for it to move in


def framed_chunks(path: str, view: View) -> Iterator[Clip]:
    """`iter_chunks`, with the view's box placed as its `faces` says. Raises `DecodeError`."""
    if view.faces in ("track", "align"):
        with followed(path, view) as (video, footage):
            yield from face_chunks(video, view, footage, speaker_faces(footage))
    else:
        with open_video(path) as video:
            yield from video.chunks(video.viewed(_placed(video, view)))


def read_face(path: str, faces: Literal["track", "align"] = "track", face_model: str | None = None) -> Clip:
    """A whole uncropped video as a standard face crop."""
    return joined(framed_chunks(path, View(CROP_PX, CROP_PX, faces=faces, face_model=face_model)))


def poses_of(frames: NDArray[np.uint8], face_model: str | None = None) -> Faces:
    """The speaker's pose in each of some whole pictures. Raises `DecodeError` if there is no face."""
    return speaker_faces(
        follow_frames(frames, detector_for(View(1, 1, faces="align", face_model=face_model)))
    )


def aligned(frames: NDArray[np.uint8], faces: Faces, view: View) -> NDArray[np.uint8]:
    """What `framed_chunks` gives for an `align` view, from whole pictures and their poses."""
    if view.grey:
        frames = apply_view(frames, View(frames.shape[1], frames.shape[2], grey=True))
    pairs = zip(frames, affines_for(faces, view), strict=True)
    return np.stack([warp(pixels, affine, view.height, view.width) for pixels, affine in pairs])


@contextmanager
def followed(path: str, view: View) -> Iterator[tuple[Video, Footage]]:
    """The video at its start again, with its tracks. A short one is held, and so decoded only once."""
    held: list[Stored] = []

    def holding(frames: Iterator[Stored]) -> Iterator[Stored]:
        n_pixels = 0
        for frame, count in frames:
            n_pixels += frame.width * frame.height
            if n_pixels <= MAX_HELD_PIXELS:
                held.append((frame, count))
            else:
                held.clear()
            yield frame, count

    with open_video(path) as video:
        video.frames = holding(video.frames)
        footage = follow(video, detector_for(view))
        if held:
            video.frames = iter(held)
            yield video, footage
            return
    with open_video(path) as video:
        yield video, footage


def face_chunks(
    video: Video, view: View, footage: Footage, faces: Faces, framing: Face = STANDARD
) -> Iterator[Clip]:
    """The view of each frame's own face; black where that is NaN."""
    if not footage.is_aligned:
        return cropped_chunks(video, view, footage, boxes_for(faces, view, framing))
    region, affines = _Region(video, view), affines_for(faces, view)

    def crop(frame: av.VideoFrame, affine: Affine, box: Boxes) -> Shown:
        if np.isnan(box[0]):
            return region.black, 1
        if is_plain(frame, video):
            return warp_planes(frame, affine, view), 1
        pixels = region.round(frame, box)
        affine[:, 2] -= region.low
        return warp(pixels, affine, view.height, view.width), 1

    crops = map(crop, _on_screen(video, footage), affines, bounds(affines, view.height, view.width))
    return video.chunks(crops, CROP_CHUNK_FRAMES)


def boxes_for(faces: Faces, view: View, framing: Face = STANDARD) -> Boxes:
    """The view's box in the crops that put each face at `framing`, whatever its roll."""
    sides = faces[:, 2:3] / framing.size
    return np.tile(faces[:, :2] - sides * framing[:2], 2) + sides * view.box


def cropped_chunks(video: Video, view: View, footage: Footage, boxes: Boxes) -> Iterator[Clip]:
    """Each frame's own box at the view's size; black where the box is NaN."""
    region = _Region(video, view)

    def crop(frame: av.VideoFrame, box: Boxes) -> Shown:
        if np.isnan(box[0]):
            return region.black, 1
        pixels = region.round(frame, box)
        scaled = resample(pixels, box - np.tile(region.low, 2), view.height, view.width)
        return (scaled + 0.5).astype(np.uint8), 1

    return video.chunks(map(crop, _on_screen(video, footage), _on_pixels(boxes)), CROP_CHUNK_FRAMES)


def _on_screen(video: Video, footage: Footage) -> Iterator[av.VideoFrame]:
    """The stored frame at each step of the common clock, as the tracker saw them."""
    for (frame, _), count in zip(video.frames, footage.counts, strict=False):
        yield from repeat(frame, count)


class _Region:
    """libav converts only a region round the box, so that a face in a large picture costs little."""

    def __init__(self, video: Video, view: View) -> None:
        self.video, self.view, self.size = video, view, np.array([video.width, video.height])
        self.black = np.zeros((view.height, view.width, 1 if view.grey else 3), np.uint8)
        self.low, self.high = self.size, 0 * self.size  # at first there is none

    def round(self, frame: av.VideoFrame, box: Boxes) -> NDArray[np.uint8]:
        """The frame's pixels from `low` to `high`, which move if they do not suit the box."""
        low, high = self._corners(box, 2)
        if (
            (low < self.low).any()
            or (high > self.high).any()
            or (self.high - self.low > 2 * (high - low)).any()
        ):
            self.low, self.high = self._corners(box, 2 + REGION_MARGIN * (box[2] - box[0]))
            width, height = (self.high - self.low).astype(int).tolist()
            region = (*(self.low / self.size), *(self.high / self.size))
            self.viewer = self.video.viewer(View(height, width, region, self.view.grey))
        return self.viewer(frame)

    def _corners(self, box: Boxes, margin: float) -> tuple[Boxes, Boxes]:
        """Of the pixels round a box. The first is even, as colour planes need."""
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
        for x, y, side, _ in finder.search(np.pad(grey, margin, "edge"), smallest_px)[:1]:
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
    face, height, width = glance(video, detector_for(view)), video.height, video.width
    if face is None or (height == width and face.distance(STANDARD.times(height)) < AWAY):
        return view
    return replace(view, box=box_on(np.array([face]), view.box, height, width))


def box_on(faces: Faces, box: Box, height: int, width: int) -> Box:
    """Where a box of the standard crop usually lies in pictures of this size, as fractions within them."""
    corners = np.median(boxes_for(faces, View(1, 1, box)), 0).reshape(2, 2) / (width, height)
    extent = np.minimum(corners[1] - corners[0], 1)
    corner = corners[0].clip(0, 1 - extent)
    return (*corner, *np.minimum(corner + extent, 1))


def speaker_faces(footage: Footage) -> Faces:
    """The likeliest speaker in each frame. Where there is none, the crop stays where it was."""
    chosen, _ = main_tracks(footage.tracks, footage.n_frames)
    if (chosen < 0).all():
        raise DecodeError("no face was found")
    frames = np.arange(footage.n_frames)
    latest = np.maximum.accumulate(np.where(chosen >= 0, frames, (chosen >= 0).argmax()))
    return np.array([(track := footage.tracks[chosen[i]]).faces[i - track.start] for i in latest])
