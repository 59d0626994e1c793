"""Training curves for the Ray dashboard's metrics and for TensorBoard."""

import io
import struct
from collections.abc import Sequence
from functools import cache

from ray.util.metrics import Gauge
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from avforensics import storage
from avforensics.training.loop import Point, read_curve
from avforensics.training.trial import Trial


@cache
def _gauge(name: str) -> Gauge:
    return Gauge(f"avforensics_{name}", tag_keys=("trial", "stage"))


def publish(trial: str, stage: str, point: Point) -> None:
    for name in ("clips_per_s", "loss"):
        _gauge(name).set(point[name], {"trial": trial, "stage": stage})


class Board:
    """Copies the curves that workers leave in the cache to event files, while they grow."""

    def __init__(self, folder: str, trials: Sequence[Trial]) -> None:
        self.folder = folder
        # A stage that trials share is drawn once, under the first of them.
        self.names = {
            node.folder: f"{trial.name.replace('/', '_')}/{node.stage.name}"
            for trial in reversed(trials)
            for node in trial.nodes
            if node.stage.training()
        }
        self.n_copied = dict.fromkeys(self.names, 0)

    def update(self) -> None:
        for source, n_copied in list(self.n_copied.items()):
            curve = read_curve(source)
            if len(curve) > n_copied:
                self._write(self.names[source], curve)
                self.n_copied[source] = len(curve)
            if curve and curve[-1]["step"] == curve[-1]["n_steps"]:
                del self.n_copied[source]

    def _write(self, name: str, curve: list[Point]) -> None:
        # SummaryWriter cannot write to every URI, nor atomically.
        events = io.BytesIO()
        for point in curve:
            values = [
                Summary.Value(tag=tag, simple_value=point[tag])
                for tag in point
                if tag not in ("step", "n_steps")
            ]
            record = Event(step=int(point["step"]), summary=Summary(value=values)).SerializeToString()
            header = struct.pack("<Q", len(record))
            for part in (header, record):
                events.write(part + struct.pack("<I", masked_crc32c(part)))
        storage.write_bytes(
            storage.join(self.folder, name, "events.out.tfevents.avforensics"), events.getvalue()
        )
