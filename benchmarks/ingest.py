"""`prepare` on Ray Data against plain process pools on the same cores. All workers are warm when timed.

python benchmarks/ingest.py [OVERRIDE ...]
"""

import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

import av
from timing import require
from usage import Usage, measured

from avforensics.config import compose
from avforensics.features.catalog import Catalog
from avforensics.settings import Settings
from avforensics.timeline import SAMPLE_RATE

BLOCK_CLIPS = 16


def decode_only(paths: list[str]) -> None:
    """The usual script: both streams to arrays, with no features and no store."""
    for path in paths:
        resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
        with av.open(path) as container:
            for frame in container.decode():
                if isinstance(frame, av.VideoFrame):
                    frame.to_ndarray(format="rgb24")
                elif isinstance(frame, av.AudioFrame):
                    for part in resampler.resample(frame):
                        part.to_ndarray()


def main() -> None:
    from avforensics.engine.cluster import THRIFTY  # here, so that the pool's workers do not import Ray
    from avforensics.engine.lab import Lab
    from avforensics.engine.resources import Capacity

    usages: dict[str, Usage] = {}
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings.of(compose([f"cache={folder}/ray", "cluster.address=local", *sys.argv[1:]]))
        with Lab.open(settings) as lab:
            n_cpus = Capacity.of_cluster().cpus
            with measured() as start:
                lab.data(settings.vary({"cache": f"{folder}/warm", "subset": BLOCK_CLIPS * n_cpus}))
            with measured() as usages["Ray Data"]:
                prepared = lab.data()

        catalog, warm = (Catalog(f"{folder}/{name}", settings.extractors) for name in ("pool", "warm pool"))
        stamped = catalog.stamp(prepared.manifest)
        blocks = [block.to_dicts() for block in catalog.jobs(stamped).iter_slices(BLOCK_CLIPS)]
        os.environ |= {"OMP_NUM_THREADS": "1", **THRIFTY}  # as Ray's workers have it
        with ProcessPoolExecutor(n_cpus, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(warm.add, blocks[: 2 * n_cpus]))
            with measured() as usages["Process pool, the same work"]:
                list(pool.map(catalog.add, blocks))
            with measured() as usages["Process pool, PyAV alone"]:
                list(pool.map(decode_only, [[job["path"] for job in block] for block in blocks]))
        lengths = prepared.clips.table["n_frames"]
        require(catalog.clips(stamped, {})[0].table["n_frames"].equals(lengths), "the stores differ")

    ours = usages["Ray Data"]
    print(f"{len(lengths):,} clips, {lengths.sum():,} frames, {n_cpus} CPUs")
    print(f"warming Ray Data up, on {BLOCK_CLIPS * n_cpus} clips, took {start.cpu_s:.0f} CPU s")
    print("| | Wall, s | CPU, s | Frames a CPU second | Ray Data reaches: wall, CPU |\n|---|---|---|---|---|")
    for name, usage in usages.items():
        shares = f"{usage.wall_s / ours.wall_s:.0%}, {usage.cpu_s / ours.cpu_s:.0%}"
        print(f"| {name} | {usage} | {lengths.sum() / usage.cpu_s:,.0f} | {shares} |")


if __name__ == "__main__":
    main()
