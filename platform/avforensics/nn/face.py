"""The lower face as one vector a frame: a small network of our own, or a pretrained one's first stages."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avforensics.errors import InputError
from avforensics.nn.stems import conv_block, jitter, pixel_planes

GRID = (4, 5)  # the faces are aligned, so each cell is the same part of every one


@dataclass(frozen=True)
class FaceSettings:
    model: str | None = None  # a timm model on the hub or in a folder, to fine-tune; none: the small network
    architecture: str = "resnet18"  # timm's name for it, so that a saved run needs no download
    stages: int = 2  # how many run. Traces of synthesis sit in the first ones

    def __post_init__(self) -> None:
        if not 1 <= self.stages <= 4:
            raise InputError(f"a face encoder runs 1 to 4 stages, not {self.stages}")


class FaceEncoder(nn.Module):
    def __init__(self, settings: FaceSettings) -> None:
        super().__init__()
        self.blocks: nn.Module
        if settings.model is None:
            sizes = [(4, 32, 4, 4, 0), (32, 48, 3, 2, 1), (48, 64, 3, 2, 1)]
            self.blocks, n_channels = nn.Sequential(*(conv_block(*size) for size in sizes)), 64
        else:
            self.blocks, n_channels = _first_stages(settings)
        self.n_out = GRID[0] * GRID[1] * n_channels

    def adopt(self, weights: dict[str, Tensor]) -> None:
        """The colour filters go to the grey plane, and the other planes start with no say."""
        own = self.blocks.state_dict()
        if missing := own.keys() - weights.keys():
            raise InputError(f"the face encoder's weights lack {min(missing)}; is face.architecture right?")
        for name, tensor in own.items():
            if tensor.ndim == 4 and (tensor.shape[1], weights[name].shape[1]) == (4, 3):
                tensor.zero_()[:, 0] = weights[name].sum(1)
            else:
                tensor.copy_(weights[name])

    def forward(self, grey: Tensor, mask: Tensor, draws: Tensor | None) -> Tensor:
        """`[B, T, H, W]` to `[B, T, n_out]`. Draws 0 to 2 shift and mirror the pixels."""
        maps = self.blocks(pixel_planes(jitter(grey, draws), mask, faint=True))
        maps = maps[-1] if isinstance(maps, list) else maps
        cells = maps if maps.shape[2:] == GRID else F.adaptive_avg_pool2d(maps, GRID)
        return cells.permute(0, 2, 3, 1).reshape(*mask.shape, -1).float()


def _first_stages(settings: FaceSettings) -> tuple[nn.Module, int]:
    try:
        import timm
    except ImportError as error:
        raise InputError(f"{settings.model} needs timm: pip install timm") from error
    # timm reads a name with a prefix as a place to load from, and a run's settings may be anyone's.
    if settings.architecture not in timm.list_models():
        raise InputError(f"timm has no architecture named {settings.architecture!r}")
    network = timm.create_model(
        settings.architecture, features_only=True, in_chans=4, out_indices=[settings.stages]
    )
    return network.to(memory_format=torch.channels_last), network.feature_info.channels()[0]  # type: ignore[union-attr,operator]
