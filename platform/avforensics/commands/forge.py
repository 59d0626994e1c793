"""`avforensics forge`."""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import fields
from typing import Any

from avforensics import storage
from avforensics.console import say
from avforensics.forge import ForgeSettings, forge
from avforensics.media.edits import EditMix

RAY_FROM_CLIPS = 40  # fewer are done before Ray has started


def run(args: argparse.Namespace) -> None:
    given = {f.name: value for f in fields(EditMix) if (value := getattr(args, f.name)) is not None}

    def spread(function: Callable[[Any], Any], jobs: Iterable[Any]) -> list:
        jobs = list(jobs)
        if len(jobs) < RAY_FROM_CLIPS and not args.address:
            return list(map(function, jobs))
        from avforensics.engine.cluster import connect
        from avforensics.engine.data import map_tasks
        from avforensics.engine.sharing import require_shared

        with connect(args.address):
            require_shared(storage.absolute(args.out_dir), [storage.absolute(args.real_dir)])
            return list(map_tasks(function, jobs, "Forging"))

    settings = ForgeSettings(EditMix(**given), seed=args.seed)
    outcome = forge(args.real_dir, args.out_dir, settings, spread, args.faces == "track")
    for name, cause in list(outcome.failures.items())[:5]:
        say(f"  {name}: {cause}")
    say(f"Wrote {len(outcome.records):,} clips to {args.out_dir}; left out {len(outcome.failures):,} inputs")
