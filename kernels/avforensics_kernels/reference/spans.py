"""Overlap of spans that broadcast against each other."""

import torch
from torch import Tensor

from avforensics_kernels.numerics import TINY


def iou_and_hull(start: Tensor, end: Tensor, other_start: Tensor, other_end: Tensor) -> tuple[Tensor, Tensor]:
    """IoU, and the length of the shortest span around both, which is their union wherever they overlap."""
    hull = torch.maximum(end, other_end).sub_(torch.minimum(start, other_start)).clamp_(min=TINY)
    overlap = torch.minimum(end, other_end).sub_(torch.maximum(start, other_start)).clamp_(min=0)
    return overlap.div_(hull), hull
