"""`avforensics study`."""

import argparse

from avforensics import outputs
from avforensics.config import build
from avforensics.engine.lab import Lab
from avforensics.settings import Settings
from avforensics.studies.results import check_output


def run(args: argparse.Namespace) -> None:
    settings = Settings.of(args.config)
    study = build(settings.config["study"], "study")
    check_output(settings.options.output)
    with outputs.claimed(settings.options.output), Lab.open(settings) as lab:
        study.run(lab)
