"""The ops together, as GEM-TFL and the benchmarks use them."""

import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from avforensics.methods.base import Batch
from avforensics.methods.gem_tfl.classifier import Pooling
from avforensics.methods.gem_tfl.pseudo_labels import Gpr, PseudoLabeler, PseudoLabels, Tcr
from avforensics_kernels import use_backend


@pytest.mark.parametrize(("solver", "gpr"), [("ips", True), ("kl_project", True), ("kl_project", False)])
def test_kernels_and_references_give_the_same_pseudo_labels(triton_backend, solver, gpr):
    forged = torch.zeros(3, 75)
    forged[0, 10:18], forged[1, 30:36], forged[1, 50:60], forged[2, 33:40] = 1, 1, 1, 1
    attributes = torch.randn(3, 75, 4) + forged[..., None] * torch.tensor([-3, 0, 2, 0])
    streams = {"attention": 6 * forged - 4 + torch.randn(3, 75), "attributes": attributes}
    batch = Batch(streams, torch.tensor([75, 75, 40]))
    labeler = PseudoLabeler(PseudoLabels(Pooling(), Tcr(solver=solver), Gpr(enabled=gpr)))
    labels = {}
    for backend in ("reference", triton_backend):
        with use_backend(backend):
            labels[backend] = labeler.emit(batch)["pseudo_labels"]
    assert labels["reference"].flatten(1).any(1).all()
    assert_close(labels["triton"], labels["reference"], rtol=0, atol=0)


def test_the_gpu_benchmark_passes_its_checks_in_a_dry_run(benchmarks):
    done = subprocess.run(
        [sys.executable, benchmarks / "kernels.py", "--dry-run"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "stage with kl_project" in done.stdout
