"""A band of logits `[B, T, delays]`, one for each delay of the audio, whose middle column is delay zero."""

import torch
from torch import Tensor

ABSENT = -1e4  # the logit of a pair that does not exist; it fits half precision


def offset_support(logits: Tensor, speech: Tensor) -> Tensor:
    """`[B, delays]`: how much the speech frames of `[B, T, delays]` speak for each delay."""
    exists = logits > ABSENT
    # Against a uniform guess, so that a delay is not blamed for the pairs that it lacks at the clip's ends.
    gain = torch.logaddexp(logits.log_softmax(2) + exists.sum(2, keepdim=True).log(), logits.new_tensor(-2))
    return torch.where(exists & speech[..., None], gain, 0).sum(1)


def recentre(logits: Tensor, offsets: Tensor) -> Tensor:
    """The band as it would be with each clip's offset removed. Delays that leave it become absent."""
    columns = torch.arange(logits.shape[2], device=offsets.device) + offsets[:, None, None]
    inside = columns.clamp(0, logits.shape[2] - 1)
    return logits.gather(2, inside.expand_as(logits)).masked_fill(columns != inside, ABSENT)
