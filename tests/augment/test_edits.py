import pytest
import torch

from avforensics.augment import audio as sounds
from avforensics.augment import video
from avforensics.augment.autoencoder import MelAutoencoder
from avforensics.augment.draws import Draws
from avforensics.augment.edits import Edits
from avforensics.errors import InputError
from avforensics.media.clip import View
from avforensics.media.decode import apply_view
from avforensics.media.synthetic import talking_head
from avforensics.methods.base import N_DRAWS

N_CLIPS = 24
FULL, REAL = torch.full((N_CLIPS,), 60), torch.ones(N_CLIPS, dtype=torch.bool)
RECIPES = {name: recipe for name, (recipe, _) in (sounds.REMAKES | video.REMAKES).items()}
NEURAL = MelAutoencoder().requires_grad_(False).remake
RECIPES["autoencode"] = NEURAL


@pytest.fixture(scope="module")
def clean():
    clip = talking_head(0, 0)
    frames = torch.from_numpy(apply_view(clip.frames, View(32, 44, (0.2, 0.45, 0.8, 0.93), True)))
    audio = torch.from_numpy(clip.audio).view(-1, 640)
    return frames[:60, ..., 0].float().expand(N_CLIPS, -1, -1, -1), audio[:60].expand(N_CLIPS, -1, -1)


def numbers():
    return torch.rand(N_CLIPS, N_DRAWS, generator=torch.Generator().manual_seed(0))


def edit(frames, audio, lengths, real, draws, **settings):
    frames, audio = frames.clone(), audio.clone()
    return frames, audio, Edits(**settings).apply(frames, audio, lengths, real, NEURAL, Draws(draws))


@pytest.mark.parametrize("without", [(), ("soften", "rephase"), tuple(RECIPES)])
def test_labels_mark_exactly_the_frames_and_streams_that_changed(clean, without):
    lengths, real = torch.tensor([60, 45, 10] * 8), torch.arange(N_CLIPS) < 18
    frames, audio, edited = edit(*clean, lengths, real, numbers(), share=1, without=without)
    assert torch.equal((frames != clean[0]).flatten(2).any(2), edited[:, 0])
    assert torch.equal((audio != clean[1]).any(2), edited[:, 1])
    assert torch.equal(edited.any(2).all(1), real & (lengths > 10))
    assert not (edited.any(1) & (torch.arange(60) >= lengths[:, None])).any()


def test_edits_run_from_a_fifth_of_a_second_to_the_whole_clip(clean):
    sizes = edit(*clean, FULL, REAL, numbers(), share=1, whole=0.3)[2].sum(2)
    assert (sizes.min(), sizes.max()) == (5, 60)


def test_a_clips_edits_do_not_depend_on_its_batch(clean):
    whole = edit(*clean, FULL, REAL, numbers())
    half = edit(*(part[::2] for part in (*clean, FULL, REAL, numbers())))
    for ours, theirs in zip(whole, half, strict=True):
        torch.testing.assert_close(ours[::2], theirs, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_changes_its_input_and_survives_a_blank_one(clean, name):
    values = clean[1][:3, 20:40].flatten(1) if name not in video.REMAKES else clean[0][:3, 20:40]
    remade = RECIPES[name](values.clone(), Draws(numbers()[:3]))
    assert remade.shape == values.shape
    assert ((remade - values).flatten(1).std(1) > 0.002 * values.std()).all()
    assert RECIPES[name](torch.zeros_like(values), Draws(numbers()[:3])).isfinite().all()


def test_compression_keeps_the_picture_and_drops_a_faint_flicker(clean):
    frames = clean[0][:4]
    assert 0.1 < (video.compress(frames, Draws(numbers()[:4])) - frames).std() < 4
    flicker = 0.1 * torch.randn(frames.shape, generator=torch.Generator().manual_seed(0))
    assert video.compress(frames[:, :1] + flicker, Draws(numbers()[:4])).diff(dim=1).abs().max() < 1e-3


def test_the_autoencoder_learns_to_give_speech_back(clean):
    torch.manual_seed(0)
    model, losses = MelAutoencoder(), []
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(60):
        losses.append(model.loss(clean[1][:2], FULL[:2], Draws(torch.rand(2, 2))).mean())
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert sum(losses[-5:]) < 0.6 * sum(losses[:5])


def test_a_silent_clip_gets_no_audio_label(clean):
    *_, edited = edit(clean[0], torch.zeros_like(clean[1]), FULL, REAL, numbers())
    assert edited[:, 0].any() and not edited[:, 1].any()


def test_an_unknown_recipe_is_named():
    with pytest.raises(InputError, match="no recipe named 'blurr'"):
        Edits(without=("blurr",))
