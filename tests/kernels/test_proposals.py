import numpy as np
import pytest
import torch

from avforensics_kernels import propose, soft_nms

pytestmark = pytest.mark.usefixtures("backend")


def smooth_curves(n_clips, n_frames, n_classes, period=12):
    knots = torch.rand(n_clips, n_classes, n_frames // period + 2)
    return torch.nn.functional.interpolate(knots, n_frames, mode="linear", align_corners=True).mT


def test_a_worked_example():
    curve = torch.tensor([0.1, 0.2, 0.6, 0.9, 0.9, 0.6, 0.0, 0.5, 0.7])
    found = propose(curve[None, :, None], [0.8, 0.55, 0.5], max_proposals=4)
    assert found.counts.tolist() == [3]
    assert found.spans[0].tolist() == [[2, 6], [3, 5], [8, 9], [0, 0]]
    assert found.scores[0].tolist() == pytest.approx([0.75 - 0.1, 0.9 - 0.6, 0.7 - 0.5, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("lengths", "n_classes", "period", "margin", "limit"),
    [([75, 1, 0, 40], 2, 12, 0.25, 32), ([600], 3, 40, 0.5, 5), ([256], 1, 9, 0, 50)],
)
def test_propose_matches_a_plain_loop(per_clip, lengths, n_classes, period, margin, limit):
    curves, thresholds = smooth_curves(len(lengths), max(lengths), n_classes, period), [0.3, 0.5, 0.7]
    found = propose(curves, thresholds, torch.tensor(lengths), margin, limit)
    rows = torch.cat([found.spans, found.classes[..., None], found.scores[..., None]], 2).cpu().numpy()
    for curve, length, row, count in zip(
        curves.double().cpu().numpy(), lengths, rows, found.counts, strict=True
    ):
        np.testing.assert_allclose(
            row[:count], per_clip.propose(curve[:length], thresholds, margin, limit), atol=1e-6
        )
        assert not row[count:].any()


def test_a_short_run_at_the_end_of_an_hour_keeps_its_exact_score():
    curve = torch.full((1, 90_000, 1), 0.4)
    curve[0, 89_980:89_988] = 0.9
    curve[0, 1000:7000] = 0.7
    found = propose(curve, [0.5], max_proposals=2)
    assert found.spans[0].tolist() == [[89_980, 89_988], [1000, 7000]]
    assert found.scores[0].tolist() == pytest.approx([0.5, 0.3], abs=1e-6)


def test_ties_go_to_the_lower_class_and_then_the_earlier_run():
    curves = torch.tensor([0.0, 1, 0, 1, 0], dtype=torch.float16)[None, :, None].expand(1, 5, 2)
    found = propose(curves, [0.5, 0.5], max_proposals=3)
    assert found.classes[0].tolist() == [0, 0, 1]
    assert found.spans[0, :, 0].tolist() == [1, 3, 1]


def test_flat_and_broken_curves():
    curves = torch.tensor([[0, 0, 0], [1, 1, 1], [torch.nan, 1, torch.inf]])[..., None]
    found = propose(curves, [0.5], max_proposals=1)
    assert found.spans[:, 0].tolist() == [[0, 0], [0, 3], [1, 2]]
    assert found.scores[:, 0].tolist() == [0, 1, 1]
    assert propose(curves[:1], [0.5]).counts.tolist() == [0]
    assert propose(curves[:, :0], [0.5]).counts.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("counts", "max_out", "min_score"), [([30, 0, 4], 12, 0), ([25], 25, 0.2), ([5000], 6, 0)]
)
def test_soft_nms_matches_a_plain_loop(per_clip, counts, max_out, min_score):
    spans = (torch.rand(len(counts), max(counts), 2) * 40 + 1).cumsum(2)
    scores = torch.rand(spans.shape[:2])
    original = scores.clone()
    kept = soft_nms(spans, scores, torch.tensor(counts), 0.4, max_out, min_score)
    rows = torch.cat([kept.spans, kept.scores[..., None]], 2).cpu().numpy()
    for b, (count, n_kept) in enumerate(zip(counts, kept.counts, strict=True)):
        clip = [x[b, :count].double().cpu().numpy() for x in (spans, scores)]
        np.testing.assert_allclose(
            rows[b, :n_kept], per_clip.soft_nms(*clip, 0.4, max_out, min_score), rtol=1e-5
        )
        assert not rows[b, n_kept:].any()
    assert torch.equal(scores, original)


def test_soft_nms_skips_nan_and_takes_the_first_of_a_tie():
    spans = torch.tensor([[[0, 2], [4, 4], [6, 8], [torch.nan, 3]]])
    kept = soft_nms(spans, torch.tensor([[torch.nan, 0.5, 0.5, 0.9]]), max_out=3)
    assert kept.spans[0].tolist() == [[4, 4], [6, 8], [0, 0]]
    assert kept.scores[0].tolist() == [0.5, 0.5, 0]
    assert soft_nms(spans[:, :0], torch.ones(1, 0)).counts.tolist() == [0]
