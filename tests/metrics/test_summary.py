import json

import numpy as np
import polars as pl
import pytest

from avforensics import metrics
from avforensics.datasets.manifest import conform
from avforensics.errors import InputError


def clips(**columns):
    n_clips = len(next(iter(columns.values())))
    return conform(pl.DataFrame({"path": [f"{index}.mp4" for index in range(n_clips)], **columns}))


def predicted(scores, **columns):
    return pl.DataFrame({"id": [f"{index}.mp4" for index in range(len(scores))], "score": scores, **columns})


@pytest.mark.parametrize("seed", range(5))
def test_auc_and_ap_follow_their_definitions_with_ties_and_huge_scores(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=80)
    scores = 1e12 + rng.integers(6, size=80) + labels
    fakes, reals = scores[labels == 1], scores[labels == 0]
    assert metrics.auc(labels, scores) == pytest.approx((np.sign(fakes[:, None] - reals).mean() + 1) / 2)
    precisions = [labels[scores >= fake].mean() for fake in fakes]
    assert metrics.average_precision(labels, scores) == pytest.approx(np.mean(precisions))


@pytest.mark.parametrize("labels", [[1, 1], [0, 0], [None, None]])
def test_undefined_figures_are_none(labels):
    result = metrics.evaluate(predicted([0.1, 0.9]), clips(label=labels), n_bootstrap=3, breakdown=True)
    assert [result[key] for key in ("auc", "clip_ap", "map", "mar", "challenge_score")] == [None] * 5
    assert result["intervals"]["auc"] is None
    assert "NaN" not in json.dumps(result)


def test_failed_and_missing_clips_count_as_misses():
    manifest = clips(segments=[[], [[1.0, 2.0]], [[1.0, 2.0]], [[1.0, 2.0]]])
    table = predicted(
        [0.5, 0.9, float("nan")], segments=[[[0.9, 1.0, 2.0]]] * 3, error=[None, None, "empty file"]
    )
    result = metrics.evaluate(table, manifest)
    assert (result["n_clips"], result["n_failed"], result["n_missing"]) == (4, 1, 1)
    assert (result["auc"], result["mar"]) == pytest.approx((1 / 3, 1 / 3))


def test_clips_with_unknown_labels_or_times_are_no_false_alarms():
    manifest = clips(label=[0, 1, 1, None], segments=[None, [[1.0, 2.0]], None, None])
    proposals = [[[confidence, 1.0, 2.0]] for confidence in (0.6, 0.5, 0.9, 0.9)]
    result = metrics.evaluate(predicted([0.1, 0.5, 0.5, 0.9], segments=proposals), manifest)
    assert (result["auc"], result["map"], result["n_unlabelled"]) == (1, 0.5, 1)


def test_fakeavceleb_averages_leave_out_plain_face_swaps():
    scores = {"real": 0.5, "RVFA": 0, "FVRA-WL": 1, "FVFA-WL": 1, "FVFA-FS": 1, "FVFA-GAN": 0.5, "FVRA-FS": 0}
    manifest = clips(
        category=list(scores), modality=["real", "audio", "video", "both", "both", "both", "video"]
    )
    result = metrics.evaluate(predicted(np.array(list(scores.values()))), manifest, breakdown=True)
    assert {name: mean["auc"] for name, mean in result["averages"].items()} == {
        "AVG-FV": 0.875,
        "AVG-ALL": 0.7,
    }
    assert {name: group["auc"] for name, group in result["by_modality"].items()} == pytest.approx(
        {"audio": 0, "video": 0.5, "both": 2.5 / 3}
    )


def test_the_bootstrap_interval_has_delongs_width():
    labels = np.arange(400) % 2
    scores = np.random.default_rng(0).normal(labels)
    wins = scores[1::2, None] > scores[::2]
    standard_error = np.sqrt((wins.mean(0).var() + wins.mean(1).var()) / 200)
    result = metrics.evaluate(predicted(scores), clips(label=labels), n_bootstrap=400)
    low, high = result["intervals"]["auc"]
    assert low < result["auc"] < high
    assert high - low == pytest.approx(2 * 1.96 * standard_error, rel=0.15)


def test_bad_settings_and_scores_are_named():
    with pytest.raises(InputError, match="choose from weak"):
        metrics.evaluate(predicted([0.5]), clips(label=[1]), "strong")
    with pytest.raises(InputError, match="bootstrap"):
        metrics.evaluate(predicted([0.5]), clips(label=[1]), n_bootstrap=10**9)
    with pytest.raises(InputError, match=r"0\.mp4 has a score that is not a finite"):
        metrics.evaluate(predicted([float("nan")]), clips(label=[1]))
    with pytest.raises(InputError, match="NaN"):
        metrics.auc([0, 1], [0.5, float("nan")])


def test_a_persons_clips_move_together_in_the_bootstrap_and_each_kind_has_intervals():
    labels, people = np.arange(400) // 20 % 2, np.arange(400) // 20
    table = predicted(np.random.default_rng(0).normal(np.arange(20) % 2)[people])
    named = clips(label=labels, identity=people.astype(str), modality=np.where(labels, "audio", "real"))
    by_person, by_clip, too_few = (
        metrics.evaluate(table, named.with_columns(identity=identity), n_bootstrap=100, breakdown=True)
        for identity in (pl.col("identity"), pl.lit(None, pl.String), pl.lit("ann"))
    )
    assert [r["resampled"] for r in (by_person, by_clip, too_few)] == ["identities", "clips", "clips"]
    assert np.ptp(by_person["intervals"]["auc"]) > 3 * np.ptp(by_clip["intervals"]["auc"])
    assert by_person["by_modality"]["audio"]["intervals"] == by_person["intervals"]
