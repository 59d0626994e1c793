"""What the driver tells a Ray Train worker or a Ray Tune actor, and the `Worker` that it makes of it."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from ray.data._internal.stats import get_or_create_stats_actor

from avforensics import storage
from avforensics.corpus import Cluster, Options
from avforensics.engine import feed, monitor
from avforensics.engine.cluster import is_private
from avforensics.engine.resources import Share, assigned_device
from avforensics.engine.sharing import marked, require_visible
from avforensics.errors import InputError
from avforensics.training.loop import Worker

TRIAL_FAULTS = (InputError, torch.OutOfMemoryError)  # they end one trial, and trying again would not help


@dataclass(frozen=True)
class Assignment:
    wanted: Cluster
    share: Share
    scratch: str  # for Ray's own files. All that is worth keeping goes to the cache.
    marker: str

    def ray_storage(self) -> dict[str, Any]:
        filesystem, path = storage.resolve(self.scratch)
        return {"storage_path": path, "storage_filesystem": filesystem}

    def worker(self, name: str, rank: int = 0, n_workers: int = 1) -> Worker:
        require_visible([self.marker])  # this node may have joined after the run began
        torch.set_num_threads(self.share.cpus)
        monitor.show_in_dashboard(name)
        return Worker(
            assigned_device(),
            partial(feed.stream, name=name, readers=self.share.readers),
            rank,
            n_workers,
            self.wanted.checkpoint_every_s,
            partial(monitor.publish, name),
            self.wanted.held_mb << 20,
        )


@contextmanager
def assign(options: Options, share: Share) -> Iterator[Assignment]:
    if not is_private():
        get_or_create_stats_actor()  # it never ends, so a worker that started it could not be scaled away
    scratch = storage.join(options.cache, "ray", uuid.uuid4().hex)
    try:
        with marked(options.cache) as marker:
            yield Assignment(options.cluster, share, scratch, marker)
    finally:
        storage.remove(scratch)


def one_line(error: object) -> str:
    """The message of an error, or the last line of the traceback that Ray has made its message."""
    return (str(error).strip().splitlines() or [type(error).__name__])[-1]
