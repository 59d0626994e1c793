import numpy as np
import pytest
import torch

from avforensics.errors import InputError
from avforensics.media.clip import View
from avforensics.media.decode import apply_view
from avforensics.media.synthetic import talking_head
from avforensics.methods.base import N_DRAWS, Batch, Detections
from avforensics.methods.fused import offsets, pictures, sounds
from avforensics.methods.fused.draws import Draws
from avforensics.methods.fused.edits import Edits
from avforensics.methods.fused.voices import retime

N_CLIPS = 24


@pytest.fixture(scope="module")
def clean():
    clip = talking_head(0, 0)
    frames = torch.from_numpy(
        apply_view(clip.frames, View(48, 64, (0.25, 0.52, 0.75, 0.895), True))[:60, ..., 0].astype(np.float32)
    )
    return frames.expand(N_CLIPS, -1, -1, -1), torch.from_numpy(clip.audio).view(-1, 640)[:60].expand(
        N_CLIPS, -1, -1
    )


def numbers():
    return torch.rand(N_CLIPS, N_DRAWS, generator=torch.Generator().manual_seed(0))


def edit(frames, audio, lengths, real, draws):
    frames, audio = frames.clone(), audio.clone()
    return frames, audio, Edits(share=1).apply(frames, audio, lengths, real, Draws(draws))


def test_labels_mark_exactly_the_frames_and_streams_that_changed(clean):
    lengths, real = torch.tensor([60, 45, 10] * 8), torch.arange(N_CLIPS) < 18
    frames, audio, edited = edit(*clean, lengths, real, numbers())
    assert torch.equal((frames != clean[0]).flatten(2).any(2), edited[..., 0])
    assert torch.equal((audio != clean[1]).any(2), edited[..., 1])
    assert torch.equal(edited.any((1, 2)), real & (lengths > 10))
    assert not (edited.any(2) & (torch.arange(60) >= lengths[:, None])).any()
    assert len(edited.any(1).unique(dim=0)) == 4  # neither, pictures, sound and both


def test_a_clips_edits_do_not_depend_on_its_batch(clean):
    lengths, real = torch.full((N_CLIPS,), 60), torch.ones(N_CLIPS, dtype=torch.bool)
    whole = edit(*clean, lengths, real, numbers())
    half = edit(*(part[::2] for part in (*clean, lengths, real, numbers())))
    for ours, theirs in zip(whole, half, strict=True):
        torch.testing.assert_close(ours[::2], theirs, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("name", [*sounds.REMAKES, *pictures.REMAKES])
def test_every_recipe_changes_its_input_and_survives_a_blank_one(clean, name):
    values = clean[1][:3, 20:40].flatten(1) if name in sounds.REMAKES else clean[0][:3, 20:40]
    recipe = (sounds.REMAKES | pictures.REMAKES)[name]
    remade = recipe(values.clone(), Draws(numbers()[:3]))
    assert remade.shape == values.shape
    assert ((remade - values).flatten(1).std(1) > 0.01 * values.std()).all()
    assert recipe(torch.zeros_like(values), Draws(numbers()[:3])).isfinite().all()


def test_a_silent_clip_gets_no_audio_label(clean):
    silent = torch.zeros_like(clean[1])
    *_, edited = edit(
        clean[0], silent, torch.full((N_CLIPS,), 60), torch.ones(N_CLIPS, dtype=torch.bool), numbers()
    )
    assert edited[..., 0].any()
    assert not edited[..., 1].any()


def test_an_unknown_recipe_is_named():
    with pytest.raises(InputError, match="no recipe named 'blurr'"):
        Edits(without=("blurr",))


def test_retiming_keeps_the_streams_together_and_a_forged_clip_whole():
    frames = torch.arange(60.0).view(1, 60, 1, 1).repeat(N_CLIPS, 1, 1, 1)
    audio = (torch.arange(60 * 640) / 640).view(1, 60, 640).repeat(N_CLIPS, 1, 1)
    real = torch.arange(N_CLIPS) % 2 == 0
    lengths = retime(frames, audio, torch.full((N_CLIPS,), 60), real, 1.0, Draws(numbers()))
    kept = torch.arange(60) < lengths[:, None]
    assert lengths.min() < 45
    assert (frames[..., 0, 0] + 0.5 - audio.mean(2))[kept].abs().max() <= 0.51
    assert not audio[~kept].any()
    assert (frames[torch.arange(N_CLIPS), lengths - 1, 0, 0][~real] >= 57).all()


@pytest.mark.parametrize(("peak", "sureness", "expected"), [(3, 5, 3), (-7, 5, -7), (0, 5, 0), (1, 0.1, 0)])
def test_only_a_clear_offset_is_believed(peak, sureness, expected):
    mask = torch.arange(60) < torch.tensor([[60], [60], [12]])
    delays = (sureness * (torch.arange(-10, 11) == peak).float()).log_softmax(0).expand(3, 60, -1)
    speech = mask & torch.tensor([[True], [False], [True]])
    assert offsets.constant_offset(delays, speech, mask).tolist() == [expected, 0, 0]


def test_an_offset_is_removed_and_times_stay_those_of_the_file():
    late, clock = torch.tensor([3, -2, 0]), torch.arange(1.0, 21).expand(3, -1)
    batch = Batch({"visual": clock, "audio": clock - late[:, None]}, torch.tensor([20, 20, 20]))
    moved = offsets.aligned(batch, late)
    assert moved.lengths.tolist() == [17, 18, 20] and torch.equal(*moved.streams.values())

    shown = moved.streams["visual"]
    spans = (shown == 10).float().argmax(1)[:, None, None] + torch.tensor([0.0, 1.0])
    found = Detections(torch.ones(3), shown, spans, torch.ones(3, 1), torch.ones(3), delays=shown[..., None])
    for in_audio, stream in enumerate(("visual", "audio")):
        back = offsets.restored(found, late, moved.lengths, torch.full((3,), in_audio))
        assert batch.streams[stream].gather(1, back.spans[..., 0].long()).tolist() == [[10]] * 3
        assert ((back.frame_scores == clock).sum(1) == moved.lengths).all()
