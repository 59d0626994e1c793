"""Seeded, drawn talking heads. One set of mouth movements drives both the picture and the voice."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avforensics.media.clip import Clip
from avforensics.media.vocoders import BINS_HZ, HOP, istft, pulses, rms, stft
from avforensics.timeline import SAMPLE_RATE, SAMPLES_PER_FRAME, to_frames

SIZE = 128
MARGIN = 6  # pixels drawn beyond each side, for the head to move into
MOUTH_X, MOUTH_Y = 0.5, 0.73
STEPS_PER_FRAME = SAMPLES_PER_FRAME // HOP

VOWELS = [(1.0, 0.55), (0.7, 0.85), (0.35, 1.0), (0.75, 0.15), (0.4, 0.0)]  # opening, spread: a, e, i, o, u

Floats = NDArray[Any]  # float32, for speed
_AXIS = ((np.arange(SIZE + 2 * MARGIN) - MARGIN + 0.5) / SIZE).astype(np.float32)


@dataclass(frozen=True)
class Articulation:
    """Curves in [0, 1], one value per audio hop."""

    opening: Floats
    spread: Floats
    voicing: Floats
    hiss: Floats


def talking_head(identity: int, seed: int, n_frames: int = 75) -> Clip:
    """A `SIZE` px face crop. `identity` fixes the face and the voice; `seed`, what is said and how."""
    face, voice = (np.random.default_rng([identity, part]) for part in range(2))
    rng = np.random.default_rng([identity, seed, 2])
    movements = _articulate(n_frames * STEPS_PER_FRAME + 1, rng)
    return Clip(_film(movements, face, rng), _speak(movements, voice, rng))


def _articulate(n_steps: int, rng: np.random.Generator) -> Articulation:
    """Syllables of a consonant and a vowel, with pauses. The clip starts and ends anywhere among them."""
    lead = int(rng.integers(10, 60))
    poses: list[tuple[float, float, float, float]] = []
    while len(poses) < lead + n_steps + 10:
        opening, spread = VOWELS[rng.integers(len(VOWELS))]
        stress = rng.uniform(0.7, 1)
        consonants = [(0.0, spread, 0.02, 0.0), (0.0, spread, 0.2, 0.0), (0.2, 0.8, 0.0, 1.0)]  # b, m, s
        sounds = [
            (consonants[rng.integers(3)], rng.uniform(0.05, 0.11)),
            ((opening * stress, spread, stress, 0.0), rng.uniform(0.09, 0.22)),
            ((0.0, 0.5, 0.0, 0.0), rng.uniform(0.12, 0.3) * (rng.random() < 0.15)),
        ]
        for pose, length_s in sounds:
            poses += [pose] * int(to_frames(length_s, SAMPLE_RATE / HOP))
    glide = np.hanning(9) / np.hanning(9).sum()
    curves = (np.convolve(curve, glide, "same")[lead : lead + n_steps] for curve in np.transpose(poses))
    return Articulation(*(curve.astype(np.float32) for curve in curves))


def _speak(movements: Articulation, voice: np.random.Generator, rng: np.random.Generator) -> Floats:
    """Pulses through four formants. The jaw raises the first, and spread lips the second."""
    n_samples = (len(movements.opening) - 1) * HOP
    pitch_hz, tract = voice.uniform(95, 230), voice.uniform(0.9, 1.15)
    opening, spread = movements.opening[:, None], movements.spread[:, None]
    formants: list[tuple[Any, int, float]] = [
        (260 + 560 * opening, 90, 1),
        (850 + 1450 * spread, 130, 0.5),
        (2800, 200, 0.15),
        (3900, 500, 0.06),
    ]
    gain = 0.02 + sum(level / (1 + ((BINS_HZ - tract * hz) / width) ** 2) for hz, width, level in formants)
    hiss = 0.08 / (1 + ((BINS_HZ - tract * 5500) / 1500) ** 2)
    noise, room = rng.standard_normal((2, n_samples), np.float32)
    melody = np.repeat(pitch_hz * (1 + 0.1 * _wander(n_samples // HOP, 30, rng)), HOP)
    spectra = stft(pulses(melody) + 0.05 * noise) * (gain * movements.voicing[:, None])
    speech = istft(spectra + stft(noise) * (hiss * movements.hiss[:, None]))
    level = rng.uniform(0.03, 0.08)
    return (level * (speech / (rms(speech) + 1e-3) + rng.uniform(0.02, 0.04) * room)).clip(-1, 1)


def _film(movements: Articulation, face: np.random.Generator, rng: np.random.Generator) -> NDArray[np.uint8]:
    middles = slice(STEPS_PER_FRAME // 2, -1, STEPS_PER_FRAME)
    opening, spread = movements.opening[middles], movements.spread[middles]
    portrait, skin, texture = _portrait(face)
    light = np.float32(rng.uniform(0.85, 1.1))
    rows, columns = (
        np.flatnonzero(abs(_AXIS - middle) < reach) for middle, reach in ((MOUTH_Y, 0.11), (MOUTH_X, 0.15))
    )
    patch = np.s_[..., rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    mouths = _mouths(portrait[patch], skin, _AXIS[rows], _AXIS[columns], opening, spread, face)
    canvas, mouths = (
        np.moveaxis((light * planes).clip(8, 247), -3, -1).astype(np.uint16, order="C")
        for planes in (portrait + texture, mouths + texture[patch])
    )

    # Integer arithmetic on one frame at a time stays in the cache. Positions are in sixteenths of a pixel.
    drift = np.stack([_wander(len(opening), 20, rng), _wander(len(opening), 20, rng)], 1)
    corners = (16 * (MARGIN + rng.uniform(-1.5, 1.5, 2) + 1.5 * drift)).clip(0, 32 * MARGIN - 1).astype(int)
    n_values = SIZE * SIZE * 3
    grain = (rng.standard_normal(2 * n_values, np.float32) * 1.5 * 256).clip(-1500, 1500).astype(np.int16)
    frames = np.empty((len(opening), SIZE, SIZE, 3), np.uint8)
    for frame, mouth, corner in zip(frames, mouths, corners.tolist(), strict=True):
        canvas[patch[1:]] = mouth
        (top, down), (left, across) = (divmod(position, 16) for position in corner)
        seen = canvas[top : top + SIZE + 1, left : left + SIZE + 1]
        seen = seen[:-1] * (16 - down) + seen[1:] * down
        seen = seen[:, :-1] * (16 - across) + seen[:, 1:] * across
        seen += grain[rng.integers(n_values) :][:n_values].view(np.uint16).reshape(seen.shape)
        frame[:] = seen >> 8
    return frames


def _portrait(face: np.random.Generator) -> tuple[Floats, Floats, Floats]:
    """The head without its mouth `[3, H, W]`, its skin colour, and the fine texture `[H, W]` over it."""
    y, x = np.ix_(_AXIS, _AXIS - np.float32(0.5))
    skin = _rgb(235, 185, 160) * face.uniform(0.45, 1) * face.uniform(0.95, 1.05, 3).astype(np.float32)
    hair = _rgb(90, 65, 40) * face.uniform(0.3, 1.7)
    wall, shirt, iris = face.uniform(30, 220, (3, 3)).astype(np.float32)
    half, eye_x, eye_y = face.uniform(0.28, 0.33), face.uniform(0.11, 0.135), face.uniform(0.4, 0.44)
    side = abs(x)
    lit = skin[:, None, None] * (1 - 1.6 * x**2 + face.uniform(-0.3, 0.3) * x)
    layers = [
        (shirt, _ellipse(x, y - 1.15, 0.6, 0.25)),
        (hair, _ellipse(x, y - 0.3, half + 0.05, face.uniform(0.3, 0.45))),
        (0.75 * lit, _ellipse(x, y - 0.85, 0.19, 0.25)),
        (0.85 * lit, _ellipse(side - half, y - 0.52, 0.04, 0.08)),
        (lit, _ellipse(x, y - 0.53, half, face.uniform(0.38, 0.41))),
        (hair, _ellipse(x - face.uniform(-0.1, 0.1), y - 0.12, half - 0.04, face.uniform(0.08, 0.15))),
        (hair, _ellipse(side - eye_x, y - eye_y + 0.06, 0.065, face.uniform(0.008, 0.016))),
        (_rgb(225, 220, 215), _ellipse(side - eye_x, y - eye_y, 0.05, 0.022)),
        (0.4 * iris, _ellipse(side - eye_x, y - eye_y, 0.021, 0.021)),
        (0.88 * lit, _ellipse(x, y - 0.55, face.uniform(0.04, 0.06), 0.055)),
        (0.45 * lit, _ellipse(side - 0.027, y - 0.585, 0.015, 0.009)),
    ]
    picture = _paint(wall[:, None, None] * (1.1 - 0.3 * y), layers)
    # Pores and stubble, coarse enough to outlast the encoder and fine enough to be lost in a small mouth.
    speckle = face.standard_normal((len(_AXIS) + 1, len(_AXIS) + 1), np.float32)
    texture = speckle[1:, 1:] + speckle[1:, :-1] + speckle[:-1, 1:] + speckle[:-1, :-1]
    return picture, skin, texture * face.uniform(3, 4.5)


def _mouths(
    chin: Floats,
    skin: Floats,
    rows: Floats,
    columns: Floats,
    opening: Floats,
    spread: Floats,
    face: np.random.Generator,
) -> Floats:
    """`[T, 3, h, w]`: lips, the dark between them and the upper teeth."""
    opening, spread = opening[:, None, None, None], spread[:, None, None, None]
    half_width = face.uniform(0.9, 1.1) * (0.07 + 0.05 * spread)
    gap, lip = 0.003 + 0.05 * opening, face.uniform(0.018, 0.028)
    x, y = columns - np.float32(MOUTH_X), rows[:, None] - np.float32(MOUTH_Y) - 0.35 * gap
    inside = _ellipse(x, y, 0.82 * half_width, gap)
    layers = [
        (skin * _rgb(0.85, 0.55, 0.6), _ellipse(x, y, half_width, gap + lip)),
        (_rgb(45, 18, 20), inside),
        (
            _rgb(215, 210, 195),
            inside * ((0.018 - gap - y) * SIZE).clip(0, 1) * (8 * opening).clip(0, 1),
        ),
    ]
    return _paint(chin, layers)


def _ellipse(x: Floats, y: Floats, half_width: float | Floats, half_height: float | Floats) -> Floats:
    """How much of each pixel an ellipse around the origin covers."""
    radius = np.sqrt((x / half_width) ** 2 + (y / half_height) ** 2)
    return ((1 - radius) * np.float32(SIZE * np.minimum(half_width, half_height)) + 0.5).clip(0, 1)


def _rgb(red: float, green: float, blue: float) -> Floats:
    return np.array([red, green, blue], np.float32)


def _paint(picture: Floats, layers: list[tuple[Floats, Floats]]) -> Floats:
    for colour, cover in layers:
        picture = picture + cover * ((colour[:, None, None] if colour.ndim == 1 else colour) - picture)
    return picture


def _wander(n_steps: int, period: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """A smooth random curve of about unit size that turns every `period` steps or so."""
    speeds, phases = rng.uniform(0.4, 1.6, (3, 1)) * np.pi / period, rng.uniform(0, 2 * np.pi, (3, 1))
    return np.sin(speeds * np.arange(n_steps) + phases).sum(0) / 1.5
