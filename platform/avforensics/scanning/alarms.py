"""The evidence that a video must show to be called forged, at a stated rate of false alarms a video.

Evidence is the log-odds of a window's most confident segment.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from avforensics.errors import InputError
from avforensics.scanning.familiarity import log_odds

FALSE_ALARMS = 0.05
THRESHOLD = 0.5  # of a calibrated score
MIN_SCALE = 0.1
TRUST_WINDOWS = 4  # with this many quiet windows, a video's own level counts as much as the validation clips'


@dataclass(frozen=True)
class Bar:
    level: float
    scale: float  # real footage gets e times rarer over this much evidence

    def scores(self, confidences: ArrayLike) -> NDArray[np.float64]:
        """A model's confidences, calibrated: `THRESHOLD` at the bar."""
        return special.expit((log_odds(confidences) - self.level) / self.scale)


def evidence(confidences: NDArray[np.floating], frame_scores: NDArray[np.floating]) -> float:
    """A window without segments still says how near it came."""
    return float(log_odds((confidences if len(confidences) else frame_scores).max()))


def clips_needed(false_alarms: float) -> int:
    return math.ceil(1 / false_alarms - 1e-9) - 1


def one_window(null: Sequence[float], false_alarms: float) -> float:
    """The conformal quantile of real clips' evidence: a further such clip passes it at most this often."""
    if not 0 < false_alarms < 0.5:
        raise InputError(f"the false-alarm rate must lie between 0 and 0.5, not {false_alarms}")
    if len(null) < (needed := clips_needed(false_alarms)):
        raise InputError(
            f"a false-alarm rate of {false_alarms:g} needs {needed} real validation clips; "
            f"this run was calibrated on {len(null)}"
        )
    return sorted(null)[math.ceil((len(null) + 1) * (1 - false_alarms) - 1e-9) - 1]


def bar(null: Sequence[float], windows: Sequence[float], false_alarms: float) -> Bar:
    """For a video whose judged windows show this evidence, given that of the real validation clips.

    More windows give more chances, so the bar follows a Gumbel tail upwards. How far it must go depends on
    the speaker, and minutes of validation clips cannot tell: the video's own quiet windows say it better.
    """
    least, median = one_window(null, false_alarms), float(np.median(null))
    scale = max((least - median) / _rise(1 - false_alarms), MIN_SCALE)
    own_median, own_scale = median, scale
    if quiet := [value for value in windows if value <= least]:  # the others may be edits
        middle, high = np.quantile(quiet, [0.5, 0.9], method="median_unbiased").tolist()
        own_median += (middle - median) * len(quiet) / (len(quiet) + TRUST_WINDOWS)
        own_scale += ((high - middle) / _rise(0.9) - scale) * (len(quiet) - 1) / (len(quiet) + TRUST_WINDOWS)
    rise = _rise(1 - false_alarms) + math.log(len(windows))
    return Bar(max(least, own_median + own_scale * rise) if len(windows) > 1 else least, scale)


def _rise(share: float) -> float:
    """From the median of the standard Gumbel distribution to another quantile."""
    return math.log(math.log(0.5) / math.log(share))
