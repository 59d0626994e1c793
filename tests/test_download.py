from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
import pytest

from avforensics.cli import main
from avforensics.commands import download
from avforensics.config import compose
from avforensics.methods.base import Stage

ENCODERS = ["method=gem_tfl", "visual=timm", "audio=huggingface", "faces=align"]


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    """The names that a mock hub was asked for. It refuses YuNet, and any name with `absent` in it."""
    asked = []

    def snapshot(name, **options):
        asked.append(name)
        if "absent" in name:
            raise OSError("403 Forbidden")
        for file in ("config.json", "preprocessor_config.json", "model.safetensors"):
            (tmp_path / file).touch()
        return tmp_path

    def refuse(url, timeout):
        asked.append(Path(url).name)
        raise OSError("403 Forbidden")

    monkeypatch.delenv("AVFORENSICS_FACE_MODEL", raising=False)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *args, **options: None)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", refuse)
    return asked


@pytest.mark.parametrize("data", [[], ["data=lavdf"], ["data=lavdf", "data.root=/on/another/machine"]])
def test_it_fetches_the_encoders_and_does_without_yunet(hub, capsys, data):
    main(["download", *data, *ENCODERS])
    assert hub[:3] == ["face_detection_yunet_2023mar.onnx", "timm/resnet18.a1_in1k", "openai/whisper-tiny"]
    out = capsys.readouterr().out
    assert "Ready: openai/whisper-tiny" in out and "built-in landmark network" in out


def test_one_failure_does_not_stop_the_others(hub, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["download", *ENCODERS, "visual.model=me/absent"])
    out, err = capsys.readouterr()
    assert "Not fetched: me/absent" in out and "Ready: openai/whisper-tiny" in out and "1 model" in err


@pytest.mark.parametrize("overrides", [["profile=cpu", "faces=align"], ["data=demo"]])
def test_some_settings_need_nothing(hub, capsys, overrides):
    main(["download", *overrides])
    assert not hub and "no download" in capsys.readouterr().out


def test_it_fetches_what_a_method_starts_from(hub, monkeypatch):
    @dataclass(frozen=True)
    class FineTuned(Stage):
        def pretrained(self):
            return ("me/encoder",)

        def stages(self):
            return (self,)

    build = download.build
    monkeypatch.setattr(
        download, "build", lambda node, at: FineTuned() if at == "method" else build(node, at)
    )
    for _, fetch in download._models(compose()):
        fetch()
    assert hub == ["me/encoder"]
