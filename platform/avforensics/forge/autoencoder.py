"""A round trip through Stable Diffusion's autoencoder, whose decoder draws several lip-sync models' faces."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from avforensics.errors import InputError
from avforensics.hub import hub_file
from avforensics.media.mouths import Frames, as_pixels

MODEL = "stabilityai/sd-vae-ft-mse"
FILES = ("config.json", "diffusion_pytorch_model.safetensors")
SIDE_PX = 256  # of the standard crop, as in MuseTalk


def round_trip(model: str, faces: Frames) -> Frames:
    """`[T, H, W, 3]` encoded and decoded, with the latents' means so that the result can be repeated."""
    import torch

    network, result = load(model), np.empty_like(faces)
    with torch.inference_mode():
        for index, face in enumerate(faces):
            pixels = torch.from_numpy(face).permute(2, 0, 1)[None].to(network.device) / 127.5 - 1
            decoded = network.decode(network.encode(pixels).latent_dist.mode()).sample
            result[index] = as_pixels(127.5 * (decoded[0].permute(1, 2, 0).cpu().numpy() + 1))
    return result


@cache
def load(model: str) -> Any:
    """From a folder or the hub: safetensors only. Raises `InputError`."""
    from avforensics.devices import default_device
    from avforensics.features.pretrained_models import loading

    with loading(model, "huggingface_hub"):
        try:
            from diffusers import AutoencoderKL
        except ImportError as error:
            raise InputError("the vae recipe needs diffusers: pip install 'avforensics[forge]'") from error
        folder = (
            Path(model) if Path(model).is_absolute() else [hub_file(model, name) for name in FILES][-1].parent
        )
        network = AutoencoderKL.from_pretrained(folder, use_safetensors=True, local_files_only=True)
    return network.eval().to(default_device())
