"""Constants and formulas that the references and the kernels must share to agree."""

import math

# Scores are raised to this, so that no row or column is empty and every logarithm is finite.
SCORE_FLOOR = 1e-12
# A column with less attended mass than this cannot be scaled to its target, and is left alone.
MASS_FLOOR = 1e-35
# On an infeasible target the column scales grow for ever. Past this size class 0 no longer shows in a
# row's sum, so they can be shrunk together without changing the iterate.
SCALE_CAP = 2.0**63
# Rounding must not make a target on the boundary count as infeasible.
FEASIBLE_SLACK = 1 + 1e-6

# The dual has no minimum where a class is to get no mass at all, so every class keeps this share.
SHARE_FLOOR = 1e-8
# Newton's first step changes no score by more than 2 to this power.
FIRST_RADIUS = 20.0
# Added to the Hessian's diagonal, relative to it and to the masses: the Hessian itself is singular.
RIDGE = 2e-6
MASS_RIDGE = 1e-9
# The objective's rounding error, relative to its terms. A step that seems worse by less is accepted.
OBJECTIVE_NOISE = 1e-6

# A wavelet is zero where its squared distance in σ exceeds this; it would be under 1e-9 of its peak.
WAVELET_REACH = 50.0
# Divisors that are zero for empty spans or padding are raised to this.
TINY = 1e-12


def series_ratio(beta: float) -> float:
    """The r in (1 - β) / (1 - βx) = (1 - r) / (1 + r) * (1 + 2 Σ r^k T_k(x)), with Chebyshev's T_k."""
    return beta / (1 + math.sqrt(1 - beta * beta))


def series_terms(ratio: float) -> int:
    """How many terms after the first bring that series' remainder under float32's resolution."""
    return math.ceil(math.log(1e-7) / math.log(ratio)) if ratio > 0 else 0
