"""Every op for one clip in plain NumPy, as the paper writes it, in the precision of its input.

It is the baseline of the CPU benchmark and, in float64, the oracle of the tests.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating]


def ips(S: Array, A: Array, q: Array, max_iters: int = 20, tol: float = 1e-6) -> tuple[Array, int, float]:
    """Algorithm 1: Q, the number of iterations and the last change."""
    Q, weights, ones = np.maximum(S, 1e-12), A / len(A), np.ones(S.shape[1], S.dtype)
    previous, iterations, change = np.zeros_like(S), 0, math.inf
    while iterations < max_iters and not change < tol:
        Q = Q / (Q @ ones)[:, None]
        factor = q / np.maximum(weights @ Q, 1e-35)
        factor[0] = 1
        Q *= factor
        previous, iterations, change = Q, iterations + 1, float(np.linalg.norm(Q - previous))
    return Q, iterations, change


def propose(curves: Array, thresholds: Sequence[float], margin: float = 0.25, limit: int = 32) -> Array:
    """Rows of (start, end, class, score), best first."""
    n_frames = len(curves)
    found = {}
    for c, curve in enumerate(curves.T):
        sums = [0.0, *np.cumsum(curve, dtype=np.float64).tolist()]
        above = np.zeros((len(thresholds), n_frames + 2), bool)
        above[:, 1:-1] = curve > np.array(sorted(thresholds), np.float32)[:, None]
        for start, end in np.nonzero(above[:, 1:] != above[:, :-1])[1].reshape(-1, 2).tolist():
            if (start, end, c) not in found:
                reach = math.ceil(margin * (end - start))
                left, right = max(start - reach, 0), min(end + reach, n_frames)
                inner = sums[end] - sums[start]
                outer = (sums[right] - sums[left] - inner) / max(right - end + start - left, 1)
                found[start, end, c] = inner / (end - start) - outer
    best = sorted(found.items(), key=lambda item: -item[1])[:limit]
    return np.array([(*key, score) for key, score in best], curves.dtype).reshape(-1, 4)


def diffuse(proposals: Array, beta: float, same_class: float = 1.0, other_class: float = 0.5) -> Array:
    """Equation 5."""
    start, end, label, score = proposals.T
    hull = np.maximum.outer(end, end) - np.minimum.outer(start, start)
    distance = np.subtract.outer(start + end, start + end) / 2 / hull
    semantic = np.where(np.equal.outer(label, label), same_class, other_class)
    edges = np.maximum(_iou(start[:, None], end[:, None], start, end) - distance**2 + semantic, 0)
    transition = edges / edges.sum(1, keepdims=True)
    return (1 - beta) * np.linalg.solve(np.eye(len(score)) - beta * transition, score)


def fuse_wavelets(spans: Array, weights: Array, n_frames: int) -> Array:
    start, end = spans.T[:, :, None]
    z2 = ((np.arange(0.5, n_frames, dtype=spans.dtype) - (start + end) / 2) / ((end - start) / 2)) ** 2
    return weights.astype(spans.dtype) @ ((1 - z2) * np.exp(-np.minimum(z2, 50) / 2) * (z2 < 50))


def soft_nms(spans: Array, scores: Array, sigma: float, max_out: int, min_score: float) -> Array:
    """Rows of (start, end, score), best first."""
    kept: list[tuple[float, ...]] = []
    scores = scores.copy()
    while len(kept) < max_out and scores.max(initial=0) > min_score:
        best = scores.argmax()
        kept.append((*spans[best], scores[best]))
        scores *= np.exp(-(_iou(*spans.T, *spans[best]) ** 2) / sigma)
        scores[best] = 0
    return np.array(kept).reshape(-1, 3)


def _iou(start: Array, end: Array, other_start: Array, other_end: Array) -> Array:
    overlap = np.maximum(np.minimum(end, other_end) - np.maximum(start, other_start), 0)
    return overlap / (end - start + other_end - other_start - overlap)
