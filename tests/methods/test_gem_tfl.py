import pytest
import torch

from avforensics.methods.base import Batch
from avforensics.methods.gem_tfl.classifier import Pooling
from avforensics.methods.gem_tfl.lad import Decomposition, Lad, initial_prior, posterior
from avforensics.methods.gem_tfl.pseudo_labels import Gpr, PseudoLabels, Tcr, feasible_problem, refine
from avforensics.methods.pyramid import diou_loss
from avforensics.nn.frames import reach_of_runs
from avforensics.timeline import runs

Q = torch.tensor([[0.1, 0.6, 0.2, 0.1], [0.9, 0.05, 0.03, 0.02], [0.2, 0.1, 0.1, 0.6]])
LABELS = torch.tensor([1.0, 0.0, 1.0])


def test_the_posterior_of_a_real_clip_is_class_zero_and_of_a_fake_one_is_tempered():
    prior = torch.tensor([0.5, 0.3, 0.2])
    belief = posterior(Q, prior, LABELS, 2.0)
    expected = (prior * Q[0, 1:]).sqrt()
    assert belief[1].tolist() == [1, 0, 0, 0]
    assert belief[0, 0] == 0
    torch.testing.assert_close(belief[0, 1:], expected / expected.sum())


@pytest.mark.parametrize("delta", [0.0, 1e-4, 0.1, 1.0])
def test_the_prior_moves_by_delta_towards_the_fakes_mean_posterior(delta):
    lad = Decomposition(Lad(delta=delta))
    before = lad.prior.clone()
    lad(Q, LABELS)
    mean = posterior(Q, before, LABELS, 2.0)[[0, 2], 1:].mean(0)
    torch.testing.assert_close(lad.prior, (1 - delta) * before + delta * mean)


def test_a_batch_without_fakes_leaves_the_prior_alone():
    lad = Decomposition(Lad(delta=0.5))
    assert lad(Q, torch.zeros(3)).isfinite().all()
    torch.testing.assert_close(lad.prior, torch.full((3,), 1 / 3))


def test_the_entropy_term_has_the_gradient_of_the_mean_attributes_entropy():
    q = Q.clone().requires_grad_()
    ours = Decomposition(Lad(nll_weight=0, entropy_weight=1))(q, LABELS).mean()
    mean = (q[[0, 2], 1:] / q[[0, 2], 1:].sum(1, keepdim=True)).mean(0)
    direct = (mean * mean.log()).sum()
    torch.testing.assert_close(ours, direct)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, q)[0] for loss in (ours, direct)), atol=1e-5, rtol=0
    )


@pytest.mark.parametrize("init", ["uniform", "random", "gaussian"])
def test_every_initial_prior_is_a_distribution(init):
    torch.manual_seed(0)
    prior = initial_prior(Lad(attributes=5, init=init))
    assert prior.sum() == pytest.approx(1)
    assert (prior > 0).all()
    assert (prior.std() < 1e-6) == (init == "uniform")


def test_pooling_picks_scattered_or_adjacent_frames_and_never_padding():
    logits = torch.zeros(2, 80)
    logits[:, [3, 20, 41]], logits[:, 50:53], logits[:, 75:] = 5, 4, 9
    lengths = torch.tensor([75, 2])
    assert Pooling("top_k", 3).pick(logits, lengths)[0].nonzero()[:, 0].tolist() == [3, 20, 41]
    picked = Pooling("window", 3).pick(logits, lengths)
    assert picked[0].nonzero()[:, 0].tolist() == [50, 51, 52]
    assert picked[1].sum() == 1
    assert not picked[1, 2:].any()


def short_forgery():
    attention = torch.full((1, 225), 0.05)
    attention[0, 100:115] = 0.95
    fake = torch.where(attention > 0.5, 0.6, 0.1)[..., None]
    scores = torch.cat([1 - fake, fake * torch.tensor([0.5, 0.3, 0.2])], 2)
    return scores, attention, torch.tensor([[0.01, 0.9, 0.05, 0.04]]), torch.tensor([225])


def test_the_target_is_feasible_where_the_published_one_is_not():
    _, attention, q, lengths = short_forgery()
    weights, target = feasible_problem(attention, q, lengths, 0.5)
    assert q[0, 1:].sum() > attention.mean()
    assert target[0, 1:].sum() < weights.mean()


@pytest.mark.parametrize("solver", ["ips", "kl_project"])
def test_tcr_aligns_the_attended_frames_and_leaves_the_background_real(solver):
    scores, attention, q, lengths = short_forgery()
    refined = refine(scores, attention, q, lengths, Tcr(solver=solver))[0]
    torch.testing.assert_close(refined.sum(1), torch.ones(225))
    torch.testing.assert_close(refined[:100], scores[0, :100])
    assert refined[100:115, 1].min() > 0.85


@pytest.mark.parametrize("gpr", [Gpr(), Gpr(beta=0), Gpr(enabled=False)])
@pytest.mark.parametrize("tcr", [Tcr(), Tcr(enabled=False)])
def test_pseudo_labels_and_detections_are_the_two_high_stretches(tcr, gpr):
    attention = torch.full((1, 100), -6.0)
    attention[0, 20:28] = attention[0, 60:72] = 5
    attributes = torch.stack([-attention, attention, attention - 3, attention - 3], 2)
    batch = Batch({"attention": attention, "attributes": attributes}, torch.tensor([100]))
    model = PseudoLabels(Pooling(), tcr, gpr).build({})
    assert runs(model.emit(batch)["pseudo_labels"][0, :, 0] > 0).tolist() == [[20, 28], [60, 72]]
    assert sorted(model.detect(batch).spans[0, :2].tolist()) == [[20, 28], [60, 72]]


def test_reach_measures_from_a_frames_centre_to_its_runs_ends():
    reach = reach_of_runs(torch.tensor([[True, True, False, True]]))
    assert reach[0].tolist() == [[0.5, 1.5], [1.5, 0.5], [0, 0], [0.5, 0.5]]


def test_diou_loss_of_known_spans():
    target = torch.tensor([[[2.0, 2.0], [1.0, 3.0]]])
    loss = diou_loss(torch.tensor([[[2.0, 2.0], [3.0, 1.0]]]), target)
    assert loss[0].tolist() == pytest.approx([0, 1 - 2 / 6 + (2 / 6) ** 2], abs=1e-5)
