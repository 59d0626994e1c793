"""A set of prepared clips and where their streams lie. This is all that training is given of a data set."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import polars as pl

from avforensics.errors import DecodeError, InputError
from avforensics.features.base import Extractor
from avforensics.features.extract import Sample, decode, extract
from avforensics.features.store import Store

# Segment times, modality flags, categories, identities and `original` stop here.
VISIBLE = ("id", "path", "split", "label", "key", "start_frame", "n_frames")
READ_AT_ONCE, READ_FRAMES = 256, 32_768  # clips, and about so many frames


@dataclass(frozen=True)
class Clips:
    table: pl.DataFrame  # VISIBLE, and per stored stream the columns `<stream>.part` and `<stream>.row`
    sources: Mapping[str, Store | Extractor]  # an extractor stands for a stream that is decoded on demand

    def __post_init__(self) -> None:
        places = [f"{name}.{column}" for name in self.sources for column in ("part", "row")]
        kept = [column for column in self.table.columns if column in VISIBLE or column in places]
        object.__setattr__(self, "table", self.table.select(kept))

    def __len__(self) -> int:
        return len(self.table)

    def filter(self, condition: pl.Expr) -> "Clips":
        return replace(self, table=self.table.filter(condition))

    def take(self, rows: Sequence[int] | np.ndarray | slice) -> "Clips":
        return replace(self, table=self.table[rows])

    def select(self, streams: Sequence[str]) -> "Clips":
        if unknown := set(streams) - set(self.sources):
            raise InputError(f"no stream named {unknown.pop()}; there are: {', '.join(self.sources)}")
        return replace(self, sources={name: self.sources[name] for name in streams})

    def with_stream(self, name: str, store: Store) -> "Clips":
        """Add a stream that is stored under the clips' keys. Where it lacks a clip, the part is null."""
        places = store.index().select("key", pl.col("part", "row").name.prefix(f"{name}."))
        table = self.table.drop(f"{name}.part", f"{name}.row", strict=False)
        return Clips(table.join(places, "key", "left", maintain_order="left"), {**self.sources, name: store})

    def read(self) -> Iterator[Sample]:
        """Every clip in order, read by this process."""
        costs = self.table["n_frames"].to_numpy().clip(min=READ_FRAMES // READ_AT_ONCE).cumsum(dtype=np.int64)
        starts = np.flatnonzero(np.diff((costs - 1) // READ_FRAMES, prepend=-1)).tolist()
        for start, end in pairwise([*starts, len(self)]):
            block = self.table[start:end]
            stored = {
                name: _read_stored(source, block[f"{name}.part"], block[f"{name}.row"])
                for name, source in self.sources.items()
                if isinstance(source, Store)
            }
            for i, row in enumerate(block.iter_rows(named=True)):
                streams = {name: arrays[i][: row["n_frames"]] for name, arrays in stored.items()}
                yield Sample(streams | self._decode(row), row["start_frame"])

    def _decode(self, row: dict) -> dict[str, np.ndarray]:
        extractors = {name: source for name, source in self.sources.items() if isinstance(source, Extractor)}
        if not extractors:
            return {}
        span = (row["start_frame"], row["start_frame"] + row["n_frames"])
        try:
            return extract(extractors, decode(extractors, row["path"]), row["id"], span=span).streams
        except DecodeError as error:
            raise InputError(f"{row['path']} could be read earlier in this run, but now: {error}") from error


def _read_stored(store: Store, parts: pl.Series, rows: pl.Series) -> dict[int, np.ndarray]:
    places = pl.DataFrame({"part": parts, "row": rows}).with_row_index("position")
    arrays: dict[int, np.ndarray] = {}
    for part, positions, part_rows in places.group_by("part").agg("position", "row").iter_rows():
        arrays.update(zip(positions, store.read(part, part_rows), strict=True))
    return arrays
