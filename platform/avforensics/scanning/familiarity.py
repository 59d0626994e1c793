"""Whether footage is like what a model was trained on, by a few traits that sway a forgery detector.

Each trait is a median or a quantile over a window, so a short edit hardly moves it. None follows who is
speaking, skin tone or loudness on purpose: a new speaker in a familiar studio should be judged.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special

from avforensics.features.log_mel import LogMel
from avforensics.media.clip import Clip
from avforensics.media.silence import sounding_span
from avforensics.methods.sync_anomaly.delays import speaking
from avforensics.scanning.alarms import log_odds

Traits = dict[str, float]
Ranges = Mapping[str, Sequence[float]]  # by trait, where nearly all training footage lies
MIN_SPEECH_FRAMES = 10
MIN_WIDTH = 0.25  # of a range; every trait is a logarithm
NEIGHBOURS = 3  # windows to each side that have a say
UNEASE = "unease"


class Limit(NamedTuple):
    margin: float  # beyond the range, in widths of it
    cause: str


# Below and above the range. The margins let each training speaker pass when the range is the other speakers'.
LIMITS = {
    "motion": (Limit(0.4, "the face moves less"), Limit(0.25, "the face moves more")),
    "sharpness": (Limit(0.35, "the picture is softer"), Limit(0.35, "the picture is grainier")),
    "stutter": (Limit(1.0, "the motion is more even"), Limit(1.2, "frames repeat or jump more")),
    "dynamics": (Limit(0.25, "there is more background sound"), Limit(1.0, "the pauses are quieter")),
    "treble": (Limit(0.4, "the sound is duller"), Limit(0.4, "the sound is brighter")),
    "decay": (Limit(0.12, "there is more echo or noise"), Limit(0.6, "sounds end more abruptly")),
    UNEASE: (Limit(np.inf, ""), Limit(0.3, "the frame scores stay higher")),
}


def measure(clip: Clip) -> Traits | None:
    """The traits of a window's pixels and sound. None if it holds no speech."""
    clip = clip.excerpt(*sounding_span(clip.audio))  # as the model sees it
    if clip.n_frames < MIN_SPEECH_FRAMES:
        return None
    bands = LogMel(pulses=False).encode(torch.from_numpy(clip.audio)[None])
    if speaking(bands, torch.ones(1, clip.n_frames, dtype=torch.bool)).sum() < MIN_SPEECH_FRAMES:
        return None
    traits = _of_picture(clip.frames) | _of_sound(bands[0].flatten(0, 1).numpy())
    return {name: float(value) for name, value in traits.items()}


def _of_picture(frames: NDArray[np.uint8]) -> dict[str, np.floating]:
    grey = frames[..., frames.shape[3] // 2].astype(np.float32)
    grey -= grey.mean((1, 2), keepdims=True)
    contrast = np.log(np.median(grey.std((1, 2))) + 1)
    change = np.log(np.abs(np.diff(grey, axis=0)).mean((1, 2)) + 0.02)
    laplacian = np.diff(grey, 2, 1)[:, :, 1:-1] + np.diff(grey, 2, 2)[:, 1:-1]
    return {
        "motion": np.quantile(change, 0.6) - contrast,
        "sharpness": np.log(np.median(np.abs(laplacian).mean((1, 2))) + 0.02) - contrast,
        "stutter": np.median(np.abs(np.diff(change))),
    }


def _of_sound(mel: NDArray[np.float32]) -> dict[str, np.floating]:
    """From log-mel bands `[steps, 80]`, 10 ms apart."""
    bands = special.logsumexp(mel.reshape(len(mel), 10, -1), 2)
    level, peaks = special.logsumexp(bands, 1), np.quantile(bands, 0.9, axis=0)
    return {
        "dynamics": np.quantile(level, 0.9) - np.quantile(level, 0.05),
        "treble": peaks[8:].mean() - peaks[1:5].mean(),
        "decay": np.quantile(
            bands[:-3, 2:] - bands[3:, 2:], 0.99, axis=0
        ).mean(),  # the steepest fall in 30 ms
    }


def unease(frame_scores: NDArray[np.floating]) -> float:
    """The score of a calm frame. An edit raises some frames; strange footage raises them all."""
    scored = frame_scores[frame_scores > 0]  # a method may pass over silence
    return float(np.quantile(log_odds(scored if len(scored) else 0), 0.25))


def range_of(values: Sequence[float]) -> tuple[float, float]:
    low, high = np.quantile(values, [0.01, 0.99]).tolist()
    return low, high


def strangeness(traits: Traits, ranges: Ranges) -> str | None:
    """How the footage differs most from the training footage, or None if it is familiar."""
    excesses = []
    for name, value in traits.items():
        low, high = ranges[name]
        width = max(high - low, MIN_WIDTH)
        for limit, excess in zip(LIMITS[name], (low - value, value - high), strict=True):
            excesses.append((max(excess, 0) / width / limit.margin, limit.cause))
    # Several traits that are each nearly out add up.
    is_strange = np.linalg.norm([excess for excess, _ in excesses]) > 1
    return f"{max(excesses)[1]} than in the training footage" if is_strange else None


def review(windows: Sequence[Traits], shots: Sequence[int], ranges: Ranges) -> list[str | None]:
    """`strangeness` for consecutive windows, each seen among its neighbours. `shots` tells whose they are."""
    near = [range(max(i - NEIGHBOURS, 0), min(i + NEIGHBOURS + 1, len(windows))) for i in range(len(windows))]
    alike = [[j for j in others if shots[j] == shots[i]] for i, others in enumerate(near)]
    own = []
    for traits, others in zip(windows, alike, strict=True):
        # An edit may fill a window, and the model's unease is then no sign of strange footage.
        lasting = min(traits[UNEASE], float(np.median([windows[j][UNEASE] for j in others])))
        own.append(strangeness(traits | {UNEASE: lasting}, ranges))
    # In strange footage some windows pass by chance, and they are no safer than the rest.
    causes = []
    for cause, in_shot, in_time in zip(own, alike, near, strict=True):
        of_shot, of_time = ([own[j] for j in others if own[j]] for others in (in_shot, in_time))
        if 2 * len(of_shot) >= len(in_shot) or 2 * len(of_time) > len(in_time):
            cause = cause or (of_shot or of_time)[0]
        causes.append(cause)
    return causes
