"""Checking that every node sees the storage that the driver sees."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from avforensics import storage
from avforensics.engine.cluster import plain_errors
from avforensics.errors import InputError

MARK = ".seen-by-driver-"


def require_shared(cache: str | None, inputs: Sequence[str]) -> None:
    """Fail at once if a node cannot see what the driver wrote to `cache`, or cannot see the `inputs`."""
    here = ray.get_runtime_context().get_node_id()
    places: list[dict] = [
        {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)}
        for node in ray.nodes()
        if node["Alive"] and node["NodeID"] != here
    ]
    has_paths = any(storage.is_local(uri) for uri in (cache, *inputs) if uri)
    if has_paths and not ray.cluster_resources().get("CPU"):
        places.append({"num_cpus": 1})  # the first worker that the autoscaler brings
    if not places:
        return
    with marked(cache) if cache else nullcontext() as marker, plain_errors():
        look = ray.remote(require_visible)
        ray.get([look.options(**place).remote([*([marker] if marker else []), *inputs]) for place in places])


@contextmanager
def marked(folder: str) -> Iterator[str]:
    """A file that no other disk has."""
    marker = storage.join(folder, f"{MARK}{uuid.uuid4().hex}")
    storage.write_bytes(marker, b"")
    try:
        yield marker
    finally:
        storage.remove(marker)


def require_visible(uris: Sequence[str]) -> None:
    for uri in uris:
        if not storage.exists(uri):
            raise InputError(
                f"node {ray.util.get_node_ip_address()} cannot see {uri.partition(f'/{MARK}')[0]}: on a "
                "cluster, it must be on storage that all nodes share, such as s3://... or a network mount"
            )
