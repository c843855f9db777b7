"""Ridge and lasso estimates for a given lam."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probreg.engines.gaussian import lasso
from probreg.engines.gaussian.left_out_sigma import LeftOutSigma, calibrate
from probreg.priors.base import Slopes
from probreg.priors.scalar import Power


class Penalised(NamedTuple):
    """The mode, in the coded columns; sigma from its residuals, on `df` degrees of freedom.

    `sigma_reflects_lam` says that the mode could fit the rows almost exactly, and that it is
    mostly the penalty that leaves any residual.
    """

    theta: np.ndarray
    sigma: float
    df: float
    sigma_reflects_lam: bool


@dataclass(frozen=True, eq=False)
class AtLam:
    """Ridge, if the slopes are normal, or else the lasso."""

    slopes: Slopes
    lam: float

    @cached_property
    def mode(self) -> Penalised:
        """Minimise SSE + lam · penalty."""
        data, lam = self.slopes.coded, self.lam
        if self.slopes.is_normal:
            conditional = self.slopes.conditional
            theta = conditional.whitening(1.0, lam**-0.5).forward(np.zeros(data.p))
            rest = conditional.leftover(lam**-0.5)
            return Penalised(theta, (rest.sse / rest.df_squared) ** 0.5, rest.df_squared, False)
        theta = lasso.solve(data.X, data.y, lam)
        sse, used = max(data.sse(theta), data.rounding[-1] ** 2), int(np.count_nonzero(theta))
        if self.slopes.coding.mixes and used:
            theta, used = lasso.shortest(data.X, data.y, lam, theta)
        df = max(data.total_df - used, 1)
        # `conditional` costs an SVD, so it is asked last.
        left = data.total_df - used
        reflects = used > left and 2 * self.slopes.conditional.spare_df <= left
        return Penalised(theta, float(sse / df) ** 0.5, df, bool(reflects))

    @cached_property
    def left_out(self) -> LeftOutSigma:
        data, (theta, sigma, df, _) = self.slopes.coded, self.mode
        if 2 * data.p <= data.total_df:  # with rows to spare, the mode's residuals are enough
            is_ridge = self.slopes.is_normal
            penalty = self.lam * (theta @ theta if is_ridge else np.abs(theta).sum())
            exponent = data.total_df if is_ridge else 2 * data.total_df - df
            implied_df = df + penalty / sigma**2 if sigma else np.inf
            return LeftOutSigma(Power(float(max(0, exponent - implied_df))), False)
        # The lasso's search starts where its prior is as wide as the mode's slopes, or wider.
        start = max(sigma, (self.lam * np.abs(theta).mean() / 2) ** 0.5)
        return calibrate(self.slopes, self.lam, start)
