"""The feature store: one folder of Parquet parts per stream, one row group per clip.

A part appears only when it is whole and is never changed, so any number of writers can share a store
and a killed one leaves nothing that reads as valid. Its footer lists its clips.
"""

import json
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from avforensics import formats, storage
from avforensics.errors import InputError

FORMAT = 1
INDEX = pl.Schema({"key": pl.String, "start_frame": pl.Int32, "n_frames": pl.Int32, "error": pl.String})


@dataclass(frozen=True)
class Entry:
    """One clip's stream, or why there is none."""

    key: str
    values: np.ndarray | None = None  # [n_frames, ...]
    start_frame: int = 0  # the file's frame that `values[0]` belongs to
    error: str | None = None


@dataclass(frozen=True)
class Store:
    uri: str

    def write(self, entries: Sequence[Entry]) -> None:
        """Add one part."""
        if not entries:
            return
        arrays = [np.empty(0) if entry.values is None else entry.values for entry in entries]
        footer = {
            "format": FORMAT,
            "layouts": [(array.dtype.name, array.shape[1:]) for array in arrays],
            "index": [(e.key, e.start_frame, len(a), e.error) for e, a in zip(entries, arrays, strict=True)],
        }
        table = pa.table(
            {"values": pa.array([array.tobytes() for array in arrays], pa.large_binary())},
            metadata={"avforensics": json.dumps(footer)},
        )
        with storage.open_output(storage.join(self.uri, f"part-{uuid.uuid4().hex}.parquet")) as file:
            pq.write_table(
                table,
                file,
                row_group_size=1,
                compression="none",
                use_dictionary=False,
                write_statistics=False,
                write_page_checksum=True,
            )

    def index(self) -> pl.DataFrame:
        """`INDEX` for every stored clip, with the `part` and `row` at which it lies."""
        parts = [name for name in storage.list_files(self.uri, recursive=False) if name.endswith(".parquet")]
        with ThreadPoolExecutor(1 if storage.is_local(self.uri) else 32) as pool:
            tables = list(pool.map(self._part_index, parts))
        return pl.concat([self._tabulate("", []), *tables]).unique("key", keep="first")

    def read(self, part: str, rows: Sequence[int]) -> list[np.ndarray]:
        uri = storage.join(self.uri, part)
        try:
            with storage.open_input(uri) as file:
                parquet = pq.ParquetFile(file, page_checksum_verification=True)
                layouts = self._footer(parquet.metadata)["layouts"]
                cells = parquet.read_row_groups(rows, use_threads=False)["values"]
        except (OSError, pa.ArrowInvalid) as error:
            raise InputError(f"cannot read {uri} ({error}); delete it and it is made again") from error
        return [
            np.frombuffer(cell.as_buffer(), layouts[row][0]).reshape(-1, *layouts[row][1])
            for row, cell in zip(rows, cells, strict=True)
        ]

    def _part_index(self, part: str) -> pl.DataFrame:
        try:
            with storage.open_input(storage.join(self.uri, part)) as file:
                return self._tabulate(part, self._footer(pq.read_metadata(file))["index"])
        except (pa.ArrowInvalid, OSError) as error:
            # Arrow reports a garbled footer as an OSError, as it does a fault of the disk or the network.
            if isinstance(error, OSError) and "thrift" not in str(error):
                raise
            # Cut short or damaged by a power failure: its clips count as missing.
            return self._tabulate(part, [])

    def _footer(self, metadata: pq.FileMetaData) -> dict:
        if b"avforensics" not in (metadata.metadata or {}):
            raise pa.ArrowInvalid("not a part of a feature store")
        footer = json.loads(metadata.metadata[b"avforensics"])
        formats.require_known(self.uri, footer["format"], FORMAT)
        return footer

    @staticmethod
    def _tabulate(part: str, rows: list) -> pl.DataFrame:
        return pl.DataFrame(rows, INDEX, orient="row").with_row_index("row").with_columns(part=pl.lit(part))
