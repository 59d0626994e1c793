"""A trained sync model's encoders as extractors, so that other methods can build on what it learnt."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch

from avforensics import storage
from avforensics.config import build
from avforensics.errors import InputError
from avforensics.features.base import Encoder, Extractor
from avforensics.features.extract import Sample, as_stored
from avforensics.keys import key_of
from avforensics.media.clip import View
from avforensics.methods.sync_anomaly import SyncAnomaly
from avforensics.methods.sync_anomaly.sync import Sync, SyncModel
from avforensics.run_folder import describe, weights_file
from avforensics.training.batches import collate
from avforensics.training.stages import load_model


@dataclass(frozen=True)
class _SyncFeatures(Extractor):
    """`[width]` a frame: one stream's half of the activations, with no offset removed."""

    heavy: ClassVar[bool] = True
    stream: ClassVar[str]

    run: str = field(compare=False)  # a moved run keeps its features
    identity: str = field(init=False, default="")  # of its weights and its input

    def __post_init__(self) -> None:
        object.__setattr__(self, "run", storage.absolute(self.run))
        described = key_of(self._stage.network, self._input).encode()
        digest = hashlib.blake2b(described + storage.read_bytes(self._weights), digest_size=10)
        object.__setattr__(self, "identity", digest.hexdigest())

    @cached_property
    def _description(self) -> dict:
        return describe(self.run)

    @property
    def _stage(self) -> Sync:
        method = build(self._description["config"]["method"], "method")
        if not isinstance(method, SyncAnomaly):
            raise InputError(f"{self.stream}.run must be a run of method=sync_anomaly; {self.run} is not")
        return method.sync

    @cached_property
    def _input(self) -> Extractor:
        return build(self._description["config"][self.stream], self.stream)

    @property
    def _weights(self) -> str:
        return weights_file(self.run, Sync.name)

    def frame_bytes(self) -> int:
        return 2 * self._stage.network.width

    def load(self, device: torch.device) -> Encoder:
        model = load_model(self._stage, self._description["shapes"][Sync.name], self._weights, device)
        assert isinstance(model, SyncModel)
        network, read = model.network, self._input.load(device)

        @torch.inference_mode()
        def encode(chunks: Iterator[np.ndarray]) -> np.ndarray:
            values = read(chunks)
            batch = collate([Sample({self.stream: as_stored(self.stream, values, len(values))})]).to(device)
            with network.precision(device):
                return network.encode_all(self.stream, batch)[0].float().mean(1).cpu().numpy()

        return encode


@dataclass(frozen=True)
class SyncVisual(_SyncFeatures):
    stream: ClassVar[str] = "visual"

    def view(self) -> View:
        return self._input.view()


@dataclass(frozen=True)
class SyncAudio(_SyncFeatures):
    stream: ClassVar[str] = "audio"
