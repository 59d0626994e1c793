"""From generated videos to a saved run and its predictions, for every method, without Ray."""

import json
import shutil
from dataclasses import dataclass, fields, replace

import numpy as np
import polars as pl
import pytest
import torch

from avforensics.errors import InputError
from avforensics.features.extract import Sample
from avforensics.methods.base import TRUTH, Batch
from avforensics.run import Run
from avforensics.training import weights
from avforensics.training.trial import Trial

SWITCHES = [f"method=gem_tfl method.{part}.enabled=false" for part in ("lad", "tcr", "gpr", "phase2")]
PAPER = "method=gem_tfl_paper method.schedule.epochs=2 method.phase2.schedule.epochs=2"
METHODS = [
    "method=gem_tfl",
    "method=fused",
    "method=supervised",
    PAPER,
    "method=fused method.segments=true",
    "method=gem_tfl encoder=edits",
    "method=gem_tfl method.phase2.reuse_embedding=true",
    *SWITCHES,
]


def trained(lab):
    trial = lab.plan("test")
    lab.train(trial)
    return trial


def saved(lab):
    trial = trained(lab)
    trial.save(lab.data(), lab.settings.options.output)
    return trial, Run(lab.settings.options.output, "cpu")


@pytest.mark.parametrize("overrides", METHODS)
def test_a_saved_run_predicts_from_video_what_its_trial_did_from_the_store(make_lab, overrides):
    lab = make_lab(*overrides.split())
    trial, run = saved(lab)
    videos = lab.data().manifest.filter(split="test").select("id", "path")
    fresh = run.predict(videos.iter_rows(), threads=2)
    stored = trial.predictions().join(trial.frame_scores(videos["id"]), "id").sort("id")
    np.testing.assert_allclose(fresh["score"], stored["score"], atol=1e-3)
    np.testing.assert_allclose(
        *(np.concatenate(t["frame_scores"].to_list()) for t in (fresh, stored)), atol=2e-3
    )
    assert trial.metrics()["test"]["n_clips"] == len(videos)


@pytest.mark.parametrize("overrides", [*METHODS[:2], PAPER])
def test_a_clips_result_does_not_depend_on_what_it_is_batched_with(make_lab, overrides):
    lab = make_lab(*overrides.split())
    run = saved(lab)[1]
    sample = run.sample(lab.data().manifest["path"][0])
    samples = [
        Sample({name: np.concatenate([v] * 14)[:n] for name, v in sample.streams.items()})
        for n in (1, 37, 800)
    ]
    together = run.detect(samples)
    for i, one in enumerate(samples[:2]):
        alone = run.detect([one])
        torch.testing.assert_close(alone.scores[0], together.scores[i], atol=1e-4, rtol=0)
        torch.testing.assert_close(
            alone.frame_scores[0], together.frame_scores[i, : one.n_frames], atol=1e-4, rtol=0
        )


@dataclass(frozen=True)
class Scrambled:
    """The same clips and clip labels, with all else that the metadata says made wrong."""

    table: str

    def manifest(self):
        forged = pl.col("label") == 1
        return pl.read_parquet(self.table).with_columns(
            segments=pl.when(forged)
            .then(pl.lit([[0.0, 0.1]], pl.List(pl.Array(pl.Float64, 2))))
            .otherwise("segments"),
            modality=pl.when(forged).then(pl.lit("both")).otherwise("modality"),
            category=pl.lit(None, pl.String),
            original=pl.lit(None, pl.String),
        )


@pytest.mark.parametrize("method", ["gem_tfl", "fused", "supervised"])
def test_weak_training_cannot_see_segments_modalities_or_twins(make_lab, tmp_path, method):
    lab = make_lab(f"method={method}")
    lab.data().manifest.write_parquet(tmp_path / "table.parquet")
    other = make_lab(f"method={method}", f"cache={tmp_path}")  # nothing cached, so it really trains
    other.settings = replace(other.settings, data=Scrambled(str(tmp_path / "table.parquet")))
    again = Trial.plan("again", other.settings, other.data())
    other.train(again)
    ours, theirs = (weights.load(t.nodes[-1].file("weights.safetensors")) for t in (trained(lab), again))
    is_weak = method != "supervised"
    assert all(torch.equal(ours[name], theirs[name]) for name in ours) == is_weak
    assert (TRUTH not in lab.data().clips.sources) == is_weak
    assert not {"segments", "modality", "category", "original", "identity"} & set(
        lab.data().clips.table.columns
    )
    assert [field.name for field in fields(Batch)] == ["streams", "lengths", "labels", "draws"]


def test_beta_shares_phase_one_and_delta_and_the_seed_do_not(make_lab):
    lab = make_lab("method=gem_tfl")
    changes = [{}, {"method.gpr.beta": 0.1}, {"method.lad.delta": 0.1}, {"seed": 1}]
    base, beta, delta, seed = ([node.folder for node in lab.plan("t", change).nodes] for change in changes)
    assert [a == b for a, b in zip(base, beta, strict=True)] == [True, False, False]
    assert not set(base) & set(delta + seed)


def test_a_short_training_localizes_well_above_chance(make_lab):
    lab = make_lab(
        "method=gem_tfl",
        "data.n_clips=160",
        "visual=box",
        "profile.gem_tfl.width=32",
        "profile.gem_tfl.phase1.epochs=8",
        "method.phase2.enabled=false",
    )
    assert trained(lab).metrics()["test"]["map"] > 0.4


def test_fused_learns_from_clip_labels(make_lab):
    lab = make_lab("data.n_clips=160", "visual=box", "profile.fused={width:32,epochs:9,batch_size:6}")
    assert trained(lab).metrics()["test"]["map"] > 0.6


def test_an_unreadable_clip_is_listed_and_counted(make_lab, lab, tmp_path):
    shutil.copytree(lab.settings.data.generate(), tmp_path / "data")
    broken = next((tmp_path / "data" / "test").iterdir())
    broken.write_bytes(broken.read_bytes()[:200])
    lab = make_lab("data=lavdf", f"data.root={tmp_path / 'data'}", "method=gem_tfl")
    trial, run = saved(lab)
    assert trial.metrics()["test"]["n_failed"] == 1
    assert pl.read_csv(f"{run.folder}/failed.csv")["id"].to_list() == [f"test/{broken.name}"]


def test_leaving_out_a_kind_drops_it_from_training_only(make_lab):
    table = make_lab("leave_out=[video]").settings.manifest()
    assert set(table.filter(pl.col("category").str.contains("video"))["split"]) == {"dev", "test"}
    with pytest.raises(InputError, match="no category holds 'vidoe'"):
        make_lab("leave_out=[vidoe]").settings.manifest()


def test_another_run_is_never_overwritten(make_lab, run_folder):
    lab = make_lab("method=gem_tfl")
    lab.plan("same").check_output(run_folder)
    with pytest.raises(InputError, match="holds another run"):
        lab.plan("other", {"seed": 5}).check_output(run_folder)


@pytest.mark.parametrize("name", ["split.csv", "test/prediction.json", "weights/phase1.safetensors"])
def test_a_users_own_files_are_never_overwritten(make_lab, tmp_path, name):
    trial = make_lab("method=gem_tfl").plan("t")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).touch()
    with pytest.raises(InputError, match=f"would overwrite .*{name}"):
        trial.check_output(str(tmp_path))


def test_an_interrupted_save_can_be_repeated(make_lab, tmp_path, monkeypatch):
    trial = trained(lab := make_lab("method=gem_tfl"))
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(Trial, "save_model", None)
        trial.save(lab.data(), str(tmp_path))
    trial.check_output(str(tmp_path))
    trial.save(lab.data(), str(tmp_path))
    assert Run(tmp_path).description["identity"] == trial.identity and not list(tmp_path.glob(".*"))


def test_trials_with_other_faces_read_other_features(make_lab):
    lab = make_lab("subset=6")
    stores = [lab.data(lab.settings.vary({"faces": faces})).clips.sources for faces in ("auto", "fixed")]
    assert stores[0]["visual"] != stores[1]["visual"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda run: run.update(format=99), "upgrade avforensics"),
        (lambda run: run.pop("shapes"), "is damaged: it lacks 'shapes'"),
        (lambda run: run["config"].update(method={"_target_": "builtins.print"}), "must name a dataclass"),
        (lambda run: run["config"]["method"]["enhancement"].update(width=32), "does not fit its settings"),
    ],
)
def test_a_run_that_cannot_be_used_says_why(run_folder, tmp_path, change, message):
    folder = shutil.copytree(run_folder, tmp_path / "run")
    description = json.loads((folder / "run.json").read_text())
    change(description)
    (folder / "run.json").write_text(json.dumps(description))
    with pytest.raises(InputError, match=message):
        Run(str(folder))
