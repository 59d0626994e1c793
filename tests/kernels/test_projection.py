import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from torch.testing import assert_close

from avforensics_kernels import ips, kl_project

pytestmark = pytest.mark.usefixtures("backend")
both_solvers = pytest.mark.parametrize("solve", [ips, kl_project])


def problem(lengths, n_classes, fill=0.3, sharpness=1.0, attention=None):
    """A ragged batch whose targets ask for `fill` of what is feasible, with NaN as padding."""
    lengths = torch.tensor(lengths)
    shape = len(lengths), int(lengths.max())
    padding = torch.arange(shape[1]) >= lengths[:, None]
    scores = (sharpness * torch.randn(*shape, n_classes)).softmax(2)
    attention = (torch.rand(shape) if attention is None else attention).masked_fill(padding, 0)
    target = torch.rand(shape[0], n_classes) + 0.1
    target *= (fill * attention.sum(1) / lengths / target[:, 1:].sum(1))[:, None]
    scores[padding], attention[padding] = torch.nan, torch.nan
    return scores, attention, target, lengths


def few_frames(n_clips, n_frames, share):
    """Attention that is zero on most frames, as in TCR; the references then take a path of their own."""
    return torch.rand(n_clips, n_frames) * (torch.rand(n_clips, n_frames).argsort(1) < share * n_frames)


def clips(scores, attention, target, lengths):
    for S, A, q, n in zip(scores, attention, target, lengths, strict=True):
        yield [x.double().cpu().numpy() for x in (S[:n], A[:n], q)]


def assert_is_algorithm_1(result, batch, per_clip, max_iters, rtol=1e-5):
    for Q, residual, clip in zip(result.Q, result.residual, clips(*batch), strict=True):
        expected, _, change = per_clip.ips(*clip, max_iters, 0)
        np.testing.assert_allclose(Q[: len(expected)].double().cpu(), expected, rtol=rtol, atol=1e-7)
        assert not Q[len(expected) :].any()
        assert residual.item() == pytest.approx(change, rel=1e-3, abs=2e-6 * np.linalg.norm(expected))


def assert_meets_constraints(Q, batch):
    for solution, (_, A, q) in zip(Q.double().cpu().numpy(), clips(*batch), strict=True):
        np.testing.assert_allclose(solution[: len(A)].sum(1), 1, atol=1e-6)
        np.testing.assert_allclose((A @ solution[: len(A)] / len(A))[1:], q[1:], atol=1e-5 * A.mean())
        assert not solution[len(A) :].any()


@pytest.mark.parametrize(
    ("lengths", "n_classes", "max_iters"),
    [
        ([225, 1, 256], 4, 20),
        ([75, 20, 74, 3, 9], 3, 20),
        ([751], 5, 20),
        ([75, 40], 11, 5),
        ([2048], 8, 5),
        ([30], 2, 1),
        ([130], 64, 2),
        ([30, 7], 13, 20),
        ([9000, 4097], 4, 3),
    ],
)
def test_ips_matches_float64(per_clip, lengths, n_classes, max_iters):
    batch = problem(lengths, n_classes)
    result = ips(*batch, max_iters=max_iters, tol=0)
    assert_is_algorithm_1(result, batch, per_clip, max_iters)
    assert result.iterations.tolist() == [max_iters] * len(lengths)
    assert result.feasible.all()


@pytest.mark.parametrize(("n_classes", "attended"), [(4, 1), (4, 0.15), (13, 1)])
def test_ips_stops_each_clip_on_its_own(per_clip, n_classes, attended):
    batch = problem(
        [60, 60, 45], n_classes, torch.tensor([0.05, 0.25, 0.99]), attention=few_frames(3, 60, attended)
    )
    result = ips(*batch, tol=1e-3)
    expected = [per_clip.ips(*clip, 20, 1e-3) for clip in clips(*batch)]
    assert result.iterations.tolist() == [iterations for _, iterations, _ in expected]
    assert len(set(result.iterations.tolist())) == 3
    assert result.residual.tolist() == pytest.approx([change for *_, change in expected], rel=1e-2)
    for Q, (wanted, _, _) in zip(result.Q, expected, strict=True):
        np.testing.assert_allclose(Q[: len(wanted)].cpu(), wanted, rtol=1e-5)


@pytest.mark.parametrize("n_classes", [4, 13])
def test_ips_follows_algorithm_1_where_its_scales_would_overflow(per_clip, n_classes):
    batch = problem([50, 64], n_classes, fill=1000)
    result = ips(*batch, tol=0)
    assert_is_algorithm_1(result, batch, per_clip, 20)
    assert not result.feasible.any()


def test_kl_project_finds_what_a_general_optimiser_finds():
    batch = problem([8], 3, fill=0.7)
    ((S, A, q),) = clips(*batch)
    optimum = minimize(
        lambda Q: Q @ np.log(Q / S.ravel()),
        S.ravel(),
        jac=lambda Q: np.log(Q / S.ravel()) + 1,
        bounds=[(1e-9, 1)] * S.size,
        constraints=[
            {"type": "eq", "fun": lambda Q: Q.reshape(S.shape).sum(1) - 1},
            {"type": "eq", "fun": lambda Q: (A @ Q.reshape(S.shape) / len(A) - q)[1:]},
        ],
        method="SLSQP",
        options={"ftol": 1e-13, "maxiter": 300},
    )
    assert optimum.success
    np.testing.assert_allclose(kl_project(*batch).Q.flatten().cpu(), optimum.x, atol=2e-5)


@pytest.mark.parametrize(
    ("lengths", "n_classes", "attended"),
    [
        ([225, 1], 4, 1),
        ([225, 90], 4, 0.1),
        ([75], 2, 1),
        ([75], 3, 1),
        ([300], 11, 1),
        ([40], 64, 1),
        ([5000, 70], 4, 1),
    ],
)
def test_kl_project_meets_the_conditions_of_the_optimum(lengths, n_classes, attended):
    batch = problem(lengths, n_classes, 0.9, attention=few_frames(len(lengths), max(lengths), attended))
    Q = kl_project(*batch).Q
    assert_meets_constraints(Q, batch)
    for solution, (S, A, _) in zip(Q.double().cpu().numpy(), clips(*batch), strict=True):
        tilt = np.log(solution[: len(A)] / S)
        tilt -= tilt[:, :1]
        np.testing.assert_allclose(tilt, np.outer(A, A @ tilt / (A @ A)), atol=1e-4)


@pytest.mark.parametrize(("fill", "sharpness", "most_iterations"), [(0.99, 1, 8), (1, 2, 14), (0.3, 10, 25)])
def test_kl_project_needs_few_iterations_on_peaked_attention(fill, sharpness, most_iterations):
    attention = torch.full((2, 225), 0.05)
    attention[:, 100:115] = 0.95
    batch = problem([225, 150], 4, fill, sharpness, attention)
    result = kl_project(*batch)
    assert_meets_constraints(result.Q, batch)
    assert result.iterations.max() <= most_iterations
    assert result.feasible.all()
    assert (result.residual < 2e-6).all()


def test_kl_project_converges_on_saturated_scores_of_many_classes():
    batch = problem([100] * 4, 11, 0.99, sharpness=10, attention=(3 * torch.randn(4, 100) - 2).sigmoid())
    assert_meets_constraints(kl_project(*batch).Q, batch)


def test_kl_project_scales_an_infeasible_target_down():
    scores, attention, target, lengths = problem([50], 4, fill=5)
    result = kl_project(scores, attention, target, lengths)
    assert_meets_constraints(result.Q, (scores, attention, target / 5, lengths))
    assert not result.feasible.any()


def test_kl_project_reports_that_it_was_cut_short():
    result = kl_project(*problem([50], 4, fill=0.99), max_iters=2)
    assert result.iterations.item() == 2
    assert result.residual.item() > 1e-4


@both_solvers
def test_an_hour_of_frames(solve):
    batch = problem([90_000], 4, fill=0.7)
    result, expected = (
        solve(*batch, max_iters=2),
        solve(batch[0].double(), *batch[1:], 2, backend="reference"),
    )
    assert_close(result.Q, expected.Q.float(), rtol=1e-5, atol=1e-7)


@both_solvers
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_computed_in_float32(solve, dtype):
    *floats, lengths = problem([40, 33], 4)
    halves = [x.to(dtype) for x in floats]
    expected = solve(*(x.float() for x in halves), lengths, max_iters=5).Q
    assert_close(
        solve(*halves, lengths, max_iters=5).Q, expected.to(dtype), rtol=torch.finfo(dtype).eps, atol=1e-6
    )


@both_solvers
def test_strides_do_not_matter_and_inputs_are_left_alone(solve):
    batch = problem([30, 30], 4)[:3]
    strided = [x.mT.contiguous().mT for x in batch]
    assert_close(solve(*strided, max_iters=3), solve(*batch, max_iters=3))
    assert_close(strided, list(batch), rtol=0, atol=0)


@both_solvers
@pytest.mark.parametrize(("n_classes", "attended"), [(4, 1), (4, 0.2), (13, 1)])
def test_degenerate_clips_give_defined_results(solve, n_classes, attended):
    scores, attention, target, lengths = problem([20] * 7, n_classes, attention=few_frames(7, 20, attended))
    scores[0, :5], scores[1, :, 2], scores[2, 3] = 0, 0, torch.nan
    attention[3], target[4], lengths[5], lengths[6] = 0, 0, 0, 99
    result = solve(scores, attention, target, lengths)
    assert result.Q.isfinite().all()
    assert result.residual.isfinite().all()
    assert result.feasible.tolist() == [True, True, True, False, True, False, True]
    met = [0, 1, 2, 4, 6]
    assert_close((attention[..., None] * result.Q).mean(1)[met, 1:], target[met, 1:], atol=1e-5, rtol=0)
    assert_close(result.Q[3], scores[3])
    assert not result.Q[5].any()


@both_solvers
@pytest.mark.parametrize(("n_clips", "n_frames"), [(0, 9), (2, 0)])
def test_empty_batches(solve, n_clips, n_frames):
    result = solve(torch.rand(n_clips, n_frames, 4), torch.rand(n_clips, n_frames), torch.rand(n_clips, 4))
    assert result.Q.shape == (n_clips, n_frames, 4)
    assert result.iterations.tolist() == [0] * n_clips
