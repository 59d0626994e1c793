"""Thresholded runs, found from the few frames where a curve crosses a threshold."""

import torch
import torch.nn.functional as F
from torch import Tensor

from avforensics_kernels.reference.batches import in_use, parts, ranks


def propose(
    curves: Tensor,
    lengths: Tensor | None,
    spans: Tensor,
    scores: Tensor,
    classes: Tensor,
    counts: Tensor,
    margin: float,
    *thresholds: float,
) -> None:
    n_classes, max_proposals = curves.shape[2], scores.shape[1]
    for output in (spans, scores, classes):
        output.zero_()
    used = in_use(lengths, curves).float()
    length = used.sum(1).long()
    for part in parts(curves, curves[0].numel() // 2):
        values = curves[part].mT.contiguous().flatten(0, 1).float().nan_to_num(0.0, 0.0, 0.0)
        (high,) = (values.amax(1) > thresholds[0]).nonzero(
            as_tuple=True
        )  # most classes are absent from a clip
        values, inside = values.index_select(0, high), used[part].index_select(0, high // n_classes)
        row, start, end = _runs(_levels(values, inside, thresholds), len(thresholds))
        clip, label = high[row] // n_classes, high[row] % n_classes
        score = _contrast(values, row, start, end, length[part][clip], margin)

        rank, found = ranks(clip, len(used[part]))
        order = _best_first(clip, score)
        kept = (rank < max_proposals).nonzero()[:, 0]
        slot, order = (clip[kept], rank[kept]), order[kept]
        spans[part][slot] = torch.stack([start[order], end[order]], 1).float()
        scores[part][slot] = score[order]
        classes[part][slot] = label[order]
        counts[part] = found.clamp(max=max_proposals)


def _levels(values: Tensor, used: Tensor, thresholds: tuple[float, ...]) -> Tensor:
    """[N, T + 2]: how many thresholds each frame is above, with a zero before and after the clip."""
    levels, above = torch.zeros_like(values), torch.empty_like(values)
    for threshold in thresholds:
        levels += torch.gt(values, threshold, out=above)  # as floats, which the CPU compares in vectors
    return F.pad(levels.mul_(used), (1, 1))


def _runs(levels: Tensor, n_levels: int) -> tuple[Tensor, Tensor, Tensor]:
    """Row, start and end of each distinct run, ordered by row, threshold and time."""
    row, frame = levels.diff().bool().nonzero(as_tuple=True)
    before, after = levels[row, frame].long(), levels[row, frame + 1].long()
    n_crossed = (after - before).abs()
    jump = torch.repeat_interleave(n_crossed)
    nth = torch.arange(len(jump), device=jump.device) - (n_crossed.cumsum(0) - n_crossed)[jump]
    # Along one row and threshold the crossings alternate: up, down, up, down.
    order = ((row * n_levels + torch.minimum(before, after))[jump] + nth).argsort(stable=True)
    up, down = order[0::2], order[1::2]
    # A run repeats the one below it unless it is the lowest crossing at one of its ends.
    distinct = (nth[up] * nth[down] == 0).nonzero()[:, 0]
    up, down = jump[up[distinct]], jump[down[distinct]]
    return row[up], frame[up], frame[down]


def _contrast(
    values: Tensor, row: Tensor, start: Tensor, end: Tensor, length: Tensor, margin: float
) -> Tensor:
    """Outer-inner contrast. An hour of frames is too long for running sums in float32."""
    sums = F.pad(values, (1, 0)).cumsum(1, dtype=torch.float64)
    reach = ((end - start).float() * margin).ceil().clamp(max=values.shape[1]).long()
    left, right = (start - reach).clamp(min=0), torch.minimum(end + reach, length)
    inner = sums[row, end] - sums[row, start]
    outer = sums[row, right] - sums[row, left] - inner
    return inner.float() / (end - start) - outer.float() / (right - end + start - left).clamp(min=1)


def _best_first(clip: Tensor, score: Tensor) -> Tensor:
    """The order by clip and then by falling score, in one sort: a float's bits order like the float."""
    bits = score.view(torch.int32)
    return ((clip << 32) - (bits ^ ((bits >> 31) & 0x7FFFFFFF))).argsort(stable=True)
