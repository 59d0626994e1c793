"""How `scan` does on real footage, on pasted forgeries, on long real videos, and in speed.

python benchmarks/scan.py RUN DATA WORK [--real DIR...] [--parts long real pasted alarms lengths]

DATA is a data set of short face crops in LAV-DF's layout, the one RUN was trained on. WORK keeps the videos
that are made from it, for the next time.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np
import polars as pl

from avforensics import Scan, calibration, metrics, predictions, scan
from avforensics.datasets import manifest
from avforensics.datasets.lavdf import LavDf
from avforensics.errors import InputError
from avforensics.media.clip import View
from avforensics.media.decode import read_clip
from avforensics.media.encode import audio_frame
from avforensics.run import Run
from avforensics.scanning.alarms import FALSE_ALARMS, bar, log_odds
from avforensics.timeline import FPS, SAMPLE_RATE, to_frames

RATE = 30
LONG_DISTINCT = 40
N_DRAWN = 2000


def add_sound(container: av.container.OutputContainer, stream: av.AudioStream, audio: np.ndarray) -> None:
    container.mux(stream.encode(audio_frame(audio)) + stream.encode(None))


def paste(source: str, target: Path, height: int, seed: int) -> Path:
    """A crop, resized and placed at random on a 16:9 wall, at 30 fps."""
    if target.exists():
        return target
    rng, width = np.random.default_rng(seed), height * 16 // 9
    side = int(rng.uniform(0.62, 0.85) * height)
    clip, (top, left) = read_clip(source, View(side, side)), rng.integers([height - side, width - side])
    wall = np.empty((height, width, 3), np.uint8)
    wall[:] = np.linspace(60, 150, width)[:, None]
    with av.open(scratch := target.with_suffix(".part"), "w", format="mp4") as container:
        video = container.add_stream("libx264", RATE, {"crf": "20", "preset": "superfast", "threads": "1"})
        video.codec_context.height, video.codec_context.width = height, width
        audio = container.add_stream("aac", SAMPLE_RATE, {"aac_coder": "fast"}, layout="mono")
        for index in range(to_frames(clip.n_frames / FPS, RATE)):
            # Converters round in either way. Rounding down repeats and drops frames on the way back.
            shown = min(int((index + seed % 2 / 2) * FPS / RATE), clip.n_frames - 1)
            wall[top : top + side, left : left + side] = clip.frames[shown]
            container.mux(video.encode(av.VideoFrame.from_ndarray(wall)))
        container.mux(video.encode(None))
        add_sound(container, audio, clip.audio)
    return scratch.rename(target)


def concatenate(sources: list, target: Path) -> Path:
    """The pictures are copied. The sound is encoded again, so that it stays in step."""
    if target.exists():
        return target
    sounds, offset = [], 0
    with av.open(scratch := target.with_suffix(".part"), "w", format="mp4") as container:
        with av.open(sources[0]) as first:
            video = container.add_stream_from_template(first.streams.video[0])
        audio = container.add_stream("aac", SAMPLE_RATE, {"aac_coder": "fast"}, layout="mono")
        for source in sources:
            with av.open(source) as part:
                stream = part.streams.video[0]
                for packet in part.demux(stream):
                    if packet.size:
                        packet.pts, packet.dts, packet.stream = (
                            packet.pts + offset,
                            packet.dts + offset,
                            video,
                        )
                        container.mux(packet)
                offset += stream.duration
                n_samples = int(to_frames(float(offset * stream.time_base), SAMPLE_RATE)) - sum(
                    map(len, sounds)
                )
            sounds.append(np.pad(read_clip(source, View(2, 2)).audio, (0, SAMPLE_RATE))[:n_samples])
        add_sound(container, audio, np.concatenate(sounds))
    return scratch.rename(target)


def tally(title: str, results: list[Scan]) -> None:
    verdicts = dict(Counter(result.verdict for result in results))
    judged = sum(result.judged_s for result in results) / sum(result.duration_s for result in results)
    reasons = Counter(stretch.reason for result in results for stretch in result.not_judged)
    print(f"{title}: {verdicts}, {judged:.0%} of the time judged; not judged: {dict(reasons)}", flush=True)


def real(run: Run, folders: list[Path]) -> None:
    for folder in folders:
        results = []
        for path in sorted(folder.iterdir()):
            try:
                results.append(scan(path, run))
            except InputError as error:
                print(f"  refused: {error}")
        tally(folder.name, results)


def pasted(run: Run, forged: pl.DataFrame, work: Path) -> None:
    paths = [paste(path, work / f"pasted-{i}.mp4", 360, i) for i, path in enumerate(forged["path"])]
    results = [scan(path, run) for path in paths]
    tally("forged clips, pasted", results)
    rows = [
        (name, r.score or 0, list(map(list, r.segments)), None)
        for name, r in zip(forged["id"], results, strict=True)
    ]
    tables = {
        "scan of the pasted clips": pl.DataFrame(rows, predictions.SCHEMA, orient="row"),
        "predict on their originals": run.predict(forged.select("id", "path").iter_rows()),
    }
    for name, table in tables.items():
        print(f"  mAP, {name}: {100 * metrics.evaluate(table, forged)['map']:.1f}")


def alarms(run: Run, genuine: pl.DataFrame, work: Path) -> None:
    paths = genuine["path"].to_list()
    tally("real clips", [scan(path, run) for path in paths])
    for size in (10, len(paths)):
        groups = [paths[i : i + size] for i in range(0, len(paths) - size + 1, size)]
        videos = [concatenate(group, work / f"real-{size}-{i}.mp4") for i, group in enumerate(groups)]
        tally(f"real clips, {size} a video", [scan(video, run) for video in videos])


def lengths(run: Run, clips: pl.DataFrame, split: str) -> None:
    """Videos made up of the split's stored scores, a clip a window, and none twice."""
    known, rng = calibration.load(run.folder), np.random.default_rng(0)
    found = clips.select("id", "label").join(predictions.read(f"{run.folder}/{split}"), "id")
    genuine, forged = (
        log_odds(found.filter(label=label)["segments"].list.first().arr.first()) for label in (0, 1)
    )
    print("| Windows | Real videos called forged | One edit found | Edits found, one in ten windows |")
    for n_windows in (1, 10, 50, 150):
        outcomes = []
        for _ in range(N_DRAWN):
            windows = rng.choice(genuine, min(n_windows, len(genuine)), replace=False)
            shares = [windows.max() > bar(known.null, known.ceiling, windows, FALSE_ALARMS).level]
            for n_edits in (1, max(n_windows // 10, 1)):
                edits = rng.choice(forged, n_edits)
                level = bar(known.null, known.ceiling, [*windows[n_edits:], *edits], FALSE_ALARMS).level
                shares.append(np.mean(edits > level))
            outcomes.append(shares)
        print(f"| {len(windows)} |", *(f"{share:.1%} |" for share in np.mean(outcomes, 0)))


def long(run: Run, genuine: pl.DataFrame, forged: pl.DataFrame, work: Path, long_s: int) -> None:
    """The whole command, in a child process. It goes first, as a child inherits the peak memory."""
    sources = [*genuine["path"].head(LONG_DISTINCT), forged["path"][0]]
    *parts, last = (paste(path, work / f"large-{i}.mp4", 720, i) for i, path in enumerate(sources))
    with av.open(last) as container:
        part_s = float(container.streams.video[0].duration * container.streams.video[0].time_base)
    n_parts = int(long_s / part_s)
    video = concatenate([*islice(cycle(parts), n_parts), last], work / f"long-{long_s}.mp4")
    command = ["-m", "avforensics", "scan", video, "--model", run.folder, "--output", work / "long"]
    began = time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, *command]).pid, 0)
    if status:
        sys.exit("the scan failed")
    result = json.loads((work / "long" / "scan.json").read_text())
    print(
        f"{result['duration_s']:.0f} s of 720p: {time.monotonic() - began:.0f} s, "
        f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU, {usage.ru_maxrss / 1e6:.2f} GB; edits at "
        f"{(np.array(forged['segments'][0].to_list()) + n_parts * part_s).round(2).tolist()}, "
        f"best segments {np.round(result['segments'][:3], 2).tolist()}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("data")
    parser.add_argument("work", type=Path)
    parser.add_argument("--real", nargs="*", type=Path, default=[], help="folders of real videos")
    parser.add_argument("--split", default="test")
    parser.add_argument("--clips", type=int, default=1000, help="at most so many of each class")
    parser.add_argument("--seconds", type=int, default=600, help="of the long video")
    parser.add_argument("--parts", nargs="+", default=["long", "real", "pasted", "alarms", "lengths"])
    args = parser.parse_args()
    run, work = Run(args.run), args.work / f"{args.split}-{args.clips}"
    work.mkdir(parents=True, exist_ok=True)
    clips = manifest.load(LavDf(os.path.abspath(args.data))).filter(split=args.split).sort("id")
    genuine, forged = (clips.filter(label=label).head(args.clips) for label in (0, 1))
    parts = {
        "real": lambda: real(run, args.real),
        "pasted": lambda: pasted(run, forged, work),
        "alarms": lambda: alarms(run, genuine, work),
        "lengths": lambda: lengths(run, clips, args.split),
        "long": lambda: long(run, genuine, forged, work, args.seconds),
    }
    for name in args.parts:
        parts[name]()


if __name__ == "__main__":
    main()
