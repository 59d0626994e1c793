"""A model's detections as rows of the predictions table, in the file's own seconds."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from avforensics import predictions
from avforensics.features.extract import Sample
from avforensics.methods.base import Detections
from avforensics.ragged import Ragged
from avforensics.timeline import to_seconds

# `frame_scores[0]` belongs to the file's frame `start_frame`.
SCHEMA = pl.Schema(
    [*predictions.SCHEMA.items(), ("start_frame", pl.Int32), ("frame_scores", pl.List(pl.Float32))]
)


def tabulate(ids: Sequence[str], samples: Sequence[Sample], found: Detections) -> pl.DataFrame:
    starts = np.array([sample.start_frame for sample in samples])
    counts = found.counts.cpu().numpy()
    times_s = to_seconds(found.spans.float().cpu().numpy() + starts[:, None, None])
    rows = np.concatenate([found.confidences.float().cpu().numpy()[..., None], times_s], 2).astype(np.float32)
    frame_scores = found.frame_scores.float().cpu().numpy()
    columns = {
        "id": list(ids),
        "score": found.scores.double().cpu().numpy(),
        "segments": Ragged(rows[np.arange(rows.shape[1]) < counts[:, None]], counts).to_series("segments"),
        "error": None,
        "start_frame": starts,
        "frame_scores": [row[: sample.n_frames] for row, sample in zip(frame_scores, samples, strict=True)],
    }
    extras = {name: values.cpu().numpy() for name, values in found.extras.items()}
    return pl.DataFrame(columns | extras).cast(dict(SCHEMA))  # type: ignore[arg-type]


def gather(tables: Iterable[pl.DataFrame], failed: pl.DataFrame) -> pl.DataFrame:
    """One table, in which each `id` and `error` of `failed` stands with score 0 and no segments."""
    failed = failed.select("id", "error", score=0.0, segments=pl.lit([], SCHEMA["segments"]))
    return pl.concat([SCHEMA.to_frame(), *tables, failed], how="diagonal_relaxed").sort("id")
