"""`avforensics audit`."""

import argparse

import polars as pl

from avforensics import audit, outputs, storage
from avforensics.corpus import Corpus
from avforensics.engine.manifest import load_manifest
from avforensics.engine.pool import Pool
from avforensics.report.audit import FILE, render


def run(args: argparse.Namespace) -> None:
    corpus = Corpus.of(args.config)
    outputs.require_start(storage.join(corpus.options.output, FILE), b'{\n "n_clips"')
    with Pool(corpus.options.cluster.address) as pool:
        manifest = load_manifest(corpus, pool)
        clips, read = manifest.select("id", "path").rows(), storage.first_present(manifest["path"])
        measurements = pl.DataFrame(
            pool.map(_inspect, clips, "Auditing", read=read), {"id": pl.String, **audit.MEASUREMENTS}
        )
    render(audit.summarise(manifest, measurements), corpus.options.output)


def _inspect(clip: tuple[str, str]) -> dict:
    return {"id": clip[0], **audit.inspect(clip[1])}
