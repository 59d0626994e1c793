"""Audio recipes for edits: each resynthesises a stretch of speech at its own length and level."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft

from avforensics.timeline import SAMPLE_RATE

Audio = NDArray[np.float32]

N_FFT, HOP = 512, 128
WINDOW = np.hanning(N_FFT + 1)[:-1].astype(np.float32)
BINS_HZ = fft.rfftfreq(N_FFT, 1 / SAMPLE_RATE).astype(np.float32)
TINY = 1e-9


def stft(audio: Audio) -> NDArray[np.complex64]:
    """`[len(audio) / HOP + 1, bins]`; row i is centred on sample `i * HOP`."""
    return fft.rfft(sliding_window_view(np.pad(audio, N_FFT // 2, "reflect"), N_FFT)[::HOP] * WINDOW)


def istft(spectra: NDArray[np.complex64]) -> Audio:
    n_rows, overlap = len(spectra), N_FFT // HOP
    parts = (fft.irfft(spectra) * WINDOW).reshape(n_rows, overlap, HOP)
    total, weight = np.zeros((2, n_rows + overlap - 1, HOP), np.float32)
    for index, window in enumerate(WINDOW.reshape(overlap, HOP)):
        total[index : index + n_rows] += parts[:, index]
        weight[index : index + n_rows] += window**2
    inside = slice(N_FFT // 2, -N_FFT // 2)
    return total.ravel()[inside] / weight.ravel()[inside]


def rms(audio: Audio) -> float:
    return float(np.sqrt(np.mean(np.square(audio))))


def pulses(pitch_hz: NDArray[np.floating]) -> Audio:
    """A pulse train of unit power with a pitch for each sample. A pulse is shared between two samples."""
    cycles = np.cumsum(pitch_hz, dtype=np.float64) / SAMPLE_RATE
    distance = np.abs(cycles - np.round(cycles)) * SAMPLE_RATE / pitch_hz
    return (np.maximum(1 - distance, 0) * np.sqrt(SAMPLE_RATE / pitch_hz)).astype(np.float32)


def griffin_lim(audio: Audio, rng: np.random.Generator) -> Audio:
    """Phases estimated from 80 mel bands (Griffin and Lim, 1984), as in early text-to-speech."""
    magnitude = np.abs(stft(audio)) @ _through_mel()
    result = rng.standard_normal(len(audio), np.float32)
    for _ in range(16):
        spectra = stft(result)
        result = istft(spectra * (magnitude / (np.abs(spectra) + TINY)))
    return result


def buzz(audio: Audio, rng: np.random.Generator) -> Audio:
    """A telephone-band source-filter vocoder: the spectral envelope on pulses of one pitch."""
    lags = np.arange(SAMPLE_RATE // 320, SAMPLE_RATE // 70)
    autocorrelation = fft.irfft(np.abs(fft.rfft(audio, 2 * len(audio))) ** 2)
    pitch_hz = SAMPLE_RATE / lags[autocorrelation[lags].argmax()]
    source = pulses(np.full(len(audio), pitch_hz)) + 0.1 * rng.standard_normal(len(audio), np.float32)
    return istft(stft(source) * _envelope(audio) * np.where(BINS_HZ < 4000, 1, 0.02).astype(np.float32))


def whisper(audio: Audio, rng: np.random.Generator) -> Audio:
    """A noise vocoder: the spectral envelope with no pitch."""
    return istft(stft(rng.standard_normal(len(audio), np.float32)) * _envelope(audio))


RECIPES: dict[str, Callable[[Audio, np.random.Generator], Audio]] = {
    "splice": lambda audio, _: audio,
    "griffin_lim": griffin_lim,
    "buzz": buzz,
    "whisper": whisper,
}


def resynthesise(recipe: str, audio: Audio, rng: np.random.Generator) -> Audio:
    result = RECIPES[recipe](audio, rng)
    return result * np.float32(rms(audio) / (rms(result) + TINY))


def _envelope(audio: Audio) -> NDArray[np.float32]:
    """The magnitudes without their harmonics: the first 2 ms of the cepstrum."""
    cepstrum = fft.irfft(np.log(np.abs(stft(audio)) + TINY))
    cepstrum[:, 32:-31] = 0
    return np.exp(fft.rfft(cepstrum).real)


@cache
def _through_mel(n_bands: int = 80) -> NDArray[np.float32]:
    """`[bins, bins]`: averages magnitudes into triangular mel bands and interpolates them back."""
    place = np.log1p(BINS_HZ / 700)
    bands = np.maximum(1 - np.abs(place[:, None] / place[-1] * (n_bands - 1) - np.arange(n_bands)), 0)
    return ((bands / (bands.sum(0) + TINY)) @ bands.T).astype(np.float32)
