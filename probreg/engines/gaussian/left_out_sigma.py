"""The default prior for sigma under a given lam, which makes left-out errors as large as predicted.

The slopes' prior is tied to sigma, so sigma sets both the noise and the spread of the slopes. A
left-out row has the error e / (1 − h) and the predictive variance sigma² / (1 − h). The two agree,
over all rows, where sigma² = SSE / (rows − Σh).
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from probreg.linalg.conditional import Conditional, Leftover
from probreg.linalg.reduction import Reduction
from probreg.priors.base import Slopes
from probreg.priors.scalar import Power

_LEAST_DF = 3.0  # for sigma to have a variance, when the columns can fit every row
_MOST_DF = 1e6  # per row, past which sigma's density would be lost to rounding
_MOST_DEPENDENCE = 0.25
_TOLERANCE, _MOST_STEPS, _DAMPING = 2e-3, 100, 0.7


class LeftOutSigma(NamedTuple):
    prior: Power
    reflects_lam: bool


class _Honest(NamedTuple):
    """The calibrated sigma², and the residuals that it rests on."""

    variance: float
    left: Leftover


def calibrate(slopes: Slopes, lam: float, start: float) -> LeftOutSigma:
    """The prior that centres sigma's posterior on that value."""
    data = slopes.coded
    if slopes.is_normal:
        variance, left = _honest(data, slopes.conditional, lam**-0.5)
        exponent, objective = float(data.total_df), slopes.conditional.leftover(lam**-0.5).objective
    else:
        (variance, left), exponent, objective = _lasso_posterior(data, lam, start)
    # Near that value, the likelihood of sigma is sigma^-exponent · exp(-objective / 2 sigma²).
    implied_df = min(objective / variance, _MOST_DF * data.total_df)
    df = max(implied_df, left.df**2 / left.df_squared, 0 if left.spare_df else _LEAST_DF)
    extra_sse = (df - implied_df) * variance if df > implied_df * (1 + 1e-6) else 0.0
    return LeftOutSigma(Power(exponent - df, extra_sse), _dependence(left) > _MOST_DEPENDENCE)


def _honest(data: Reduction, normal: Conditional, tau: float) -> _Honest:
    """The left-out mean squared error, over the predictive variance at sigma = 1."""
    rank, found = data.total_df - normal.spare_df, []
    if normal.spare_df:
        left = normal.leftover(tau)
        found.append(_Honest(left.sse / left.df, left))
    # In a wide table, spare rows repeat others. They are easier to predict than a new row is.
    if not found or (data.p > rank > 0 and (data.p >= data.total_df or 2 * rank > data.total_df)):
        left = normal.leftover(tau, with_spare=False)
        # With about as many columns as rows, leaving one out frees a direction that is fixed for
        # a new row. A new row's variance is then smaller: about this, or less.
        shares = normal.variance_shares(tau) * (tau * normal.scale) ** 2
        predictive = min(rank / left.df, 1 + data.length[:-1] ** 2 @ shares / data.total_df)
        found.append(_Honest(float(left.sse * rank / left.df**2 / predictive), left))
    return max(found)


def _dependence(left: Leftover) -> float:
    """Roughly d log sigma² / d log lam: 0 for least squares, and 1 for interpolation."""
    return 1 - left.df_squared / left.df


def _lasso_posterior(data: Reduction, lam: float, sigma: float) -> tuple[_Honest, float, float]:
    """The calibration, and the exponent and objective of sigma's likelihood there.

    Expectation propagation (Seeger, 2008) stands a normal in for each Laplace prior. Its precision
    and shift are kept in units of the Laplace's scale.
    """
    precision, shift = np.full(data.p, 0.5), np.zeros(data.p)
    previous = np.zeros(2)
    for _ in range(_MOST_STEPS):
        scale, sd = 2 * sigma**2 / lam, precision**-0.5
        normal = Conditional.of(data, scale * shift / precision, scale * sd)
        left = normal.leftover(1 / sigma)
        honest = _honest(data, normal, 1 / sigma)
        moved = normal.whitening(sigma, 1.0).mean @ normal.V.T  # from the stand-in's mean, in sds
        objective = left.sse + 2 * sigma**2 * max((shift * sd + moved) @ moved, 0)
        gap, current = 0.5 * np.log(honest.variance / sigma**2), np.log([honest.left.df, objective])
        if max(abs(gap), *np.abs(current - previous)) < _TOLERANCE:
            break
        previous = current
        # What the data and the other slopes say of each slope: its posterior over its stand-in.
        other = (precision * (1 / normal.variance_shares(1 / sigma) - 1)).clip(1e-5, 1e8)
        mean = shift / precision + sd * moved
        matched = _matching_normal(other, mean * (precision + other) - shift)
        precision += _DAMPING * (matched[0] - precision)
        shift += _DAMPING * (matched[1] - shift)
        sigma *= np.exp(gap / (1 + _dependence(honest.left)))
    return honest, 2 * data.total_df - left.df, float(objective)


def _matching_normal(precision: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The normal that, times this one, has the moments of this one times a standard Laplace."""
    root = np.sqrt(precision)
    edge = np.array([1 - shift, 1 + shift]) / root  # of the positive and the negative side
    mills = special.erfcx(edge.clip(-25) / 2**0.5) * (np.pi / 2) ** 0.5
    share, size = mills / mills.sum(axis=0), 1 / mills - edge
    mean = (share[0] * size[0] - share[1] * size[1]) / root
    within = (share * (1 - size / mills).clip(1e-12)).sum(axis=0)
    variance = (within + share.prod(axis=0) * size.sum(axis=0) ** 2) / precision
    matched = (1 / variance - precision).clip(1e-6 * precision.clip(max=1))
    return matched, mean * (precision + matched) - shift
