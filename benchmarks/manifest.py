"""Time and peak memory of loading a generated manifest in AV-Deepfake1M's layout.

python benchmarks/manifest.py [--rows 1100000]
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

from avforensics.datasets import manifest
from avforensics.datasets.av_deepfake1m import AvDeepfake1M

KINDS = {
    "real.mp4": "real",
    "fake_video_real_audio.mp4": "visual_modified",
    "real_video_fake_audio.mp4": "audio_modified",
    "fake_video_fake_audio.mp4": "both_modified",
}


def write_part(path: Path, split: str, utterances: range) -> None:
    """Four clips an utterance, with every field of the real files, indented."""
    templates = []
    for name, kind in KINDS.items():
        segments = [] if kind == "real" else [[1.24, 1.6], [4.02, 4.38]]
        record = {
            "file": f"@/{name}",
            "original": None if kind == "real" else "@/real.mp4",
            "split": split,
            "modify_type": kind,
            "audio_model": None if kind == "real" else "vits",
            "fake_segments": segments,
            "audio_fake_segments": [] if kind == "visual_modified" else segments,
            "visual_fake_segments": [] if kind == "audio_modified" else segments,
            "video_frames": 226,
            "audio_frames": 144384,
        }
        templates.append(json.dumps(record, indent=4))
    template = ",\n".join(templates)
    with path.open("w") as file:
        for index in utterances:
            folder = f"id{index // 130:05d}/{index // 7:011x}/{index:06d}"
            file.write(("[\n" if index == utterances.start else ",\n") + template.replace("@", folder))
        file.write("\n]\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_100_000)
    n_utterances = parser.parse_args().rows // len(KINDS)
    n_train = n_utterances * 95 // 100
    with tempfile.TemporaryDirectory() as folder:
        write_part(Path(folder, "train_metadata.json"), "train", range(n_train))
        write_part(Path(folder, "val_metadata.json"), "val", range(n_train, n_utterances))
        size = sum(path.stat().st_size for path in Path(folder).iterdir())
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        table = manifest.load(AvDeepfake1M(folder))
        wall_s, cpu_s = time.perf_counter() - wall_s, time.process_time() - cpu_s
    if (len(table), table["segments"].list.len().sum()) != (4 * n_utterances, 6 * n_utterances):
        raise SystemExit("the manifest does not hold what was written")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{len(table):,} rows from {size / 1e6:.0f} MB of JSON")
    print(f"{wall_s:.1f} s wall, {cpu_s:.1f} s CPU, {peak / 1e9:.2f} GB at the peak")


if __name__ == "__main__":
    main()
