"""The manifest: one row per clip, the same for every corpus."""

from typing import Protocol

import polars as pl

SPLITS = ("train", "dev", "test")

SCHEMA = pl.Schema(
    {
        "id": pl.String,  # unique; the name that the corpus's metadata and our predictions use
        "path": pl.String,  # absolute path or URI
        "split": pl.String,
        "label": pl.Int8,  # 1 forged, 0 real, null unknown
        "segments": pl.List(pl.Array(pl.Float64, 2)),  # forged [start_s, end_s]; null if not given
        "modality": pl.String,  # real, audio, video or both
        "category": pl.String,  # the corpus's kind of forgery, or real
        "identity": pl.String,
        "original": pl.String,
        "declared_frames": pl.Int64,
        "declared_samples": pl.Int64,
    }
)


class Dataset(Protocol):
    """An extension point: a frozen dataclass, named by `_target_` in a `data` config."""

    def manifest(self) -> pl.DataFrame: ...
