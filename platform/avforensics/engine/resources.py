"""Planning CPUs and GPUs against what the cluster can scale to, before anything waits for them."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import ray
import torch
from ray._private.state import state

from avforensics.errors import InputError
from avforensics.settings import Cluster

MAX_THREADS = 8  # small models gain nothing from more
MAX_TRIALS_PER_GPU = 4
UNBOUNDED_NODES = 1000


class Shape(NamedTuple):
    cpus: float
    gpus: float


@dataclass(frozen=True)
class Share:
    """What each worker gets, and how many jobs run at once."""

    cpus: int
    gpus: float
    at_once: int
    spare_cpus: float  # left for Ray Data

    @property
    def reader_cpus(self) -> int:
        """Readers that waited for CPUs held by the very workers that they feed would wait for ever."""
        return int(self.spare_cpus >= 1)


@dataclass(frozen=True)
class Capacity:
    nodes: Counter[Shape]  # at full scale

    @classmethod
    def of_cluster(cls) -> "Capacity":
        def shape(resources: dict[str, float]) -> Shape:
            return Shape(resources.get("CPU", 0), resources.get("GPU", 0))

        running = Counter(shape(node["Resources"]) for node in ray.nodes() if node["Alive"])
        possible: Counter[Shape] = Counter()
        config = state.get_cluster_config()
        for group in config.node_group_configs if config else ():
            possible[shape(group.resources)] += UNBOUNDED_NODES if group.max_count < 0 else group.max_count
        return cls(running | possible)

    @property
    def cpus(self) -> int:
        return int(sum(shape.cpus * n for shape, n in self.nodes.items()))

    @property
    def gpus(self) -> int:
        return int(sum(shape.gpus * n for shape, n in self.nodes.items()))

    def slots(self, cpus: float, gpus: float) -> int:
        def on(shape: Shape) -> int:
            by_gpu = math.inf if not gpus else shape.gpus // gpus if gpus >= 1 else shape.gpus * int(1 / gpus)
            return int(min(shape.cpus // cpus, by_gpu))

        return sum(on(shape) * n for shape, n in self.nodes.items())

    def share(self, wanted: Cluster, n_jobs: int, workers: int = 1, small: bool = False) -> Share:
        """`small` jobs share a GPU when there are more of them than GPUs."""
        gpus = wanted.gpus
        if gpus is None:
            crowding = min(math.ceil(n_jobs / max(self.gpus, 1)), MAX_TRIALS_PER_GPU) if small else 1
            gpus = math.floor(100 / crowding) / 100 if self.gpus else 0
        roomy = (n for n in range(MAX_THREADS, 1, -1) if not gpus and self.slots(n, 0) >= n_jobs * workers)
        cpus = wanted.cpus or next(roomy, 1)
        at_once = min(self.slots(cpus, gpus) // workers, n_jobs)
        if not at_once:
            nodes = " and ".join(
                f"{n} x ({s.cpus:g} CPUs, {s.gpus:g} GPUs)" for s, n in self.nodes.items() if n
            )
            raise InputError(
                f"{workers} x ({cpus} CPUs, {gpus:g} GPUs) cannot fit: the cluster can scale to {nodes}; "
                "lower cluster.workers, cluster.cpus or cluster.gpus"
            )
        return Share(cpus, gpus, at_once, self.cpus - at_once * workers * cpus)


def assigned_device() -> torch.device:
    """In a task or actor: the GPU that Ray gave it, if any."""
    return torch.device("cuda" if ray.get_gpu_ids() else "cpu")
