import numpy as np
import pytest
import torch

from avforensics_kernels import Proposals, diffuse, fuse_wavelets

pytestmark = pytest.mark.usefixtures("backend")


def random_proposals(counts):
    shape, counts = (len(counts), max(counts)), torch.tensor(counts)
    spans, scores = torch.randint(1, 90, (*shape, 2)).cumsum(2).float(), torch.rand(shape)
    padding = torch.arange(shape[1]) >= counts[:, None]
    spans[padding], scores[padding] = torch.nan, torch.nan
    return Proposals(spans, scores, torch.randint(3, shape), counts)


@pytest.mark.parametrize(
    ("counts", "betas", "semantics"),
    [
        ([32, 1, 0, 7], [0, 0.3, 0.9], (1.0, 0.5)),
        ([128], [0.7], (1.0, 0.1)),
        ([20], [0.99], (0.0, 0.0)),
        ([3], [0], (1.0, 0.5)),
    ],
)
def test_diffuse_equals_the_closed_form(per_clip, counts, betas, semantics):
    proposals = random_proposals(counts)
    rows = torch.cat([proposals.spans, proposals.classes[..., None], proposals.scores[..., None]], 2)
    for beta, weights in zip(betas, diffuse(proposals, betas, *semantics).cpu(), strict=True):
        for row, weight, count in zip(rows.double().cpu().numpy(), weights, counts, strict=True):
            np.testing.assert_allclose(
                weight[:count], per_clip.diffuse(row[:count], beta, *semantics), atol=1e-5
            )
            assert not weight[count:].any()


def test_an_empty_span_keeps_its_score():
    alone = Proposals(torch.ones(1, 1, 2), torch.ones(1, 1), torch.zeros(1, 1).long(), torch.tensor([1]))
    assert diffuse(alone, [0.5], 0, 0).item() == pytest.approx(1)
    assert diffuse(alone, []).shape == (0, 1, 1)


@pytest.mark.parametrize("leading", [(), (2, 9)])
def test_fuse_wavelets_matches_float64(per_clip, leading):
    spans, scores, _, counts = random_proposals([6, 0, 2])
    weights = scores * torch.randn(*leading, *scores.shape)
    fused = fuse_wavelets(spans, weights, counts, 150)
    assert fused.shape == (*leading, 3, 150)
    for b, count in enumerate(counts):
        clip = [x.double().cpu().numpy() for x in (spans[b, :count], weights[..., b, :count])]
        np.testing.assert_allclose(fused[..., b, :].cpu(), per_clip.fuse_wavelets(*clip, 150), atol=2e-6)


def test_one_wavelet_is_positive_exactly_on_its_span():
    spans = torch.tensor([[[3.0, 4], [9, 9]], [[0, 7], [9, 2]]])
    fused = fuse_wavelets(spans, torch.ones(2, 2), None, 200)
    assert [row.nonzero().flatten().tolist() for row in fused > 0] == [[3], list(range(7))]
    assert fused[:, 3].tolist() == [1, 1]
    assert not fuse_wavelets(spans[:, :0], torch.ones(2, 0), None, 5).any()
