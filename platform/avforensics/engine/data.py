"""Ray Data as the rest of the engine uses it: tables in, work done near the CPUs, results streamed back."""

import logging
import pickle
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import ray.data

from avforensics import storage
from avforensics.console import progress
from avforensics.engine.cluster import plain_errors
from avforensics.engine.resources import Capacity
from avforensics.features.clips import Clips
from avforensics.features.extract import Sample
from avforensics.features.store import Store
from avforensics.training.batches import frame_bytes

MAX_BLOCK_ROWS, BLOCK_BYTES = 128, 32 << 20
REMOTE_THREADS = 16  # in an object store, each shuffled clip costs a few round trips


def dataset(table: pl.DataFrame, block_rows: int, name: str, ordered: bool = False) -> ray.data.Dataset:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.raise_original_map_exception = True  # Ray's own wrapper loses its cause on the way to the driver
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    oldest = pl.CompatLevel.oldest()
    # from_arrow would start a one-CPU task a block, which never runs while the trainers hold every CPU.
    blocks = ray.data.from_blocks(
        [part.to_arrow(compat_level=oldest) for part in table.iter_slices(block_rows)]
    )
    blocks.context.execution_options.preserve_order = ordered
    blocks.set_name(name)
    return blocks


def mapped(blocks: ray.data.Dataset, work: Any, **options: Any) -> ray.data.Dataset:
    """`work` takes and gives one whole block, as an Arrow table."""
    return blocks.map_batches(work, batch_size=None, batch_format="pyarrow", **options)


def _tables(blocks: ray.data.Dataset) -> Iterator[pa.Table]:
    with plain_errors():
        yield from blocks.iter_batches(batch_size=None, batch_format="pyarrow")


def block_rows_for(n_rows: int) -> int:
    """Several blocks a CPU, so that all finish together, but few enough to make each task worth starting."""
    return min(max(n_rows // (8 * max(Capacity.of_cluster().cpus, 1)), 4), MAX_BLOCK_ROWS)


def results(blocks: ray.data.Dataset, title: str, n_rows: int) -> Iterator[pl.DataFrame]:
    """The output of a data set that gives one row a clip, with progress."""
    n_done = 0
    with progress(title, n_rows) as update:
        for block in _tables(blocks):
            n_done += len(block)
            update(n_done, f"({n_done:,} of {n_rows:,})")
            yield pl.DataFrame(block)


def map_tasks(function: Callable[[Any], Any], jobs: Iterable[Any], title: str) -> Iterator[Any]:
    """`map` over the cluster, in any order. The pickles are our own and never touch a disk."""
    table = pl.DataFrame({"item": [ray.cloudpickle.dumps(job) for job in jobs]}, {"item": pl.Binary})

    def work(block: pa.Table) -> pa.Table:
        return pa.table(
            {"item": [pickle.dumps(function(pickle.loads(job))) for job in block["item"].to_pylist()]}
        )

    blocks = mapped(dataset(table, block_rows_for(len(table)), title), work)
    for block in results(blocks, title, len(table)):
        yield from map(pickle.loads, block["item"])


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
    for block in _tables(blocks):
        for row, start_frame in enumerate(block["start_frame"].to_pylist()):
            streams = {
                key: np.frombuffer(block[key][row].as_buffer(), like.dtype).reshape(-1, *like.shape[1:])
                for key, like in first.streams.items()
            }
            yield Sample(streams, start_frame)
