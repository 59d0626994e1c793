"""From any video to the face crops that a method reads, framed alike whatever the source."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from avforensics.errors import DecodeError
from avforensics.media.clip import Clip, View
from avforensics.media.decode import iter_chunks
from avforensics.media.faces import SMALLEST_PX, STANDARD, Detector, Face, detector, resample
from avforensics.media.tracks import Footage, follow, main_tracks
from avforensics.timeline import SAMPLES_PER_FRAME

Boxes = NDArray[np.float64]  # [T, 4]: left, top, right and bottom in pixels of the upright picture
GLANCE_FRAMES, GLANCE_PX = (0, 6, 12, 18), 96
AWAY = 0.14  # of its size: a face nearer than this to its standard place stays as it is
CROP_PX = 224
CHUNK_BYTES = 32 << 20


def framed_chunks(path: str, view: View) -> Iterator[Clip]:
    """`iter_chunks`, with the view's box placed as its `faces` says. Raises `DecodeError`."""
    if view.faces == "track":
        footage = follow(path, detector(view.face_model))
        yield from cropped_chunks(path, view, footage, boxes_for(_one_face(footage), view))
    else:
        yield from iter_chunks(path, placed(path, view))


def read_face(path: str) -> Clip:
    """A whole uncropped video as a standard face crop."""
    return joined(framed_chunks(path, View(CROP_PX, CROP_PX, faces="track")))


def boxes_for(faces: NDArray[np.float64], view: View, framing: Face = STANDARD) -> Boxes:
    """The view's box in the crops that put each of `faces` `[T, 3]` at `framing`."""
    sides = faces[:, 2:] / framing.size
    return np.tile(faces[:, :2] - sides * framing[:2], 2) + sides * view.box


def cropped_chunks(path: str, view: View, footage: Footage, boxes: Boxes) -> Iterator[Clip]:
    """Each frame's own box at the view's size; black where the box is NaN. At least one must not be."""
    # The decoder cuts out all that is ever wanted, so a small face in a large picture costs little.
    size = np.array([footage.width, footage.height])
    low = (np.nanmin(boxes[:, :2], 0) // 2 * 2).clip(0, size - 1)
    high = np.ceil(np.nanmax(boxes[:, 2:], 0)).clip(low + 1, size)
    width, height = (high - low).astype(int).tolist()
    region = View(height, width, (*(low / size), *(high / size)), view.grey, drop_repeats=True)
    shape = (view.height, view.width, 1 if view.grey else 3)
    within = iter(_on_pixels(boxes) - np.tile(low, 2))
    for chunk in iter_chunks(path, region, min(CHUNK_BYTES // (height * width * shape[2]) + 1, 250)):
        frames = np.zeros((chunk.n_frames, *shape), np.uint8)
        for frame, pixels, box in zip(frames, chunk.frames, within, strict=False):
            if not np.isnan(box[0]):
                frame[:] = resample(pixels, box, view.height, view.width) + 0.5
        yield replace(chunk, frames=frames)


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
        whole, first, last = joined(held), start - position, end - position
        sound = whole.audio[first * SAMPLES_PER_FRAME : last * SAMPLES_PER_FRAME]
        yield replace(whole, frames=whole.frames[first:last], audio=sound)


def glance(path: str, finder: Detector) -> tuple[Face | None, int, int]:
    """The largest face at a video's start if two looks agree on it, and the picture's height and width.

    A face that sits as in a standard crop is recognised at the first look, and given as `STANDARD` exactly.
    """
    faces: list[Face] = []
    for index, chunk in zip(range(GLANCE_FRAMES[-1] + 1), iter_chunks(path, None, 1), strict=False):
        if index not in GLANCE_FRAMES:
            continue
        height, width = chunk.frames.shape[1:3]
        scale = min(GLANCE_PX / min(height, width), 1)
        size = max(round(height * scale), 1), max(round(width * scale), 1)
        grey = resample(chunk.frames[0, ..., 1], (0, 0, width, height), *size).astype(np.uint8)
        if height == width:
            usual = STANDARD.times(len(grey))
            if (face := finder.near(grey, usual)) and face.resembles(usual):
                return STANDARD.times(height), height, width
        margin = min(size) // 8  # in a tight crop, the face's square passes the picture's edge
        smallest_px = max(len(grey) // 2 * (height == width), SMALLEST_PX)  # a square is taken for a crop
        for x, y, side in finder.search(np.pad(grey, margin, "edge"), smallest_px)[:1]:
            faces.append(Face(x - margin, y - margin, side).times(1 / scale))
            if len(alike := [face for face in faces if face.resembles(faces[-1])]) > 1:
                return Face(*np.mean(alike, 0).tolist()), height, width
    return None, height, width


def placed(path: str, view: View) -> View:
    """A `find` view moved onto the face, if that is clearly not where a standard crop has it."""
    if view.faces != "find":
        return view
    face, height, width = glance(path, detector(view.face_model))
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
