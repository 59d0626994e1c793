"""From a network's frame and boundary logits to a distribution over segments of any length.

Each stream is a chain of two states, real and forged. A segment's log-odds are a weighted sum of its start's
logit, its end's and those of its frames. One more hypothesis is that the stream is forged from end to end.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

INSIDE, START, END = range(3)  # the columns of logits and targets; END marks a segment's last frame
# Chosen on held-out people. Neighbouring frames say nearly the same, so each counts for little.
FRAME_WEIGHT, BOUNDARY_WEIGHT = 0.1, 0.8
MAX_FRAME_LOGIT = 6.0
NEVER = -1e4  # the log-weight of what cannot happen
SAME_IOU = 0.75  # two segments that overlap this much count as one answer
N_CANDIDATES, MAX_SEGMENTS, MIN_CONFIDENCE = 400, 100, 1e-4


def targets_of(inside: Tensor) -> Tensor:
    """`[..., T]` in 0 to 1 to `[..., T, 3]`."""
    steps = F.pad(inside, (1, 1)).diff()
    return torch.stack([inside, steps[..., :-1].clamp(min=0), (-steps[..., 1:]).clamp(min=0)], -1)


def _running_products(steps: Tensor) -> Tensor:
    """Of `[..., T, 2, 2]` log-matrices from the first on, in log T rounds rather than T."""
    reach = 1
    while reach < steps.shape[-3]:
        early, late = steps[..., :-reach, :, :], steps[..., reach:, :, :]
        joined = torch.logaddexp(early[..., :1] + late[..., :1, :], early[..., 1:] + late[..., 1:, :])
        steps, reach = torch.cat([steps[..., :reach, :, :], joined], -3), 2 * reach
    return steps


class Posterior(NamedTuple):
    """Given nothing of the clip's label. log P(frames s to e are one segment) = opening[s] + closing[e]."""

    marginals: Tensor  # [B, S, T, 3] of the segments
    whole: Tensor  # [B, S] that the stream is forged from end to end
    opening: Tensor  # [B, S, T]
    closing: Tensor  # [B, S, T]
    log_real: Tensor  # [B] that no stream is forged anywhere

    @classmethod
    def of(cls, logits: Tensor, biases: Tensor, whole_logits: Tensor, mask: Tensor) -> "Posterior":
        """The forward-backward algorithm on `[B, S, T, 3]`, each stream's bias a segment, and `[B, S]`."""
        # One more frame, which is real, closes the last segment.
        logits, mask = F.pad(logits.detach().double(), (0, 0, 0, 1)), F.pad(mask, (0, 1))[:, None]
        frame = FRAME_WEIGHT * logits[..., INSIDE].clamp(-MAX_FRAME_LOGIT, MAX_FRAME_LOGIT)
        start, end = (
            BOUNDARY_WEIGHT * logits[..., START] + biases[:, None],
            BOUNDARY_WEIGHT * logits[..., END],
        )
        stay = frame.masked_fill(~mask, NEVER)
        steps = torch.stack([0 * stay, start + stay, end.roll(1, 2), stay], 3).unflatten(3, (2, 2))
        forward = _running_products(steps)[..., 0, :]
        backward = _running_products(steps.flip(2).mT).flip(2)[..., 1:, 0, :]
        total = torch.logaddexp(forward[..., -1, 0], whole_logits.detach().double())[..., None]

        forward, start, end, frame = forward[:, :, :-1], start[..., :-1], end[..., :-1], frame[..., :-1]
        enter = F.pad(forward[..., :-1, 0], (1, 0)) + start + stay[..., :-1]
        leave = end + F.pad(backward[..., 1:, 0], (0, 1))
        parts = [forward[..., 1] + backward[..., 1], enter + backward[..., 1], forward[..., 1] + leave]
        summed = frame.cumsum(2)
        return cls(
            (torch.stack(parts, 3) - total[..., None]).exp(),
            (whole_logits.detach() - total[..., 0]).exp(),
            enter - summed - total,
            (leave + summed).masked_fill(~mask[..., :-1], NEVER),
            -total.sum((1, 2)),
        )

    @property
    def forged(self) -> Tensor:
        """`[B]`, that some stream is forged somewhere."""
        return -torch.expm1(self.log_real)

    @property
    def frames(self) -> Tensor:
        """`[B, S, T]`, that a frame is forged in either way."""
        return (self.marginals[..., INSIDE] + self.whole[..., None]).clamp(max=1)

    def _candidates(self, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Spans `[B, S, N, 2]` from the likeliest starts to the likeliest ends, and their probabilities."""
        n_ends = min(self.opening.shape[2], 3 * MAX_SEGMENTS)
        starts, ends = (self.marginals[..., kind].topk(n_ends).indices for kind in (START, END))
        pairs = self.opening.gather(2, starts)[..., None] + self.closing.gather(2, ends)[:, :, None]
        pairs = pairs.masked_fill(starts[..., None] > ends[:, :, None], NEVER).flatten(2)
        best, at = pairs.topk(min(pairs.shape[2], max(N_CANDIDATES, 4 * n_ends)))
        spans = torch.stack([starts.gather(2, at // n_ends), ends.gather(2, at % n_ends) + 1], 3)
        everything = F.pad(lengths[:, None], (1, 0))[:, None, None].expand(-1, spans.shape[1], 1, 2)
        return torch.cat([spans, everything], 2).float(), torch.cat([best.exp(), self.whole[..., None]], 2)

    def segments(self, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Spans `[B, K, 2]` over all streams, their confidences and how many are in use.

        A confidence is the probability that a forged segment is about there. The likeliest answer is taken
        first, and the candidates that it explains then count no more.
        """
        spans, chances = self._candidates(lengths)
        answers = spans.flatten(1, 2)[:, None, :, None]  # against [B, S, 1, N, 2]
        shared = answers[..., 1].minimum(spans[:, :, None, :, 1]) - answers[..., 0].maximum(
            spans[:, :, None, :, 0]
        )
        sizes = answers.diff()[..., 0] + spans[:, :, None].diff()[..., 0]
        alike = (shared / (sizes - shared).clamp(min=1) / SAME_IOU).clamp_(0, 1)
        clips, chances = torch.arange(len(spans), device=spans.device), chances.float()
        found, confidences = [], []
        # A segment and its gap take some frames, so a short clip has few answers to give.
        for _ in range(min(self.opening.shape[2] // 8 + 1, MAX_SEGMENTS)):
            support = (alike @ chances[..., None])[..., 0].clamp(max=1)
            confidence, best = (-torch.expm1(torch.log1p(-support).sum(1))).max(1)
            explained = alike[clips, :, best]
            votes = (chances * explained**4)[..., None] + 1e-30
            found.append((votes * spans).sum((1, 2)) / votes.sum((1, 2)))
            confidences.append(confidence)
            chances = chances * (1 - explained.sqrt())
        ranked = torch.stack(confidences, 1)
        counts = (ranked > MIN_CONFIDENCE).sum(1).clamp(min=1).minimum(lengths // 8 + 1)
        return torch.stack(found, 1), ranked, counts
