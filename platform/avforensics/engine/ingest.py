"""Ray Data fills the store: decoding on CPUs, encoding on GPUs where there is a network to run."""

from collections.abc import Iterable

import numpy as np
import polars as pl
import pyarrow as pa
import ray.data

from avforensics.corpus import Cluster
from avforensics.engine import data
from avforensics.engine.resources import Capacity, assigned_device
from avforensics.engine.sharing import marked, require_visible
from avforensics.errors import DecodeError
from avforensics.features.catalog import Catalog
from avforensics.features.extract import decode, view_for
from avforensics.media.clip import Clip
from avforensics.timeline import SAMPLES_PER_FRAME

MAX_SHIPPED_FRAMES = 1000  # a longer video is decoded where it is encoded, chunk by chunk
ENCODER_BATCH_CLIPS = 16


def ingest(catalog: Catalog, jobs: pl.DataFrame, wanted: Cluster, inputs: list[str]) -> dict[str, str]:
    """`Catalog.add` on the cluster, all of whose nodes must see the cache and the `inputs`."""
    with marked(catalog.cache) as marker:
        return _extract(catalog, jobs, wanted, [marker, *inputs])


def _extract(catalog: Catalog, jobs: pl.DataFrame, wanted: Cluster, shared: list[str]) -> dict[str, str]:
    heavy = catalog.is_heavy(jobs)
    blocks = data.dataset(jobs, ENCODER_BATCH_CLIPS if heavy else data.block_rows_for(len(jobs)), "prepare")
    if heavy:
        share = Capacity.of_cluster().share(wanted, -(-len(jobs) // ENCODER_BATCH_CLIPS))
        if share.gpus:
            blocks = data.mapped(blocks, decode_clips, fn_args=[catalog], num_cpus=min(share.readers, 1))
        blocks = data.mapped(
            blocks,
            ExtractFeatures,
            fn_constructor_args=[catalog, shared],
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=share.at_once),
            num_cpus=share.cpus,
            num_gpus=share.gpus,
        )
    else:
        blocks = data.mapped(blocks, extract_features, fn_args=[catalog, shared])
    statuses = (block.drop_nulls() for block in data.results(blocks, "Preparing", len(jobs)))
    return {clip_id: error for block in statuses for clip_id, error in block.iter_rows()}


def decode_clips(block: pa.Table, catalog: Catalog) -> pa.Table:
    """Add `frames` and `sound` as bytes. They stay null for a clip that is long or gives trouble."""
    frames, sounds = [], []
    for job in block.to_pylist():
        chunks: list[Clip] = []
        try:
            for chunk in decode(catalog.wanted(job), job["path"]):
                chunks.append(chunk)
                if sum(c.n_frames for c in chunks) > MAX_SHIPPED_FRAMES:
                    chunks = []
                    break
        except DecodeError:
            chunks = []
        frames.append(b"".join(chunk.frames.tobytes() for chunk in chunks) or None)
        sounds.append(b"".join(chunk.audio.tobytes() for chunk in chunks) or None)
    block = block.append_column("frames", pa.array(frames, pa.large_binary()))
    return block.append_column("sound", pa.array(sounds, pa.large_binary()))


def extract_features(block: pa.Table, catalog: Catalog, shared: list[str]) -> pa.Table:
    """Store a block's features, and give a status row for each of its clips."""
    require_visible(shared)  # this node may have joined after the run began
    decoded = [name for name in ("frames", "sound") if name in block.column_names]
    jobs = [{**job, "row": row} for row, job in enumerate(block.drop_columns(decoded).to_pylist())]

    def shipped(job: dict) -> Iterable[Clip] | None:
        if not decoded or not block["frames"][job["row"]].is_valid:
            return None
        view = view_for(catalog.wanted(job))
        audio = np.frombuffer(block["sound"][job["row"]].as_buffer(), np.float32)
        frames = np.frombuffer(block["frames"][job["row"]].as_buffer(), np.uint8)
        return [Clip(frames.reshape(len(audio) // SAMPLES_PER_FRAME, view.height, view.width, -1), audio)]

    passing = catalog.add(jobs, assigned_device(), shipped)
    return pa.table(
        {"id": block["id"], "error": pa.array([passing.get(job["id"]) for job in jobs], pa.string())}
    )


class ExtractFeatures:
    """`extract_features` in an actor, which keeps its networks loaded."""

    def __init__(self, catalog: Catalog, shared: list[str]) -> None:
        self.catalog, self.shared = catalog, shared

    def __call__(self, block: pa.Table) -> pa.Table:
        return extract_features(block, self.catalog, self.shared)
