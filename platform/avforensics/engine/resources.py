"""Planning CPUs and GPUs against what the cluster can scale to, before anything waits for them."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import ray
import yaml

from avforensics.corpus import Cluster
from avforensics.engine.cluster import is_private
from avforensics.errors import InputError

if TYPE_CHECKING:
    import torch

MAX_THREADS = 8  # small models gain nothing from more
MAX_TRIALS_PER_GPU = 4
MAX_READERS = 16
# Where `ray up` leaves the cluster's config on the head. Ray has no call that tells the limits.
LAUNCH_CONFIG = "~/ray_bootstrap_config.yaml"


class Shape(NamedTuple):
    cpus: float
    gpus: float

    @classmethod
    def of(cls, resources: Mapping[str, float]) -> "Shape":
        return cls(resources.get("CPU", 0), resources.get("GPU", 0))


@dataclass(frozen=True)
class Share:
    """What each worker gets, and how many jobs run at once."""

    cpus: int
    gpus: float
    at_once: int
    # The CPUs left for Ray Data to feed each worker. With none, its tasks must ask for none: they would
    # wait for ever for CPUs held by the very workers that they feed.
    readers: int


@dataclass(frozen=True)
class Capacity:
    nodes: Counter[Shape]  # at full scale

    @classmethod
    def of_cluster(cls) -> "Capacity":
        running = Counter(Shape.of(node["Resources"]) for node in ray.nodes() if node["Alive"])
        file = Path(LAUNCH_CONFIG).expanduser()
        if is_private() or not file.is_file():
            return cls(running)
        return cls(running | cls.of_config(yaml.safe_load(file.read_text("utf-8")) or {}).nodes)

    @classmethod
    def of_config(cls, config: Mapping[str, Any]) -> "Capacity":
        """The workers that an autoscaler's config allows. Under its overall limit, GPU nodes count first."""
        kinds = dict(config.get("available_node_types", {}))
        kinds.pop(config.get("head_node_type"), None)
        nodes: Counter[Shape] = Counter()
        for kind in sorted(kinds.values(), key=lambda kind: -Shape.of(kind.get("resources", {})).gpus):
            room = config["max_workers"] - nodes.total()
            nodes[Shape.of(kind.get("resources", {}))] += min(kind.get("max_workers", room), room)
        return cls(+nodes)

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
        if gpus > 1 or (workers > 1 and 0 < gpus < 1):
            raise InputError(
                f"cluster.gpus={gpus:g}: a worker uses at most one GPU, and several need a whole one each; "
                "for more GPUs, raise cluster.workers"
            )
        roomy = (n for n in range(MAX_THREADS, 1, -1) if not gpus and self.slots(n, 0) >= n_jobs * workers)
        cpus = wanted.cpus or next(roomy, 1)
        at_once = min(self.slots(cpus, gpus) // workers, n_jobs)
        if not at_once:
            nodes = " and ".join(f"{n} x ({s.cpus:g} CPUs, {s.gpus:g} GPUs)" for s, n in self.nodes.items())
            raise InputError(
                f"{workers} x ({cpus} CPUs, {gpus:g} GPUs) cannot fit: the cluster can scale to {nodes}; "
                "lower cluster.workers, cluster.cpus or cluster.gpus"
            )
        return Share(cpus, gpus, at_once, min(self.cpus // (at_once * workers) - cpus, MAX_READERS))


def assigned_device() -> "torch.device":
    """In a task or actor: the GPU that Ray gave it, if any, made this thread's current one."""
    import torch  # tasks that only decode do without it

    if not ray.get_gpu_ids():
        return torch.device("cpu")
    from ray.air._internal.torch_utils import get_devices  # data-parallel workers see each other's GPUs

    torch.cuda.set_device(device := get_devices()[0])
    return device
