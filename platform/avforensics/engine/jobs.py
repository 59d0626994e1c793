"""Work as it is handed to Ray Train and Ray Tune."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from avforensics.training.loop import Worker
from avforensics.training.stages import Node

Task = Callable[[Worker], Any]  # gives plain data
Point = dict[str, Any]  # one value for each key of a space


@dataclass(frozen=True)
class Job:
    key: str
    trial_name: str
    nodes: Sequence[Node]  # for the progress display
    work: Callable[[Worker], None]  # safe to repeat: it does only what is not done
    needs: tuple[str, ...] = ()  # it is left out if a job with one of these keys has failed
