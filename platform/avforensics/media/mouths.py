"""Video recipes for edits: a mouth from other frames, remade, aligned and blended into a face crop."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from avforensics.media.clip import Box, View
from avforensics.media.picture import apply_view

Frames = NDArray[np.uint8]

MOUTH: Box = (0.3, 0.59, 0.7, 0.89)  # left, top, right, bottom, as fractions of a face crop
FEATHER = 0.3  # the outer share of the ellipse over which the new mouth fades out


def low_res(mouths: Frames, loudness: NDArray[np.float32], rng: np.random.Generator) -> Frames:
    """Drawn at a quarter to a half of the resolution and enlarged, as lip-sync generators do."""
    _, height, width, channels = mouths.shape
    scale, grey = rng.uniform(0.25, 0.45), channels == 1
    small = apply_view(mouths, View(max(round(height * scale), 1), max(round(width * scale), 1), grey=grey))
    return apply_view(small, View(height, width, grey=grey))


def low_rank(mouths: Frames, loudness: NDArray[np.float32], rng: np.random.Generator) -> Frames:
    """The mean and one or two principal components, like a narrow autoencoder: sharp but ghosted."""
    rows = mouths.reshape(len(mouths), -1).astype(np.float32)
    mean = rows.mean(0)
    rows -= mean
    basis = np.linalg.eigh(rows @ rows.T)[1][:, -rng.integers(1, 3) :]
    return as_pixels(basis @ (basis.T @ rows) + mean).reshape(mouths.shape)


def puppet(mouths: Frames, loudness: NDArray[np.float32], rng: np.random.Generator) -> Frames:
    """One still mouth, stretched up and down by the loudness, as in animating a photograph."""
    still = mouths[loudness.argmax()].astype(np.float32)
    middle = (len(still) - 1) / 2
    stretch = 0.65 + rng.uniform(0.4, 0.6) * loudness / (loudness.max() + 1e-9)
    rows = (middle + (np.arange(len(still)) - middle) / stretch[:, None]).clip(0, len(still) - 1)
    above, below = np.floor(rows).astype(int), np.ceil(rows).astype(int)
    return as_pixels(still[above] + (rows - above)[..., None, None] * (still[below] - still[above]))


RECIPES: dict[str, Callable[[Frames, NDArray[np.float32], np.random.Generator], Frames]] = {
    "paste": lambda mouths, *_: mouths,
    "low_res": low_res,
    "low_rank": low_rank,
    "puppet": puppet,
}


def swap_mouth(
    recipe: str,
    faces: Frames,
    source: Frames,
    loudness: NDArray[np.float32],
    box: Box,
    rng: np.random.Generator,
) -> Frames:
    """`faces` with the mouths of `source`, whose frames have `loudness`. Nothing outside `box` changes."""
    rows, columns = _indices(box, faces)
    down, across = _head_shift(faces, source, box)
    moved = (
        np.arange(len(source))[:, None, None],
        (rows + down[:, None]).clip(0, source.shape[1] - 1)[:, :, None],
        (columns + across[:, None]).clip(0, source.shape[2] - 1)[:, None],
    )
    new = RECIPES[recipe](source[moved], loudness, rng)

    result = faces.copy()
    old = result[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    toned, alpha = matched(new, old)
    old[:] = as_pixels(old + alpha[..., None] * (toned - old))
    return result


def matched(new: Frames, old: Frames) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """`new` in the colour of `old`, and its share `[H, W]` in the blend: a feathered ellipse."""
    radius = np.hypot(*np.ix_(*((np.arange(n) + 0.5) * 2 / n - 1 for n in old.shape[1:3])))
    alpha = ((1 - radius) / FEATHER).clip(0, 1).astype(np.float32)
    seam = alpha * (1 - alpha)  # the skin must match where the two pictures meet
    toned = new.astype(np.float32)
    return toned - np.einsum("thwc,hw->c", toned - old, seam) / (len(new) * seam.sum() + 1e-9), alpha


def _head_shift(faces: Frames, source: Frames, mouth: Box) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """How far down and right the head lies in each source frame, by phase correlation of nose and eyes."""
    left, top, right, bottom = mouth
    rows, columns = _indices((left, max(2 * top - bottom, 0), right, top + (bottom - top) / 8), faces)
    window = np.outer(np.hanning(len(rows)), np.hanning(len(columns))).astype(np.float32)
    patches = np.stack([frames[:, rows][:, :, columns, frames.shape[3] // 2] for frames in (source, faces)])
    moved, still = fft.rfft2((patches - patches.mean((2, 3), np.float32, keepdims=True)) * window)
    cross = moved * still.conj()
    match = fft.irfft2(cross / np.sqrt(np.abs(cross) + 1e-9), window.shape)
    down, across = np.unravel_index(match.reshape(len(match), -1).argmax(1), window.shape)
    down, across = (
        (peak + n // 2) % n - n // 2 for peak, n in zip((down, across), window.shape, strict=True)
    )
    return down, across


def _indices(box: Box, frames: Frames) -> tuple[NDArray[np.int64], ...]:
    """The rows and the columns that a box touches."""
    sides = ((box[1], box[3], frames.shape[1]), (box[0], box[2], frames.shape[2]))
    return tuple(np.arange(int(start * size), int(np.ceil(end * size))) for start, end, size in sides)


def as_pixels(values: NDArray[np.number]) -> Frames:
    return (values + 0.5).clip(0, 255).astype(np.uint8)
