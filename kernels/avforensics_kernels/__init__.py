"""GEM-TFL's pseudo-label stage as batched ops: a torch reference and a Triton kernel for each.

Spans are half-open and in frames. Ragged results are padded with zeros and come with counts.
"""

from avforensics_kernels.backends import Backend, use_backend
from avforensics_kernels.graph import diffuse, fuse_wavelets
from avforensics_kernels.projection import Projection, ips, kl_project
from avforensics_kernels.proposals import Detections, Proposals, propose, soft_nms

__all__ = [
    "Backend",
    "Detections",
    "Projection",
    "Proposals",
    "diffuse",
    "fuse_wavelets",
    "ips",
    "kl_project",
    "propose",
    "soft_nms",
    "use_backend",
]
