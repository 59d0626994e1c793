"""Training curves for TensorBoard."""

import io
import struct
import time
from collections.abc import Sequence

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from avforensics import storage
from avforensics.training.loop import Point, read_curve
from avforensics.training.trial import Trial

COPY_EVERY_S = 10.0
COPYING_SHARE = 0.05  # of the driver's time, at most: Ray Tune schedules nothing meanwhile


class Board:
    """Copies the curves that workers leave in the cache to event files, while they grow."""

    def __init__(self, folder: str, trials: Sequence[Trial]) -> None:
        # A stage that trials share is drawn once, under the first of them.
        self.folders = {
            node.folder: storage.join(folder, trial.name.replace("/", "_"), node.stage.name)
            for trial in reversed(trials)
            for node in trial.nodes
            if node.stage.training()
        }
        self.n_copied = dict.fromkeys(self.folders, 0)
        self.due_at = time.monotonic() + COPY_EVERY_S

    def copy_if_due(self) -> None:
        if (began := time.monotonic()) >= self.due_at:
            self.copy()
            self.due_at = began + max((time.monotonic() - began) / COPYING_SHARE, COPY_EVERY_S)

    def copy(self) -> None:
        for source, n_copied in list(self.n_copied.items()):
            curve, folder = read_curve(source), self.folders[source]
            if len(curve) > n_copied:
                # Objects cannot be appended to, and TensorBoard goes on to the file with the next name.
                name = f"events.out.tfevents.{n_copied:010d}.avforensics"
                storage.write_bytes(storage.join(folder, name), _events(curve[n_copied:]))
                if not n_copied:  # only now, so that a full disk leaves an earlier run's curves
                    for stale in set(storage.list_files(folder)) - {name}:
                        storage.remove(storage.join(folder, stale))
                self.n_copied[source] = len(curve)
            if curve and curve[-1]["step"] == curve[-1]["n_steps"]:
                del self.n_copied[source]


def _events(points: list[Point]) -> bytes:
    # SummaryWriter cannot write to every URI, nor atomically.
    events = io.BytesIO()
    for point in points:
        tags = [tag for tag in point if tag not in ("step", "n_steps")]
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=point[tag]) for tag in tags])
        record = Event(wall_time=time.time(), step=int(point["step"]), summary=summary).SerializeToString()
        for part in (struct.pack("<Q", len(record)), record):
            events.write(part + struct.pack("<I", masked_crc32c(part)))
    return events.getvalue()
