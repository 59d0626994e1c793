import json
import subprocess
import sys
from argparse import Namespace

import pytest

from avforensics.commands import evaluate
from avforensics.errors import InputError

RECORDS = [
    {"file": f"{split}/{name}.mp4", "split": split, "fake_periods": periods}
    for split in ("dev", "test")
    for name, periods in (("real", []), (f"{split}_fake", [[1, 2]]))
]
MISS, HIT = [[0.2, 5, 6]], [[0.9, 1, 2]]


@pytest.fixture
def run(tmp_path, capsys):
    def run(prediction, metadata=RECORDS, **options):
        uri = tmp_path / ("clips.csv" if isinstance(metadata, str) else "metadata.json")
        uri.write_text(metadata if isinstance(metadata, str) else json.dumps(metadata))
        (tmp_path / "prediction.json").write_text(json.dumps(prediction))
        options = {"protocol": "weak", "split": None, "json": True, "bootstrap": 0} | options
        evaluate.run(Namespace(prediction=tmp_path / "prediction.json", metadata=uri, **options))
        out, notes = capsys.readouterr()
        return json.loads(out) if options["json"] else out, notes

    return run


@pytest.mark.parametrize("prefix", ["test/", "", "download/test/", "test\\", "./test/"])
def test_names_match_exactly_or_by_suffix(run, prefix):
    result, notes = run({f"{prefix}real.mp4": MISS, f"{prefix}test_fake.mp4": HIT}, split="test")
    assert (result["auc"], result["ar"]["5"], result["n_clips"], notes) == (1, 1, 2, "")


def test_a_suffix_is_whole_path_components_and_unique(run):
    with pytest.raises(InputError, match=r"no predicted name \(such as _fake.mp4\)"):
        run({"_fake.mp4": HIT})
    with pytest.raises(InputError, match=r"real\.mp4 could be dev/real\.mp4 or test/real\.mp4"):
        run({"real.mp4": MISS})
    with pytest.raises(InputError, match=r"predicted as both a/dev/real\.mp4 and b/dev/real\.mp4"):
        run({"a/dev/real.mp4": MISS, "b/dev/real.mp4": MISS})


def test_every_clip_of_the_predicted_splits_is_scored(run):
    result, notes = run({"test/real.mp4": MISS, "stray.mp4": HIT})
    assert (result["splits"], result["n_clips"], result["n_missing"], result["auc"]) == (["test"], 2, 1, 0)
    assert "1 of 2 clips have no prediction" in notes
    assert "stray.mp4" in notes


def test_splits_are_checked(run):
    assert run({"dev/real.mp4": MISS}, split="val")[0]["splits"] == ["dev"]
    with pytest.raises(InputError, match="no train split, only dev, test"):
        run({"dev/real.mp4": MISS}, split="train")
    with pytest.raises(InputError, match="matches a clip of the test split"):
        run({"dev/real.mp4": MISS}, split="test")


def test_the_table_shows_a_users_text_as_typed(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    manifest = 'path,label,segments,category\na.mp4,0,,\nb.mp4,1,"[[1, 2]]",[/bold] :smile:\x1b\n'
    out, _ = run({"a.mp4": MISS, "b.mp4": HIT}, manifest, json=False, bootstrap=20, protocol="lavdf")
    assert all(text in out for text in (r"[/bold] :smile:\x1b", "AR@100", "100.00 to 100.00"))


def test_evaluating_and_auditing_need_neither_torch_nor_ray():
    code = "import sys, avforensics.commands.evaluate, avforensics.audit\n"
    code += "print({'torch', 'ray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def records(scale=1, **fields):
    truth = [[[round(scale * 1.2, 3), round(scale * 1.6, 3)]], [[2 * scale, round(scale * 2.4, 3)]], []]
    return [{"file": f"{i}.mp4", "fake_periods": periods, **fields} for i, periods in enumerate(truth)]


def proposals(scale=1, order=(0, 1, 2)):
    rows = [(0.9, 1.21 * scale, 1.57 * scale), (0.8, 2.03 * scale, 2.41 * scale), (0.1, 0, 0.3 * scale)]
    return {f"{i}.mp4": [[row[k] for k in order]] for i, row in enumerate(rows)}


@pytest.mark.parametrize("fields", [{}, {"video_frames": 75}])
@pytest.mark.parametrize(("scale", "unit"), [(25, "frames"), (1000, "milliseconds")])
def test_times_in_another_unit_are_refused(run, fields, scale, unit):
    assert run(proposals(), records(**fields))[0]["mar"] == 1
    with pytest.raises(InputError, match=f"the predictions .* look like {unit}"):
        run(proposals(scale), records(**fields))
    with pytest.raises(InputError, match=f"the true segments .* look like {unit}"):
        run(proposals(), records(scale, **fields))


def test_a_confidence_in_last_place_is_refused(run):
    with pytest.raises(InputError, match=r"looks like \[start, end, confidence\]"):
        run(proposals(order=(1, 2, 0)), records())


def test_a_runs_own_predictions_give_its_own_figures(make_lab, lab, tmp_path, capsys):
    clips = lab.data().manifest.drop("split", "identity", "declared_frames")
    clips.write_parquet(table := tmp_path / "clips.parquet")
    settings = [
        "split_seed=3",
        "subset=30",
        "protocol=lavdf",
        "method=gem_tfl",
        "method.phase2.enabled=false",
    ]
    lab = make_lab("data=manifest", f"data.root={table}", *settings)
    lab.train(trial := lab.plan("own"))
    trial.save(lab.data(), str(tmp_path / "run"))
    options = {"metadata": table, "protocol": None, "json": True, "bootstrap": 0}
    for name, split in [("test", None), ("test", "test"), ("dev", "dev")]:
        evaluate.run(Namespace(prediction=tmp_path / f"run/{name}/prediction.json", split=split, **options))
        assert json.loads(capsys.readouterr().out) == trial.metrics()[name] | {"splits": [name]}
    moved = (tmp_path / "run/test").rename(tmp_path / "moved")
    with pytest.raises(InputError, match=r"split_seed=0|matches a clip of the test split"):
        evaluate.run(Namespace(prediction=moved, split="test", **options))
