"""Turning real clips into a labelled benchmark. Its recipes are kept apart from those that training uses."""

from avforensics.forge.benchmark import (
    FAILURES,
    METADATA,
    ForgeSettings,
    MapFn,
    Original,
    Outcome,
    build,
    forge,
)

__all__ = ["FAILURES", "METADATA", "ForgeSettings", "MapFn", "Original", "Outcome", "build", "forge"]
