"""The built-in aligner: a small network of our own, for machines that have no YuNet.

`scripts/train_landmarks.py` makes its weights.
"""

from collections.abc import Iterator
from importlib import resources

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load
from torch import Tensor, nn

from avforensics.faces.detectors import SMALLEST_PX, Aligner, Detector, fingerprint
from avforensics.faces.geometry import Face, Grey, shrunk, warp

WEIGHTS = "landmarks.safetensors"
PATCH_PX, PATCH_SPAN = 48, 1.5
LAYERS = ((16, 2), (32, 2), (32, 1), (48, 2), (48, 1), (64, 2))  # each convolution's width and stride
MIN_CONTRAST = 4.0  # in grey levels: a flat patch's noise is not blown up to a face's contrast


class LandmarkNetwork(nn.Module):
    def __init__(self, batch_norm: bool = False) -> None:
        """Batch normalisation serves in training, and is folded into the saved convolutions."""
        super().__init__()
        layers: list[nn.Module] = []
        channels, side = 1, PATCH_PX
        for width, stride in LAYERS:
            convolution = nn.Conv2d(channels, width, 3, stride, 1, bias=not batch_norm)
            layers += [convolution, nn.BatchNorm2d(width) if batch_norm else nn.Identity(), nn.ReLU(True)]
            channels, side = width, side // stride
        self.body = nn.Sequential(*layers)
        self.head = nn.Sequential(nn.Linear(channels * side**2, 128), nn.ReLU(True), nn.Linear(128, 11))

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Grey levels `[N, H, W]` to the logit `[N]` that a face is there, and its landmarks `[N, 5, 2]`."""
        spread, mean = torch.std_mean(patches, (1, 2), keepdim=True)
        outputs = self.head(
            self.body(((patches - mean) / (spread + MIN_CONTRAST))[:, None]).flatten(1)
        ).float()
        return outputs[:, 0], (outputs[:, 1:].view(-1, 5, 2) / 4 + 0.5) * PATCH_PX


class LandmarkAligner(Aligner):
    """The cascade and centre guesses propose. Where they fail, the network looks all over the picture."""

    patch_px, patch_span = PATCH_PX, PATCH_SPAN
    MIN_LOGIT, SURE_LOGIT = 0.0, 5.0  # dev faces in a fitting patch score 5 to 9, and most look-alikes less
    CASCADE_SHRINK = 2  # faces too small for the cascade then are too small to judge
    GRID_STEP, GRID_RATIO, MAX_GRID_FACES = 0.45, 1.5, 8  # the network reaches half of each step

    def __init__(self) -> None:
        weights = resources.files(__package__).joinpath(WEIGHTS).read_bytes()
        self.name = f"landmarks:{fingerprint(weights)}"
        with torch.device("meta"):  # draws no random numbers, which a training in progress would miss
            self._network = LandmarkNetwork()
        self._network.load_state_dict({k: v.float() for k, v in load(weights).items()}, assign=True)

    def measure(self, patch: Grey) -> Face | None:
        (logit,), (points,) = self._read(patch[None])
        return Face.of_landmarks(points) if logit > self.MIN_LOGIT else None

    def _is_sure(self, grey: Grey, face: Face) -> bool:
        patch = warp(grey, face.patch(PATCH_SPAN, PATCH_PX), PATCH_PX, PATCH_PX)
        return bool(self._read(patch[None])[0][0] > self.SURE_LOGIT)

    def _propose(self, grey: Grey, smallest_px: int) -> list[Face]:
        step = max(smallest_px / SMALLEST_PX, self.CASCADE_SHRINK)
        small = shrunk(grey, step)
        return [face.times(step) for face in Detector().detect(small, SMALLEST_PX, min(small.shape), 1.2)]

    def _guesses(self, grey: Grey, smallest_px: int) -> Iterator[list[Face]]:
        yield self._propose(grey, smallest_px)
        yield self._centred(grey)
        size = 0.8 * min(grey.shape)
        while size >= max(smallest_px, self.CASCADE_SHRINK * SMALLEST_PX):
            yield self._all_over(grey, size)
            size /= self.GRID_RATIO

    def _all_over(self, grey: Grey, size: float) -> list[Face]:
        """The likeliest faces of about this size, from a grid of patches."""
        ys, xs = (np.linspace(0, n, int(n / (self.GRID_STEP * size)) + 2)[1:-1] for n in grey.shape)
        affines = [Face(x, y, size).patch(PATCH_SPAN, PATCH_PX) for y in ys for x in xs]
        logits, points = self._read(np.stack([warp(grey, affine, PATCH_PX, PATCH_PX) for affine in affines]))
        best = [i for i in np.argsort(-logits)[: self.MAX_GRID_FACES] if logits[i] > self.MIN_LOGIT]
        return [Face.of_landmarks(points[i]).through(affines[i]) for i in best]

    @torch.inference_mode()
    def _read(self, patches: NDArray[np.uint8]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        logits, points = self._network(torch.from_numpy(patches).float())
        return logits.numpy(), points.numpy()
