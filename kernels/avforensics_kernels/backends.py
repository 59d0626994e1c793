"""Chooses between an op's reference and its kernel, and runs it.

Both are a function named after the op, in `reference/<op>.py` and `fused/<op>.py`, that takes the inputs,
then outputs to fill, then plain numbers.
"""

import importlib
import importlib.util
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

import torch
from torch import Tensor
from torch.types import Number

Backend = Literal["reference", "triton"]

_PACKAGES = {"reference": "avforensics_kernels.reference", "triton": "avforensics_kernels.fused"}
_HAS_TRITON = importlib.util.find_spec("triton") is not None
_forced: Backend | None = None


@contextmanager
def use_backend(backend: Backend) -> Iterator[None]:
    """Within the block, every op of this process that is not given a `backend` uses this one."""
    global _forced
    _check_name(backend)
    before, _forced = _forced, backend
    try:
        yield
    finally:
        _forced = before


def run(
    op: str,
    backend: Backend | None,
    inputs: Sequence[Tensor | None],
    outputs: Sequence[Tensor],
    settings: Sequence[Number],
    kernel_limit: str | None = None,
) -> None:
    """Fill `outputs` with the results of `op`. `kernel_limit` says why its kernel cannot, if it cannot."""
    given = [tensor for tensor in inputs if tensor is not None]
    if any(tensor.device != given[0].device for tensor in given):
        raise ValueError(f"{op}: the inputs are on different devices: {[str(t.device) for t in given]}")
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given):
        raise RuntimeError(f"{op} has no gradient: detach its inputs or call it under torch.no_grad()")
    if given[0].dtype == torch.float64:
        kernel_limit = "does not take float64"
    if backend is None:
        backend = _forced or (
            "triton" if _HAS_TRITON and given[0].is_cuda and not kernel_limit else "reference"
        )
    _check_name(backend)
    if backend == "triton" and kernel_limit:
        raise ValueError(f"{op}: backend 'triton' {kernel_limit}; use 'reference'")
    # Eager calls skip the custom op, whose first use imports the compiler and takes seconds.
    execute = _execute_opaquely if torch.compiler.is_compiling() else _execute
    execute(op, backend, list(inputs), list(outputs), list(settings))


def _check_name(backend: str) -> None:
    if backend not in _PACKAGES:
        raise ValueError(f"unknown backend {backend!r}: choose 'reference' or 'triton'")


def _check_triton_can_run(op: str, first: Tensor) -> None:
    if not _HAS_TRITON:
        raise RuntimeError(f"{op}: backend 'triton' needs the triton package, which exists only for Linux")
    if not first.is_cuda and os.environ.get("TRITON_INTERPRET") != "1":
        raise RuntimeError(f"{op}: backend 'triton' needs CUDA tensors, or TRITON_INTERPRET=1 on the CPU")


def _execute(
    op: str, backend: str, inputs: list[Tensor | None], outputs: list[Tensor], settings: list[Number]
) -> None:
    first = inputs[0]
    assert first is not None
    if backend == "triton":
        _check_triton_can_run(op, first)
    implementation = getattr(importlib.import_module(f"{_PACKAGES[backend]}.{op}"), op)
    if any(tensor.numel() == 0 for tensor in (first, *outputs)):
        for output in outputs:
            output.zero_()
        return
    # Triton launches on the current device, and autocast would lower the references' precision.
    with torch.cuda.device_of(first), torch.autocast(first.device.type, enabled=False):
        implementation(*inputs, *outputs, *settings)


_execute_opaquely = torch.library.custom_op("avforensics::execute", _execute, mutates_args=["outputs"])
