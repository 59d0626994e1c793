"""Preparing a data set: decoding on CPUs, encoding on GPUs where there is a network to run."""

import shutil
from collections.abc import Iterable
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
import ray.data

from avforensics import storage
from avforensics.console import say, size
from avforensics.datasets.demo import Demo
from avforensics.engine import data
from avforensics.engine.resources import Capacity, assigned_device
from avforensics.engine.sharing import first_present, marked, require_shared, require_visible
from avforensics.errors import DecodeError, InputError
from avforensics.features.catalog import Catalog
from avforensics.features.extract import decode, view_for
from avforensics.media.clip import Clip
from avforensics.settings import Settings
from avforensics.timeline import SAMPLES_PER_FRAME
from avforensics.training.trial import Prepared

MAX_SHIPPED_FRAMES = 1000  # a longer video is decoded where it is encoded, chunk by chunk
ENCODER_BATCH_CLIPS = 16


def load_manifest(settings: Settings) -> pl.DataFrame:
    if isinstance(settings.data, Demo):
        require_shared(settings.data.root, [])
        settings.data.generate(partial(data.map_tasks, title="Generating demo clips"))
    return settings.manifest()


def prepare(settings: Settings) -> Prepared:
    """Bring the store up to date with the data set, decoding only what it lacks."""
    manifest, catalog = load_manifest(settings), Catalog(settings.options.cache, settings.extractors)
    roots = [root for extractor in settings.extractors.values() if (root := getattr(extractor, "root", None))]
    seen = first_present(manifest["path"]) + [root for root in roots if storage.exists(root)]
    require_shared(catalog.cache, seen)
    stamped = catalog.stamp(manifest)
    jobs, passing = catalog.jobs(stamped), {}
    if len(jobs):
        with marked(catalog.cache) as marker:
            _check_space(catalog, jobs)
            passing = _extract(settings, catalog, jobs, [marker, *seen])
    clips, failed = catalog.clips(stamped, passing)
    if not len(clips):
        raise InputError(
            f"none of the {len(manifest):,} clips can be read; {failed['id'][0]}: {failed['error'][0]}"
        )
    say(f"{len(clips):,} clips ready, {len(failed):,} unreadable")
    for clip_id, error in failed.select("id", "error").head(5).iter_rows():
        say(f"  {clip_id}: {error}")
    return Prepared(manifest, clips, failed)


def _check_space(catalog: Catalog, jobs: pl.DataFrame) -> None:
    needed = catalog.estimate_bytes(jobs)
    say(f"{len(jobs):,} clips to decode; their features will take about {size(needed)} in {catalog.cache}")
    if storage.is_local(catalog.cache) and needed > (free := shutil.disk_usage(catalog.cache).free):
        raise InputError(
            f"{catalog.cache} has only {size(free)} free; set cache= to a larger disk, or subset="
        )


def _extract(settings: Settings, catalog: Catalog, jobs: pl.DataFrame, shared: list[str]) -> dict[str, str]:
    heavy = any(catalog.extractors[name].heavy and jobs[name].count() for name in catalog.stored())
    blocks = data.dataset(jobs, ENCODER_BATCH_CLIPS if heavy else data.block_rows_for(len(jobs)), "prepare")
    if heavy:
        share = Capacity.of_cluster().share(settings.options.cluster, -(-len(jobs) // ENCODER_BATCH_CLIPS))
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
