"""How often a sync_anomaly run recovers an audio offset put into the real clips of its data set.

    python benchmarks/sync_offsets.py RUN [--split test]

Each clip is written to a file at 25 and at 30 fps, with offsets that cycle through -10 to 10 frames.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
import polars as pl

from avforensics.config import build
from avforensics.datasets import manifest
from avforensics.media.clip import Clip
from avforensics.media.decode import read_clip
from avforensics.run import Run
from avforensics.timeline import FPS, SAMPLE_RATE, SAMPLES_PER_FRAME, to_frames

OFFSETS = range(-10, 11)
RATES = (25, 30)


def write(path: Path, clip: Clip, late_frames: int, rate: int) -> None:
    """The clip at another frame rate, by repeating frames, with its audio moved."""
    shift = late_frames * SAMPLES_PER_FRAME
    sound = np.pad(clip.audio, abs(shift))[abs(shift) - shift :][: len(clip.audio)]
    shown = (np.arange(clip.n_frames * rate // FPS) + 0.5) * FPS // rate
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", rate, {"crf": "20", "preset": "ultrafast", "threads": "1"})
        video.height, video.width = clip.frames.shape[1:3]
        audio = container.add_stream("pcm_f32le", SAMPLE_RATE, layout="mono")
        samples = av.AudioFrame.from_ndarray(sound[None], "flt", "mono")
        samples.sample_rate, samples.pts = SAMPLE_RATE, 0
        for pixels in clip.frames[shown.astype(int)]:
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux([*video.encode(None), *audio.encode(samples), *audio.encode(None)])


def measure(run: Run, paths: pl.Series, scratch: Path) -> Iterator[dict[str, float]]:
    for number, path in enumerate(paths):
        clip, unmoved = read_clip(path), run.predict([("clip", path)])["score"][0]
        for turn, rate in enumerate(RATES):
            late_frames = OFFSETS[(number + turn * len(OFFSETS) // 2) % len(OFFSETS)]
            write(scratch, clip, late_frames, rate)
            found = run.predict([("clip", str(scratch))]).row(0, named=True)
            yield {
                "fps": rate,
                "within one frame": abs(int(to_frames(found["audio_offset_s"])) - late_frames) <= 1,
                "score over 0.5": found["score"] > 0.5,
                "the same with no offset": unmoved > 0.5,
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--split", default="test", choices=manifest.SPLITS)
    args = parser.parse_args()
    run = Run(args.run)
    clips = manifest.load(
        build(run.config["data"], "data"), run.config["subset"], 0, run.config["split_seed"]
    )
    with tempfile.TemporaryDirectory() as folder:
        table = pl.DataFrame(
            measure(run, clips.filter(split=args.split, label=0)["path"], Path(folder, "a.mov"))
        )
    print(table.group_by("fps", maintain_order=True).agg((pl.all().mean() * 100).round(1), clips=pl.len()))


if __name__ == "__main__":
    main()
