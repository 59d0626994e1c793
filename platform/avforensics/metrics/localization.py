"""AP and AR of proposed segments, as the AV-Deepfake1M challenge defines them.

Its arithmetic is float32 and a match needs an IoU strictly above the threshold; both decide borderline cases.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from avforensics.ragged import Ragged, blocks, descending, stable_order


@dataclass(frozen=True)
class Protocol:
    ap_ious: tuple[float, ...]
    ar_proposals: tuple[int, ...]
    ar_ious: tuple[float, ...]


_LOOSE = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)
_TIGHT = (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95)
PROTOCOLS = {
    "weak": Protocol(_LOOSE, (20, 10, 5, 2), _LOOSE),
    "lavdf": Protocol((0.5, 0.75, 0.95), (100, 50, 20, 10), _TIGHT),
    "av-deepfake1m": Protocol((0.5, 0.75, 0.9, 0.95), (50, 30, 20, 10, 5), _TIGHT),
}


class Matching:
    """Proposals matched to the truth once, then scored under any weights of the clips."""

    def __init__(self, proposals: Ragged, truth: Ragged, protocol: Protocol) -> None:
        self.protocol = protocol
        proposals = proposals.by_confidence()
        self.truth_clips, clips = truth.clips(), proposals.clips()
        lowest = min(*protocol.ap_ious, *protocol.ar_ious)
        pairs = list(_overlaps(proposals, truth, np.float32(lowest)))
        segment, proposal, iou = map(np.concatenate, zip(*pairs, strict=True))

        order = descending(proposals.rows[:, 0])
        self.ranked_clips = clips[order]
        turn = segment - truth.starts()[self.truth_clips[segment]]
        self.hit_ranks = {}
        for threshold in protocol.ap_ious:
            passes = iou > np.float32(threshold)
            claimed = _claim(segment[passes], proposal[passes], turn[passes], len(order))
            self.hit_ranks[threshold] = np.flatnonzero(claimed[order])

        place = proposal - proposals.starts()[clips[proposal]]
        ar_ious = np.array(protocol.ar_ious, np.float32)
        self.found = {}  # for each true segment, the share of the IoU thresholds at which it is found
        for n_proposals in protocol.ar_proposals:
            best = np.zeros(len(truth.rows), np.float32)
            np.maximum.at(best, segment[place < n_proposals], iou[place < n_proposals])
            self.found[n_proposals] = (best[:, None] > ar_ious).mean(axis=1)

    def ap(self, weights: NDArray[np.int64]) -> dict[str, float | None]:
        n_true = weights[self.truth_clips].sum()
        ranked = weights[self.ranked_clips]
        n_proposed = ranked.cumsum()
        return {
            f"{threshold:g}": _area(ranked[ranks], n_proposed[ranks]) / float(n_true) if n_true else None
            for threshold, ranks in self.hit_ranks.items()
        }

    def ar(self, weights: NDArray[np.int64]) -> dict[str, float | None]:
        true = weights[self.truth_clips]
        return {
            str(n): float(found @ true / true.sum()) if true.any() else None
            for n, found in self.found.items()
        }


def _area(hits: NDArray[np.int64], n_proposed: NDArray[np.int64]) -> float:
    """The precision envelope summed over the hits, given how many proposals were made up to each."""
    hits, n_proposed = hits[hits > 0], n_proposed[hits > 0]
    if not len(hits):
        return 0.0
    precision = hits.cumsum() / n_proposed
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    # The official curve starts at the first proposal, not at recall 0, so a hit there adds no area.
    return float(envelope @ hits) - float(precision[0] == 1)


def _overlaps(
    proposals: Ragged, truth: Ragged, lowest: np.float32
) -> Iterator[tuple[NDArray, NDArray, NDArray]]:
    """Index of the true segment, index of the proposal, and IoU, for each pair above `lowest`, in order."""
    clips = truth.clips()
    sizes, first = proposals.sizes[clips], proposals.starts()[clips]
    for block in blocks(sizes):
        n = sizes[block]
        segment = np.repeat(block, n)
        proposal = np.repeat(first[block] - (n.cumsum() - n), n) + np.arange(len(segment))
        _, start, end = proposals.rows.take(proposal, axis=0).T
        true_start, true_end = truth.rows.take(segment, axis=0).T
        with np.errstate(all="ignore"):  # two empty segments give NaN, which passes nothing
            shared = np.minimum(end, true_end) - np.maximum(start, true_start)
            # The union as a hull: a sum of lengths rounds differently from the official figure.
            iou = shared / (np.maximum(end, true_end) - np.minimum(start, true_start))
        keep = np.flatnonzero((iou > lowest) & (shared > 0))
        yield segment[keep], proposal[keep], iou[keep]


def _claim(segment: NDArray, proposal: NDArray, turn: NDArray, n_proposals: int) -> NDArray[np.bool_]:
    """Each true segment in its turn claims its first free proposal. All clips take a turn at once."""
    claimed = np.zeros(n_proposals, bool)
    order = stable_order(turn)
    for pairs in np.split(order, np.flatnonzero(np.diff(turn[order])) + 1):
        free = pairs[~claimed[proposal[pairs]]]
        claimed[proposal[free[np.diff(segment[free], prepend=-1) != 0]]] = True
    return claimed
