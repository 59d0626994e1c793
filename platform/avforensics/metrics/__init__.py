"""Detection and localization metrics."""

from avforensics.metrics.detection import auc, average_precision
from avforensics.metrics.localization import PROTOCOLS
from avforensics.metrics.summary import check_settings, evaluate

__all__ = ["PROTOCOLS", "auc", "average_precision", "check_settings", "evaluate"]
