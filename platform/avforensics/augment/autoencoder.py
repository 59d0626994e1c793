"""A neural generator of our own: speech through a narrow autoencoder, which learns beside the detector."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avforensics.augment.audio import N_BANDS, log_mel, refilter
from avforensics.augment.draws import Draws
from avforensics.nn.frames import take

CODE_SIZE = 32  # numbers for every 16 ms. Each use keeps a drawn count of them, which sets the quality
EXCERPT_FRAMES = 32  # of each clip a step, which is enough for so small a network


class MelAutoencoder(nn.Module):
    """It regresses log-mel bands under an L1 loss, as the acoustic models of speech generators do."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv1d(N_BANDS, 128, 4, 2, 1), nn.GELU(), nn.Conv1d(128, CODE_SIZE, 3, 1, 1)
        )
        self.decoder = nn.Sequential(
            nn.Conv1d(CODE_SIZE, 192, 3, 1, 1),
            nn.GELU(),
            nn.Conv1d(192, 128, 3, 1, 1),
            nn.GELU(),
            nn.ConvTranspose1d(128, N_BANDS, 4, 2, 1),
        )

    def forward(self, bands: Tensor, n_kept: Tensor) -> Tensor:
        """`[N, bands, steps]` again, through the first `[N, 1, 1]` numbers of the code."""
        mean, n_steps = bands.mean(2, keepdim=True), bands.shape[2]
        code = self.encoder(F.pad(bands - mean, (0, n_steps % 2)))
        code = code * (torch.arange(CODE_SIZE, device=bands.device)[:, None] < n_kept)
        return self.decoder(code)[..., :n_steps] + mean

    def loss(self, audio: Tensor, lengths: Tensor, draws: Draws) -> Tensor:
        """`[B]`, on an excerpt of each of `[B, T, samples]`."""
        starts = (draws.uniform() * (lengths - EXCERPT_FRAMES).clamp(min=0)).long()
        frames = (starts[:, None] + torch.arange(EXCERPT_FRAMES, device=audio.device)) % lengths[:, None]
        with torch.autocast(audio.device.type, enabled=False):
            bands = log_mel(take(audio, frames).float().flatten(1))
        return (self(bands, draws.uniform(6, CODE_SIZE, 3)) - bands).abs().mean((1, 2))

    def remake(self, audio: Tensor, draws: Draws) -> Tensor:
        bands = log_mel(audio)
        return refilter(audio, self(bands, draws.log_uniform(10, CODE_SIZE, 3)) - bands)
