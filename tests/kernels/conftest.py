"""The kernels run on the GPU if there is one, and otherwise under Triton's interpreter."""

import importlib.util
import os
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import avforensics_kernels as ops

HAS_TRITON = importlib.util.find_spec("triton") is not None
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

if HAS_TRITON and DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"
    # Triton reads that while it is imported, which collecting other tests may have done through torch.
    for name in [name for name in sys.modules if name.split(".")[0] == "triton" and "._C" not in name]:
        del sys.modules[name]


@pytest.fixture(scope="session")
def benchmarks():
    return Path(__file__).parents[2] / "benchmarks"


@pytest.fixture(scope="session")
def per_clip(benchmarks):
    return SimpleNamespace(**runpy.run_path(str(benchmarks / "per_clip.py")))


@pytest.fixture(autouse=True)
def seeded_and_poisoned(monkeypatch, request):
    """New tensors go to the device under test, and an output that an op leaves unwritten shows."""

    def poisoned(self, size, **options):
        tensor = self.new_zeros(size if isinstance(size, tuple) else (size,), **options)
        return tensor.fill_(torch.nan if tensor.is_floating_point() else 77)

    torch.manual_seed(0)
    if "unpoisoned" not in request.fixturenames:
        monkeypatch.setattr(torch.Tensor, "new_empty", poisoned)
        monkeypatch.setattr(torch, "empty_like", lambda tensor: torch.full_like(tensor, torch.nan))
    with torch.device(DEVICE), np.errstate(all="ignore"):  # kernels compute lanes that they then discard
        yield


@pytest.fixture
def unpoisoned():
    """Leaves torch as it is, for the compiler to trace."""


@pytest.fixture
def triton_backend(monkeypatch):
    triton = pytest.importorskip("triton")
    if DEVICE == "cpu" and triton.__version__.startswith("3.6"):
        # That interpreter takes int() of a one-element array for a loop bound, which NumPy 2.4 refuses.
        from triton.runtime import interpreter

        patch = interpreter._patch_lang_tensor

        def patch_with_index(tensor, scope):
            patch(tensor, scope)
            scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

        monkeypatch.setattr(interpreter, "_patch_lang_tensor", patch_with_index)
    return "triton"


@pytest.fixture(params=["reference", "triton"])
def backend(request):
    """Runs a test once with each backend forced."""
    name = request.getfixturevalue("triton_backend") if request.param == "triton" else "reference"
    with ops.use_backend(name):
        yield name
