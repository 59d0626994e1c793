"""How busy training from the store keeps its device: its rate, against that on one batch that never moves.

python benchmarks/feeding.py [--clips N] [--frames N] [OVERRIDE ...]

GEM-TFL's phase 1 at profile=paper, on random features of that profile's sizes, streamed by Ray Data.
"""

import argparse
import tempfile
from collections.abc import Iterator
from itertools import repeat

import numpy as np
import polars as pl
import torch

from avforensics.config import compose
from avforensics.engine.lab import Lab
from avforensics.features.clips import Clips
from avforensics.features.extract import CPU
from avforensics.features.store import Entry, Store
from avforensics.methods.base import Batch, Stage
from avforensics.settings import Settings
from avforensics.training.batches import Feed
from avforensics.training.loop import Worker, read_curve, train

SHAPES = {"visual": (2048,), "audio": (768,)}
GPU_TARGET = 0.8


class Resident(Feed):
    def batches(self, step: int = 0, device: torch.device = CPU) -> Iterator[Batch]:
        return repeat(next(super().batches(step, device)).to(device), self.n_steps)


def random_clips(folder: str, n_clips: int, n_frames: int) -> Clips:
    keys = pl.Series([str(number) for number in range(n_clips)])
    table = pl.DataFrame({"id": keys, "key": keys, "label": np.arange(n_clips) % 2})
    clips = Clips(table.with_columns(start_frame=0, n_frames=n_frames), {})
    for name, shape in SHAPES.items():
        store, values = Store(f"{folder}/{name}"), np.random.default_rng(0).normal(size=(n_frames, *shape))
        for part in table.iter_slices(128):
            store.write([Entry(key, values.astype(np.float16)) for key in part["key"]])
        clips = clips.with_stream(name, store)
    return clips


def rate(kind: type[Feed], stage: Stage, clips: Clips, folder: str, worker: Worker) -> float:
    """Clips a second, without the first quarter of the steps, in which readers and kernels start."""
    feed = kind(clips, stage.training(), 0, worker.read, held_bytes=0)
    train(stage.build(SHAPES).to(worker.device), feed, folder, worker, stage.name)
    curve = pl.DataFrame(read_curve(folder)).with_columns(steps=pl.col("step").diff())
    late = curve.filter(pl.col("step") > max(feed.n_steps / 4, curve["step"][0]))
    return late["steps"].sum() / (late["steps"] / late["clips_per_s"]).sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--clips", type=int, default=16384)
    parser.add_argument("--frames", type=int, default=225)
    parser.add_argument("overrides", nargs="*")
    args = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        paper = ["method=gem_tfl", "profile=paper", "method.schedule.epochs=2", "cluster.held_mb=0"]
        settings = Settings.of(compose([*paper, f"cache={folder}", *args.overrides]))
        stage, clips = settings.method.stages()[0], random_clips(folder, args.clips, args.frames)

        def both(worker: Worker) -> list[float]:
            return [
                rate(kind, stage, clips, f"{folder}/{kind.__name__}", worker) for kind in (Feed, Resident)
            ]

        with Lab.open(settings) as lab:
            fed, resident = lab.map({"feeding": both}, "Training")["feeding"]
    print(f"from the store {fed:,.0f} clips/s, resident {resident:,.0f} clips/s: busy {fed / resident:.0%}")
    if torch.cuda.is_available() and fed / resident < GPU_TARGET:
        raise SystemExit(f"missed the target of {GPU_TARGET:.0%}")


if __name__ == "__main__":
    main()
