"""A column of segment lists as flat arrays, so that no Python loop runs over clips or proposals."""

from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

ROWS_PER_BLOCK = 1 << 16  # keeps temporaries in the processor's cache


class Ragged(NamedTuple):
    """Every clip's rows in one array."""

    rows: NDArray[np.float32]  # [N, width]
    sizes: NDArray[np.int64]  # [n_clips]

    @classmethod
    def of(cls, column: pl.Series) -> "Ragged":
        rows = column.explode(empty_as_null=False, keep_nulls=False).to_numpy()
        return cls(
            rows.astype(np.float32, copy=False), column.list.len().fill_null(0).to_numpy().astype(np.int64)
        )

    def to_series(self, name: str) -> pl.Series:
        rows = pa.FixedSizeListArray.from_arrays(self.rows.ravel(), self.rows.shape[1])
        return pl.Series(name, pa.LargeListArray.from_arrays(np.append(0, self.sizes.cumsum()), rows))

    def starts(self) -> NDArray[np.int64]:
        return self.sizes.cumsum() - self.sizes

    def clips(self) -> NDArray[np.int32]:
        return np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes)

    def by_confidence(self) -> "Ragged":
        """Each clip's proposals, most confident first; ties keep their order."""
        confidence, clips = self.rows[:, 0], self.clips()
        if not ((confidence[1:] > confidence[:-1]) & (clips[1:] == clips[:-1])).any():
            return self
        rows, starts = np.empty_like(self.rows), self.starts()
        for block in blocks(self.sizes):
            part = slice(starts[block[0]], starts[block[-1]] + self.sizes[block[-1]])
            order = descending(confidence[part])
            rows[part] = self.rows[part].take(order[stable_order(clips[part][order])], axis=0)
        return Ragged(rows, self.sizes)


def blocks(sizes: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """Consecutive indices in groups whose sizes add up to about `ROWS_PER_BLOCK`."""
    return np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(sizes.cumsum() // ROWS_PER_BLOCK)) + 1)


def descending(confidence: NDArray[np.float32]) -> NDArray[np.int64]:
    """The stable order of falling confidence."""
    bits = (confidence + np.float32(0)).view(np.int32)  # adding zero turns -0.0 into 0.0
    return stable_order(~(bits ^ ((bits >> 31) & 0x7FFFFFFF)))


def stable_order(keys: NDArray[np.integer]) -> NDArray[np.int64]:
    """A stable argsort of 32-bit keys. Sorting key and index as one integer lets NumPy use SIMD."""
    packed = keys.astype(np.int64)
    packed <<= 32
    packed |= np.arange(len(keys), dtype=np.uint32)
    packed.sort()
    packed &= 0xFFFFFFFF
    return packed
