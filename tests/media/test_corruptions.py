import numpy as np
import pytest
import torch
from scipy import ndimage

from avforensics.errors import InputError
from avforensics.media import corruptions
from avforensics.media.clip import Clip
from avforensics.media.corruptions import NAMES, VISUAL, Corruption


@pytest.fixture
def clip(head):
    return Clip(head.frames[:6, 8:], head.audio[: 6 * 640])


def flat(value, n_frames, side):
    return Clip(np.full((n_frames, side, side, 3), value, np.uint8), np.zeros(n_frames * 640, np.float32))


def frames_of(name, level, clip, seed=0):
    return Corruption(name, level).apply(clip, seed).frames


@pytest.mark.parametrize("name", VISUAL)
def test_higher_levels_are_worse_and_audio_is_kept(clip, name):
    results = [Corruption(name, level).apply(clip, 0) for level in (1, 3, 5)]
    errors = [np.abs(result.frames.astype(int) - clip.frames).mean() for result in results]
    assert 0 < errors[0] < errors[1] < errors[2]
    assert all(result.audio is clip.audio and result.frames.dtype == np.uint8 for result in results)
    assert Corruption(name, 1).stream == "visual"


@pytest.mark.parametrize("name", VISUAL)
def test_seeded_whatever_the_batch(clip, name, monkeypatch):
    first = frames_of(name, 3, clip)
    assert np.array_equal(first, frames_of(name, 3, clip, seed=1)) == (name not in ("blocks", "noise"))
    monkeypatch.setitem(corruptions.BATCH_VALUES, "cpu", 1)
    assert np.abs(frames_of(name, 3, clip).astype(int) - first).max() <= (name == "blur")


@pytest.mark.parametrize("name", VISUAL)
@pytest.mark.parametrize("cut", [np.s_[:1, :7, :5], np.s_[:3, :33, :48, :1]])
def test_small_odd_and_grey_frames(clip, name, cut):
    small = Clip(clip.frames[cut], clip.audio[: len(clip.frames[cut]) * 640])
    assert frames_of(name, 5, small).shape == small.frames.shape


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", VISUAL)
def test_gpu_agrees_with_cpu(clip, name):
    on_gpu = Corruption(name, 3).apply(clip, 0, "cuda").frames
    assert np.abs(on_gpu.astype(int) - frames_of(name, 3, clip)).max() <= 2


def test_saturation_and_contrast_follow_their_formulas(clip):
    luma = (clip.frames @ [0.299, 0.587, 0.114])[..., None]
    assert np.abs(frames_of("saturation", 2, clip) - (luma + 0.3 * (clip.frames - luma))).max() < 0.51
    assert np.abs(frames_of("contrast", 3, clip) - 0.6 * clip.frames).max() < 1.01


def test_blur_is_gaussian(clip):
    expected = ndimage.gaussian_filter(
        clip.frames.astype(float), 13 / 6, mode="mirror", radius=6, axes=(1, 2)
    )
    assert np.abs(frames_of("blur", 3, clip) - expected).max() < 0.51


def test_pixelate_is_bilinear_down_and_up(clip):
    expected = clip.frames.astype(float)
    for factor in (1 / 4, 4):
        expected = ndimage.zoom(expected, (1, factor, factor, 1), order=1, mode="nearest", grid_mode=True)
    assert np.abs(frames_of("pixelate", 3, clip) - expected).max() <= 2


@pytest.mark.parametrize(("side", "n_blocks"), [(128, 4), (224, 12), (256, 16), (512, 32)])
def test_blocks_are_redrawn_and_act_below_256_px(side, n_blocks):
    grey = frames_of("blocks", 1, flat(0, 8, side))[..., 0] == 128
    assert grey.sum((1, 2)).max() == 64 * n_blocks
    assert not np.array_equal(grey[0], grey[1])


def test_noise_has_its_variance_in_ycbcr_and_is_new_in_each_frame():
    noise = (frames_of("noise", 2, flat(128, 20, 64)) - 128.0) / 255
    rgb_to_ycbcr = (
        np.array([[65.481, -37.797, 112], [128.553, -74.203, -93.786], [24.966, 112, -18.214]]) / 255
    )
    assert np.cov((noise @ rgb_to_ycbcr).reshape(-1, 3).T) == pytest.approx(0.002 * np.eye(3), abs=1e-4)
    assert np.abs(np.corrcoef(noise.reshape(20, -1)) - np.eye(20)).max() < 0.06


@pytest.mark.parametrize("snr_db", [-5, 0, 10, 32.5])
def test_audio_noise_has_its_snr(head, snr_db):
    corruption = Corruption("audio_noise", snr_db)
    noisy = corruption.apply(head, 0)
    assert 20 * np.log10(head.audio.std() / (noisy.audio - head.audio).std()) == pytest.approx(
        snr_db, abs=0.1
    )
    assert noisy.frames is head.frames
    assert (corruption.stream, noisy.audio.dtype) == ("audio", np.float32)


@pytest.mark.parametrize(
    ("name", "level"), [("fog", 1), ("blur", 0), ("blur", 2.5), (NAMES[-1], float("nan"))]
)
def test_refusals(name, level):
    with pytest.raises(InputError, match=name):
        Corruption(name, level)
