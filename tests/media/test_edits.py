from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from avforensics.errors import InputError
from avforensics.media import mouths, vocoders
from avforensics.media.clip import Clip, View
from avforensics.media.decode import apply_view
from avforensics.media.edits import AUDIO_METHODS, VIDEO_METHODS, Edit, EditMix, apply_edits, draw_edits
from avforensics.media.silence import sounding_span
from avforensics.media.synthetic import talking_head


def changed(before, after):
    """The frames whose picture differs, and those whose audio does."""
    pairs = ((before.frames, after.frames), (before.audio, after.audio))
    return [np.flatnonzero((a != b).reshape(before.n_frames, -1).any(1)).tolist() for a, b in pairs]


def loudness(clip):
    return clip.audio.reshape(-1, 640).std(1)


def openness(clip):
    """How much of the mouth is darker than any skin or lip."""
    mouth = apply_view(clip.frames, View(32, 48, mouths.MOUTH, grey=True))
    return (mouth < 40).mean((1, 2, 3))


@pytest.mark.parametrize("method", VIDEO_METHODS)
def test_exactly_five_frames_mouth_only(head, method):
    forgery = apply_edits(head, [Edit(29, 5, video=method)], seed=0)
    assert forgery.segments == [[1.16, 1.36]]
    assert changed(head, forgery.clip) == [[29, 30, 31, 32, 33], []]
    rows, columns = np.nonzero((forgery.clip.frames != head.frames).any((0, 3)))
    assert 75 <= rows.min() < rows.max() < 114
    assert 38 <= columns.min() < columns.max() < 90


@pytest.mark.parametrize("method", AUDIO_METHODS)
@pytest.mark.parametrize("n_frames", [1, 10])
def test_audio_only(head, method, n_frames):
    forged = apply_edits(head, [Edit(20, n_frames, audio=method)], seed=0).clip
    assert changed(head, forged) == [[], list(range(20, 20 + n_frames))]
    assert forged.audio.dtype == np.float32


@pytest.mark.parametrize("method", AUDIO_METHODS)
def test_a_vocoder_keeps_the_level_and_the_rhythm(head, method):
    remade = replace(head, audio=vocoders.resynthesise(method, head.audio, np.random.default_rng(0)))
    assert remade.audio.std() == pytest.approx(head.audio.std(), rel=0.05)
    assert np.corrcoef(loudness(remade), loudness(head))[0, 1] > 0.7


def test_drawn_mouth_follows_the_voice(head):
    agreement = [np.corrcoef(np.roll(openness(head), lag), loudness(head))[0, 1] for lag in range(-10, 11)]
    assert np.argmax(agreement) == 10


def test_an_edit_of_both_streams_stays_in_sync(head):
    donor = talking_head(0, 1)
    forged = apply_edits(head, [Edit(20, 25, "splice", "paste")], 0, donor).clip
    starts = [
        np.argmax([np.corrcoef(curve(forged)[20:45], curve(donor)[s : s + 25])[0, 1] for s in range(50)])
        for curve in (loudness, openness)
    ]
    assert starts[0] == starts[1]


def test_a_moved_head_is_aligned(head):
    faces = head.frames[:4]
    moved = np.roll(faces, (4, -5), (1, 2))
    swapped = mouths.swap_mouth("paste", faces, moved, np.ones(4), mouths.MOUTH, np.random.default_rng(0))
    assert np.array_equal(swapped, faces)


@pytest.mark.parametrize("methods", [("splice", None), (None, "low_res"), ("buzz", "puppet")])
def test_insertions_push_both_streams_later(head, methods, frame_mask):
    forgery = apply_edits(head, [Edit(40, 7, *methods, "insert"), Edit(10, 5, *methods, "insert")], 0)
    kept = ~frame_mask(forgery.segments, 75)
    assert np.array_equal(forgery.clip.frames[kept], head.frames[:63])
    assert np.array_equal(forgery.clip.audio[kept.repeat(640)], head.audio[: 63 * 640])


def test_a_deletion_leaves_a_labelled_pause(head, frame_mask):
    start = int(np.convolve(loudness(head), np.ones(8), "valid").argmax())
    forgery = apply_edits(head, [Edit(start, 8, "splice", "paste", "delete")], 0)
    span = frame_mask(forgery.segments, 75)
    assert changed(head, forgery.clip) == [np.flatnonzero(span).tolist()] * 2
    assert 0 < loudness(forgery.clip)[span].mean() < 0.4 * loudness(head)[span].mean()
    assert openness(forgery.clip)[span].mean() < 0.4 * openness(head)[span].mean()


@pytest.mark.parametrize("seed", range(25))
def test_drawn_edits_are_valid_and_seeded(head, seed):
    n_frames = 20 + 2 * seed
    clip = Clip(head.frames[:n_frames, ::2, ::2, : 3 if seed % 4 else 1], head.audio[: n_frames * 640])
    edits = draw_edits(clip, EditMix(max_edits=3), seed)
    first, end = sounding_span(clip.audio)
    assert all(first <= e.start and e.end <= end and 5 <= e.n_frames <= 15 for e in edits)
    assert all(a.end + 5 <= b.start for a, b in pairwise(edits))
    once, again = (apply_edits(clip, draw_edits(clip, EditMix(max_edits=3), seed), seed) for _ in range(2))
    assert changed(once.clip, again.clip) == [[], []]
    assert min(frame for stream in changed(clip, once.clip) for frame in stream) == edits[0].start
    assert np.isfinite(once.clip.audio).all()


def test_edits_fall_on_speech(head):
    audio = head.audio * np.where(np.arange(48_000) < 32_000, 0.03, 1).astype(np.float32)
    mix = EditMix(max_s=0.2, max_edits=1)
    assert min(draw_edits(replace(head, audio=audio), mix, seed)[0].start for seed in range(30)) >= 49


def test_a_mute_clip_gets_video_edits(head):
    mute = Clip(head.frames, 0 * head.audio, has_audio=False)
    for seed in range(6):
        pictures, sounds = changed(mute, apply_edits(mute, draw_edits(mute, EditMix(), seed), seed).clip)
        assert pictures
        assert not sounds


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda clip: Edit(0, 5), "needs a span"),
        (lambda clip: Edit(0, 5, audio="wavenet"), "griffin_lim"),
        (lambda clip: EditMix(operations=()), "operation"),
        (lambda clip: EditMix(min_s=1, max_s=0.5), "min_s"),
        (lambda clip: apply_edits(clip, [Edit(72, 5, "splice")], 0), "pass the end"),
        (lambda clip: apply_edits(clip, [Edit(5, 5, "splice"), Edit(9, 5, "splice")], 0), "overlap"),
        (lambda clip: apply_edits(clip, [Edit(5, 60, "splice")], 0), "too short"),
        (lambda clip: draw_edits(Clip(clip.frames[:10], clip.audio[:6400]), EditMix(), 0), "too short"),
    ],
)
def test_refusals(head, attempt, cause):
    with pytest.raises(InputError, match=cause):
        attempt(head)
