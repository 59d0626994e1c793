"""LAV-DF (Cai, Stefanov, Dhall and Hayat, 2022), and anything else in its layout."""

from dataclasses import dataclass

import polars as pl

from avforensics import tables
from avforensics.datasets.manifest import LABELS, conform, file_names, find_file, paths_under

COLUMNS = (
    "file",
    "split",
    "n_fakes",
    "original",
    "modify_video",
    "modify_audio",
    "video_frames",
    "audio_frames",
    "speaker",
    "audio_method",
    "video_method",
)
SEGMENTS = "fake_periods"


@dataclass(frozen=True)
class LavDf:
    root: str

    def manifest(self) -> pl.DataFrame:
        uri = find_file(str(self.root), "metadata.min.json", "metadata.json")
        records = tables.read(uri, COLUMNS, [SEGMENTS])
        with tables.reading(uri):
            return from_records(records, str(self.root))


def from_records(records: pl.DataFrame, root: str) -> pl.DataFrame:
    tables.require(records, "file")
    names = file_names(records["file"])
    video, audio = (
        tables.choices(tables.optional(records, flag), LABELS, pl.Int8)
        for flag in ("modify_video", "modify_audio")
    )
    table = {
        "id": names,
        "path": paths_under(root, names),
        "split": tables.optional(records, "split"),
        "label": tables.counts(tables.optional(records, "n_fakes")) > 0,
        "segments": tables.optional(records, SEGMENTS),
        "modality": (2 * video + audio).replace_strict(
            {1: "audio", 2: "video", 3: "both"}, default=None, return_dtype=pl.String
        ),
        "category": _recipes(records),
        "identity": tables.optional(records, "speaker"),
        "original": file_names(tables.optional(records, "original")),
        "declared_frames": tables.optional(records, "video_frames"),
        "declared_samples": tables.optional(records, "audio_frames"),
    }
    return conform(pl.DataFrame(table))


def _recipes(records: pl.DataFrame) -> pl.Series:
    """Such as `audio:world+video:low_res`, where the metadata names them as `forge` does."""
    named = [
        f"{stream}:" + tables.blank_to_null(tables.optional(records, f"{stream}_method"))
        for stream in ("audio", "video")
    ]
    return pl.select(pl.concat_str(named, separator="+", ignore_nulls=True).replace("", None)).to_series()
