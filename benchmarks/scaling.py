"""Time and peak memory of `prepare` and of a streamed training, at one and at ten times the clips.

python benchmarks/scaling.py [--clips N] [OVERRIDE ...]
"""

import argparse
import os
import tempfile
from pathlib import Path

from timing import require
from usage import Usage, measured

from avforensics.config import compose
from avforensics.datasets.demo import Demo
from avforensics.engine.lab import Lab
from avforensics.settings import Settings

N_ORIGINALS = 20  # also the smallest run, which shows the fixed costs
ONE_EPOCH = [f"profile.gem_tfl.phase{n}.epochs=1" for n in (1, 2)]


def linked(demo: Demo, folder: Path, n_clips: int) -> Path:
    """A data set of many names for a few files. The store takes each name for a clip of its own."""
    clips = demo.manifest().select("path", "split", "label").rows()
    for number in range(n_clips):
        path, split, label = clips[number % len(clips)]
        link = folder / split / ("fake" if label else "real") / f"{number}.mp4"
        link.parent.mkdir(parents=True, exist_ok=True)
        os.link(path, link)
    return folder


def row(step: str, n_clips: int, usage: Usage) -> str:
    peaks = dict(usage.peak_mb_by_pid)
    return f"| {step} | {n_clips:,} | {usage} | {peaks.pop(os.getpid()):,.0f} | {max(peaks.values()):,.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--clips", type=int, default=200)
    parser.add_argument("overrides", nargs="*")
    args = parser.parse_intermixed_args()
    print("| Step | Clips | Wall, s | CPU, s | Driver, MB | Largest worker, MB |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        demo = Demo(folder, N_ORIGINALS)
        places = [
            "cluster.address=local",
            "profile=cpu",
            "data=folder",
            f"data.root={folder}",
            f"cache={folder}/cache",
            f"output={folder}/out",
        ]
        streamed = ["method=gem_tfl", *ONE_EPOCH, "cluster.held_mb=0", "cluster.cpus=1"]
        with Lab.open(Settings.of(compose([*places, *streamed, *args.overrides]))) as lab:
            for n_clips in (N_ORIGINALS, args.clips, 10 * args.clips):
                settings = lab.settings.vary(
                    {"data.root": str(linked(demo, Path(folder, str(n_clips)), n_clips))}
                )
                with measured() as preparing:
                    require(len(lab.data(settings).clips) == n_clips, "some clips were lost")
                print(row("prepare", n_clips, preparing), flush=True)
                with measured() as training:
                    lab.train(lab.plan("scaling", settings))
                print(row("train", n_clips, training), flush=True)


if __name__ == "__main__":
    main()
