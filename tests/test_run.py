"""Loading a run that came from someone else."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from avforensics.errors import InputError
from avforensics.run import Run


@pytest.fixture
def altered(run_folder, tmp_path):
    """`altered(keys, value)`: a copy of the run with that value in its description."""
    folder = shutil.copytree(run_folder, tmp_path / "run")

    def alter(keys, value):
        node = description = json.loads(Path(run_folder, "run.json").read_text())
        for key in keys[:-1]:
            node = node[key]
        node[keys[-1]] = value
        (folder / "run.json").write_text(json.dumps(description))
        return folder

    return alter


@pytest.mark.parametrize(
    "target", ["stowaway.Method", "avforensics.__main__.Method", "pstats.FunctionProfile"]
)
def test_loading_imports_nothing_that_the_user_has_not_turned_on(altered, tmp_path, monkeypatch, target):
    (tmp_path / "stowaway.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match="AVFORENSICS_CONFIGS"):
        Run(altered(["config", "method", "_target_"], target))


def test_an_extension_is_turned_on_by_the_users_configs(altered, tmp_path, monkeypatch):
    (tmp_path / "my_mel.py").write_text("from avforensics.features.log_mel import LogMel")
    (tmp_path / "mine.yaml").write_text("_target_: my_mel.LogMel\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("AVFORENSICS_CONFIGS", str(tmp_path))
    assert Run(altered(["config", "audio", "_target_"], "my_mel.LogMel")).models


def test_python_m_does_not_import_from_the_current_folder(tmp_path):
    (tmp_path / "polars.py").write_text("raise SystemExit('imported')")
    words = [sys.executable, "-m", "avforensics", "evaluate", "a.json", "b.json"]
    assert "no such file" in subprocess.run(words, cwd=tmp_path, capture_output=True, text=True).stderr


@pytest.mark.parametrize("value", [None, 7, "x", [], {}, {"_target_": "avforensics.methods.base.Schedule"}])
@pytest.mark.parametrize(
    "keys",
    [
        "format",
        "config",
        "shapes",
        "shapes.phase2",
        "shapes.phase2.audio",
        "config.method",
        "config.visual",
        "config.faces",
        "config.audio._target_",
        "config.method.schedule",
    ],
)
def test_a_malformed_description_is_named(altered, keys, value):
    with pytest.raises(InputError, match=r"run\.json|weights/"):
        Run(altered(keys.split("."), value))


def test_predict_takes_plain_paths(lab, run_folder):
    run, path = Run(run_folder), lab.data().manifest["path"][0]
    for videos in ([path], path, [Path(path)]):
        assert run.predict(videos).equals(run.predict([(path, path)]))
    with pytest.raises(InputError, match="expected a video's path"):
        run.predict([7])
