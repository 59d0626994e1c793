"""Mouths placed by landmarks, and the neural recipes with tiny stand-in models."""

import json
from dataclasses import replace

import numpy as np
import pytest

from avforensics.errors import InputError
from avforensics.faces.geometry import STANDARD, Face, warp
from avforensics.forge import ForgeSettings, forge, piper
from avforensics.forge.editor import FaceEditor
from avforensics.media.clip import Clip
from avforensics.media.decode import read_clip
from avforensics.media.edits import Edit, EditMix, apply_edits
from avforensics.media.encode import write_clip
from avforensics.media.synthetic import talking_head


@pytest.fixture(scope="module")
def head():
    return replace(talking_head(7, 1, 40), faces=np.tile(STANDARD.times(128), (40, 1)))


@pytest.fixture(scope="module")
def vae(tmp_path_factory):
    diffusers, folder = pytest.importorskip("diffusers"), tmp_path_factory.mktemp("vae")
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    sizes = {"block_out_channels": [4, 4], "norm_num_groups": 1, "mid_block_add_attention": False}
    diffusers.AutoencoderKL(**blocks, **sizes).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def voice(tmp_path_factory):
    """It has a Piper voice's inputs, and repeats the sine of the phonemes' ids."""
    pytest.importorskip("onnxruntime")
    onnx, file = pytest.importorskip("onnx"), tmp_path_factory.mktemp("voice") / "voice.onnx"
    text = """<ir_version: 8, opset_import: ["": 17]>
    voice (int64[1, N] input, int64[1] input_lengths, float[3] scales) => (float[1, M] output) {
        repeats = Constant <value = int64[2] {1, 300}> ()
        ids = Cast <to = 1> (input)
        period = Sin(ids)
        output = Tile(period, repeats)
    }"""
    onnx.save(onnx.parser.parse_model(text), file)
    table = {phoneme: [i] for i, phoneme in enumerate("_^$ aeiklmnpst")}
    file.with_suffix(".onnx.json").write_text(
        json.dumps({"audio": {"sample_rate": 22050}, "phoneme_id_map": table})
    )
    return str(file)


def moved(clip, place):
    """The clip as a camera at `place` sees it, with the poses to match."""
    affine = place.patch(1, 128)
    back = np.linalg.inv(np.vstack([affine, [0, 0, 1]]))[:2]
    frames = np.stack([warp(pixels, affine, 128, 128) for pixels in clip.frames])
    return replace(clip, frames=frames, faces=np.array([Face(*face).through(back) for face in clip.faces]))


def test_a_mouth_comes_back_to_its_place_from_a_tilted_and_smaller_head(head):
    target, rng = head.excerpt(10, 14), np.random.default_rng(0)
    source = moved(target, Face(70, 58, 160, 0.4))
    by_pose = FaceEditor().video("paste", target, source, rng)
    by_box = FaceEditor().video("paste", replace(target, faces=None), source, rng)
    errors = [np.abs(frames - target.frames.astype(float)).mean() for frames in (by_pose, by_box)]
    assert errors[0] < errors[1] / 3


@pytest.mark.parametrize("recipe", ["paste", "low_res", "low_rank", "puppet"])
@pytest.mark.parametrize("channels", [1, 3])
def test_only_the_mouth_changes_wherever_it_is(head, recipe, channels):
    clip = moved(head, Face(40, 64, 128))  # 24 px to the right
    clip = replace(clip, frames=clip.frames[..., :channels].copy())
    forged = apply_edits(clip, [Edit(20, 5, video=recipe)], 0, mouth=FaceEditor()).clip
    frames, rows, columns = np.nonzero((forged.frames != clip.frames).any(3))
    assert set(frames) == set(range(20, 25))
    assert 75 <= rows.min() < rows.max() <= 114 and 62 <= columns.min() < columns.max() <= 114


def test_poses_move_with_the_frames_that_an_insertion_pushes(head):
    targets = []

    class Spy(FaceEditor):
        def video(self, recipe, target, source, rng):
            targets.append(target.faces[:, 3].tolist())
            return target.frames

    clip = replace(head, faces=head.faces + np.arange(40)[:, None] * [0, 0, 0, 1])
    apply_edits(
        clip, [Edit(5, 4, video="paste", operation="insert"), Edit(20, 3, video="paste")], 0, None, Spy()
    )
    assert targets == [[3, 2, 3, 4], [16, 17, 18]]


def test_the_autoencoder_redraws_only_the_lower_face(head, vae):
    forged = apply_edits(head, [Edit(20, 2, video="vae")], 0, mouth=FaceEditor(vae=vae)).clip
    frames, rows, _ = np.nonzero((forged.frames != head.frames).any(3))
    assert set(frames) == {20, 21} and 63 <= rows.min() < 72
    with pytest.raises(InputError, match="no face"):
        apply_edits(replace(head, faces=None), [Edit(20, 2, video="vae")], 0, mouth=FaceEditor(vae=vae))


@pytest.mark.parametrize("is_pause", [False, True])
@pytest.mark.parametrize("n_frames", [1, 10, 200])
def test_a_voice_fills_the_span_at_its_level(voice, is_pause, n_frames):
    material = 0.1 * np.random.default_rng(0).standard_normal(640 * n_frames, np.float32)
    speech = piper.speak_like(voice, material, is_pause, np.random.default_rng(0))
    assert speech.shape == material.shape and speech.dtype == np.float32
    assert np.linalg.norm(speech) == pytest.approx(np.linalg.norm(material), rel=0.01)


def test_forge_uses_the_neural_recipes_by_name_only(head, vae, voice, tmp_path):
    assert "vae" not in EditMix().video_methods and "piper" not in EditMix().audio_methods
    write_clip(tmp_path / "in/a.mp4", Clip(head.frames, head.audio))
    mix = EditMix(["replace"], ["both"], ["piper"], ["vae"], min_s=0.08, max_s=0.08, max_edits=1)
    settings = ForgeSettings(mix, face_model="builtin", vae=vae, voice=voice)
    records = forge(str(tmp_path / "in"), str(tmp_path / "out"), settings, crop_faces="align").records
    (fake,) = (record for record in records if record["n_fakes"])
    assert (fake["audio_method"], fake["video_method"], fake["landmarks"]) == ("piper", "vae", True)
    assert read_clip(tmp_path / "out" / fake["file"]).frames.shape == (40, 224, 224, 3)

    for broken in ({"voice": str(tmp_path / "none.onnx")}, {"voice": "amy"}, {"vae": str(tmp_path / "in")}):
        with pytest.raises(InputError, match="cannot load"):
            forge(str(tmp_path / "in"), str(tmp_path / "other"), replace(settings, **broken))
    with pytest.raises(InputError, match="without a FaceEditor"):
        apply_edits(head, [Edit(20, 2, audio="piper")], 0)
