"""Argument checks. They read shapes and types only, since reading values would wait for the GPU."""

import torch
from torch import Tensor

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_INTEGERS = (torch.int32, torch.int64)


def check_floats(name: str, tensor: Tensor, *shape: int | str) -> None:
    """Require a floating-point tensor of `shape`, in which a string stands for any size."""
    _check(name, tensor, shape, _FLOATS)


def check_integers(name: str, tensor: Tensor | None, *shape: int | str) -> None:
    """Require None, or an integer tensor of `shape`."""
    if tensor is not None:
        _check(name, tensor, shape, _INTEGERS)


def check_at_least(name: str, value: float, minimum: float) -> None:
    if not value >= minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}")


def _check(name: str, tensor: Tensor, shape: tuple[int | str, ...], dtypes: tuple[torch.dtype, ...]) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.dtype not in dtypes:
        raise TypeError(f"{name} must be one of {', '.join(map(str, dtypes))}, not {tensor.dtype}")
    if tensor.ndim != len(shape) or any(
        not isinstance(wanted, str) and wanted != size
        for wanted, size in zip(shape, tensor.shape, strict=True)
    ):
        raise ValueError(f"{name} must have shape [{', '.join(map(str, shape))}], not {list(tensor.shape)}")
