"""Extractors that run a pretrained image or speech encoder. A batch never holds two clips."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avforensics import storage
from avforensics.devices import mixed_precision
from avforensics.errors import InputError
from avforensics.features import pretrained_models as models
from avforensics.features.base import Encoder, Extractor
from avforensics.keys import file_stamps, key_of
from avforensics.media.clip import View
from avforensics.timeline import SAMPLE_RATE, SAMPLES_PER_FRAME, to_frames

BATCH_FRAMES = {"cpu": 8, "cuda": 256}  # a CPU is fastest while the activations fit its cache
COLOURS = 255 * np.eye(4, 3, -1, np.uint8)  # black, red, green and blue
Rows = Callable[[Iterator[np.ndarray]], Iterator[Tensor]]  # a clip's chunks to consecutive `[frames, D]`


@dataclass(frozen=True)
class Pretrained(Extractor):
    model: str = ""  # a name on huggingface.co
    version: str = "main"  # its branch, tag or commit
    root: str | None = None  # a folder to load instead
    bf16: bool = True  # where the hardware computes in it
    stamp: str = field(default="", init=False, repr=False)  # of the folder: other weights, other features

    heavy: ClassVar[bool] = True
    library: ClassVar[str] = "transformers"
    needed: ClassVar[tuple[str, ...]] = (models.CONFIG, models.PROCESSOR)

    def __post_init__(self) -> None:
        if not (self.model or self.root):
            raise InputError("a pretrained extractor needs model=NAME or root=FOLDER")
        if self.root:
            if not storage.is_local(self.root):
                raise InputError(f"a model's root must be a local folder, not {self.root}")
            root = storage.absolute(self.root)
            files = sorted(str(file) for pattern in models.FILES for file in Path(root).glob(pattern))
            for name, value in (("model", ""), ("root", root), ("stamp", key_of(file_stamps(files)))):
                object.__setattr__(self, name, value)

    def frame_bytes(self) -> int:
        """By encoding a frame, so that a model that cannot be used is refused before any clip is decoded."""
        encode = self.load(torch.device("cpu"))
        with models.loading(self.root or self.model, self.library):
            return encode(iter([self._blank_frame()])).nbytes

    def load(self, device: torch.device) -> Encoder:
        with models.loading(self.root or self.model, self.library):
            rows = self._build(models.locate(self.model, self.version, self.root, self.needed), device)

        @torch.inference_mode()
        def encode(chunks: Iterator[np.ndarray]) -> np.ndarray:
            # Nothing waits for a GPU until the clip ends, so the next batch is readied meanwhile.
            parts = [part.half().to("cpu", non_blocking=device.type == "cuda") for part in rows(chunks)]
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            return torch.cat(parts).numpy()

        return encode

    def _blank_frame(self) -> np.ndarray:
        raise NotImplementedError

    def _build(self, folder: Path, device: torch.device) -> Rows:
        raise NotImplementedError


def _upload(pieces: list[np.ndarray], device: torch.device) -> Tensor:
    """The pieces joined, in the one copy that also pins them."""
    shape, dtype = (sum(map(len, pieces)), *pieces[0].shape[1:]), getattr(torch, pieces[0].dtype.name)
    joined = torch.empty(shape, dtype=dtype, pin_memory=device.type == "cuda")
    np.concatenate(pieces, out=joined.numpy())
    return joined.to(device, non_blocking=device.type == "cuda")


def _batches(chunks: Iterable[np.ndarray], size: int) -> Iterator[list[np.ndarray]]:
    """Cut at multiples of `size`, however the clip was chunked: rounding can depend on a batch's size."""
    pieces, room = [], size
    for chunk in chunks:
        while len(chunk):
            pieces.append(chunk[:room])
            chunk, room = chunk[room:], room - len(pieces[-1])
            if not room:
                yield pieces
                pieces, room = [], size
    if pieces:
        yield pieces


@dataclass(frozen=True)
class ImageEncoder(Pretrained):
    """`[D]` a frame. The whole box is encoded: a classifier's centre crop would cut off the chin."""

    size: int = 224  # decoded; the device resizes it to the model's own
    box: tuple[float, float, float, float] = (0.0, 0.0, 1.0, 1.0)

    def view(self) -> View:
        return View(self.size, self.size, self.box)

    def _blank_frame(self) -> np.ndarray:
        return np.zeros((1, self.size, self.size, 3), np.uint8)

    def _network(self, folder: Path) -> tuple[Any, Tensor, tuple[int, ...]]:
        """The network, `COLOURS` as it wants them `[4, 3]`, and its input's height and width."""
        raise NotImplementedError

    def _pooled(self, network: Any, pixels: Tensor) -> Tensor:
        return network(pixels)

    def _build(self, folder: Path, device: torch.device) -> Rows:
        network, colours, size = self._network(folder)
        network.to(device)
        for module in network.modules():
            if isinstance(module, torch.nn.Conv2d):
                module.to(memory_format=torch.channels_last)
        black, mixing = colours[0].to(device), ((colours[1:] - colours[0]).T / 255).to(device)

        def rows(chunks: Iterator[np.ndarray]) -> Iterator[Tensor]:
            for pieces in _batches(chunks, BATCH_FRAMES.get(device.type, BATCH_FRAMES["cpu"])):
                pixels = F.linear(_upload(pieces, device).float(), mixing, black).permute(0, 3, 1, 2)
                if pixels.shape[2:] != size:
                    pixels = F.interpolate(pixels, size, mode="bicubic", antialias=True)
                with mixed_precision(device, self.bf16):
                    pooled = self._pooled(network, pixels.contiguous(memory_format=torch.channels_last))
                yield pooled

        return rows


@dataclass(frozen=True)
class TimmImages(ImageEncoder):
    """What a timm model gives its classifier."""

    library: ClassVar[str] = "timm"
    needed: ClassVar[tuple[str, ...]] = (models.CONFIG,)

    def __post_init__(self) -> None:
        if self.model and "/" not in self.model:
            object.__setattr__(self, "model", f"timm/{self.model}")
        super().__post_init__()

    def _network(self, folder: Path) -> tuple[Any, Tensor, tuple[int, ...]]:
        network = models.timm_model(folder)
        mean, std = (torch.tensor(network.pretrained_cfg[name]) for name in ("mean", "std"))
        size = tuple(network.pretrained_cfg["input_size"][1:])
        return network, (torch.from_numpy(COLOURS) / 255 - mean) / std, size


@dataclass(frozen=True)
class HuggingFaceImages(ImageEncoder):
    """The last hidden state of a transformers model, averaged over positions or tokens."""

    def _network(self, folder: Path) -> tuple[Any, Tensor, tuple[int, ...]]:
        network = models.transformers_model(folder)
        network = getattr(network, "vision_model", network)  # CLIP and its kin
        if hasattr(network.config, "mask_ratio"):  # a masked autoencoder would drop patches at random
            network.config.mask_ratio = 0.0
        # A processor's handling of colour is affine, so four plain pictures show all of it, BGR included.
        pictures = [self._blank_frame()[0] + colour for colour in COLOURS]
        processor = models.transformers_processor(folder, "AutoImageProcessor")
        plain = processor(pictures, return_tensors="pt", input_data_format="channels_last")["pixel_values"]
        height, width = plain.shape[2:]
        return network, plain[:, :, height // 2, width // 2].float(), (height, width)

    def _pooled(self, network: Any, pixels: Tensor) -> Tensor:
        hidden = network(pixel_values=pixels).last_hidden_state
        return hidden.mean((2, 3) if hidden.ndim == 4 else 1, dtype=torch.float32)


@dataclass(frozen=True)
class HuggingFaceSpeech(Pretrained):
    """`[D]` a frame: the mean of a speech encoder's steps within it."""

    layer: int | None = None  # how many transformer layers run; none: all
    window_s: float = 20.0  # longer audio is cut into equal windows of at most this
    context_s: float = 2.0  # heard on either side of a window

    def __post_init__(self) -> None:
        super().__post_init__()
        if to_frames(self.window_s) < 1 or self.context_s < 0:
            raise InputError("window_s must be at least a frame, and context_s at least 0")

    def _blank_frame(self) -> np.ndarray:
        return np.zeros(SAMPLES_PER_FRAME, np.float32)

    def _build(self, folder: Path, device: torch.device) -> Rows:
        network = models.transformers_model(folder)
        hop, padding, n_skipped = _alignment(network.config)
        processor = models.transformers_processor(folder, "AutoFeatureExtractor")
        if processor.sampling_rate != SAMPLE_RATE or SAMPLES_PER_FRAME % hop:
            raise ValueError(
                f"its steps of {hop} samples at {processor.sampling_rate} Hz do not fill a frame"
            )
        window, context = (int(n) for n in to_frames([self.window_s, self.context_s]))
        limit = getattr(processor, "n_samples", math.inf)  # Whisper drops what lies beyond
        if (window + 2 * context) * SAMPLES_PER_FRAME + sum(padding) > limit:
            raise ValueError(f"window_s and twice context_s must stay under {limit / SAMPLE_RATE:g} s")
        stack = network.encoder
        if self.layer is not None:
            if not 0 <= self.layer <= len(stack.layers):
                raise ValueError(f"layer must be from 0 to {len(stack.layers)}, not {self.layer}")
            stack.layers = stack.layers[: self.layer]
        network = (stack if network.config.is_encoder_decoder else network).to(device)

        def frames(audio: np.ndarray) -> Tensor:
            padded = np.pad(audio, padding, "reflect")
            inputs = processor(padded, sampling_rate=SAMPLE_RATE, return_tensors="np")
            with mixed_precision(device, self.bf16):
                steps = network(_upload([inputs[processor.model_input_names[0]]], device)).last_hidden_state
            steps = steps[0, n_skipped : n_skipped + len(audio) // hop].float()
            return steps.unflatten(0, (len(audio) // SAMPLES_PER_FRAME, SAMPLES_PER_FRAME // hop)).mean(1)

        def rows(chunks: Iterator[np.ndarray]) -> Iterator[Tensor]:
            (audio,) = chunks
            n_frames = len(audio) // SAMPLES_PER_FRAME
            n_windows = -(-n_frames // window)
            for start, end in pairwise(n_frames * i // n_windows for i in range(n_windows + 1)):
                first = max(start - context, 0)
                heard = audio[first * SAMPLES_PER_FRAME : (end + context) * SAMPLES_PER_FRAME]
                yield frames(heard)[start - first : end - first]

        return rows


def _alignment(config: Any) -> tuple[int, tuple[int, int], int]:
    """Samples a step; then the padding, and the steps to skip, that centre step i on the i-th hop."""
    if config.model_type == "whisper":  # its steps are centred on their hops' starts
        return 320, (160, 0), 1
    if config.model_type == "wav2vec2-bert":  # two 25 ms windows, 10 ms apart
        hop, reach = 320, 560
    elif hasattr(config, "conv_stride"):
        hop = reach = 1
        for kernel, stride in zip(config.conv_kernel, config.conv_stride, strict=True):
            hop, reach = hop * stride, reach + (kernel - 1) * hop
    else:
        raise ValueError(f"it is a {config.model_type} model, not Whisper or of wav2vec 2.0's family")
    return hop, ((reach - hop) // 2, (reach - hop + 1) // 2), 0
