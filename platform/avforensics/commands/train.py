"""`avforensics train`."""

import argparse

from avforensics import outputs
from avforensics.console import say
from avforensics.engine.lab import Lab
from avforensics.report.metrics import show
from avforensics.settings import Settings


def run(args: argparse.Namespace) -> None:
    settings = Settings.of(args.config)
    output = settings.options.output
    with outputs.claimed(output), Lab.open(settings) as lab:
        trial = lab.plan("train")
        trial.check_output(output)
        lab.train(trial)
        trial.save(lab.data(), output)
    for split, result in trial.metrics().items():
        show({**result, "splits": [split]})
    if settings.is_generated:
        say("These figures are from generated clips, and say nothing about real deepfakes.")
    say(f"Run: {output}")
