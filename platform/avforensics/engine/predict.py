"""Scoring many videos on Ray Data, in actors that keep the run loaded."""

from collections.abc import Sequence

import polars as pl
import pyarrow as pa
import ray.data

from avforensics import run
from avforensics.corpus import Cluster
from avforensics.engine import data
from avforensics.engine.resources import Capacity, assigned_device


class PredictVideos:
    def __init__(self, folder: str, faces: str | None, classes: Sequence[type]) -> None:
        """Receiving `classes` imports the extensions that the driver allowed, which `Run` never would."""
        self.run = run.Run(folder, assigned_device(), faces)

    def __call__(self, block: pa.Table) -> pa.Table:
        table = self.run.predict(pl.DataFrame(block).select("id", "path").iter_rows(), threads=1)
        return table.drop("frame_scores").to_arrow(compat_level=pl.CompatLevel.oldest())


def predict(
    folder: str, videos: pl.DataFrame, faces: str | None = None, classes: Sequence[type] = ()
) -> pl.DataFrame:
    block_rows = data.block_rows_for(len(videos))
    share = Capacity.of_cluster().share(Cluster(), -(-len(videos) // block_rows), small=True)
    blocks = data.mapped(
        data.dataset(videos, block_rows, "predict"),
        PredictVideos,
        fn_constructor_args=[folder, faces, classes],
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=share.at_once),
        num_cpus=share.cpus,
        num_gpus=share.gpus,
    )
    return pl.concat(data.results(blocks, "Predicting", len(videos)), how="diagonal_relaxed")
