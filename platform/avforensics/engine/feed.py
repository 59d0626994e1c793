"""Stored clips, streamed to a worker by Ray Data."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
import polars as pl
import pyarrow as pa
import ray.data

from avforensics import storage
from avforensics.engine.data import dataset, mapped, tables
from avforensics.features.clips import Clips
from avforensics.features.extract import Sample
from avforensics.features.store import Store
from avforensics.training.batches import frame_bytes

BLOCK_BYTES = 32 << 20
REMOTE_THREADS = 16  # in an object store, each shuffled clip costs a few round trips


def stream(clips: Clips, name: str = "clips", readers: int = 0) -> Iterator[Sample]:
    """`Clips.read`, done ahead of the consumer by Ray Data tasks on that many CPUs."""
    if not len(clips):
        return
    first, sources = next(clips.take([0]).read()), clips.sources
    clip_bytes = frame_bytes(first) * clips.table["n_frames"].to_numpy().mean()
    is_remote = any(isinstance(s, Store) and not storage.is_local(s.uri) for s in sources.values())

    def read_clips(block: pa.Table) -> pa.Table:
        table, n_threads = pl.DataFrame(block), REMOTE_THREADS if is_remote else 1
        with ThreadPoolExecutor(n_threads) as pool:
            parts = table.iter_slices(-(-len(table) // n_threads))
            samples = list(chain.from_iterable(pool.map(lambda p: list(Clips(p, sources).read()), parts)))
        columns = {
            stream: pa.array([s.streams[stream].tobytes() for s in samples], pa.large_binary())
            for stream in sources
        }
        return pa.table({**columns, "start_frame": block["start_frame"]})

    read_clips.__name__ = name  # the dashboard's name for its tasks
    n_tasks = max(readers, 1)
    blocks = mapped(
        dataset(clips.table, max(int(BLOCK_BYTES // clip_bytes), 1), name, ordered=True),
        read_clips,
        num_cpus=min(readers, 1),
        compute=ray.data.TaskPoolStrategy(size=n_tasks),
    )
    # Readers outrun most models, and would fill the object store.
    limits = ray.data.ExecutionResources.for_limits(object_store_memory=4 * n_tasks * BLOCK_BYTES)
    blocks.context.execution_options.resource_limits = limits
    for block in tables(blocks):
        for row, start_frame in enumerate(block["start_frame"].to_pylist()):
            streams = {
                key: np.frombuffer(block[key][row].as_buffer(), like.dtype).reshape(-1, *like.shape[1:])
                for key, like in first.streams.items()
            }
            yield Sample(streams, start_frame)
