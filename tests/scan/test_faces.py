from dataclasses import replace

import numpy as np
import pytest

from avforensics.config import compose
from avforensics.errors import DecodeError, InputError
from avforensics.faces.detectors import Detector
from avforensics.faces.framing import cropped_chunks, excerpts, framed_chunks, joined
from avforensics.faces.geometry import resample
from avforensics.faces.tracks import follow, main_tracks
from avforensics.features.extract import decode
from avforensics.features.pixels import Pixels
from avforensics.forge import forge
from avforensics.keys import key_of
from avforensics.media.clip import Clip, View
from avforensics.media.decode import apply_view, open_video, read_clip
from avforensics.run import Run
from avforensics.settings import extractors_of
from avforensics.timeline import SAMPLES_PER_FRAME

MOUTH = Pixels().view()


def tracks_of(path):
    with open_video(path) as video:
        return follow(video, Detector()).tracks


def dotted(clip):
    clip.frames[:, 92:97, 61:67] = 255
    return clip


def white_centres(frames):
    """Where the dot on the mouth lies in each view, as fractions of its height and width."""
    return np.array([np.argwhere(frame[..., 0] > 225).mean(0) / frame.shape[:2] for frame in frames])


def test_resample_scales_as_the_decoder_does(head):
    grey = head().frames[:1, ..., 1:2]
    expected = apply_view(grey, View(24, 40, (0.25, 0.5, 0.75, 0.875), grey=True))[0]
    assert np.abs(resample(grey[0], (32, 64, 96, 112), 24, 40) - expected).max() <= 1


def test_resample_repeats_edges():
    picture = np.arange(16).reshape(4, 4)
    assert resample(picture, (-2, 0, 2, 1), 1, 4).tolist() == [[0, 0, 0, 1]]
    assert resample(picture, (9, 9, 12, 12), 2, 2).tolist() == [[15, 15], [15, 15]]


def test_a_resting_face_has_one_steady_track_through_an_edit(head, wall, film):
    (track,) = tracks_of(film(wall(head(forged=(30, 40)))))
    assert (track.start, track.end) == (0, 75)
    assert track.faces.mean(0) == pytest.approx([214, 93, 95, 0], abs=10)
    assert np.abs(np.diff(track.faces, axis=0)).max() < 0.4


def test_the_crop_follows_a_moving_face(head, wall, film):
    path = film(wall(dotted(head()), left=40 + np.arange(75)))
    centres = white_centres(joined(framed_chunks(path, replace(MOUTH, faces="track"))).frames)
    assert np.abs(centres - 0.53).max() < 0.17


@pytest.mark.parametrize("jump_px", [8, 120])
def test_a_cut_splits_the_track(head, wall, film, jump_px):
    tracks = tracks_of(film(wall(head(), left=np.where(np.arange(75) < 38, 30, 30 + jump_px))))
    assert [(track.start, track.end) for track in tracks] == [(0, 38), (38, 75)]


def test_the_speaker_is_told_from_a_listener(head, wall, film):
    still = replace(head(), frames=head().frames[[0] * 75])
    tracks = tracks_of(film(wall(head(), 180, onto=wall(still, 10))))
    chosen, is_clear = main_tracks(tracks, 75)
    assert len(tracks) == 2 and is_clear.all()
    assert all(tracks[index].faces[0, 0] > 200 for index in chosen)


@pytest.mark.parametrize("phase", [0.0, 0.5, 2.0, 3.5])
def test_a_conversion_to_30_fps_is_undone(film, phase):
    counter = np.broadcast_to(5 * np.arange(40, dtype=np.uint8)[:, None, None, None], (40, 32, 32, 3))
    path = film(Clip(counter, np.zeros(0), False), rate=30, phase=phase)
    with open_video(path) as video:
        footage = follow(video, Detector())
    with open_video(path) as video:
        crops = joined(cropped_chunks(video, View(8, 8), footage, np.tile([0.0, 0, 32, 32], (40, 1))))
    numbers = np.rint(crops.frames.mean((1, 2, 3)) / 5)
    assert len(numbers) == 40 and (np.diff(numbers[5:35]) == 1).all()


def test_default_pixels_leave_a_standard_crop_and_a_faceless_one_alone(head, film):
    noise = np.random.default_rng(0).integers(100, 140, (20, 128, 128, 3), np.uint8)
    for path in film(head()), film(Clip(noise, np.zeros(0), False)):
        assert np.array_equal(joined(framed_chunks(path, MOUTH)).frames, read_clip(path, MOUTH).frames)


def test_default_pixels_find_a_mouth_that_lies_higher(head, film):
    clip = dotted(head())
    path = film(
        replace(clip, frames=np.pad(clip.frames[:, 16:], [(0, 0), (0, 48), (16, 16), (0, 0)], "edge"))
    )
    assert read_clip(path, MOUTH).frames.max() < 225
    assert np.abs(white_centres(joined(framed_chunks(path, MOUTH)).frames) - 0.53).max() < 0.15


def test_the_faces_setting_tracks_and_has_features_of_its_own(head, wall, film, toy):
    tracked, usual = extractors_of(compose(["faces=track"])), extractors_of(compose())
    assert usual["visual"].view().faces == "find" and key_of(tracked["visual"]) != key_of(usual["visual"])
    assert Run(toy.folder, faces="track").extractors == tracked
    with pytest.raises(DecodeError, match="no face"):
        list(decode(tracked, film(replace(head(), frames=np.zeros_like(head().frames)))))
    with pytest.raises(InputError, match="faces must be one of"):
        extractors_of(compose(["faces=yes"]))


def test_forge_crops_whole_pictures(head, wall, film, tmp_path):
    folder = film(wall(head(n_frames=50))).rpartition("/")[0]
    records = forge(folder, str(tmp_path), crop_faces=True).records
    assert [read_clip(tmp_path / r["file"]).frames.shape[1:3] for r in records] == [(224, 224)] * 2


def test_excerpts_overlap_and_skip():
    numbers = np.arange(40)
    chunks = (Clip(part, part.repeat(SAMPLES_PER_FRAME)) for part in np.split(numbers, 10))
    spans = [(1, 10), (6, 11), (7, 9), (30, 50)]
    for clip, (start, end) in zip(excerpts(chunks, spans), spans, strict=True):
        assert clip.frames.tolist() == clip.audio[::SAMPLES_PER_FRAME].tolist() == numbers[start:end].tolist()
