"""Faults of a data set that would make its figures mean less than they seem to."""

import math
from typing import Any

import numpy as np
import polars as pl

from avforensics import storage
from avforensics.datasets import links
from avforensics.errors import DecodeError
from avforensics.media.clip import View
from avforensics.media.container import open_source
from avforensics.media.decode import iter_chunks, probe
from avforensics.media.silence import edge_silence
from avforensics.metrics import auc
from avforensics.timeline import FPS, SAMPLE_RATE, SAMPLES_PER_FRAME, to_seconds

MEASUREMENTS = pl.Schema(
    {
        "error": pl.String,
        "duration_s": pl.Float64,
        "audio_s": pl.Float64,  # the audio stream's own length
        "leading_silence_s": pl.Float64,
        "trailing_silence_s": pl.Float64,
        "leading_dip_db": pl.Float64,
        "trailing_dip_db": pl.Float64,
        "loudness_db": pl.Float64,
        "bits_per_s": pl.Float64,
        "codec": pl.String,
        "picture": pl.String,
    }
)
# A lossy codec fills short silence with faint noise, so an edge is measured in two ways.
CUES = {
    "leading_silence": ("leading_silence_s", "leading_dip_db"),
    "trailing_silence": ("trailing_silence_s", "trailing_dip_db"),
    "duration": ("duration_s",),
    "loudness": ("loudness_db",),
    "bit_rate": ("bits_per_s",),
    "codec": ("codec",),
    "picture": ("picture",),
}
EDGE_SAMPLES = 2 * SAMPLES_PER_FRAME
MIN_SHORTCUT_AUC = 0.65
MIN_STANDARD_ERRORS = 3
LENGTH_TOLERANCE_S = 0.15  # AAC's priming and padding add up to 0.128 s at 16 kHz


def inspect(path: str) -> dict[str, Any]:
    """Decode one file to its end and give the keys of `MEASUREMENTS`: only `error` if it cannot be read."""
    try:
        return {"error": None, **_measure(path)}
    except DecodeError as error:
        return {**dict.fromkeys(MEASUREMENTS), "error": str(error)}


def summarise(manifest: pl.DataFrame, measurements: pl.DataFrame) -> dict[str, Any]:
    """The findings, given a row of `inspect`'s result and its `id` for each clip, in any order."""
    measurements = measurements.select("id", *MEASUREMENTS).cast(MEASUREMENTS)
    clips = manifest.join(measurements, "id", maintain_order="left")
    read = clips.filter(pl.col("error").is_null())
    return {
        "n_clips": len(clips),
        "unreadable": clips.select("id", "error").drop_nulls().to_dicts(),
        "wrong_video_length": _wrong_lengths(read, "declared_frames", FPS, "duration_s"),
        "wrong_audio_length": _wrong_lengths(read, "declared_samples", SAMPLE_RATE, "audio_s"),
        "segments_past_the_end": _late_segments(read),
        "n_without_identity": manifest["identity"].null_count(),
        "shared_identities": _shared_identities(manifest),
        "split_from_original": _split_from_original(manifest),
        "unknown_originals": links.unknown_originals(manifest).to_dicts(),
        "copies": _copies(manifest),
        "linked_across_splits": links.parted(manifest).to_dicts(),
        "shortcuts": {cue: _shortcut(read.drop_nulls("label"), columns) for cue, columns in CUES.items()},
    }


def _measure(path: str) -> dict[str, Any]:
    declared = probe(path)
    n_samples, leading, trailing, energy = 0, 0, 0, 0.0
    head = tail = np.zeros(0, np.float32)
    for chunk in iter_chunks(path, View(8, 8, grey=True)):
        head = head if n_samples else chunk.audio[:EDGE_SAMPLES]
        tail = np.append(tail, chunk.audio[-EDGE_SAMPLES:])[-EDGE_SAMPLES:]
        first, last = edge_silence(chunk.audio)
        leading += first if leading == n_samples else 0
        trailing = trailing + last if last == len(chunk.audio) else last
        n_samples += len(chunk.audio)
        energy += _energy(chunk.audio)
    duration_s = float(to_seconds(n_samples // SAMPLES_PER_FRAME))
    sound = f"{declared.audio_codec} {declared.sample_rate} Hz x{declared.channels}"
    return {
        "duration_s": duration_s,
        "audio_s": _audio_length_s(path),
        "leading_silence_s": float(to_seconds(leading, SAMPLE_RATE)),
        "trailing_silence_s": float(to_seconds(trailing, SAMPLE_RATE)),
        "leading_dip_db": _dip_db(head),
        "trailing_dip_db": _dip_db(tail[::-1]),
        "loudness_db": _level_db(energy, n_samples),
        "bits_per_s": 8 * storage.info(path).size / duration_s,
        "codec": f"{declared.video_codec}, {sound if declared.audio_codec else 'no audio'}",
        "picture": f"{declared.width}x{declared.height}, {declared.fps or 0:.0f} fps",
    }


def _energy(audio: np.ndarray) -> float:
    return float(np.square(audio, dtype=np.float64).sum())


def _level_db(energy: float, n_samples: int) -> float:
    return 10 * math.log10(energy / max(n_samples, 1) + 1e-12)


def _dip_db(edge: np.ndarray) -> float:
    """How much quieter the outermost 20 ms are than the stretch from 40 to 80 ms."""
    outer, inner = edge[: SAMPLES_PER_FRAME // 2], edge[SAMPLES_PER_FRAME:]
    return _level_db(_energy(inner), len(inner)) - _level_db(_energy(outer), len(outer))


def _audio_length_s(path: str) -> float:
    """The decoder pads or cuts audio to the picture's length, so the packets have to be asked."""
    with open_source(path) as source:
        packets = source.packets(source.audio) if source.audio else ()
        return float(sum((packet.duration or 0) * packet.time_base for packet in packets))


def _wrong_lengths(clips: pl.DataFrame, declared: str, rate: int, found: str) -> list[dict[str, Any]]:
    lengths = clips.select("id", declared_s=pl.col(declared) / rate, found_s=found)
    return lengths.filter((pl.col("declared_s") - pl.col("found_s")).abs() > LENGTH_TOLERANCE_S).to_dicts()


def _late_segments(clips: pl.DataFrame) -> list[dict[str, Any]]:
    ends = clips.select(
        "id", "duration_s", end_s=pl.col("segments").list.eval(pl.element().arr.last()).list.max()
    )
    return ends.filter(pl.col("end_s") > pl.col("duration_s") + LENGTH_TOLERANCE_S).to_dicts()


def _shared_identities(manifest: pl.DataFrame) -> list[dict[str, Any]]:
    seen = manifest.drop_nulls("identity").group_by("identity").agg(splits=pl.col("split").unique().sort())
    return seen.filter(pl.col("splits").list.len() > 1).sort("identity").to_dicts()


def _split_from_original(manifest: pl.DataFrame) -> list[dict[str, Any]]:
    found = manifest["split"].gather(links.originals(manifest))
    pairs = manifest.select("id", "split", "original", original_split=found)
    return pairs.filter(pl.col("split") != pl.col("original_split")).to_dicts()


def _copies(manifest: pl.DataFrame) -> list[dict[str, Any]]:
    alike = manifest.with_columns(key=links.copies(manifest)).group_by("key", maintain_order=True)
    return alike.agg(ids="id", splits="split").filter(pl.col("ids").list.len() > 1).drop("key").to_dicts()


def _shortcut(clips: pl.DataFrame, columns: tuple[str, ...]) -> dict[str, Any]:
    """What one cue reaches alone: on all fakes, and on each modality's, since it may mark only one."""
    overall = _strongest(clips, columns)
    by_modality = {
        name: _strongest(clips.filter((pl.col("label") == 0) | (pl.col("modality") == name)), columns)
        for name in clips.filter(label=1)["modality"].drop_nulls().unique().sort()
    }
    flagged = any(part["flagged"] for part in (overall, *by_modality.values()))
    return {**overall, "flagged": flagged, "by_modality": by_modality}


def _strongest(clips: pl.DataFrame, columns: tuple[str, ...]) -> dict[str, Any]:
    found = [{"measure": column, **_separation(clips, column)} for column in columns]
    return max(found, key=lambda one: one["auc"] or 0)


def _separation(clips: pl.DataFrame, column: str) -> dict[str, Any]:
    is_text = clips[column].dtype == pl.String
    area = _held_out_auc(clips, column) if is_text else auc(clips["label"], clips[column])
    if area is None:
        return {"auc": None, "fakes_are": None, "flag_from": None, "flagged": False}
    n_fake = int(clips["label"].sum())
    n_real = len(clips) - n_fake
    standard_error = math.sqrt((n_fake + n_real + 1) / (12 * n_fake * n_real))  # Mann-Whitney, by chance
    flag_from = max(MIN_SHORTCUT_AUC, 0.5 + MIN_STANDARD_ERRORS * standard_error)
    direction = "different" if is_text else "higher" if area >= 0.5 else "lower"
    area = max(area, 0.5 if is_text else 1 - area)
    return {"auc": area, "fakes_are": direction, "flag_from": flag_from, "flagged": area >= flag_from}


def _held_out_auc(clips: pl.DataFrame, column: str) -> float | None:
    """Score each half by how often its value is fake in the other; else rare values would look telling."""
    halves = clips.select(column, "label", half=pl.int_range(pl.len()).over("label") % 2)
    areas = []
    for half in (0, 1):
        scored, other = halves.filter(half=half), halves.filter(half=1 - half)
        rates = other.group_by(column).agg(rate=pl.col("label").mean())
        scored = scored.join(rates, column, "left")
        areas.append(auc(scored["label"], scored["rate"].fill_null(other["label"].mean() or 0)))
    return None if areas[0] is None or areas[1] is None else (areas[0] + areas[1]) / 2
