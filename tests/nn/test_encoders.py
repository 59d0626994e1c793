"""Our encoders against the libraries whose checkpoints they read, with random weights."""

import numpy as np
import pytest
import torch

from avforensics.errors import InputError
from avforensics.nn.face import FaceEncoder, FaceSettings
from avforensics.nn.speech import SpeechSettings


@pytest.fixture(scope="module")
def whisper():
    transformers = pytest.importorskip("transformers")
    sizes = {"d_model": 128, "encoder_ffn_dim": 512, "encoder_layers": 2, "decoder_layers": 1}
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    config = transformers.WhisperConfig(**sizes, **heads, max_source_positions=50, init_std=0.1)
    return transformers.WhisperForConditionalGeneration(config).eval(), transformers.WhisperFeatureExtractor()


@torch.no_grad()
def test_whispers_first_layer_is_that_of_transformers(whisper):
    model, processor = whisper
    ours = SpeechSettings("any", width=128).build().eval()
    ours.adopt(model.state_dict())
    audio = np.random.default_rng(0).normal(0, 0.05, 16_000).astype(np.float32)
    bands = processor(audio, sampling_rate=16_000, padding=False, return_tensors="pt").input_features
    centred = ours.bands(torch.from_numpy(np.roll(audio, 80))[None])  # its steps come half a hop earlier
    torch.testing.assert_close(centred[..., 2:-2], bands[..., 2:-2], atol=1e-3, rtol=0)
    theirs = model.model.encoder(bands, output_hidden_states=True).hidden_states[1]
    states = ours.states(bands, torch.ones(1, 100, dtype=torch.bool))
    torch.testing.assert_close(states[1], theirs, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("wrong", [{"width": 64}, {"width": 128, "layers": 3}])
def test_a_speech_model_of_another_size_is_refused(whisper, wrong):
    with pytest.raises(InputError, match="must be a Whisper model"):
        SpeechSettings("any", **wrong).build().adopt(whisper[0].state_dict())


@torch.no_grad()
def test_a_pretrained_face_encoder_starts_as_that_network_on_grey_pictures():
    theirs = pytest.importorskip("timm").create_model("resnet18").eval()
    ours = FaceEncoder(FaceSettings("any", stages=1)).eval()
    ours.adopt(theirs.state_dict())
    planes = torch.randn(2, 4, 32, 32)
    stem = theirs.maxpool(theirs.act1(theirs.bn1(theirs.conv1(planes[:, :1].expand(-1, 3, -1, -1)))))
    torch.testing.assert_close(ours.blocks(planes)[0], theirs.layer1(stem), atol=1e-4, rtol=1e-4)
    assert ours(torch.rand(2, 3, 40, 40), torch.ones(2, 3, dtype=torch.bool), None).shape == (
        2,
        3,
        ours.n_out,
    )


def test_an_architecture_is_a_name_and_never_a_place():
    pytest.importorskip("timm")
    with pytest.raises(InputError, match="no architecture named"):
        FaceEncoder(FaceSettings("any", "local-dir:."))
