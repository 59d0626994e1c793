"""Bringing the store up to date with a data set, decoding only what it lacks."""

import os
import shutil

import polars as pl

from avforensics import storage
from avforensics.console import counted, say, say_failures, size
from avforensics.datasets import links, units
from avforensics.engine.manifest import load_manifest
from avforensics.engine.pool import Pool
from avforensics.errors import InputError
from avforensics.features.catalog import Catalog
from avforensics.settings import Settings
from avforensics.training.trial import Prepared


def prepare(settings: Settings, pool: Pool) -> Prepared:
    manifest, catalog = load_manifest(settings, pool), Catalog(settings.options.cache, settings.extractors)
    roots = [root for extractor in settings.extractors.values() if (root := getattr(extractor, "root", None))]
    inputs = storage.first_present(manifest["path"]) + list(filter(storage.exists, roots))
    if pool.has_cluster:
        pool.require_shared(catalog.cache, inputs)
    stamped = catalog.stamp(manifest)
    jobs, passing = catalog.jobs(stamped), dict[str, str]()
    if len(jobs):
        _check_space(catalog, jobs)
        if not catalog.is_heavy(jobs):  # a network is for Ray's actors, which share out the GPUs
            found, jobs = pool.head_start(lambda block: catalog.add(block.to_dicts()), jobs, "Preparing")
            passing = {clip_id: cause for block in found for clip_id, cause in block.items()}
    if len(jobs):
        pool.connect()
        from avforensics.engine.ingest import ingest

        passing |= ingest(catalog, jobs, settings.options.cluster, inputs)
    clips, failed = catalog.clips(stamped, passing)
    if not len(clips):
        first = f"{failed['id'][0]}: {failed['error'][0]}"
        raise InputError(f"none of {counted(len(manifest), 'clip')} can be read; {first}")
    say(f"{counted(len(clips), 'clip')} ready, {len(failed):,} unreadable")
    say_failures(failed.select("id", "error").iter_rows())
    lengths = clips.table.join(manifest.select("id", "segments"), "id")
    units.check_truth(lengths["id"], lengths["segments"], lengths["start_frame"] + lengths["n_frames"])
    _note_leaks(manifest)
    return Prepared(manifest, clips, failed)


def _note_leaks(manifest: pl.DataFrame) -> None:
    """Splits that a data set gives are kept. Many share speakers by design, but none should share footage."""
    if len(manifest) <= links.MAX_COMPARED and len(parted := links.parted(manifest.drop("identity"))):
        first = " and ".join(parted["ids"][0][:2])
        say(
            f"note: the given splits part {counted(len(parted), 'clip')} from a copy or an edit, such as "
            f"{first}, which flatters the figures; `avforensics audit` lists them"
        )


def _check_space(catalog: Catalog, jobs: pl.DataFrame) -> None:
    needed = catalog.estimate_bytes(jobs)
    say(f"{counted(len(jobs), 'clip')} to decode, for about {size(needed)} of features in {catalog.cache}")
    if storage.is_local(catalog.cache):
        os.makedirs(catalog.cache, exist_ok=True)
        if needed > (free := shutil.disk_usage(catalog.cache).free):
            raise InputError(
                f"{catalog.cache} has only {size(free)} free; set cache= to a larger disk, or subset="
            )
