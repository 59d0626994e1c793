"""`profile=paper` extraction against a DataLoader loop over single clips in fp32, from the same video files.

python benchmarks/extraction.py [--clips N] [--frames N] [--workers N] [VIDEO ...]
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from timing import require
from torch.utils.data import DataLoader

from avforensics.config import compose
from avforensics.devices import default_device
from avforensics.features import pretrained_models as models
from avforensics.features.extract import Extractors, extract, view_for
from avforensics.media.clip import Clip
from avforensics.media.decode import read_clip
from avforensics.media.encode import write_clip
from avforensics.media.silence import sounding_span
from avforensics.media.synthetic import talking_head
from avforensics.settings import extractors_of
from avforensics.timeline import SAMPLE_RATE, SAMPLES_PER_FRAME

Streams = dict[str, np.ndarray]
Encode = Callable[[Clip], Streams]
MIN_COSINE = 0.99
GPU_TARGET = 2.0


def plain(extractors: Extractors, device: torch.device) -> Encode:
    """The usual script. It too normalises on the device and runs only the layers that are used."""
    networks, processors = {}, {}
    for name, kind in (("visual", "AutoImageProcessor"), ("audio", "AutoFeatureExtractor")):
        chosen = extractors[name]
        with models.loading(chosen.model, chosen.library):
            folder = models.locate(chosen.model, chosen.version, chosen.root, chosen.needed)
            networks[name] = models.transformers_model(folder).to(device)
            processors[name] = models.transformers_processor(folder, kind)
    networks["audio"].encoder.layers = networks["audio"].encoder.layers[: extractors["audio"].layer]
    mean, std = (
        torch.tensor(values, device=device)[:, None, None]
        for values in (processors["visual"].image_mean, processors["visual"].image_std)
    )

    @torch.inference_mode()
    def encode(clip: Clip) -> Streams:
        first, end = sounding_span(clip.audio)
        pixels = torch.from_numpy(clip.frames).to(device).permute(0, 3, 1, 2).contiguous()
        visual = networks["visual"]((pixels / 255 - mean) / std).pooler_output.flatten(1)[first:end]
        wave = np.pad(clip.audio[first * SAMPLES_PER_FRAME : end * SAMPLES_PER_FRAME], 40, "reflect")
        inputs = processors["audio"](wave, sampling_rate=SAMPLE_RATE, return_tensors="pt").to(device)
        audio = networks["audio"](**inputs).last_hidden_state[0].unflatten(0, (-1, 2)).mean(1)
        return {"visual": visual.cpu().numpy(), "audio": audio.cpu().numpy()}

    return encode


def timed(encode: Encode, loader: DataLoader) -> tuple[list[Streams], float, float]:
    """Every clip's streams, the wall time and this process's user time, which leaves out page faults."""
    wall, cpu = time.perf_counter(), os.times().user
    results = [encode(clip) for clip in loader]
    return results, time.perf_counter() - wall, os.times().user - cpu


def least_cosine(ours: list[Streams], theirs: list[Streams], name: str) -> float:
    a, b = (torch.from_numpy(np.concatenate([s[name] for s in side])).float() for side in (ours, theirs))
    return float(torch.cosine_similarity(a, b).min())


def compare(paths: Sequence[str], n_workers: int, device: torch.device) -> None:
    extractors = extractors_of(compose(["method=gem_tfl", "profile=paper"]))
    read = partial(read_clip, view=view_for(extractors))
    loader = DataLoader(paths, batch_size=None, collate_fn=read, num_workers=n_workers)
    sides: dict[str, Encode] = {
        "avforensics": lambda clip: extract(extractors, [clip], device=device).streams,
        "DataLoader loop, fp32": plain(extractors, device),
    }
    results = {}
    for name, encode in sides.items():
        encode(read(paths[0]))  # loads the networks and warms their kernels
        results[name] = timed(encode, loader)
    (ours, our_wall, our_cpu), (theirs, their_wall, their_cpu) = results.values()
    for stream in extractors:
        cosine = least_cosine(ours, theirs, stream)
        require(cosine >= MIN_COSINE, f"{stream} features differ: cosine {cosine:.4f}")
        print(f"{stream}: least cosine between a frame's two vectors {cosine:.4f}")

    n_frames = sum(len(streams["visual"]) for streams in ours)
    print(f"{len(paths)} clips, {n_frames} frames kept, {device.type}, {torch.get_num_threads()} threads")
    print("| | Wall, s | User, s | Frames/s |\n|---|---|---|---|")
    for name, (_, wall, cpu) in results.items():
        print(f"| {name} | {wall:.1f} | {cpu:.1f} | {n_frames / wall:,.1f} |")
    print(f"speed-up: {their_wall / our_wall:.2f}x in wall time, {their_cpu / our_cpu:.2f}x in user time")
    if device.type == "cuda" and their_wall / our_wall < GPU_TARGET:
        raise SystemExit(f"missed the target of {GPU_TARGET:g}x")


def main() -> None:
    device = default_device()
    on_gpu = device.type == "cuda"
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("videos", nargs="*", help="each of at most 20 s; generated if none is given")
    parser.add_argument("--clips", type=int, default=256 if on_gpu else 3)
    parser.add_argument("--frames", type=int, default=225 if on_gpu else 75)
    parser.add_argument("--workers", type=int, default=min(os.cpu_count() or 1, 12) if on_gpu else 0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        paths = args.videos
        if not paths:
            paths = [str(Path(folder, f"{index % 16}.mp4")) for index in range(args.clips)]
            for index, path in enumerate(paths[:16]):
                write_clip(path, talking_head(index, index, args.frames))
        compare(paths, args.workers, device)


if __name__ == "__main__":
    main()
