"""Following faces through a video: where each one is, frame by frame, from one cut to the next."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import av
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from avforensics.faces.detectors import SMALLEST_PX, Detector
from avforensics.faces.disturbances import CALM, Watch, classify, signs
from avforensics.faces.geometry import Face, Faces, Grey, resample
from avforensics.faces.planes import grey_of, is_plain
from avforensics.media.cadence import without_repeats
from avforensics.media.clip import Clip, Shown, View
from avforensics.media.decode import Video, apply_view
from avforensics.threads import ahead

SEARCH_PIXELS = 640 * 360  # larger pictures are searched at this size
MAX_GAP_FRAMES = 25  # a face that is not seen for this long is given up
REACH_FRAMES = 15  # a track that comes this close to a cut is taken to reach it
SEARCH_FRAMES = {"none known": 15, "some known": 50, "small ones": 250}
MAX_FACES = 8
CHUNK_FRAMES = 50
CUT_LEVELS, CUT_RATIO = 12.0, 3.0  # a picture's change, in grey levels and against the changes before it
JUMP_LEVELS, JUMP_RATIO = 1.5, 2.0  # the same for a jump cut, which may move nothing but the head
TALK_FRAMES, TALK_LEVELS, TALK_RATIO = 75, 0.1, 3.0  # a speaker's lead over every other face
STILL = 0.04  # of its size: the crop does not follow a face that moves less
GLIDE_FRAMES = 5
# Gaussian widths for a pose's x, y, size and roll. The last two depend on the mouth, and must not follow it.
POSE_SIGMAS_FRAMES = (2.5, 2.5, 12.0, 12.0)
UNSEEN = np.zeros((0, 0, 1), np.uint8)


@dataclass(frozen=True)
class Track:
    start: int
    faces: Faces  # in pixels of the upright picture
    talk: NDArray[np.float64]  # [T]: how much more the mouth changes than the eyes and brow
    disturbance: NDArray[np.int8]  # [T]: see `disturbances`

    @property
    def end(self) -> int:
        return self.start + len(self.faces)


@dataclass(frozen=True)
class Footage:
    height: int
    width: int
    n_frames: int
    tracks: list[Track]
    cuts: list[int]  # the first frame of each shot, and the end
    counts: Sequence[int] = ()  # for how many frames each stored frame is on screen, with `cadence` undone
    is_aligned: bool = False  # whether the tracks are smoothed poses, or else upright squares that rest


def follow(video: Video, detector: Detector, on_chunk: Callable[[Clip], None] | None = None) -> Footage:
    """Every face's track. Raises `DecodeError`.

    A scan gives `on_chunk`, which is shown the video as it passes. Without it the sound stays unread, and
    disturbances are not looked for.
    """
    scale, searched = _search_view(video.height, video.width)
    viewer = video.viewer(searched)
    is_converted = round(float(video.source.video.guessed_rate or 0)) == 30
    tracker, counts = _Tracker(detector, is_watching=on_chunk is not None), []

    def grey(frame: av.VideoFrame) -> NDArray[np.uint8]:
        is_direct = detector.aligns and scale == 1 and is_plain(frame, video)
        return grey_of(frame)[..., None] if is_direct else viewer(frame)

    def shown() -> Iterator[Shown]:
        # As a rule, a frame that is never on screen is not scaled.
        pictures = ((grey(frame) if n or is_converted else UNSEEN, n) for frame, n in video.frames)
        for pixels, count in without_repeats(pictures) if is_converted else pictures:
            counts.append(count)
            yield pixels, count

    def track(chunk: Clip) -> Clip:
        for frame in chunk.frames:
            tracker.push(frame[..., 0])
        return chunk

    if on_chunk:
        # One more thread, where the video has some: a chunk is searched while the next is scaled.
        for chunk in ahead(track, video.chunks(shown(), CHUNK_FRAMES), int(video.source.threads > 1)):
            on_chunk(chunk)
    else:
        for pixels, count in shown():
            for _ in range(count):
                tracker.push(pixels[..., 0])
    tracks, cuts = tracker.finish(scale)
    return Footage(video.height, video.width, tracker.n_frames, tracks, cuts, counts, detector.aligns)


def follow_frames(frames: NDArray[np.uint8], detector: Detector) -> Footage:
    """`follow`, for whole pictures `[T, H, W, C]` in memory."""
    height, width = frames.shape[1:3]
    scale, searched = _search_view(height, width)
    tracker = _Tracker(detector, is_watching=False)
    for pixels in apply_view(frames, searched):
        tracker.push(pixels[..., 0])
    return Footage(height, width, len(frames), *tracker.finish(scale), is_aligned=detector.aligns)


def _search_view(height: int, width: int) -> tuple[float, View]:
    scale = min((SEARCH_PIXELS / (height * width)) ** 0.5, 1)
    return scale, View(max(round(height * scale), 1), max(round(width * scale), 1), grey=True)


def main_tracks(tracks: list[Track], n_frames: int) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Per frame, the index of the track whose mouth moves most, or -1, and whether no other comes close."""
    chosen, (best, second) = np.full(n_frames, -1), np.full((2, n_frames), -np.inf)
    for index, track in enumerate(tracks):
        span, talk = slice(track.start, track.end), ndimage.uniform_filter1d(track.talk, TALK_FRAMES)
        chosen[span][talk > best[span]] = index
        second[span] = np.maximum(second[span], np.minimum(best[span], talk))
        best[span] = np.maximum(best[span], talk)
    return chosen, best >= TALK_RATIO * second + TALK_LEVELS


@dataclass
class _Trail:
    """A face while it is being followed."""

    start: int
    seen: dict[int, Face]  # by frame
    changes: list[tuple[float, float]] = field(default_factory=lambda: [(0.0, 0.0)])  # of head and mouth
    watch: Watch = field(default_factory=Watch)

    @property
    def latest(self) -> tuple[int, Face]:
        return next(reversed(self.seen.items()))

    def jumps(self) -> list[int]:
        """Frames at which the upper face, which a forged mouth leaves alone, changes all at once."""
        head = np.array(self.changes)[:, 0]
        around = ndimage.maximum_filter(head, footprint=[1, 1, 0, 1, 1], mode="constant")
        return (self.start + np.flatnonzero(head > JUMP_RATIO * around + JUMP_LEVELS)).tolist()


class _Tracker:
    def __init__(self, detector: Detector, is_watching: bool) -> None:
        self.detector, self.is_watching, self.n_frames = detector, is_watching, 0
        self.open: list[_Trail] = []
        self.trails: list[_Trail] = []
        self.cuts = [0]
        self.lights: list[float] = []
        self.previous: Grey | None = None
        self.recent = [0.0, 0.0]
        self.searched = self.searched_small = -np.inf

    def push(self, grey: Grey) -> None:
        now = self.n_frames
        if self.previous is not None:
            self._compare(grey, self.previous)
        if self.is_watching:
            self.lights.append(float(grey[::4, ::4].mean()))
        self.previous, self.n_frames = grey, now + 1
        if (now - self.cuts[-1]) % self.detector.look_frames:
            return
        for trail in self.open:
            when, last = trail.latest
            if face := self.detector.near(grey, last):
                trail.seen[now] = face
            elif now - when == self.detector.look_frames and len(trail.seen) > 1:
                self.searched = -np.inf  # it may have jumped elsewhere
        alive = [trail for trail in self.open if now - trail.latest[0] < MAX_GAP_FRAMES]
        self.open = [t for i, t in enumerate(alive) if t.latest[1].is_new(o.latest[1] for o in alive[:i])]
        in_sight = any(now in trail.seen for trail in self.open)
        is_entering = self.detector.aligns and not in_sight and now - self.cuts[-1] < REACH_FRAMES
        if is_entering or now - self.searched >= SEARCH_FRAMES["some known" if in_sight else "none known"]:
            self._search(grey, now)

    def _compare(self, grey: Grey, previous: Grey) -> None:
        level = float(np.abs(grey[::4, ::4].astype(np.int16) - previous[::4, ::4]).mean())
        if level > max(CUT_LEVELS, CUT_RATIO * max(self.recent)):
            self.cuts.append(self.n_frames)
            self.open, self.searched = [trail for trail in self.open if self._stays(trail, grey)], -np.inf
        self.recent = [self.recent[1], level]
        if not self.open:
            return
        if self.detector.aligns and not self.is_watching and len(self.open) == 1:
            # A lone face is the speaker, and its poses do not depend on jump cuts.
            self.open[0].changes.append((0.0, 0.0))
            return
        change = grey.astype(np.int16) - previous
        for trail in self.open:
            cells = np.abs(resample(change, trail.latest[1].box(), 20, 20))
            trail.changes.append((float(cells[:11, 2:18].mean()), float(cells[14:19, 6:14].mean())))
        if self.is_watching:
            coarse = signs(grey, previous)
            for trail in self.open:
                trail.watch.push(coarse, trail.latest[1])

    def _stays(self, trail: _Trail, grey: Grey) -> bool:
        """Fast motion may pass for a cut. If the face has kept its place, its poses must stay smooth."""
        face = self.detector.near(grey, trail.latest[1]) if self.detector.aligns else None
        return face is not None and face.resembles(trail.latest[1])

    def _search(self, grey: Grey, now: int) -> None:
        # The smallest sizes take most of the time, so they are tried seldom.
        smallest_px = max(min(grey.shape) // 10, SMALLEST_PX)
        known = [trail.seen[now] for trail in self.open if now in trail.seen]
        faces, self.searched = self.detector.search(grey, smallest_px, known), now
        if (
            not faces
            and smallest_px > SMALLEST_PX
            and now - self.searched_small >= SEARCH_FRAMES["small ones"]
        ):
            faces, self.searched_small = self.detector.search(grey), now
        for face in faces:
            same = [trail for trail in self.open if not face.is_new([trail.latest[1]])]
            if same:
                same[0].seen.setdefault(now, face)
            elif len(self.open) < MAX_FACES:
                self.open.append(_Trail(now, {now: face}))
                self.trails.append(self.open[-1])

    def finish(self, scale: float) -> tuple[list[Track], list[int]]:
        jumps = [trail.jumps() for trail in self.trails]
        # A face that was glimpsed once is most likely none, and its jumps mean nothing.
        sure = (frame for own, t in zip(jumps, self.trails, strict=True) if len(t.seen) > 2 for frame in own)
        cuts = np.unique([*self.cuts, *sure, self.n_frames])
        tracks, lights, look_frames = [], np.array(self.lights), self.detector.look_frames
        for trail in self.trails:
            frames = np.array(list(trail.seen))
            faces = np.array([face.times(1 / scale) for face in trail.seen.values()])
            changes, rows = np.array(trail.changes), np.array(trail.watch.rows)
            talk = np.diff(changes)[:, 0].clip(min=0)
            shots = cuts.searchsorted(frames, "right")
            # Poses are smoothed across jump cuts, since the start of a forgery may pass for one.
            poses = _smooth(faces, frames)
            for shot in np.unique(shots):
                at, (opening, closing) = frames[shots == shot], cuts[shot - 1 : shot + 1].tolist()
                if len(at) < max(min(3, (closing - opening) // look_frames), np.ptp(at) / look_frames / 2):
                    continue
                start = opening if at[0] - opening <= REACH_FRAMES else int(at[0])
                end = closing if closing - at[-1] <= REACH_FRAMES else int(at[-1]) + 1
                span = np.arange(start, end)
                if self.detector.aligns:
                    path = poses.take(span - frames[0], 0, mode="clip")
                else:
                    path = _steady(faces[shots == shot], at, span)
                own = (span - trail.start).clip(min=1).clip(max=len(changes) - 1)  # the first has no change
                disturbance = np.full(len(span), CALM, np.int8)
                if self.is_watching:
                    disturbance = classify(changes[own], rows[own], lights[span])
                tracks.append(Track(start, path, talk.take(span - trail.start, mode="clip"), disturbance))
        return tracks, cuts.tolist()


def _smooth(faces: Faces, at: NDArray[np.int64]) -> Faces:
    """A pose for every frame from the first look to the last. A trembling crop looks like a forged mouth."""
    span = np.arange(at[0], at[-1] + 1)
    columns = zip(faces.T, POSE_SIGMAS_FRAMES, strict=True)
    return np.stack([ndimage.gaussian_filter1d(np.interp(span, at, v), sigma) for v, sigma in columns], 1)


def _steady(faces: Faces, at: NDArray[np.int64], span: NDArray[np.int64]) -> Faces:
    """For rough squares: the crop stays still until the face moves by `STILL`, then follows it smoothly."""
    widths = zip(faces.T, (5, 5, 15, 1), strict=True)
    calm = np.stack([ndimage.median_filter(values, n, mode="mirror") for values, n in widths], 1)
    edges = [0]
    for i, face in enumerate(calm):
        if (np.abs(face - calm[edges[-1]]) > STILL * face[2] * np.array([1, 1, 3, 1])).any():
            edges.append(i)
    for first, last in pairwise([*edges, len(calm)]):
        calm[first:last] = calm[first:last].mean(0)
    path = np.stack([np.interp(span, at, values) for values in calm.T], 1)
    return ndimage.gaussian_filter1d(path, GLIDE_FRAMES, axis=0, mode="nearest")
