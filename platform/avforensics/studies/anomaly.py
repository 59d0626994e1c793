"""What the studies of the anomaly detector share."""

import polars as pl

from avforensics.engine.lab import Lab
from avforensics.errors import InputError
from avforensics.methods.sync_anomaly import SyncAnomaly

SHOWN = ("dev_auc", "dev_clip_ap", "test_auc", "test_clip_ap")


def method_of(lab: Lab) -> SyncAnomaly:
    if not isinstance(lab.settings.method, SyncAnomaly):
        raise InputError("this study needs method=sync_anomaly")
    return lab.settings.method


def require_both_classes(table: pl.DataFrame) -> None:
    if table["dev_auc"].has_nulls():
        raise InputError("the dev split needs real and forged clips to compare settings on")
