"""Which face to judge in which frames, and the windows in which the model sees them."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avforensics.faces.disturbances import CALM
from avforensics.faces.geometry import Face, Faces
from avforensics.faces.tracks import Footage, main_tracks
from avforensics.scanning.result import Reason

MIN_FACE_PX = 64
MIN_FRAMES = 25
CONTEXT_FRAMES = 12  # that a window sees beyond those it answers for
MAX_CROP_PX = 256


class Gap(NamedTuple):
    """Frames that are not judged."""

    start: int
    end: int
    reason: Reason
    detail: str


class Window(NamedTuple):
    seen: tuple[int, int]
    own: tuple[int, int]
    shot: int  # the first frame of the stretch that it is part of
    has_face: bool  # false in a drawn crop in which the detector found none

    def left_open(self, reason: Reason, detail: str) -> Gap:
        return Gap(*self.own, reason, detail) if self.has_face else Gap(*self.own, *CAUSES[NO_FACE])


@dataclass(frozen=True)
class Plan:
    faces: Faces  # NaN outside the windows
    disturbance: NDArray[np.int8]  # [T], of those faces
    windows: list[Window]
    gaps: list[Gap]


NO_FACE, TINY_FACE, SEVERAL_FACES = -1, -2, -3
CAUSES: dict[int, tuple[Reason, str]] = {
    NO_FACE: ("no_face", "no face looking towards the camera was found"),
    TINY_FACE: ("tiny_face", f"the face is under {MIN_FACE_PX} pixels wide"),
    SEVERAL_FACES: ("several_faces", "there are several faces, and it is unclear which one speaks"),
}
TOO_SHORT: tuple[Reason, str] = "too_short", "the face is seen for under a second without a cut"


def plan(footage: Footage, framing: Face, window_frames: int, is_drawn: bool) -> Plan:
    """`is_drawn` is for a model of the generated clips, whose faces the detector often misses."""
    chosen, is_clear = main_tracks(footage.tracks, footage.n_frames)
    has_face = chosen != NO_FACE
    faces, disturbance = np.full((footage.n_frames, 4), np.nan), np.full(footage.n_frames, CALM, np.int8)
    for index, track in enumerate(footage.tracks):
        is_own = chosen[track.start : track.end] == index
        faces[track.start : track.end][is_own] = track.faces[is_own]
        disturbance[track.start : track.end][is_own] = track.disturbance[is_own]
        if np.median(track.faces[:, 2]) < MIN_FACE_PX:
            chosen[track.start : track.end][is_own] = TINY_FACE
    chosen[has_face & ~is_clear] = SEVERAL_FACES
    if not footage.is_aligned and _is_crop(footage, framing):
        faces[:] = framing.times(footage.height)
        if is_drawn:
            chosen = np.searchsorted(footage.cuts, np.arange(footage.n_frames), "right")

    windows, gaps = [], []
    for start, end in pairwise([0, *(np.flatnonzero(np.diff(chosen)) + 1).tolist(), footage.n_frames]):
        if chosen[start] < 0 or end - start < MIN_FRAMES:
            gaps.append(Gap(start, end, *CAUSES.get(chosen[start], TOO_SHORT)))
            faces[start:end] = np.nan
            continue
        # Equal windows, as near to the wanted length as the stretch allows.
        inner = end - start - 2 * CONTEXT_FRAMES
        n_windows = max(round(inner / (window_frames - 2 * CONTEXT_FRAMES)), 1)
        seams = (start + CONTEXT_FRAMES + inner * np.arange(1, n_windows) // n_windows).tolist()
        for first, last in pairwise([start, *seams, end]):
            seen = max(first - CONTEXT_FRAMES, start), min(last + CONTEXT_FRAMES, end)
            windows.append(Window(seen, (first, last), start, bool(has_face[first:last].any())))
    return Plan(faces, disturbance, windows, gaps)


def _is_crop(footage: Footage, framing: Face) -> bool:
    """Whether the picture is already a crop like the training ones. It is then judged as it is."""
    if not MIN_FACE_PX / framing.size <= footage.height == footage.width <= MAX_CROP_PX:
        return False
    usual = framing.times(footage.height)
    n_elsewhere = sum(len(t.faces) for t in footage.tracks if not Face(*t.faces.mean(0)).resembles(usual))
    return n_elsewhere < MIN_FRAMES and 2 * n_elsewhere <= sum(len(t.faces) for t in footage.tracks)
