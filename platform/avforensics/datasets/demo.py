"""The built-in data: generated talking heads, half of them forged, as MP4 files in LAV-DF's layout."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import polars as pl

from avforensics import forge, storage
from avforensics.datasets.lavdf import LavDf
from avforensics.errors import InputError
from avforensics.keys import key_of
from avforensics.media.edits import EditMix
from avforensics.media.synthetic import talking_head
from avforensics.sources import code_key

SPLIT_CYCLE = ("train", "dev", "test", "train", "train")
N_IDENTITIES = 60
MIN_CLIPS = 2 * len(set(SPLIT_CYCLE))

# The plainest recipes, so that a small network learns them in seconds.
EDITS = EditMix(
    operations=("replace", "replace", "replace", "insert"),
    audio_methods=("buzz", "whisper"),
    video_methods=("low_res",),
)


@dataclass(frozen=True)
class Demo:
    root: str
    n_clips: int = 480
    seed: int = 0

    generated: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.n_clips < MIN_CLIPS or self.n_clips % 2 or self.seed < 0:
            raise InputError(
                f"the demo needs an even n_clips of {MIN_CLIPS} or more, and a seed of 0 or more"
            )

    @property
    def folder(self) -> str:
        key = key_of(self._settings, code_key(__name__))[:8]
        return storage.join(storage.absolute(self.root), f"{self.n_clips}-clips-{key}")

    @property
    def _settings(self) -> forge.ForgeSettings:
        return forge.ForgeSettings(EDITS, preset="superfast", seed=self.seed)

    def generate(self, map_fn: forge.MapFn = map) -> str:
        """Write the clips unless they are all there, and return their folder."""
        if not storage.exists(storage.join(self.folder, forge.METADATA)):
            originals = [self._original(index) for index in range(self.n_clips // 2)]
            forge.build(originals, self.folder, self._settings, map_fn)
        return self.folder

    def manifest(self) -> pl.DataFrame:
        return LavDf(self.generate()).manifest()

    def _original(self, index: int) -> forge.Original:
        person = index % N_IDENTITIES
        draw = partial(talking_head, self.seed * N_IDENTITIES + person, index)
        return forge.Original(f"take{index}", f"id{person:02d}", SPLIT_CYCLE[person % len(SPLIT_CYCLE)], draw)
