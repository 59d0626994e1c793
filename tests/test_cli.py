import json
import shutil
import subprocess
import sys
import zipfile

import polars as pl
import pytest

from avforensics.cli import main
from avforensics.config import choices, compose, lookup
from avforensics.datasets.folder import listed_videos
from avforensics.settings import Settings


def refusal(capsys, *words):
    with pytest.raises(SystemExit) as stop:
        main([str(word) for word in words])
    lines = capsys.readouterr().err.splitlines()
    assert stop.value.code == 2
    assert len(lines) == 1
    return lines[0]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "did you mean 'train'"),
        ("study sweep_emma", "did you mean 'sweep_ema'"),
        ("predict RUN clip.mp4 --ouput x", "did you mean --output"),
        ("train method=gem_tlf", "did you mean 'gem_tfl'"),
        ("train metod=gem_tfl", "did you mean 'method'"),
        ("train method=gem_tfl method.lad.delat=0", "did you mean 'method.lad.delta'"),
        ("train method=gem_tfl delta=0", "did you mean 'method.lad.delta'"),
        ("train data=lavdf", "data.root must be given"),
        ("train lavdf", "expected key=value"),
        ("train method=gem_tfl method.lad.delta=2", "delta must lie in [0, 1]"),
        ("train method=gem_tfl method.tcr.solver=newton", "method.tcr.solver"),
        ("train seed=one", "seed"),
        ("train seed=-1", "seed"),
        ("train +method.colour=red", "method.colour"),
        ("train data=lavdf data.root=/no/such/folder", "/no/such/folder"),
        ("evaluate none.json none.json", "none.json"),
    ],
)
def test_a_mistake_gives_one_line(capsys, words, message):
    assert message in refusal(capsys, *words.split())


def imports_of(*words):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "avforensics", *words], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "avforensics.cli" in imported and "Traceback" not in done.stderr
    return imported


@pytest.mark.parametrize("words", ["--help", "train metod=x"])
def test_help_and_mistyped_options_load_nothing_heavy(words):
    assert not imports_of(*words.split()) & {"torch", "ray", "polars", "numpy"}


@pytest.mark.parametrize(
    "words",
    [
        "train seed=one",
        "prepare data=lavdf data.root=/no/such/folder",
        "scan none.mp4 --model none",
        "predict none none.mp4 --output none",
    ],
)
def test_other_mistakes_are_refused_before_torch_is_loaded(words):
    assert not imports_of(*words.split()) & {"torch", "ray"}


def test_small_jobs_need_no_ray(tmp_path):
    settings = ["data.n_clips=6", f"cache={tmp_path}", f"output={tmp_path}"]
    assert not imports_of("audit", *settings) & {"torch", "ray"}
    assert json.loads((tmp_path / "audit.json").read_text())["n_clips"] == 6
    assert "ray" not in imports_of("prepare", *settings)
    assert list(tmp_path.glob("features/visual-*/*.parquet"))


def test_a_study_leaves_a_users_table_alone(capsys, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    assert "would overwrite" in refusal(capsys, "study", "sweep_ema", f"output={tmp_path}")
    assert (tmp_path / "results.csv").read_text() == "mine"


@pytest.mark.parametrize("profile", choices("profile"))
@pytest.mark.parametrize("method", choices("method"))
def test_every_method_composes_with_every_profile(method, profile):
    assert Settings.of(compose([f"method={method}", f"profile={profile}"])).method.stages()


def test_paths_may_hold_spaces_accents_and_brackets(tmp_path):
    (tmp_path / "Léa's clips (2), v1.2").mkdir()
    path = str(tmp_path / "Léa's clips (2), v1.2")
    assert Settings.of(compose(["data=lavdf", f"data.root={path}"])).data.root == path


def test_predict_then_evaluate_gives_the_runs_own_figures(lab, run_folder, tmp_path, capsys):
    data = lab.settings.data.generate()
    main(["predict", run_folder, f"{data}/test", "--output", str(tmp_path)])
    main(
        [
            "evaluate",
            str(tmp_path / "prediction.json"),
            f"{data}/metadata.min.json",
            "--split",
            "test",
            "--json",
        ]
    )
    figures = json.loads(capsys.readouterr().out)
    with open(f"{run_folder}/metrics.json") as file:
        stored = json.load(file)["test"]
    assert [figures[key] for key in ("auc", "map", "mar")] == pytest.approx(
        [stored[key] for key in ("auc", "map", "mar")], abs=0.01
    )


def test_a_submission_holds_every_listed_video_readable_or_not(lab, run_folder, tmp_path):
    videos = tmp_path / "videos"
    videos.mkdir()
    for name in ("é b.mp4", "unlisted.mp4"):
        shutil.copy(lab.data().manifest["path"][0], videos / name)
    (videos / "empty.mp4").touch()
    (tmp_path / "list.txt").write_text("missing.mp4\r\né b.mp4\r\n\r\nempty.mp4\r\n", "utf-8-sig")
    main(
        ["predict", run_folder, str(videos), "--list", str(tmp_path / "list.txt"), "--output", str(tmp_path)]
    )
    with zipfile.ZipFile(tmp_path / "submission.zip") as submission:
        assert list(json.loads(submission.read("prediction.json"))) == ["empty.mp4", "missing.mp4", "é b.mp4"]
    assert json.loads((tmp_path / "prediction.failures.json").read_text()) == {
        "empty.mp4": "empty file",
        "missing.mp4": "no such file",
    }


@pytest.mark.parametrize(
    "text",
    [
        "a, b.mp4\nc/d.MOV\n",
        'My videos\nfile,label\n"a, b.mp4",0\n,\nc/d.MOV,1\n',
        "name;score\na, b.mp4;0,5\nc/d.MOV;1\na, b.mp4;0,5",
    ],
)
def test_a_list_may_be_a_table(tmp_path, text):
    (tmp_path / "list.csv").write_text(text)
    assert listed_videos(tmp_path / "list.csv", [tmp_path])["id"].to_list() == ["a, b.mp4", "c/d.MOV"]


def test_predict_says_which_stream_was_forged(make_lab, tmp_path):
    lab = make_lab("method=fused")
    lab.train(trial := lab.plan("fused"))
    trial.save(lab.data(), str(tmp_path / "run"))
    main(["predict", str(tmp_path / "run"), lab.data().manifest["path"][0], "--output", str(tmp_path)])
    columns = pl.read_csv(tmp_path / "details.csv").columns
    assert columns == ["id", "score", "video_forged", "audio_forged", "audio_offset_s"]


def test_forge_writes_a_benchmark_that_loads(lab, tmp_path):
    (tmp_path / "real").mkdir()
    for i, path in enumerate(lab.data().manifest.filter(label=0)["path"][:3]):
        shutil.copy(path, tmp_path / "real" / f"{i}.mp4")
    main(
        [
            "forge",
            str(tmp_path / "real"),
            str(tmp_path / "out"),
            "--modalities",
            "audio",
            "--audio-methods",
            "buzz",
        ]
    )
    table = Settings.of(compose(["data=lavdf", f"data.root={tmp_path / 'out'}"])).manifest()
    assert sorted(table["category"]) == ["audio:buzz"] * 3 + ["real"] * 3


@pytest.mark.parametrize(
    "text", ["^([^/]+)/", "Vidéos (2)", "2024", "007", "1e3", "true", "[a-z]+", "a,b", "C:\\"]
)
@pytest.mark.parametrize(
    "overrides",
    [
        "data=folder data.root=x data.identity",
        "data=manifest data.root=x data.videos",
        "data=voxceleb2 data.root=x data.exclude",
        "method=gem_tfl visual=timm visual.version",
    ],
)
def test_text_settings_take_text_as_typed(overrides, text):
    *groups, key = overrides.split()
    assert lookup(compose(["profile=cpu", *groups, f"{key}={text}"]), key) == text
