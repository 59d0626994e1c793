"""An anchor-free pyramid regressor with a clip classifier on top: from frame features to segments."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import avforensics_kernels as kernels
from avforensics.methods.base import Detections
from avforensics.nn.frames import TimeConv, masked_mean, mlp

MAX_CANDIDATES, MAX_SEGMENTS = 2000, 100


class Points(NamedTuple):
    """The pyramid's points, level after level."""

    frames: Tensor  # [N] the frame that a point sits on
    strides: Tensor  # [N]
    top_stride: int
    mask: Tensor  # [B, N]
    logits: Tensor  # [B, N]
    reach: Tensor  # [B, N, 2] frames back to the start and on to the end
    clip_logits: Tensor  # [B]

    def regression_loss(self, reach: Tensor) -> Tensor:
        """Focal and DIoU loss per clip, against a `[B, T, 2]` stream as `frames.reach_of_runs` gives."""
        target = reach[:, self.frames]
        # A level answers for spans of 6 to 24 of its steps; the first and last also for all beyond.
        steps = target.sum(2) / self.strides
        positive = (
            (steps > 0)
            & ((steps >= 6) | (self.strides == 1))
            & ((steps <= 24) | (self.strides == self.top_stride))
        )
        focal = (focal_loss(self.logits, positive) * self.mask).sum(1) / positive.sum(1).clamp(min=8)
        return focal + masked_mean(diou_loss(self.reach, target), positive)[:, 0]

    def detections(self, lengths: Tensor, n_frames: int) -> Detections:
        clip_scores, scores = self.clip_logits.double().sigmoid(), self.logits.sigmoid() * self.mask
        centres = self.frames + 0.5
        spans = torch.stack([centres - self.reach[..., 0], centres + self.reach[..., 1]], 2)
        spans = spans.clamp(min=0).minimum(lengths[:, None, None])
        best, order = scores.topk(min(scores.shape[1], MAX_CANDIDATES))
        spans = spans.gather(1, order[..., None].expand(-1, -1, 2))
        spans, best, counts = kernels.soft_nms(spans, best, None, 0.25, MAX_SEGMENTS, 1e-3)
        # A frame scores what the nearest point of any level does.
        frames = torch.arange(n_frames, device=scores.device)
        by_level, first = [], 0
        for stride in (2**level for level in range(self.top_stride.bit_length())):
            n_points = -(-n_frames // stride)
            nearest = ((frames + stride // 2) // stride).minimum((lengths[:, None] - 1) // stride)
            by_level.append(scores.gather(1, first + nearest))
            first += n_points
        frame_scores = torch.stack(by_level).amax(0)
        return Detections(
            clip_scores, frame_scores, spans, best * clip_scores[:, None].sqrt().float(), counts
        )


def focal_loss(logits: Tensor, positive: Tensor) -> Tensor:
    error = F.softplus(torch.where(positive, -logits, logits))
    return error * (1 - (-error).exp()) ** 2


def diou_loss(reach: Tensor, target: Tensor) -> Tensor:
    """One minus the distance-IoU of two spans round the same point."""
    overlap, hull = reach.minimum(target).sum(2), reach.maximum(target).sum(2) + 1e-6
    distance = (reach.diff(dim=2) - target.diff(dim=2))[..., 0] / 2
    return 1 - overlap / hull + (distance / hull) ** 2


class Pyramid(nn.Module):
    def __init__(self, n_in: int, width: int, levels: int) -> None:
        super().__init__()
        self.embed = nn.Linear(n_in, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(levels))
        self.levels = nn.ModuleList(TimeConv(width, width, 2) for _ in range(levels))
        self.tower = nn.ModuleList(TimeConv(width, width, 2) for _ in range(2))
        self.head = nn.Linear(width, 3)
        self.classifier = mlp(width + 1, width, 1)

    def forward(self, features: Tensor, mask: Tensor) -> Points:
        hidden, frames = self.embed(features), torch.arange(mask.shape[1], device=mask.device)
        levels = []
        for level, (norm, conv) in enumerate(zip(self.norms, self.levels, strict=True)):
            if level:
                hidden = F.max_pool1d(hidden.masked_fill(~mask[..., None], -1e4).transpose(1, 2), 3, 2, 1)
                mask, frames = mask[:, ::2], frames[::2]
                hidden = hidden.transpose(1, 2) * mask[..., None]
            hidden = tower = hidden + F.gelu(conv(norm(hidden), mask))
            for layer in self.tower:
                tower = tower + F.gelu(layer(tower, mask))
            levels.append((frames, torch.full_like(frames, 2**level), mask, tower))
        frames, strides = (torch.cat([level[i] for level in levels]) for i in (0, 1))
        mask, towers = (torch.cat([level[i] for level in levels], 1) for i in (2, 3))

        with torch.autocast(mask.device.type, enabled=False):  # bf16 cannot place a boundary within a frame
            outputs = self.head(towers.float())
        logits = (outputs[..., 0] - 3).masked_fill(~mask, -30)
        reach = F.softplus(outputs[..., 1:] + 1) * 2 * strides[:, None]
        best = logits.argmax(1)[:, None, None].expand(-1, 1, towers.shape[2])
        peak = logits.amax(1, keepdim=True)
        clip_logits = self.classifier(torch.cat([towers.gather(1, best)[:, 0], peak], 1)).float() + peak
        return Points(frames, strides, 2 ** (len(levels) - 1), mask, logits, reach, clip_logits[:, 0])
