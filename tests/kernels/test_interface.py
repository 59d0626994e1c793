"""What all ops share: backends, refusals, the compiler and CUDA graphs."""

import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

import avforensics_kernels as ops


def inputs(n_frames=24):
    return torch.randn(2, n_frames, 4).mul(2).softmax(2), torch.rand(2, n_frames), torch.full((2, 4), 0.1)


def every_op(scores, attention, target):
    Q = (
        ops.ips(scores, attention, target, max_iters=2).Q
        + ops.kl_project(scores, attention, target, None, 2).Q
    )
    found = ops.propose(Q[:, :, 1:2], [0.5, 1.0], max_proposals=3)
    fused = ops.fuse_wavelets(found.spans, ops.diffuse(found, [0.0, 0.3]), found.counts, scores.shape[1])
    return fused, ops.soft_nms(found.spans, found.scores, found.counts, max_out=2).scores


def graph_of(n_nodes):
    scores = torch.ones(1, n_nodes)
    return ops.Proposals(torch.rand(1, n_nodes, 2).cumsum(2), scores, scores.long(), torch.tensor([n_nodes]))


@pytest.mark.parametrize("compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_ops_compile_into_one_graph_for_any_length(backend, compiler, unpoisoned):
    torch.compiler.reset()
    compiled = torch.compile(every_op, backend=compiler, fullgraph=True, dynamic=True)
    first, second = inputs(), inputs(31)
    assert_close(compiled(*first), every_op(*first))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(compiled(*second), every_op(*second))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_ops_replay_in_a_cuda_graph():
    static, graph = inputs(), torch.cuda.CUDAGraph()
    every_op(*static)
    with torch.cuda.graph(graph):
        replayed = every_op(*static)
    static[0].copy_(inputs()[0])
    graph.replay()
    assert_close(replayed, every_op(*static))


def test_autocast_does_not_lower_the_precision():
    batch = inputs()
    with torch.autocast(batch[0].device.type, torch.bfloat16):
        under_autocast = every_op(*batch)
    assert_close(under_autocast, every_op(*batch), rtol=0, atol=0)


def test_the_references_give_the_same_in_parts(monkeypatch):
    batch = inputs()
    with ops.use_backend("reference"):
        whole = every_op(*batch)
        for budget in ("_CPU_ELEMENTS", "_GPU_ELEMENTS"):
            monkeypatch.setattr(f"avforensics_kernels.reference.batches.{budget}", 0)
        assert_close(every_op(*batch), whole)


def test_gradients_are_refused():
    scores, attention, target = inputs()
    with pytest.raises(RuntimeError, match="ips has no gradient"):
        ops.ips(scores.requires_grad_(), attention, target)
    with torch.no_grad():
        assert not ops.ips(scores, attention, target).Q.requires_grad


def test_a_backend_asked_for_runs_or_raises(triton_backend, monkeypatch):
    large = graph_of(129)
    with ops.use_backend("triton"):
        with pytest.raises(ValueError, match="at most 128 proposals"):
            ops.diffuse(large, [0.5])
        with pytest.raises(ValueError, match="float64"):
            ops.ips(*(x.double() for x in inputs()))
        assert_close(ops.diffuse(large, [0.5], backend="reference")[0], large.scores)
    assert_close(ops.diffuse(large, [0.5])[0], large.scores)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(RuntimeError, match="needs CUDA tensors"):
        ops.ips(*(x.cpu() for x in inputs()), backend="triton")


def test_the_package_works_without_triton():
    script = """
import sys
sys.modules["triton"] = None
import torch, avforensics_kernels as ops
batch = torch.rand(1, 5, 2), torch.rand(1, 5), torch.zeros(1, 2)
print(ops.ips(*batch).feasible.item())
ops.ips(*batch, backend="triton")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "True\n"
    assert "needs the triton package" in done.stderr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda S, A, q: ops.ips(S[0], A, q), r"scores must have shape \[B, T, m\+1\], not \[24, 4\]"),
        (lambda S, A, q: ops.ips(S, A[:, 1:], q), r"attention must have shape \[2, 24\]"),
        (lambda S, A, q: ops.ips(S[..., :1], A, q), "2 to 64 classes"),
        (lambda S, A, q: ops.ips(S, A, q, A[:, 0]), "lengths must be one of torch.int32"),
        (lambda S, A, q: ops.ips(S, A, q, [24, 24]), "lengths must be a tensor"),
        (lambda S, A, q: ops.ips(S, A, q.to("meta")), "different devices"),
        (lambda S, A, q: ops.ips(S, A, q, backend="cuda"), "unknown backend 'cuda'"),
        (lambda S, A, q: ops.kl_project(S, A, q, max_iters=0), "max_iters must be at least 1"),
        (lambda S, A, q: ops.propose(S, []), "number of thresholds"),
        (lambda S, A, q: ops.propose(S, [float("nan")]), "thresholds must be finite"),
        (lambda S, A, q: ops.diffuse(graph_of(2), [1.0]), "beta must be between"),
        (lambda S, A, q: ops.fuse_wavelets(S[..., :2], q, None, 9), r"weights must have shape \[2, 24\]"),
        (lambda S, A, q: ops.soft_nms(S[..., :2], A, sigma=0), "sigma must be at least"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(*inputs())
