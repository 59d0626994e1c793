"""`avforensics audit`."""

import argparse

import polars as pl

from avforensics import audit
from avforensics.engine import data, ingest
from avforensics.engine.cluster import connect
from avforensics.report.audit import render
from avforensics.settings import Settings


def run(args: argparse.Namespace) -> None:
    settings = Settings.of(args.config)
    with connect(settings.options.cluster.address):
        manifest = ingest.load_manifest(settings)
        rows = data.map_tasks(_inspect, manifest.select("id", "path").iter_rows(), "Auditing")
        measurements = pl.DataFrame(rows, {"id": pl.String, **audit.MEASUREMENTS})
    render(audit.summarise(manifest, measurements), settings.options.output)


def _inspect(clip: tuple[str, str]) -> dict:
    return {"id": clip[0], **audit.inspect(clip[1])}
