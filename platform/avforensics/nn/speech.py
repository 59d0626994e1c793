"""Speech as one vector a frame: Whisper's first layers, frozen, or a small network of our own."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchaudio.functional import melscale_fbanks

from avforensics.errors import InputError
from avforensics.features.log_mel import N_BANDS, STEPS_PER_FRAME, LogMel
from avforensics.nn.frames import masked_mean
from avforensics.nn.stems import MelStem
from avforensics.timeline import SAMPLE_RATE, SAMPLES_PER_FRAME

LEVEL = 0.05  # every clip is brought to this root mean square
WINDOW, HOP, HEAD_WIDTH, MAX_STEPS = 400, 160, 64, 1500  # Whisper's own
# Our names for the tensors of a layer, and those in a transformers checkpoint.
LAYER_NAMES = {
    "self_attn.out_proj": "self_attn.out_proj",
    "linear1": "fc1",
    "linear2": "fc2",
    "norm1": "self_attn_layer_norm",
    "norm2": "final_layer_norm",
}


@dataclass(frozen=True)
class SpeechSettings:
    model: str | None = None  # a Whisper model on the hub or in a folder; none: the small network
    width: int = 384  # the model's, so that a saved run needs no download
    layers: int = 1  # how many transformer layers run. Later ones keep the words and drop the voice

    def __post_init__(self) -> None:
        if self.width < 1 or self.width % HEAD_WIDTH or not 0 <= self.layers <= 32:
            raise InputError(f"a speech encoder has a multiple of {HEAD_WIDTH} wide, 0 to 32 layers: {self}")

    def build(self) -> "Whisper | MelEncoder":
        return MelEncoder() if self.model is None else Whisper(self)


def level_of(audio: Tensor, mask: Tensor) -> Tensor:
    """`[B, 1]`, the root mean square of `[B, T, samples]`."""
    return masked_mean(audio.square().mean(2), mask).sqrt() + 1e-6


def _levelled(audio: Tensor, mask: Tensor) -> Tensor:
    return (audio * (mask * LEVEL / level_of(audio, mask))[..., None]).flatten(1)


@torch.no_grad()
def mel_bands(audio: Tensor, mask: Tensor) -> Tensor:
    """What `LogMel` stores, from `[B, T, samples]` at any loudness."""
    with torch.autocast(audio.device.type, enabled=False):
        # The added frame makes a clip's end the same whether or not padding follows it.
        return LogMel().encode(F.pad(_levelled(audio, mask), (0, SAMPLES_PER_FRAME)))[:, :-1]


class MelEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = MelStem((STEPS_PER_FRAME, 2 * N_BANDS))
        self.n_out = self.stem.n_out

    def forward(self, audio: Tensor, mask: Tensor) -> Tensor:
        return self.stem(mel_bands(audio, mask), mask, None).float()


class Whisper(nn.Module):
    """The start of the encoder of Radford et al. (2023), for at most 30 s.

    transformers' class would pad every clip to 30 s, which costs ten times as much on a usual one.
    """

    filters: Tensor
    positions: Tensor

    def __init__(self, settings: SpeechSettings) -> None:
        super().__init__()
        width = settings.width
        self.conv1, self.conv2 = nn.Conv1d(N_BANDS, width, 3, 1, 1), nn.Conv1d(width, width, 3, 2, 1)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, width // HEAD_WIDTH, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(settings.layers)
        )
        self.requires_grad_(False)
        filters = melscale_fbanks(
            WINDOW // 2 + 1, 0, SAMPLE_RATE / 2, N_BANDS, SAMPLE_RATE, "slaney", "slaney"
        )
        angles = torch.arange(MAX_STEPS)[:, None] * torch.logspace(0, -4, width // 2)
        self.register_buffer("filters", filters, persistent=False)
        self.register_buffer("positions", torch.cat([angles.sin(), angles.cos()], 1), persistent=False)
        self.n_out = width * (settings.layers + 1)

    def adopt(self, weights: dict[str, Tensor]) -> None:
        theirs = {name.rpartition("encoder.")[2]: v for name, v in weights.items() if "decoder." not in name}
        try:
            state = {name: tensor for name, tensor in theirs.items() if name.startswith("conv")}
            for at in (f"layers.{i}." for i in range(len(self.layers))):
                theirs[f"{at}self_attn.k_proj.bias"] = 0 * theirs[f"{at}self_attn.q_proj.bias"]  # it has none
                for kind in ("weight", "bias"):
                    state |= {
                        f"{at}{own}.{kind}": theirs[f"{at}{n}.{kind}"] for own, n in LAYER_NAMES.items()
                    }
                    parts = [theirs[f"{at}self_attn.{part}_proj.{kind}"] for part in "qkv"]
                    state[f"{at}self_attn.in_proj_{kind}"] = torch.cat(parts)
            self.load_state_dict(state)
        except (KeyError, RuntimeError) as error:
            raise InputError(
                f"speech.model must be a Whisper model of {N_BANDS} bands with speech.width="
                f"{self.conv1.out_channels} and at least {len(self.layers)} layers"
            ) from error

    def bands(self, audio: Tensor) -> Tensor:
        """Whisper's log-mel input `[B, bands, steps]`, with step i centred on the middle of the i-th hop."""
        with torch.autocast(audio.device.type, enabled=False):
            pieces = F.pad(audio, ((WINDOW - HOP) // 2,) * 2).unfold(1, WINDOW, HOP)
            spectra = torch.fft.rfft(pieces * torch.hann_window(WINDOW, device=audio.device))
            bands = ((spectra.real.square() + spectra.imag.square()) @ self.filters).clamp(min=1e-10).log10()
        return (bands.maximum(bands.amax((1, 2), keepdim=True) - 8).mT + 4) / 4

    def states(self, bands: Tensor, heard: Tensor) -> list[Tensor]:
        """`[B, steps / 2, width]` after the convolutions and after each layer. `heard` masks the steps."""
        hidden = F.gelu(self.conv1(bands * heard[:, None]))
        states = [F.gelu(self.conv2(hidden * heard[:, None])).mT.contiguous()]
        hidden = states[0] + self.positions[: states[0].shape[1]]
        for layer in self.layers:
            states.append(hidden := layer(hidden, src_key_padding_mask=~heard[:, ::2]))
        return states

    @torch.no_grad()
    def forward(self, audio: Tensor, mask: Tensor) -> Tensor:
        """`[B, T, samples]` to `[B, T, n_out]`."""
        states = self.states(self.bands(_levelled(audio, mask)), mask.repeat_interleave(STEPS_PER_FRAME, 1))
        steps = torch.cat([F.layer_norm(state.float(), state.shape[2:]) for state in states], 2)
        return steps.unflatten(1, (mask.shape[1], -1)).mean(2)
