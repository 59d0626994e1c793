"""Detection and localization metrics."""

from avforensics.metrics.detection import auc, average_precision
from avforensics.metrics.localization import PROTOCOLS
from avforensics.metrics.summary import evaluate

__all__ = ["PROTOCOLS", "auc", "average_precision", "evaluate"]
