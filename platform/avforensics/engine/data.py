"""Ray Data as the rest of the engine uses it: tables in, work done near the CPUs, results streamed back."""

import logging
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import polars as pl
import pyarrow as pa
import ray.data
from ray.data._internal.execution.execution_callback import ExecutionCallback

from avforensics.console import progress
from avforensics.engine.cluster import plain_errors
from avforensics.engine.resources import Capacity

MAX_BLOCK_ROWS = 128
MIN_STEP_S = 0.05


class _Paced(ExecutionCallback):
    """Once readers are ahead, Ray's scheduling thread spins, and takes the GIL from the training loop."""

    began = 0.0

    def on_execution_step(self, executor: object) -> None:
        time.sleep(max(self.began + MIN_STEP_S - time.monotonic(), 0))
        self.began = time.monotonic()


def dataset(table: pl.DataFrame, block_rows: int, name: str, ordered: bool = False) -> ray.data.Dataset:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.raise_original_map_exception = True  # Ray's own wrapper loses its cause on the way to the driver
    context.execution_no_progress_timeout_s = -1  # a block of long videos, or a spot GPU, may take hours
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    oldest = pl.CompatLevel.oldest()
    # from_arrow would start a one-CPU task a block, which never runs while the trainers hold every CPU.
    blocks = ray.data.from_blocks(
        [part.to_arrow(compat_level=oldest) for part in table.iter_slices(block_rows)]
    )
    blocks.context.execution_options.preserve_order = ordered
    blocks.context.custom_execution_callback_classes = [_Paced]
    blocks.set_name(name)
    return blocks


def mapped(blocks: ray.data.Dataset, work: Any, **options: Any) -> ray.data.Dataset:
    """`work` takes and gives one whole block, as an Arrow table."""
    return blocks.map_batches(work, batch_size=None, batch_format="pyarrow", **options)


def tables(blocks: ray.data.Dataset) -> Iterator[pa.Table]:
    with plain_errors():
        yield from blocks.iter_batches(batch_size=None, batch_format="pyarrow")


def block_rows_for(n_rows: int) -> int:
    """Several blocks a CPU, so that all finish together, but few enough to make each task worth starting."""
    return min(max(n_rows // (8 * max(Capacity.of_cluster().cpus, 1)), 4), MAX_BLOCK_ROWS)


def results(blocks: ray.data.Dataset, title: str, n_rows: int) -> Iterator[pl.DataFrame]:
    """The output of a data set that gives one row a clip, with progress."""
    n_done = 0
    with progress(title, n_rows) as update:
        for block in tables(blocks):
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
