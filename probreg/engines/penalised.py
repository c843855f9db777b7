"""Ridge and lasso estimates for a given lam, and the prior for sigma that goes with them."""

from typing import NamedTuple

import numpy as np

from probreg.design.reduction import Reduction
from probreg.engines import lasso
from probreg.priors.mixture import standardised
from probreg.priors.penalties import PenalisedSlopes, Penalty, RidgeSlopes
from probreg.priors.sigma import Power

# On wide data a small lam would otherwise leave sigma's posterior without a variance.
_LEAST_SIGMA_DF = 5.0


class Penalised(NamedTuple):
    """The mode, an estimate of sigma from its residuals, sigma's default prior, and the minimum."""

    slopes: np.ndarray
    sigma: float
    sigma_prior: Power
    objective: float


def solve(data: Reduction, penalty: Penalty, slopes: PenalisedSlopes, lam: float) -> Penalised:
    """Minimise SSE + lam · penalty.

    The prior ties the slopes to sigma, so under 1 / sigma the penalty would count as evidence
    that sigma is small. The power k centres sigma's posterior on the residuals' estimate instead.
    """
    if isinstance(slopes, RidgeSlopes):
        return _ridge(data, slopes, lam)
    scaled, _ = standardised(data, penalty.standardizes)
    theta = lasso.solve(scaled.X, scaled.y, lam)
    sse = max(scaled.sse(theta), slopes.conditional.sse)
    active = int(np.count_nonzero(theta))
    objective = sse + lam * np.abs(theta).sum()
    variance = sse / max(data.df - active, 1)
    k = max(0.0, data.df + active - float(objective / variance))
    return Penalised(theta / slopes.units, variance**0.5, Power(k), float(objective))


def _ridge(data: Reduction, slopes: RidgeSlopes, lam: float) -> Penalised:
    conditional, tau = slopes.conditional, lam**-0.5
    theta = conditional.whitening(1.0, tau).forward(np.zeros(data.p))
    reached = conditional.d > 0
    left = 1 / (1 + (tau * conditional.d[reached]) ** 2)  # the share of each direction not fitted
    c, spare_df = conditional.c[:, 0], max(data.df - int(reached.sum()), 0)
    unfitted = conditional.sse + np.sum(c[~reached] ** 2) if spare_df else 0.0
    objective = float(unfitted + left @ c[reached] ** 2)
    variance = float((unfitted + left**2 @ c[reached] ** 2) / (spare_df + left @ left))
    sigma_df, extra_sse = min(data.df, objective / variance), 0.0
    if not spare_df and sigma_df < _LEAST_SIGMA_DF:
        sigma_df = _LEAST_SIGMA_DF
        extra_sse = max(sigma_df * variance - objective, 0.0)
    return Penalised(
        theta / slopes.units, variance**0.5, Power(data.df - sigma_df, extra_sse), objective
    )
