from itertools import product

import pytest
import torch

from avforensics.nn import segments
from avforensics.nn.segments import END, INSIDE, START, Posterior, targets_of


def full(n_frames):
    return torch.ones(1, n_frames, dtype=torch.bool)


def test_the_posterior_is_the_sum_over_every_labelling():
    torch.manual_seed(0)
    logits, whole = 2 * torch.randn(1, 1, 11, 3), torch.randn(1, 1)
    found = Posterior.of(logits, torch.tensor([0.7]), whole, torch.arange(11)[None] < 7)

    labellings = targets_of(torch.tensor(list(product((0.0, 1.0), repeat=7))))
    scale = torch.tensor([segments.FRAME_WEIGHT, segments.BOUNDARY_WEIGHT, segments.BOUNDARY_WEIGHT])
    terms = scale * logits[0, 0, :7] + torch.tensor([0, 0.7, 0])
    chances = torch.cat([(labellings * terms).sum((1, 2)), whole[0]]).double().softmax(0)
    expected = (chances[:-1, None, None] * labellings).sum(0)
    torch.testing.assert_close(found.marginals[0, 0, :7], expected, atol=1e-6, rtol=0)
    assert not found.marginals[0, 0, 7:].any()
    assert [found.whole.item(), found.forged.item()] == pytest.approx(
        [chances[-1].item(), 1 - chances[0].item()], abs=1e-6
    )
    has_it = labellings[:, 2, START] * labellings[:, 2:5, INSIDE].prod(1) * labellings[:, 4, END]
    exact = (found.opening[0, 0, 2] + found.closing[0, 0, 4]).exp()
    assert exact.item() == pytest.approx((chances[:-1] * has_it).sum().item(), abs=1e-6)


def confident(n_frames, *spans):
    inside = torch.zeros(1, 2, n_frames)
    for stream, start, end in spans:
        inside[0, stream, start:end] = 1
    return 16 * targets_of(inside) - 8


def answers(logits, whole=(-9.0, -9.0)):
    n_frames = logits.shape[2]
    found = Posterior.of(logits, torch.zeros(2), torch.tensor([whole]), full(n_frames))
    spans, confidences, _ = found.segments(torch.tensor([n_frames]))
    return sorted(spans[confidences > 0.5].round().tolist())


def test_segments_of_any_length_are_found_once_whichever_streams_show_them():
    logits = confident(5000, (0, 0, 5), (0, 40, 52), (1, 40, 52), (1, 1000, 4000), (0, 4990, 5000))
    assert answers(logits) == [[0, 5], [40, 52], [1000, 4000], [4990, 5000]]


def test_a_stream_forged_from_end_to_end_is_one_segment():
    assert answers(confident(80), whole=(-9.0, 3.0)) == [[0, 80]]
    assert answers(confident(80)) == []
