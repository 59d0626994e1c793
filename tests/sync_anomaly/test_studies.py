from pathlib import Path

import polars as pl
import pytest

from avforensics.config import build
from avforensics.errors import InputError
from avforensics.media.edits import MODALITIES
from avforensics.methods.sync_anomaly.sync import SyncModel


@pytest.fixture
def study(sync_lab):
    def run(name, *overrides):
        lab = sync_lab(f"study={name}", *overrides)
        build(lab.settings.config["study"], "study").run(lab)
        output = Path(lab.settings.options.output)
        return pl.read_parquet(output / "results.parquet"), (output / "report.html").read_text()

    return run


def test_the_pca_sweep_runs_the_sync_model_over_the_data_once(study, monkeypatch):
    seen, emit = [], SyncModel.emit
    monkeypatch.setattr(
        SyncModel, "emit", lambda self, batch: seen.append(len(batch.lengths)) or emit(self, batch)
    )
    table, _ = study("sweep_pca", "study.components=[64,3,11]", "method.sync.schedule.epochs=1")
    assert sum(seen) == 40
    assert table["D"].to_list() == [3, 11, 64]
    assert table["variance_kept"].is_sorted() and table["variance_kept"][-1] == pytest.approx(1)


def test_every_feature_set_is_compared(study):
    table, _ = study("ablate_features", "study.mismatches=[1]")
    assert table["evidence"].n_unique() == 8
    assert table["dev_auc"].is_between(0, 1).all()


def test_localization_is_set_against_chance(study):
    table, report = study("localize_frames")
    assert len(table) == 4 and table["error"].is_null().all()
    assert table["chance"].is_between(0.29, 0.35).all()
    assert "Chance is" in report and report.count("<img") == 4


def test_a_target_is_scored_as_its_own_test_split_would_be(study):
    table, _ = study("cross_dataset", "study.targets=[{data:demo,n_clips:40,name:again}]")
    source, again = (table.filter(data=name).drop("data") for name in ("source", "again"))
    assert source.equals(again)
    assert source["forged"][0] == source.filter(pl.col("category").is_in(MODALITIES))["forged"].sum() == 4


@pytest.mark.parametrize(
    ("name", "override", "cause"),
    [
        ("sweep_pca", "method.features=bce", "activations or combined"),
        ("sweep_pca", "study.components=[]", "needs a value"),
        ("localize_frames", "study.frames=60", "too short"),
        ("cross_dataset", "study.targets=[{root:x}]", "needs `data`"),
        ("cross_dataset", "study.targets=[{data:demo},{data:demo}]", "its own name"),
    ],
)
def test_bad_studies_are_refused(study, name, override, cause):
    with pytest.raises(InputError, match=cause):
        study(name, override)
