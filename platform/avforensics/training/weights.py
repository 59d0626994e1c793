"""Tensors on disk, as safetensors: nothing is ever unpickled."""

import safetensors
import safetensors.torch
from torch import Tensor, nn

from avforensics import storage
from avforensics.errors import InputError


def save(tensors: dict[str, Tensor], uri: str) -> None:
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    storage.write_bytes(uri, safetensors.torch.save(plain))


def load(uri: str) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(storage.read_bytes(uri))
    except safetensors.SafetensorError as error:
        raise InputError(f"{uri} is not a whole safetensors file: {error}") from error


def load_into(model: nn.Module, uri: str, settings: str = "its settings") -> None:
    try:
        model.load_state_dict(load(uri))
    except RuntimeError as error:
        raise InputError(f"{uri} does not fit {settings}: {' '.join(str(error).split())[:300]}") from error
