"""`avforensics prepare`."""

import argparse

from avforensics import outputs, storage
from avforensics.console import say
from avforensics.engine.lab import Lab
from avforensics.report.tables import write_table
from avforensics.settings import Settings


def run(args: argparse.Namespace) -> None:
    settings = Settings.of(args.config)
    with Lab.open(settings) as lab:
        failed = lab.data().failed
    if len(failed):
        outputs.require_start(
            uri := storage.join(settings.options.output, "unreadable.csv"), b"id,split,error"
        )
        write_table(failed, uri)
        say(f"The unreadable clips are listed in {uri}")
