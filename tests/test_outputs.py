"""No command loses an earlier result, or a file of the user's."""

import json
import os
import shutil
from pathlib import Path

import polars as pl
import pytest

from avforensics import outputs, predictions, scan, storage
from avforensics.cli import main
from avforensics.errors import InputError
from avforensics.run import Run


def contents(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in Path(folder).rglob("*") if f.is_file()}


def refusal(capsys, *words):
    with pytest.raises(SystemExit):
        main([str(word) for word in words])
    return capsys.readouterr().err


@pytest.fixture
def finished(make_lab, run_folder, tmp_path):
    """A lab with a cache of its own, and its saved run."""
    lab = make_lab("method=gem_tfl")
    shutil.copytree(Path(lab.settings.options.cache, "stages"), tmp_path / "cache/stages")
    data, lab.settings = lab.data(), lab.settings.vary({"cache": str(tmp_path / "cache")})
    lab.data = lambda settings=None: data
    return lab, str(shutil.copytree(run_folder, tmp_path / "run"))


@pytest.mark.parametrize(
    "name", ["weights.safetensors", "curve.json", "predictions.parquet", "calibration.json"]
)
def test_a_truncated_cache_file_is_made_again(finished, name):
    lab, run = finished
    before, trial = contents(run), lab.plan("again")
    file = next(Path(trial.nodes[-1].folder).rglob(name))
    file.write_bytes(file.read_bytes()[:-9])
    lab.train(trial := lab.plan("again"))
    trial.save(lab.data(), run)
    after = contents(run)
    assert after.keys() == before.keys()
    assert [name for name in before if before[name] != after[name] and "curves" not in name] == ["run.json"]


@pytest.mark.parametrize("n_writes", [0, 5, 15])
def test_a_full_disk_leaves_the_finished_run_as_it_was(finished, monkeypatch, n_writes):
    lab, run = finished
    before, room, write = contents(run), iter(range(n_writes)), storage.write_bytes

    def until_full(uri, data):
        if next(room, None) is None:
            raise OSError("No space left on device")
        write(uri, data)

    monkeypatch.setattr(storage, "write_bytes", until_full)
    with pytest.raises(OSError, match="No space"):
        lab.plan("again").save(lab.data(), run)
    assert contents(run) == before


@pytest.mark.parametrize("scheme", ["", "memory://"])
@pytest.mark.parametrize("command", ["train", "study sweep_ema"])
def test_a_second_command_into_one_output_is_refused_at_once(tmp_path, capsys, scheme, command):
    output = f"{scheme}{tmp_path}/out"
    with outputs.claimed(output):
        said = refusal(capsys, *command.split(), f"output={output}", f"cache={tmp_path}/cache")
    assert "another command is writing" in said and not list(tmp_path.iterdir())
    with outputs.claimed(output):
        pass


def test_an_empty_output_is_refused(capsys, run_folder):
    assert "output is empty" in refusal(capsys, "train", "output=")
    assert "output is empty" in refusal(capsys, "train", "output=null")
    assert "empty" in refusal(capsys, "predict", run_folder, "a.mp4", "--output", "")


@pytest.mark.parametrize("name", ["details.csv", *predictions.FILES])
def test_predict_replaces_its_own_files_and_no_others(lab, run_folder, tmp_path, capsys, name):
    words = ["predict", run_folder, lab.data().manifest["path"][0], "--output", str(tmp_path)]
    main(words)
    main(words)
    assert "trained on generated clips" in capsys.readouterr().err
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    assert f"would overwrite {tmp_path / name}" in refusal(capsys, *words)
    assert contents(tmp_path) == before


def test_audit_leaves_a_users_file_alone(tmp_path, capsys):
    (tmp_path / "audit.json").write_text("{}")
    assert "would overwrite" in refusal(capsys, "audit", f"output={tmp_path}")


def test_one_bad_file_costs_that_file_only(lab, run_folder, tmp_path, monkeypatch):
    (videos := tmp_path / "videos").mkdir()
    names = ["a\nb.mp4", '"quote.mp4', " space.mp4", "line\u2028.mp4", "greedy.mp4", os.fsdecode(b"\xe9.mp4")]
    for name in names:
        shutil.copy(lab.data().manifest["path"][0], videos / name)
    usual = Run.sample

    def sample(run, path, clip_id):
        if clip_id == "greedy.mp4":
            raise MemoryError
        return usual(run, path, clip_id)

    monkeypatch.setattr(Run, "sample", sample)
    main(["predict", run_folder, str(videos), "--output", str(tmp_path)])
    table = predictions.read(str(tmp_path))
    assert set(table.filter(pl.col("error").is_null())["id"]) == {"a%0Ab.mp4", *names[1:4]}
    assert set(table.drop_nulls("error")["id"]) == {"greedy.mp4", "%E9.mp4"}
    assert predictions.read(str(tmp_path / "prediction.txt"))["id"].equals(table["id"])


def test_a_lenient_rate_of_false_alarms_needs_only_a_small_dev_split(lab, run_folder):
    video = lab.data().manifest.filter(split="test")["path"][0]
    assert len(json.loads(Path(run_folder, "calibration.json").read_text())["null"]) == 4
    for rate in (0.05, 0.2):
        reasons = {gap.reason for gap in scan(video, run_folder, false_alarms=rate).not_judged}
        assert ("uncalibrated" in reasons) == (rate == 0.05)
    with pytest.raises(InputError, match=r"enough for a rate of 0\.2"):
        scan(video, run_folder, false_alarms=0.01)
