"""Ways to remake `[N, samples]` of speech, and to degrade a whole recording.

Each remake removes something that generators also lose. Its strength is drawn from a wide range, so that the
model learns what natural speech has rather than the mark of one vocoder.
"""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor
from torchaudio.functional import melscale_fbanks

from avforensics.augment.draws import Draws, Recipe
from avforensics.timeline import SAMPLE_RATE, SAMPLES_PER_FRAME

N_FFT, HOP, N_BANDS = 512, 128, 80
TINY = 1e-6


def rms(audio: Tensor) -> Tensor:
    return audio.square().mean(1, keepdim=True).sqrt() + TINY


def _stft(audio: Tensor) -> Tensor:
    return torch.stft(
        audio, N_FFT, HOP, window=torch.hann_window(N_FFT, device=audio.device), return_complex=True
    )


def _istft(spectra: Tensor) -> Tensor:
    return torch.istft(spectra, N_FFT, HOP, window=torch.hann_window(N_FFT, device=spectra.device))


def _white(like: Tensor, draws: Draws) -> Tensor:
    return draws.normal(like.shape[1] // SAMPLES_PER_FRAME, SAMPLES_PER_FRAME).flatten(1)


def _hertz(n_bins: int, device: torch.device) -> Tensor:
    return torch.linspace(0, SAMPLE_RATE / 2, n_bins, device=device)


def _wander(n_steps: int, n_knots: int, draws: Draws) -> Tensor:
    """`[N, n_steps]`, a slow random curve."""
    return F.interpolate(draws.normal(1, n_knots), n_steps, mode="linear", align_corners=True)[:, 0]


def rephase(audio: Tensor, draws: Draws) -> Tensor:
    """The magnitudes with phases estimated anew, from partly or wholly random ones."""
    spectra = _stft(audio)
    magnitude = spectra.abs()
    turn = draws.normal(*spectra.shape[1:]) * draws.log_uniform(0.7, 8, 3)
    result = _istft(torch.polar(magnitude, spectra.angle() + turn))
    for _ in range(4):
        result = _istft(_stft(result).sgn() * magnitude)
    return result


def revoice(audio: Tensor, draws: Draws) -> Tensor:
    """The spectral envelope on a made source: pulses near the speaker's pitch, and noise higher up."""
    spectra = _stft(audio)
    cepstrum = torch.fft.irfft(
        (F.avg_pool1d(spectra.abs().mT.square(), 5, 1, 2).mT + TINY**2).log() / 2, dim=1
    )
    lags = torch.arange(N_FFT, device=audio.device)[:, None]
    # Folded onto positive lags, it is the minimum-phase filter, which rings after a pulse as a voice does.
    causal = cepstrum * (lags < draws.uniform(18, 45, 3)) * (2.0 - (lags == 0).float())
    log_filter = torch.fft.rfft(causal, dim=1)
    envelope = torch.polar(log_filter.real.exp(), log_filter.imag * draws.chance(0.7, 3))

    power = spectra.abs().square().sum(2) * (_hertz(spectra.shape[1], audio.device) < 1200)
    period = torch.fft.irfft(power.sqrt())[:, 50:200].argmax(1, keepdim=True) + 50
    cycles = ((_wander(audio.shape[1], 6, draws) * draws.uniform(0, 0.12, 2)).exp() / period).cumsum(1)
    pulses = (1 - (cycles - cycles.round()).abs() * period).clamp(min=0) * period.sqrt()
    hertz = _hertz(spectra.shape[1], audio.device)[:, None]
    centroid = (spectra.abs() * hertz).sum(1, keepdim=True) / (spectra.abs().sum(1, keepdim=True) + TINY)
    voiced = ((draws.uniform(-1000, 8000, 3) - hertz) / 700).sigmoid() * (
        centroid < draws.uniform(1500, 4000, 3)
    )
    return _istft(envelope * (_stft(pulses) * voiced + _stft(_white(audio, draws)) * (1 - voiced)))


@cache
def _mel_filters(device: torch.device) -> Tensor:
    return melscale_fbanks(N_FFT // 2 + 1, 0, SAMPLE_RATE / 2, N_BANDS, SAMPLE_RATE, None, "slaney").to(
        device
    )


def log_mel(audio: Tensor) -> Tensor:
    """`[N, bands, steps]`, on the grid that `refilter` takes."""
    filters = _mel_filters(audio.device)
    return ((filters / filters.sum(0)).T @ _stft(audio).abs() + 2e-4 * rms(audio)[..., None]).log()


def refilter(audio: Tensor, change: Tensor) -> Tensor:
    """The audio with its log-mel bands changed by so much, and its own phases: a vocoder with no faults."""
    return _istft(_stft(audio) * (_mel_filters(audio.device) @ change).exp())


def smear(audio: Tensor, draws: Draws) -> Tensor:
    """Log-mel bands smoothed over time and frequency, as a model that regresses onto them gives them."""
    bands = log_mel(audio)
    smooth = _blurred(_blurred(bands, draws.log_uniform(0.8, 3, 3)).mT, draws.log_uniform(0.3, 1.5, 3)).mT
    return refilter(audio, (smooth - bands) * draws.uniform(0.7, 1.3, 3))


def _blurred(values: Tensor, sigma: Tensor) -> Tensor:
    """Along the last axis of `[N, K, steps]`, by a Gaussian of `[N, 1, 1]` steps."""
    weights = (-(torch.arange(-8, 9, device=values.device) / sigma).square() / 2).clamp(min=-30).softmax(2)
    padded = F.pad(values, (8, 8), "replicate")
    return F.conv1d(padded.transpose(0, 1), weights, groups=len(values)).transpose(0, 1)


# Each with its share of the edits. On held-out people, a model that has seen only `smear` finds real
# generators three times as well as one that has seen only either of the others.
REMAKES: dict[str, tuple[Recipe, float]] = {
    recipe.__name__: (recipe, share) for recipe, share in ((smear, 0.45), (revoice, 0.06), (rephase, 0.05))
}


def degrade(audio: Tensor, level: Tensor, share: float, draws: Draws) -> Tensor:
    """Tilt every recording's spectrum, and add white or dull noise, 5 to 40 dB below `level`, to some."""
    noise = _white(audio, draws)
    noise = noise + F.pad(noise, (1, -1)) * draws.uniform(-0.5, 1, 2).clamp(min=0)
    audio = audio + F.pad(audio, (1, -1)) * draws.uniform(-0.5, 0.5, 2)
    return audio + noise * (level * 10 ** (draws.uniform(5, 40, 2) / -20) * draws.chance(share, 2))
