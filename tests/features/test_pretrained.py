"""Tiny, randomly initialised models of the real architectures, loaded as a user's folders are."""

import http.server
import json
import pickle
import shutil
import sys
import threading
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from avforensics.config import compose
from avforensics.errors import InputError
from avforensics.features import pretrained_models
from avforensics.features.catalog import Catalog
from avforensics.features.extract import CPU, extract
from avforensics.features.pretrained import HuggingFaceImages, HuggingFaceSpeech, TimmImages
from avforensics.keys import key_of
from avforensics.settings import extractors_of
from avforensics.timeline import SAMPLES_PER_FRAME

timm, hf, hub = (pytest.importorskip(name) for name in ("timm", "transformers", "huggingface_hub"))
COLOUR = {"image_mean": [0.3, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
TINY = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
SPEECH = ["wav2vec2", "whisper", "w2v-bert"]


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    """By name, a folder and the network that was saved in it."""
    torch.manual_seed(0)
    resnet = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    wav2vec2 = hf.Wav2Vec2Config(**TINY, conv_dim=[16] * 7, num_conv_pos_embeddings=4, initializer_range=0.01)
    sizes = {f"{side}coder_{k}": 2 for side in ("en", "de") for k in ("layers", "attention_heads", "ffn_dim")}
    whisper = hf.WhisperConfig(d_model=16, max_source_positions=100, **sizes)
    saved = {
        "resnet": (hf.ResNetForImageClassification(resnet), hf.ViTImageProcessor(size=32, **COLOUR)),
        "vit": (
            hf.ViTForImageClassification(hf.ViTConfig(**TINY, image_size=16, patch_size=8)),
            hf.ViTImageProcessor(size=16, resample=3, **COLOUR),
        ),
        "wav2vec2": (hf.Wav2Vec2ForCTC(wav2vec2), hf.Wav2Vec2FeatureExtractor()),
        "whisper": (hf.WhisperModel(whisper), hf.WhisperFeatureExtractor(chunk_length=2)),
        "w2v-bert": (hf.Wav2Vec2BertModel(hf.Wav2Vec2BertConfig(**TINY)), hf.SeamlessM4TFeatureExtractor()),
    }
    root, found = tmp_path_factory.mktemp("models"), {}
    for name, (network, processor) in saved.items():
        network.save_pretrained(root / name, max_shard_size="10KB" if name == "vit" else "1GB")
        processor.save_pretrained(root / name)
        found[name] = (root / name, network.eval(), processor)
    network = timm.create_model("test_resnet").eval()
    (root / "timm").mkdir()
    save_file(network.state_dict(), root / "timm" / "model.safetensors")
    settings = {"input_size": [3, 32, 32], "mean": COLOUR["image_mean"], "std": COLOUR["image_std"]}
    config = {"architecture": "test_resnet", "pretrained_cfg": network.pretrained_cfg | settings}
    (root / "timm" / "config.json").write_text(json.dumps(config))
    return found | {"timm": (root / "timm", network, saved["resnet"][1])}


@pytest.fixture
def extractor(zoo):
    def make(name, **settings):
        settings = {"root": str(zoo[name][0]), "bf16": False} | settings
        if name in SPEECH:
            return HuggingFaceSpeech(**{"window_s": 1.0, "context_s": 0.4} | settings)
        return (TimmImages if name == "timm" else HuggingFaceImages)(size=32, **settings)

    return make


@pytest.fixture
def copy(zoo, tmp_path):
    return shutil.copytree(zoo["resnet"][0], tmp_path / "copy")


def encode(extractor, *chunks):
    return extractor.load(CPU)(iter(chunks)).astype(np.float32)


@pytest.mark.parametrize("name", ["resnet", "vit", "timm"])
@torch.inference_mode()
def test_images_equal_the_librarys_own_pipeline(zoo, extractor, noise, name):
    (_, network, processor), frames = zoo[name], noise(11).frames // 2 + 64
    pixels = processor(list(frames), return_tensors="pt")["pixel_values"]
    if name == "timm":
        expected = network.forward_head(network.forward_features(pixels), pre_logits=True)
    else:
        output = network.base_model(pixels)
        expected = output.pooler_output.flatten(1) if name == "resnet" else output.last_hidden_state.mean(1)
    scale = float(expected.abs().max())
    tolerance = 1e-2 if name == "vit" else 1e-3  # the library rounds resized pixels to uint8
    np.testing.assert_allclose(encode(extractor(name), frames), expected, atol=tolerance * scale)
    np.testing.assert_allclose(encode(extractor(name, bf16=True), frames), expected, atol=5e-2 * scale)
    assert extractor(name).frame_bytes() == 2 * expected.shape[1]


@pytest.mark.parametrize("kind", ["clip", "mae"])
def test_a_clip_model_or_an_autoencoder_encodes_every_patch(noise, tmp_path, kind):
    vision = TINY | {"image_size": 32, "patch_size": 8}
    if kind == "clip":
        network = hf.CLIPModel(hf.CLIPConfig(text_config=TINY, vision_config=vision))
    else:
        network = hf.ViTMAEModel(hf.ViTMAEConfig(**vision))
    network.save_pretrained(tmp_path)
    hf.ViTImageProcessor(size=32).save_pretrained(tmp_path)
    first, again = encode(HuggingFaceImages(root=str(tmp_path), size=32, bf16=False), noise(1).frames[[0, 0]])
    assert first.shape == (16,)
    np.testing.assert_allclose(first, again, atol=2e-3)


@pytest.mark.parametrize("layer", [0, 1, None])
@torch.inference_mode()
def test_speech_is_the_chosen_layer_of_normalised_audio(zoo, extractor, noise, layer):
    audio = noise().audio + 0.2
    wave = torch.from_numpy(np.pad(audio, 40, "reflect"))[None]
    states = zoo["wav2vec2"][1]((wave - wave.mean()) / wave.std(), output_hidden_states=True).hidden_states
    expected = states[2 if layer is None else layer].view(20, 2, 16).mean(1)
    np.testing.assert_allclose(encode(extractor("wav2vec2", layer=layer), audio), expected, atol=1e-3)


@pytest.mark.parametrize("name", SPEECH)
def test_a_click_lands_on_its_own_frame(extractor, noise, name):
    """At both ends of five windows, on both sides of a seam, and off the frame's middle both ways."""
    layer = 0 if name == "w2v-bert" else None  # untrained, its long causal convolutions smear a click
    run, quiet = extractor(name, layer=layer).load(CPU), noise(113).audio
    before = run(iter([quiet])).astype(np.float32)
    assert before.shape == (113, 16)
    for frame, offset in [(0, 200), (21, 440), (22, 200), (60, 320), (112, 440)]:
        audio = quiet.copy()
        audio[frame * SAMPLES_PER_FRAME + offset] += 4
        assert np.linalg.norm(run(iter([audio])) - before, axis=1).argmax() == frame
    assert run(iter([quiet[:SAMPLES_PER_FRAME]])).shape == (1, 16)


def test_wav2vec2s_receptive_field_is_centred_on_the_frame(zoo, extractor, noise, tmp_path):
    """With nothing that mixes steps, a frame hears its own samples and 40 more to each side."""
    config = hf.Wav2Vec2Config(
        **TINY, conv_dim=[16] * 7, feat_extract_norm="layer", num_conv_pos_embeddings=1
    )
    hf.Wav2Vec2Model(config).save_pretrained(tmp_path)
    hf.Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(tmp_path)
    run, quiet = extractor("wav2vec2", root=str(tmp_path), layer=0).load(CPU), noise(113).audio
    before = run(iter([quiet]))
    for frame in (1, 22, 112):
        for offset, reached in {-41: [-1], -30: [-1, 0], 30: [-1, 0], 40: [0]}.items():
            audio = quiet.copy()
            audio[frame * SAMPLES_PER_FRAME + offset] += 4
            assert list(np.flatnonzero((run(iter([audio])) != before).any(1)) - frame) == reached


def test_long_audio_is_heard_in_bounded_windows(extractor, noise):
    run, lengths = extractor("wav2vec2").load(CPU), []

    def record(module, inputs):
        if isinstance(module, hf.Wav2Vec2Model):
            lengths.append(inputs[0].shape[1] // SAMPLES_PER_FRAME)

    with torch.nn.modules.module.register_module_forward_pre_hook(record):
        assert len(run(iter([noise(250).audio]))) == 250
    assert lengths == [35, *[45] * 8, 35]


def test_features_depend_on_neither_chunks_nor_other_clips(extractor, noise, manifest, prepare, tmp_path):
    both = {"visual": extractor("resnet", bf16=True), "audio": extractor("wav2vec2", bf16=True)}
    frames = noise(21).frames
    np.testing.assert_equal(encode(both["visual"], *np.split(frames, [3, 4])), encode(both["visual"], frames))
    together, _ = prepare(Catalog(str(tmp_path / "together"), both), manifest)
    alone, _ = prepare(Catalog(str(tmp_path / "alone"), both), manifest[1])
    np.testing.assert_equal(list(together.read())[1].streams, next(alone.read()).streams)
    silenced = noise()
    silenced.audio[:400] = silenced.audio[-400:] = 0
    np.testing.assert_equal(extract(both, [silenced]).streams, extract(both, [noise()]).streams)


def test_loading_is_silent(extractor, capfd, caplog):
    hf.utils.logging.enable_progress_bar()
    for name in ("timm", "vit", "wav2vec2"):
        extractor(name).load(CPU)
    assert (*capfd.readouterr(), caplog.text) == ("", "", "")
    assert hf.utils.logging.is_progress_bar_enabled()


def test_other_weights_in_a_folder_give_another_key(copy):
    before = HuggingFaceImages(root=str(copy))
    assert key_of(HuggingFaceImages("unused", root=str(copy))) == key_of(before)
    save_file({"other": torch.ones(1)}, copy / "model.safetensors")
    assert key_of(HuggingFaceImages(root=str(copy))) != key_of(before)
    assert pickle.loads(pickle.dumps(before)) == before


@pytest.mark.parametrize("kind", [HuggingFaceImages, TimmImages])
def test_pickled_weights_are_refused(copy, kind):
    torch.save(load_file(copy / "model.safetensors"), copy / "pytorch_model.bin")
    (copy / "model.safetensors").unlink()
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        kind(root=str(copy)).load(CPU)


def test_a_models_own_code_is_never_run(copy):
    (copy / "own.py").write_text(f"open({str(copy / 'ran')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (copy / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="custom code"):
        HuggingFaceImages(root=str(copy)).load(CPU)
    assert not (copy / "ran").exists()


def test_kernels_named_by_a_model_are_not_fetched(zoo, tmp_path, monkeypatch):
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    folder = shutil.copytree(zoo["vit"][0], tmp_path / "vit")
    config = json.loads((folder / "config.json").read_text()) | {"attn_implementation": "someone/kernel"}
    (folder / "config.json").write_text(json.dumps(config))
    network = pretrained_models.transformers_model(folder)
    assert (network.config._attn_implementation, network.use_kernels) == ("sdpa", False)


def test_incomplete_weights_are_refused(copy):
    save_file(dict(list(load_file(copy / "model.safetensors").items())[:9]), copy / "model.safetensors")
    with pytest.raises(InputError, match="its weights lack"):
        HuggingFaceImages(root=str(copy)).load(CPU)


def test_unusable_settings_are_named(zoo, extractor, tmp_path):
    for unusable, cause in [
        (extractor("wav2vec2", layer=3), "layer must be from 0 to 2"),
        (extractor("whisper", context_s=0.6), "must stay under 2 s"),
        (HuggingFaceSpeech(root=str(zoo["resnet"][0])), "it is a resnet model"),
        (HuggingFaceImages(root=str(zoo["wav2vec2"][0])), "cannot load"),
        (TimmImages(root=str(tmp_path / "nowhere")), "no such folder"),
        (TimmImages(str(tmp_path)), "give a folder as root="),
    ]:
        with pytest.raises(InputError, match=cause) as caught:
            unusable.frame_bytes()
        assert "\n" not in str(caught.value)
    with pytest.raises(InputError, match="window_s"):
        replace(extractor("whisper"), window_s=0)


def test_a_missing_library_says_what_to_install(extractor, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match=r"needs timm .* pip install 'avforensics\[pretrained\]'"):
        extractor("timm").load(CPU)


@pytest.mark.parametrize("file", ["kernels/ours.py", "kernels.py", "kernels/__init__.py"])
def test_only_a_package_named_kernels_is_shown_to_transformers(tmp_path, monkeypatch, file):
    (tmp_path / "kernels").mkdir()
    (tmp_path / file).touch()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.delitem(sys.modules, "kernels", raising=False)
    with pretrained_models.loading("model", "transformers"):
        assert bool(find_spec("kernels")) == ("__init__" in file)
    assert find_spec("kernels")


@pytest.fixture
def empty_hub(tmp_path, monkeypatch):
    """An empty cache, and a local hub that has no model. Gives the paths that were requested."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(hub.constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        hub.close_session()
        yield requests
        server.shutdown()
    hub.close_session()


@pytest.mark.parametrize(("offline", "cause"), [(False, "has no model timm/typo"), (True, "is not cached")])
def test_an_unknown_name_or_no_network_gives_one_line(empty_hub, monkeypatch, offline, cause):
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", offline)
    with pytest.raises(InputError, match=cause) as caught:
        TimmImages("typo").load(CPU)
    assert "\n" not in str(caught.value)
    assert bool(empty_hub) != offline


def test_a_cached_model_loads_without_a_request(zoo, empty_hub, tmp_path):
    repository = tmp_path / "hub" / "models--someone--vit"
    shutil.copytree(zoo["vit"][0], repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    assert HuggingFaceImages("someone/vit").frame_bytes() == 32
    assert empty_hub == []


@pytest.mark.parametrize(
    "overrides",
    [
        ["method=gem_tfl", "profile=paper"],
        ["visual=timm", "audio=huggingface"],
        ["visual=huggingface", "audio=paper"],
    ],
)
def test_the_configs_build(overrides):
    extractors = extractors_of(compose(overrides))
    assert isinstance(extractors["audio"], HuggingFaceSpeech)
    assert extractors["visual"].heavy
    assert (extractors["visual"].view().height, extractors["visual"].view().grey) == (224, False)


def test_a_processor_saved_whole_by_transformers_5_is_read(zoo, extractor, tmp_path):
    folder = shutil.copytree(zoo["wav2vec2"][0], tmp_path / "model")
    (folder / "preprocessor_config.json").unlink()
    (folder / "vocab.json").write_text('{"<pad>": 0, "<unk>": 1, "|": 2}')
    tokenizer = hf.Wav2Vec2CTCTokenizer(folder / "vocab.json")
    hf.Wav2Vec2Processor(zoo["wav2vec2"][2], tokenizer).save_pretrained(folder)
    assert not (folder / "preprocessor_config.json").exists()
    audio = np.random.default_rng(0).normal(0, 0.1, 5 * SAMPLES_PER_FRAME).astype(np.float32)
    ours, usual = extractor("wav2vec2", root=str(folder)), extractor("wav2vec2")
    np.testing.assert_array_equal(*(one.load(CPU)(iter([audio])) for one in (ours, usual)))
