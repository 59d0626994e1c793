"""`avforensics forge`."""

import argparse
from dataclasses import fields
from functools import partial
from typing import Any

from avforensics import storage
from avforensics.console import counted, say, say_failures
from avforensics.engine.pool import Pool
from avforensics.faces.models import choose
from avforensics.forge import ForgeSettings, forge
from avforensics.media.edits import EditMix

CROP_FACES: dict[str, Any] = {"fixed": False, "track": True, "align": "align"}


def run(args: argparse.Namespace) -> None:
    given = {f.name: value for f in fields(EditMix) if (value := getattr(args, f.name)) is not None}
    models = {name: value for name in ("vae", "voice") if (value := getattr(args, name))}
    settings = ForgeSettings(EditMix(**given), seed=args.seed, face_model=args.face_model, **models)
    choose(args.face_model, aligns=True, may_download=True)  # `forge` itself only looks in the hub's cache
    real_dir, out_dir = storage.absolute(args.real_dir), storage.absolute(args.out_dir)
    with Pool(args.address) as pool:
        spread = partial(pool.map, title="Forging", written=out_dir, read=[real_dir])
        outcome = forge(real_dir, out_dir, settings, spread, CROP_FACES[args.faces])
    say_failures(outcome.failures.items())
    left_out = counted(len(outcome.failures), "input")
    say(f"Wrote {len(outcome.records):,} clips to {args.out_dir}; left out {left_out}")
