"""Ways to remake `[N, samples]` of speech, and to spoil a whole recording.

Each remake removes something that generators also lose. Its strength is drawn from a wide range, so that the
model learns what natural speech has rather than the mark of one vocoder.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from avforensics.methods.fused.draws import Draws, Recipe
from avforensics.timeline import SAMPLE_RATE, SAMPLES_PER_FRAME

N_FFT, HOP = 512, 128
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


def play_at(audio: Tensor, rate: Tensor) -> Tensor:
    """At `[N, 1]` times the speed, in as many samples."""
    n = audio.shape[1]
    places = (torch.arange(n, device=audio.device, dtype=torch.float64) * rate).clamp(max=n - 2)
    before = places.long()
    return audio.gather(1, before).lerp(audio.gather(1, before + 1), (places - before).float())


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


def repitch(audio: Tensor, draws: Draws) -> Tensor:
    """Played faster or slower: another pitch, and the formants of another throat."""
    return play_at(audio, (draws.uniform(0.08, 0.35, 2) * torch.where(draws.chance(0.5, 2), 1, -1)).exp())


def smear(audio: Tensor, draws: Draws) -> Tensor:
    """Magnitudes averaged over time and frequency, as a regression onto spectrograms gives them."""
    spectra = _stft(audio)
    magnitude = spectra.abs() + TINY
    blurred = F.avg_pool2d(magnitude.log()[:, None], (5, 7), 1, (2, 3), count_include_pad=False)[:, 0]
    return _istft(spectra.sgn() * magnitude.log().lerp(blurred, draws.uniform(0.7, 1.3, 3)).exp())


def recolour(audio: Tensor, draws: Draws) -> Tensor:
    """Another microphone, bandwidth and room."""
    spectrum = torch.fft.rfft(audio)
    hertz = _hertz(spectrum.shape[1], audio.device)
    gain = (_wander(len(hertz), 12, draws) * draws.uniform(0.4, 1.2, 2)).exp()
    gain = gain * ((draws.uniform(3000, 14000, 2) - hertz) / 100).sigmoid()
    decay = (-torch.arange(audio.shape[1], device=audio.device) / draws.log_uniform(10, 600, 2)).exp()
    echo = F.normalize(_white(audio, draws) * decay) * draws.uniform(0, 1.5, 2)
    return torch.fft.irfft(spectrum * gain * (1 + torch.fft.rfft(echo)))


def roughen(audio: Tensor, draws: Draws) -> Tensor:
    """Noise that follows the signal, as from a coarse codec, over a floor of its own."""
    spectra = _stft(audio)
    grain = _stft(_white(audio, draws)) / (0.375 * N_FFT) ** 0.5
    floor = draws.log_uniform(0.002, 0.2, 3) * spectra.abs().mean((1, 2), keepdim=True)
    return _istft(spectra + grain * (spectra.abs() * draws.uniform(0.4, 1.5, 3) + floor))


REMAKES: dict[str, Recipe] = {
    recipe.__name__: recipe for recipe in (rephase, revoice, repitch, smear, recolour, roughen)
}


def spoil(audio: Tensor, level: Tensor, share: float, draws: Draws) -> Tensor:
    """Tilt every recording's spectrum, and add white or dull noise, 5 to 40 dB below `level`, to some."""
    noise = _white(audio, draws)
    noise = noise + F.pad(noise, (1, -1)) * draws.uniform(-0.5, 1, 2).clamp(min=0)
    audio = audio + F.pad(audio, (1, -1)) * draws.uniform(-0.5, 0.5, 2)
    return audio + noise * (level * 10 ** (draws.uniform(5, 40, 2) / -20) * draws.chance(share, 2))
