import json
import runpy
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from avforensics import metrics, predictions, ragged
from avforensics.datasets.manifest import SCHEMA
from avforensics.metrics import localization
from avforensics.ragged import Ragged

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "evaluator.py"))


def random_case(seed, n_videos=60):
    """A coarse grid gives ties, overlaps, empty and unsorted segments, and IoUs right on a threshold."""
    rng = np.random.default_rng(seed)
    step = [0.25, 0.04, 0.1][seed % 3]

    def spans(n):
        starts = rng.integers(0, 12, (n, 1)) + [0, 25, 0, -5][seed % 4]
        return (np.hstack([starts, starts + rng.integers(seed % 2, 21, (n, 1))]) * step).round(2)

    truth = [spans(rng.integers(4)).tolist() for _ in range(n_videos)]
    proposals = []
    for _ in range(n_videos):
        n = rng.integers(1, 120 if seed % 5 == 0 else 12)
        confidences = -np.sort(-rng.integers(-2, 10, (n, 1)) / 10, axis=0)
        proposals.append(np.hstack([confidences, spans(n)]).tolist())
    return proposals, truth


def score(proposals, truth, protocol="weak"):
    ids = [f"{index}.mp4" for index in range(len(truth))]
    predicted = pl.DataFrame(
        {"id": ids, "score": 0.5, "segments": proposals, "error": None}, predictions.SCHEMA
    )
    manifest = pl.DataFrame(
        {"id": ids, "label": [int(bool(spans)) for spans in truth], "segments": truth},
        {name: SCHEMA[name] for name in ("id", "label", "segments")},
    )
    return metrics.evaluate(predicted.reverse(), manifest, protocol)


def iou(proposal, segment):
    _, start, end, true_start, true_end = np.float32([*proposal, *segment])
    shared = min(end, true_end) - max(start, true_start)
    return shared / (max(end, true_end) - min(start, true_start)) if shared > 0 else 0


def plain_ap(proposals, truth, threshold):
    pooled = []
    for found, segments in zip(proposals, truth, strict=True):
        claimed = set()
        for segment in segments:
            passing = [i for i, one in enumerate(found) if iou(one, segment) > np.float32(threshold)]
            claimed.update([i for i in passing if i not in claimed][:1])
        pooled += [(one[0], i in claimed) for i, one in enumerate(found)]
    hits = np.cumsum([hit for _, hit in sorted(pooled, key=lambda pair: -pair[0])])
    precision = hits / np.arange(1, len(hits) + 1)
    return sum((hits[i] - hits[i - 1]) * precision[i:].max() for i in range(1, len(hits))) / sum(
        map(len, truth)
    )


@pytest.mark.parametrize("protocol", metrics.PROTOCOLS)
@pytest.mark.parametrize("seed", range(20))
def test_equals_the_official_evaluator(tmp_path, protocol, seed):
    official = BENCHMARK["load_official"]()
    if official is None:
        pytest.skip("needs: pip install --no-deps avdeepfake1m==0.0.4")
    proposals, truth = random_case(seed)
    files = tmp_path / "prediction.json", tmp_path / "metadata.json"
    files[0].write_text(json.dumps({f"{i}.mp4": found for i, found in reversed(list(enumerate(proposals)))}))
    files[1].write_text(json.dumps([{"file": f"{i}.mp4", "fake_segments": s} for i, s in enumerate(truth)]))
    ours = score(proposals, truth, protocol)
    for kind, expected in BENCHMARK["official_figures"](official, *files, protocol).items():
        assert ours[kind] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("seed", range(1, 4))
def test_equals_plain_loops_across_blocks(monkeypatch, seed):
    monkeypatch.setattr(ragged, "ROWS_PER_BLOCK", 16)
    proposals, truth = random_case(seed, n_videos=30)
    ours, ious = score(proposals, truth), metrics.PROTOCOLS["weak"].ar_ious
    assert ours["ap"] == pytest.approx({str(at): plain_ap(proposals, truth, at) for at in ious})
    best = [
        max(iou(p, s) for p in found[:2])
        for found, spans in zip(proposals, truth, strict=True)
        for s in spans
    ]
    assert ours["ar"]["2"] == pytest.approx(
        np.mean([value > np.float32(at) for value in best for at in ious])
    )


def test_a_perfect_result_loses_its_first_segment_as_officially():
    result = score([[[0.9, 1, 2]]] * 4, [[[1, 2]]] * 4)
    assert (result["map"], result["mar"], result["challenge_score"]) == pytest.approx((0.75, 1, 0.875))


def test_an_iou_at_the_threshold_is_no_match():
    result = score([[[0.9, 0, 1]], [[0.8, 0, 1]]], [[], [[0, 2]]])
    assert (result["ap"]["0.4"], result["ap"]["0.5"]) == (0.5, 0)


def test_proposals_are_sorted_before_they_count(monkeypatch):
    monkeypatch.setattr(ragged, "ROWS_PER_BLOCK", 16)
    proposals, truth = random_case(1)
    rng = np.random.default_rng(0)
    ordered = [sorted(([rng.normal(), *span] for _, *span in found), reverse=True) for found in proposals]
    assert score([found[::-1] for found in ordered], truth) == score(ordered, truth)


def test_no_proposals_at_all_score_zero():
    result = score([[], None], [[[1, 2]], []])
    assert (result["map"], result["mar"]) == (0, 0)


@pytest.mark.parametrize("seed", range(4))
def test_weights_stand_for_repeated_clips(seed):
    proposals, truth = random_case(seed)
    rng = np.random.default_rng(seed)
    proposals = [[[rng.random(), *span] for _, *span in found] for found in proposals]
    weights = rng.integers(0, 3, len(truth))
    matching = localization.Matching(
        Ragged.of(pl.Series(proposals, dtype=predictions.SCHEMA["segments"])),
        Ragged.of(pl.Series(truth, dtype=SCHEMA["segments"])),
        metrics.PROTOCOLS["weak"],
    )
    drawn = np.repeat(np.arange(len(truth)), weights)
    expected = score([proposals[i] for i in drawn], [truth[i] for i in drawn])
    assert matching.ap(weights) == pytest.approx(expected["ap"])
    assert matching.ar(weights) == pytest.approx(expected["ar"])
