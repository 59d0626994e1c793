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

FALSE_ALARMS = 0.05
MIN_NULL_CLIPS = 2  # enough for the most lenient rate
THRESHOLD = 0.5  # of a calibrated score
MIN_SCALE = 0.5
TAIL_SHARE = 0.2
TAIL_RATE, GAP_RATE = 0.3, 0.5  # shares of the false-alarm rate; the rest is for error in the prior
GAP_WINDOWS = 8
PRIOR_WINDOWS = 3  # the validation clips' tail counts as so many windows of a video's own
DOUBT = 1.2  # widens a tail that was estimated from few windows


@dataclass(frozen=True)
class Bar:
    level: float
    scale: float  # real footage gets e times rarer over this much evidence

    def scores(self, confidences: ArrayLike) -> NDArray[np.float64]:
        """A model's confidences, calibrated: `THRESHOLD` at the bar."""
        return special.expit((log_odds(confidences) - self.level) / self.scale)


def log_odds(scores: ArrayLike) -> NDArray[np.float64]:
    return special.logit(np.asarray(scores, np.float64).clip(1e-7, 1 - 1e-7))


def evidence(confidences: NDArray[np.floating], frame_scores: NDArray[np.floating]) -> float:
    """A window without segments still says how near it came."""
    return float(log_odds((confidences if len(confidences) else frame_scores).max()))


def clips_needed(false_alarms: float) -> int:
    return math.ceil(1 / false_alarms - 1e-9) - 1


def check_rate(false_alarms: float) -> None:
    if not 0 < false_alarms < 0.5:
        raise InputError(f"the false-alarm rate must lie between 0 and 0.5, not {false_alarms}")


def _too_few(null: Sequence[float], false_alarms: float) -> str | None:
    if len(null) >= (needed := clips_needed(false_alarms)):
        return None
    return (
        f"a false-alarm rate of {false_alarms:g} needs {needed} real validation clips; this run was "
        f"calibrated on {len(null)}, enough for a rate of {math.ceil(1000 / (len(null) + 1)) / 1000:g}"
    )


def obstacle(null: Sequence[float], false_alarms: float) -> str | None:
    """Why a run cannot judge at this rate. Raises instead for a stricter rate than the usual one."""
    if false_alarms < FALSE_ALARMS:
        one_window(null, false_alarms)
    return _too_few(null, false_alarms)


def one_window(null: Sequence[float], false_alarms: float) -> float:
    """The conformal quantile of real clips' evidence: a further such clip passes it at most this often."""
    check_rate(false_alarms)
    if cause := _too_few(null, false_alarms):
        raise InputError(cause)
    return sorted(null)[math.ceil((len(null) + 1) * (1 - false_alarms) - 1e-9) - 1]


def bar(null: Sequence[float], ceiling: float, windows: Sequence[float], false_alarms: float) -> Bar:
    """For a video whose judged windows show this evidence, given that of the real validation clips.

    More windows give more chances, so the bar rises, along a Pareto tail that ends at `ceiling`: no real
    window scores above the most blatant forgery. How far it must rise depends on the speaker, which minutes
    of validation clips cannot tell. The video's own windows say it better, in two ways that share the rate.
    """

    def stretched(values: ArrayLike) -> NDArray[np.float64]:  # on this scale the tail is exponential
        return -np.log(np.maximum(ceiling - np.asarray(values), 1e-6))

    level = least = one_window(null, false_alarms)
    n_quiet = sum(value <= least for value in windows)  # the others may be edits
    if len(windows) > 1 and n_quiet:
        usual, rising = _usual_scale(stretched(null)), np.sort(stretched(windows))
        reach = min(
            _extrapolated(rising[:n_quiet], float(stretched(least)), usual, TAIL_RATE * false_alarms),
            _before_gap(rising, n_quiet, usual, GAP_RATE * false_alarms),
        )
        level = max(least, ceiling - math.exp(-reach))
    return Bar(level, max(_usual_scale(np.array(null)), MIN_SCALE))


def _extrapolated(quiet: NDArray[np.float64], limit: float, usual: float, rate: float) -> float:
    """What the highest value passes at that rate, from an exponential tail seen only below `limit`.

    No number of edits moves it, but it lies far too high where the windows are a mix, as of several speakers.
    """
    foot, excesses = _tail(quiet)
    weight, room = len(excesses) + PRIOR_WINDOWS, max(limit - foot, 1e-6)
    scale = seen = max((excesses.sum() + PRIOR_WINDOWS * usual) / weight, 1e-6)
    for _ in range(20):  # the cut makes the tail look shorter than it is
        scale = seen + len(excesses) / weight * room / math.expm1(min(room / scale, 50))
    scale *= 1 + DOUBT * math.sqrt(len(excesses)) / weight
    return foot + scale * math.log((len(excesses) + 1) / rate)


def _before_gap(rising: NDArray[np.float64], n_quiet: int, usual: float, rate: float) -> float:
    """Going up from the quiet windows, the reach of the last one that the next does not leave far behind.

    In an exponential tail, the top gap over the mean of k excesses below it passes c at the rate
    (1 + c / k) ** -k. Many edits of all strengths leave no gap.
    """
    for n_real in range(n_quiet, len(rising) + 1):
        k = min(int(n_real * TAIL_SHARE), GAP_WINDOWS)
        top, weight = rising[n_real - 1 - k : n_real], k + PRIOR_WINDOWS
        reach = top[-1] + ((top - top[0]).sum() + PRIOR_WINDOWS * usual) * (rate ** (-1 / weight) - 1)
        if n_real == len(rising) or rising[n_real] > reach:
            break
    return float(reach)


def _usual_scale(null: NDArray[np.float64]) -> float:
    excesses = _tail(null)[1]
    return float(excesses.sum()) / max(len(excesses), 1)


def _tail(values: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
    """Where the highest of the values begin, and by how much each of those lies above that."""
    foot, *highest = sorted(values)[-1 - int(len(values) * TAIL_SHARE) :]
    return foot, np.array(highest) - foot
