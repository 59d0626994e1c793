"""Every command and the Python API, each in a new process, on a small input and a large one.

python benchmarks/commands.py RUN DATA [--only WORD...]

DATA is a data set of short face crops in LAV-DF's layout, with a `metadata.min.json`. It is only read.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SMALL_CLIPS, FORGED_CLIPS = 20, 300
SCAN = "import sys; from avforensics import scan; scan(sys.argv[2], sys.argv[1])"
PREDICT = (
    "import sys; from pathlib import Path; from avforensics.run import Run;"
    "Run(sys.argv[1]).predict([(str(path), path) for path in Path(sys.argv[2]).rglob('*.mp4')])"
)


def steps(run: Path, data: Path, work: Path) -> list[tuple[str, list, int]]:
    """Each step's title, its arguments to Python and its exit status. Some use what earlier ones made."""
    records = json.loads((data / "metadata.min.json").read_text())
    real = [data / record["file"] for record in records if not record["n_fakes"]]
    for n_clips in (SMALL_CLIPS, FORGED_CLIPS):
        (work / f"real-{n_clips}").mkdir()
        for index, path in enumerate(real[:n_clips]):
            shutil.copy(path, work / f"real-{n_clips}" / f"{index}.mp4")
    n_small, n_large = f"{2 * SMALL_CLIPS} clips", f"{len(records):,} clips"
    small, large = (
        ["profile=cpu", "data=lavdf", f"data.root={root}"] for root in (f"forged-{SMALL_CLIPS}", data)
    )
    mistakes = {
        "a mistyped option": ["scan", real[0], "--modle", run],
        "a mistyped setting": ["train", "metod=fused"],
        "a bad value": ["train", "seed=one"],
        "a missing video": ["scan", "missing.mp4", "--model", run],
    }
    commands = {
        "--help": ["--help"],
        "scan, one clip": ["scan", real[0], "--model", run],
        "predict, one clip": ["predict", run, real[0], "--output", "found"],
        f"predict, {n_large}": ["predict", run, data, "--output", "found"],
        f"evaluate, {n_large}": ["evaluate", "found", data / "metadata.min.json"],
        **{f"forge, {n} clips": ["forge", f"real-{n}", f"forged-{n}"] for n in (SMALL_CLIPS, FORGED_CLIPS)},
        f"audit, {n_small}": ["audit", *small],
        f"audit, {n_large}": ["audit", *large],
        f"prepare, {n_small}": ["prepare", *small],
        f"prepare, {n_large}": ["prepare", *large],
        f"prepare, {n_large} again": ["prepare", *large],
        f"train, {n_small}": ["train", *small, "output=small"],
        f"train, {n_large}": ["train", *large, "output=large"],
        f"train, {n_large} again": ["train", *large, "output=large"],
    }
    return [
        *((title, ["-m", "avforensics", *words], 2) for title, words in mistakes.items()),
        *((title, ["-m", "avforensics", *words], 0) for title, words in commands.items()),
        ("Python: scan, one clip", ["-c", SCAN, run, real[0]], 0),
        (f"Python: Run.predict, {n_large}", ["-c", PREDICT, run, data], 0),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="the steps whose titles hold one of these")
    args = parser.parse_args()
    print("| | Wall, s |\n|---|---|")
    with tempfile.TemporaryDirectory() as work:
        variables = os.environ | {"AVFORENSICS_CACHE": f"{work}/cache"}
        for title, words, status in steps(args.run.resolve(), args.data.resolve(), Path(work)):
            if any(word in title for word in args.only):
                began = time.perf_counter()
                done = subprocess.run([sys.executable, *words], cwd=work, env=variables, capture_output=True)
                if done.returncode != status:
                    sys.exit(f"{title}: {done.stderr.decode()}")
                print(f"| {title} | {time.perf_counter() - began:.2f} |", flush=True)


if __name__ == "__main__":
    main()
