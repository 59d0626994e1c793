"""Seeded forgeries of in-memory clips: a span replaced, inserted or deleted in audio, video or both."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from avforensics.errors import InputError
from avforensics.media import mouths, vocoders
from avforensics.media.clip import Box, Clip
from avforensics.media.silence import sounding_span
from avforensics.timeline import SAMPLES_PER_FRAME, to_frames, to_seconds

OPERATIONS = ("replace", "insert", "delete")
MODALITIES = ("audio", "video", "both")
AUDIO_METHODS = tuple(vocoders.RECIPES)
VIDEO_METHODS = tuple(mouths.RECIPES)
# With the neural ones, which need a download and `forge.editor.FaceEditor`, and so are chosen by name only.
ALL_AUDIO_METHODS, ALL_VIDEO_METHODS = (*AUDIO_METHODS, "piper"), (*VIDEO_METHODS, "vae")

FADE_SAMPLES = 80
GAP_FRAMES = 5  # between two drawn edits
PAUSE_FRAMES = 3


@dataclass(frozen=True)
class Edit:
    """Frames `[start, start + n_frames)` of the result, and the recipe for each stream that is forged."""

    start: int
    n_frames: int
    audio: str | None = None
    video: str | None = None
    operation: str = "replace"

    def __post_init__(self) -> None:
        _check("operation", [self.operation], OPERATIONS)
        _check("audio method", [self.audio or AUDIO_METHODS[0]], ALL_AUDIO_METHODS)
        _check("video method", [self.video or VIDEO_METHODS[0]], ALL_VIDEO_METHODS)
        if self.start < 0 or self.n_frames < 1 or not (self.audio or self.video):
            raise InputError(f"{self} needs a span and an audio or video method")

    @property
    def end(self) -> int:
        return self.start + self.n_frames


@dataclass(frozen=True)
class Forgery:
    clip: Clip
    segments: list[list[float]]  # [start_s, end_s] of each edit, in order


@dataclass(frozen=True)
class EditMix:
    """What `draw_edits` picks from, uniformly. Repeat a name to weight it."""

    operations: Sequence[str] = OPERATIONS
    modalities: Sequence[str] = MODALITIES
    audio_methods: Sequence[str] = AUDIO_METHODS
    video_methods: Sequence[str] = VIDEO_METHODS
    min_s: float = 0.2
    max_s: float = 0.6
    max_edits: int = 2

    def __post_init__(self) -> None:
        _check("operation", self.operations, OPERATIONS)
        _check("modality", self.modalities, MODALITIES)
        _check("audio method", self.audio_methods, ALL_AUDIO_METHODS)
        _check("video method", self.video_methods, ALL_VIDEO_METHODS)
        if not (0 < to_frames(self.min_s) <= to_frames(self.max_s) and self.max_edits > 0):
            raise InputError("edits need min_s of at least one frame, max_s no less, and max_edits above 0")


@dataclass(frozen=True)
class Editor:
    """How other material becomes an edit. This one processes signals, and finds the mouth in a fixed box."""

    mouth: Box = mouths.MOUTH

    def pick(self, target: Clip, source: Clip, starts: NDArray[np.int64], rng: np.random.Generator) -> int:
        """Where in `source` the material for `target` starts."""
        return int(rng.choice(starts))

    def video(self, recipe: str, target: Clip, source: Clip, rng: np.random.Generator) -> mouths.Frames:
        _check("without a FaceEditor, the video method", [recipe], VIDEO_METHODS)
        return mouths.swap_mouth(recipe, target.frames, source.frames, source.loudness, self.mouth, rng)

    def audio(self, edit: Edit, material: vocoders.Audio, rng: np.random.Generator) -> vocoders.Audio:
        _check("without a FaceEditor, the audio method", [recipe := edit.audio or "splice"], AUDIO_METHODS)
        return vocoders.resynthesise(recipe, material, rng)


def draw_edits(clip: Clip, mix: EditMix, seed: int) -> list[Edit]:
    """One to `max_edits` edits of one kind, each placed uniformly within the speech."""
    rng = np.random.default_rng(seed)
    modalities = [name for name in mix.modalities if name == "video" or clip.audio.any()]
    if not modalities:
        raise InputError("no sound to edit")
    modality, audio, video, operation = (
        str(rng.choice(names)) for names in (modalities, mix.audio_methods, mix.video_methods, mix.operations)
    )
    first, end = sounding_span(clip.audio)
    # A third at most, so that other material is left wherever the edit falls.
    shortest, longest = int(to_frames(mix.min_s)), min(int(to_frames(mix.max_s)), (end - first) // 3)
    if longest < shortest:
        raise InputError(f"too short for an edit of {mix.min_s} s")
    edits: list[Edit] = []
    for _ in range(rng.integers(mix.max_edits) + 1):
        n_frames = int(rng.integers(shortest, longest + 1))
        starts = _speech(clip, n_frames, [(e.start - GAP_FRAMES, e.end + GAP_FRAMES) for e in edits])
        if len(starts):
            methods = (None if modality == "video" else audio, None if modality == "audio" else video)
            edits.append(Edit(int(rng.choice(starts)), n_frames, *methods, operation))
    return sorted(edits, key=lambda edit: edit.start)


def apply_edits(
    clip: Clip,
    edits: Sequence[Edit],
    seed: int,
    donor: Clip | None = None,
    mouth: Box | Editor = mouths.MOUTH,
) -> Forgery:
    """A forged copy of the same length, with material from `donor` or else from elsewhere in the clip.

    An insertion pushes what follows later, and as much falls off the end. Other edits touch only their span.
    `mouth` is where the mouth lies in every frame, or an `Editor` that knows.
    """
    edits = sorted(edits, key=lambda edit: edit.start)
    if any(a.end > b.start for a, b in pairwise(edits)) or any(e.end > clip.n_frames for e in edits):
        raise InputError("edits overlap or pass the end of the clip")
    if donor is not None and donor.frames.shape[1:] != clip.frames.shape[1:]:
        raise InputError("the donor's frames differ in size from the clip's")
    if not clip.has_audio and any(edit.audio for edit in edits):
        raise InputError("no sound to edit")
    rng = np.random.default_rng(seed)
    editor = mouth if isinstance(mouth, Editor) else Editor(mouth)
    frames, audio = clip.frames.copy(), _by_frame(clip).copy()
    order = np.arange(clip.n_frames)  # which of the clip's frames each one shows
    n_inserted = 0
    for edit in edits:
        span, pause = slice(edit.start, edit.end), _pause(clip, edit.n_frames)
        start = edit.start - n_inserted
        if edit.operation == "insert":
            _make_room([frames, order], audio, edit)
            n_inserted += edit.n_frames
        target = replace(_take(clip, order[span]), frames=frames[span])
        material = pause if edit.operation == "delete" else _words(clip, donor, start, target, editor, rng)
        # The stream that an insertion does not forge must still fill the time: it pauses.
        if edit.audio or edit.operation == "insert":
            source = material if edit.audio else pause
            _fade_in(audio[span].reshape(-1), editor.audio(edit, source.audio, rng))
        if edit.video or edit.operation == "insert":
            source, recipe = (material, edit.video) if edit.video else (pause, "paste")
            frames[span] = editor.video(recipe, target, source, rng)
    segments = [to_seconds([edit.start, edit.end]).tolist() for edit in edits]
    return Forgery(Clip(frames, audio.reshape(-1), clip.has_audio), segments)


def _make_room(by_frame: Sequence[np.ndarray], audio: NDArray[np.float32], edit: Edit) -> None:
    """Move what follows later. In the gap, time runs back and forth, so that both joins are continuous."""
    steps = np.arange(edit.n_frames)
    there_and_back = (edit.start - 1 - np.minimum(steps + 1, steps[::-1])).clip(0)
    for values in by_frame:
        values[edit.end :] = values[edit.start : len(values) - edit.n_frames]
        values[edit.start : edit.end] = values[there_and_back]
    audio[edit.end :] = audio[edit.start : len(audio) - edit.n_frames]
    if edit.end < len(audio):
        audio[edit.end - 1, -FADE_SAMPLES:] = audio[edit.end, FADE_SAMPLES:0:-1]


def _fade_in(old: NDArray[np.float32], new: NDArray[np.float32]) -> None:
    """Put `new` in the place of `old`, cross-fading just inside both ends."""
    steps = np.arange(len(old), dtype=np.float32)
    old += np.minimum(np.minimum(steps, steps[::-1]) / FADE_SAMPLES, 1) * (new.clip(-1, 1) - old)


def _words(
    clip: Clip, donor: Clip | None, start: int, target: Clip, editor: Editor, rng: np.random.Generator
) -> Clip:
    """Other speech for the target's frames, at the clip's level."""
    n_frames = target.n_frames
    usable = donor is not None and donor.audio.any() == clip.audio.any()
    for source, taken in ((donor if usable else None, []), (clip, [(start, start + n_frames)])):
        if source is not None and len(starts := _speech(source, n_frames, taken)):
            words = _take(source, editor.pick(target, source, starts, rng) + np.arange(n_frames))
            gain = vocoders.rms(clip.audio) / (vocoders.rms(source.audio) + vocoders.TINY)
            return replace(words, audio=words.audio * np.float32(gain))
    raise InputError(f"too short to supply {n_frames} other frames")


def _pause(clip: Clip, n_frames: int) -> Clip:
    """The clip's quietest moment, played back and forth: background noise and a mouth at rest."""
    first, end = sounding_span(clip.audio)
    length = min(PAUSE_FRAMES, end - first)
    start = first + sliding_window_view(clip.loudness[first:end], length).max(1).argmin()
    quiet = _take(clip, start + np.arange(length))
    order = np.pad(np.arange(length), (0, n_frames), "symmetric")[:n_frames]
    n_samples = n_frames * SAMPLES_PER_FRAME
    return replace(_take(quiet, order), audio=np.pad(quiet.audio, (0, n_samples), "symmetric")[:n_samples])


def _speech(clip: Clip, n_frames: int, taken: Sequence[tuple[int, int]]) -> NDArray[np.int64]:
    """Where a span can start: clear of the ends and of `taken`, and mostly speech if any such span is."""
    first, end = sounding_span(clip.audio)
    starts = np.arange(first, end - n_frames + 1)
    for start, stop in taken:
        starts = starts[(starts + n_frames <= start) | (starts >= stop)]
    if not len(starts):
        return starts
    loudness = clip.loudness
    speaking = loudness >= 0.1 * np.quantile(loudness[first:end], 0.9)  # within 20 dB of the loud frames
    share = sliding_window_view(speaking, n_frames).mean(1)[starts]
    return starts[share >= min(0.75, share.max())]


def _by_frame(clip: Clip) -> NDArray[np.float32]:
    return clip.audio.reshape(-1, SAMPLES_PER_FRAME)


def _take(clip: Clip, indices: NDArray[np.int64]) -> Clip:
    faces = None if clip.faces is None else clip.faces[indices]
    return Clip(clip.frames[indices], _by_frame(clip)[indices].reshape(-1), faces=faces)


def _check(what: str, names: Collection[str], known: Sequence[str]) -> None:
    if not names or not set(names) <= set(known):
        raise InputError(f"{what} must be among {', '.join(known)}; got {list(names)}")
