from pathlib import Path

import polars as pl
import pytest

from avforensics.config import build, choices
from avforensics.errors import InputError
from avforensics.report.page import Page
from avforensics.report.tables import write_table
from avforensics.studies import compare_methods, results


def study(make_lab, *overrides):
    lab = make_lab(*overrides)
    build(lab.settings.config["study"], "study").run(lab)
    output = Path(lab.settings.options.output)
    table = pl.read_parquet(output / "results.parquet")
    assert pl.read_csv(output / "results.csv").shape == table.shape
    report = (output / "report.html").read_text()
    assert "Generated data" in report
    return table, report


@pytest.mark.parametrize(("grid", "n_rows"), [("false", 3), ("true", 4)])
def test_sweep_ema(make_lab, grid, n_rows):
    table, report = study(
        make_lab, "study=sweep_ema", "study.deltas=[1e-4,0.1]", "study.betas=[0,0.7]", f"study.grid={grid}"
    )
    assert len(table) == n_rows
    assert report.count("<img") == 3
    assert "One seed cannot tell" in report


def test_ablate_gem(make_lab):
    table, _ = study(make_lab, "study=ablate_gem", "study.attributes=[3]", "study.inits=[uniform,random]")
    assert table["variant"].to_list() == [
        "MIL",
        "+LAD",
        "+TCR ips",
        "+TCR kl_project",
        "+GPR",
        "+phase 2",
        "m = 3",
        "uniform",
        "random",
    ]
    assert table.filter(pl.col("variant").is_in(["+GPR", "m = 3", "uniform"]))["dev_map"].n_unique() == 1


def test_compare_methods(make_lab):
    table, report = study(make_lab, "study=compare_methods", "study.methods=[gem_tfl,fused,supervised]")
    assert table["method"].to_list() == ["gem_tfl", "fused", "supervised"]
    assert table["new_speakers_map"].to_list() == pytest.approx(table["test_map"].to_list())
    assert "Timelines" in report


def test_sweep_robustness_writes_no_video(make_lab, run_folder, cache, lab):
    videos = set(cache.rglob("*.mp4"))
    table, report = study(
        make_lab,
        "study=sweep_robustness",
        f"study.runs=['{run_folder}']",
        "study.corruptions=[blur]",
        "study.levels=[1,5]",
        "study.snrs_db=[0]",
    )
    assert table.select("corruption", "level").rows() == [
        ("none", None),
        ("blur", 1),
        ("blur", 5),
        ("audio_noise", 0),
    ]
    assert table["auc_kept"][0] == 1
    assert table["map"].n_unique() > 1
    assert report.count("<img") == 2
    assert set(cache.rglob("*.mp4")) == videos


def test_unseen_edits(make_lab):
    table, _ = study(
        make_lab,
        "study=unseen_edits",
        "method=fused",
        "study.forged=['audio:buzz+video:paste']",
        "study.max_clips=3",
    )
    assert table["in_training"].to_list() == ["seen", "left out", "made here"]
    assert table["forged_clips"][2] == 3
    assert (table["map_low"] <= table["map_high"]).all()


def test_every_study_has_its_script():
    scripts = {path.stem for path in (Path(__file__).parents[1] / "experiments").glob("*.py")}
    assert scripts == set(choices("study"))


@pytest.mark.parametrize(
    ("worse", "expected"),
    [
        ([0.70], "One seed cannot tell"),
        ([0.70, 0.75, 0.72], "All differences are within seed noise"),
        ([0.70, 0.61, 0.80], "Worse beyond seed noise"),  # a steady gap, though the seeds differ by more
    ],
)
def test_differences_are_judged_against_paired_seeds(worse, expected):
    n = len(worse)
    table = pl.DataFrame(
        {"beta": [0.7] * n + [0.0] * n, "seed": [*range(n)] * 2, "dev_map": [0.8, 0.7, 0.9][:n] + worse}
    )
    assert expected in results.seed_verdict(table, "beta", "dev_map")


def test_seeds_give_a_mean_and_a_t_interval():
    table = pl.DataFrame({"cell": ["a", "a", "a", "b"], "x": [0.1, 0.2, 0.3, 0.5]})
    summary = results.summarise(table, ["cell"], ["x"])
    assert results.in_percent(summary, ["cell"], ["x"])["x"].to_list() == ["20.0 ± 24.8", "50.0"]


def test_users_text_stays_text(tmp_path):
    table = pl.DataFrame({"id": ["<img src=x onerror=alert(1)>", "=1+1"]})
    page = Page("<b>")
    page.table(table)
    page.write(str(tmp_path / "page.html"))
    write_table(table, str(tmp_path / "table.csv"))
    assert "<img" not in (tmp_path / "page.html").read_text()
    assert "<b>" not in (tmp_path / "page.html").read_text()
    assert (tmp_path / "table.csv").read_text().splitlines()[2] == "'=1+1"


def test_two_seeds_give_their_values_and_no_interval():
    summary = results.summarise(pl.DataFrame({"cell": ["a", "a"], "x": [0.438, 0.75]}), ["cell"], ["x"])
    assert results.in_percent(summary, ["cell"], ["x"])["x"].to_list() == ["59.4 (43.8, 75.0)"]


def test_compare_methods_gives_every_method_the_overrides(make_lab):
    lab = make_lab("study=compare_methods", "method.schedule.lr=0.123", "visual=cpu", "visual.height=32")
    for method in ("gem_tfl", "fused", "supervised"):
        config = compare_methods._settings(lab, method).config
        assert (config["method"]["schedule"]["lr"], config["visual"]["height"]) == (0.123, 32)


@pytest.mark.parametrize(
    "overrides",
    [
        "study=compare_methods method.sync_weight=1",
        "study=compare_methods method=gem_tfl",
        "study=sweep_ema study.grid=true method.gpr.beta=0.1",
        "study=ablate_gem method.lad={enabled:false}",
        "study=sweep_pca method.components=3",
        "study=ablate_features method.mismatch=0.1",
        "study=sweep_robustness study.runs=[run] method.mismatch=0.1",
        "study=sweep_robustness study.runs=[run] profile.fused.epochs=1",
        "study=search method.schedule.lr=0.1",
    ],
)
def test_an_override_that_a_study_would_drop_is_refused(make_lab, overrides):
    with pytest.raises(InputError, match=r"cannot be set here|must suit all"):
        study(make_lab, *overrides.split())
