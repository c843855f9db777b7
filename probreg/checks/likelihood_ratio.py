"""Confirm an added term's score test under a link, where one surprising row can decide it."""

import numpy as np
from scipy import special

from probreg.checks.residuals import Residuals
from probreg.fits.working import is_yes_or_no

_STEPS = np.geomspace(0.02, 4, 40)


def ratio_along(residuals: Residuals, change: np.ndarray, explained: float) -> float:
    """Twice the log likelihood gained by the best multiple of a Newton step.

    `change` is the step in the weighted linear predictor, and `explained` its score statistic.
    What that has beyond the squares of `change` is the penalty of groups and smooths.
    """
    linear, score, weights, *_ = residuals.working
    block, outcomes = residuals.block, residuals.fit.point.outcomes
    step = change / np.sqrt(weights)
    moved = linear[:, None] + np.outer(step, np.append(0, _STEPS))
    logs = block.weights @ outcomes.kernel(block.y[:, None], moved)  # type: ignore[attr-defined]
    penalty = max(explained - change @ change, 0)
    gains = logs[1:] - logs[0] + _STEPS * (explained - score @ step) - _STEPS**2 / 2 * penalty
    return float(2 * np.nanmax(gains, initial=0))


def confirmed(
    residuals: Residuals,
    change: np.ndarray,
    explained: float,
    quasi: tuple[float, float],
    columns: int,
    confirm_below: float,
) -> tuple[float, float]:
    """The share and p-value, from `quasi`'s, which take the dispersion from the residuals."""
    share, p = quasi
    if is_known := is_yes_or_no(residuals.fit):
        share, p = min(explained / len(change), 0.999), special.chdtrc(columns, explained)
    if p < confirm_below:
        dispersion = 1 if is_known else explained / (share * len(change))
        p = max(p, special.chdtrc(columns, ratio_along(residuals, change, explained) / dispersion))
    return share, float(p)
