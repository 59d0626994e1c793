"""Time AP and AR against the official AV-Deepfake1M evaluator, after checking that they agree.

pip install --no-deps avdeepfake1m==0.0.4
python benchmarks/evaluator.py [--videos 57000] [--proposals 50] [--decimals 4]
"""

import argparse
import importlib.machinery
import importlib.util
import io
import json
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from avforensics import metrics, predictions
from avforensics.commands import evaluate
from avforensics.datasets import metadata

PROTOCOL = "av-deepfake1m"


def load_official() -> Callable[..., Any] | None:
    """The compiled routine alone: its package imports much that `--no-deps` leaves out."""
    package = importlib.util.find_spec("avdeepfake1m")
    spec = package and importlib.machinery.PathFinder.find_spec(
        "_evaluation", package.submodule_search_locations
    )
    return importlib.util.module_from_spec(spec).ap_ar_1d if spec else None


def official_figures(routine: Callable[..., Any], prediction: Path, truth: Path, protocol: str) -> dict:
    rules = metrics.PROTOCOLS[protocol]
    settings = (list(rules.ap_ious), list(rules.ar_proposals), list(rules.ar_ious))
    result = routine(str(prediction), str(truth), "file", "fake_segments", 1.0, *settings)
    return {kind: {f"{round(at, 4):g}": value for at, value in result[kind].items()} for kind in ("ap", "ar")}


def write_files(folder: Path, n_videos: int, n_proposals: int, decimals: int | None) -> tuple[Path, Path]:
    """Three clips in four are forged, as in AV-Deepfake1M; many proposals lie near the truth."""
    rng = np.random.default_rng(0)
    starts = rng.uniform(0, 8, (n_videos, 3, 1))
    truth = np.concatenate([starts, starts + rng.uniform(0.1, 0.6, starts.shape)], axis=2).round(2)
    n_true = rng.choice(4, n_videos, p=[0.25, 0.5, 0.2, 0.05])
    starts = rng.uniform(0, 8, (n_videos, n_proposals, 1))
    spans = np.concatenate([starts, starts + rng.uniform(0.1, 1, starts.shape)], axis=2)
    near = truth[np.arange(n_videos)[:, None], rng.integers(3, size=(n_videos, n_proposals))]
    is_near = rng.random(starts.shape) < 0.4
    spans = np.where(is_near, np.sort(near + rng.normal(0, 0.04, near.shape)).clip(0), spans)
    confidences = -np.sort(-rng.random(starts.shape), axis=1)
    proposals = np.concatenate([confidences, spans], axis=2)
    proposals = proposals if decimals is None else proposals.round(decimals)
    names = [f"id{index // 100:05d}/video/{index:05d}/clip.mp4" for index in range(n_videos)]
    records = [{"file": name, "fake_segments": truth[i, : n_true[i]]} for i, name in enumerate(names)]
    paths = folder / "prediction.json", folder / "val_metadata.json"
    for path, content in zip(paths, (dict(zip(names, proposals, strict=True)), records), strict=True):
        path.write_text(json.dumps(content, default=np.ndarray.tolist))
    return paths


def from_files(prediction: Path, truth: Path) -> dict:
    """The whole command, with its checks and its breakdown."""
    args = {"protocol": PROTOCOL, "split": None, "json": True, "bootstrap": 0}
    with redirect_stdout(io.StringIO()) as output:
        evaluate.run(argparse.Namespace(prediction=prediction, metadata=truth, **args))
    return json.loads(output.getvalue())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--videos", type=int, default=57_000)
    parser.add_argument("--proposals", type=int, default=50)
    parser.add_argument("--decimals", type=int, help="round the numbers in the file; by default all digits")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    official = load_official()
    if official is None:
        parser.error("the official evaluator is not installed")
    with tempfile.TemporaryDirectory() as folder:
        files = write_files(Path(folder), args.videos, args.proposals, args.decimals)
        in_memory = predictions.read(str(files[0])), metadata.read(str(files[1]))
        contenders = {
            "official, from files": lambda: official_figures(official, *files, PROTOCOL),
            "ours, from files": lambda: from_files(*files),
            "ours, from tables": lambda: metrics.evaluate(*in_memory, PROTOCOL),
        }
        print(f"{args.videos:,} videos, {files[0].stat().st_size / 1e6:.0f} MB; medians of {args.repeats}")
        expected = None
        for name, compute in contenders.items():
            times = []
            for _ in range(args.repeats):
                wall_s, cpu_s = time.perf_counter(), time.process_time()
                result = compute()
                times.append((time.perf_counter() - wall_s, time.process_time() - cpu_s))
            expected = expected or result
            gap = max(
                abs(result[kind][at] - value) for kind in expected for at, value in expected[kind].items()
            )
            if gap > 1e-4:
                raise SystemExit(f"{name}: differs from the official figures by {gap:.1e}")
            wall_s, cpu_s = np.median(times, axis=0)
            print(f"{name:22} {wall_s:6.2f} s wall {cpu_s:6.2f} s CPU   largest difference {gap:.1e}")


if __name__ == "__main__":
    main()
