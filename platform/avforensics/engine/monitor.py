"""Names and training curves for the Ray dashboard and its metrics."""

from functools import cache

from ray._raylet import setproctitle  # type: ignore[attr-defined]
from ray.util.metrics import Gauge

from avforensics.training.loop import Point


def show_in_dashboard(name: str) -> None:
    """Name this process. An actor keeps its own name for life, and ours outlive their trials."""
    setproctitle(f"ray::{name}")


@cache
def _gauge(name: str) -> Gauge:
    return Gauge(f"avforensics_{name}", tag_keys=("trial", "stage"))


def publish(trial: str, stage: str, point: Point) -> None:
    show_in_dashboard(f"{trial} {stage} {point['clips_per_s']:.0f} clips/s")
    for name in ("clips_per_s", "loss"):
        _gauge(name).set(point[name], {"trial": trial, "stage": stage})
