"""Ridge and lasso estimates for a given lam."""

from typing import NamedTuple

import numpy as np

from probreg.engines.gaussian import lasso
from probreg.priors.penalties import PenalisedSlopes, RidgeSlopes


class Penalised(NamedTuple):
    """The mode, in the coded columns; sigma from its residuals, on `df` degrees of freedom.

    `sigma_reflects_lam` says that the mode could fit the rows almost exactly, and that it is
    mostly the penalty that leaves any residual.
    """

    theta: np.ndarray
    sigma: float
    df: float
    sigma_reflects_lam: bool


def solve(slopes: PenalisedSlopes, lam: float) -> Penalised:
    """Minimise SSE + lam · penalty."""
    data, conditional = slopes.coded, slopes.conditional
    if isinstance(slopes, RidgeSlopes):
        theta = conditional.whitening(1.0, lam**-0.5).forward(np.zeros(data.p))
        left = conditional.leftover(lam**-0.5)
        return Penalised(theta, (left.sse / left.df_squared) ** 0.5, left.df_squared, False)
    theta = lasso.solve(data.X, data.y, lam)
    sse, used = max(data.sse(theta), conditional.sse), int(np.count_nonzero(theta))
    if slopes.coding.mixes and used:
        theta, used = lasso.shortest(data.X, data.y, lam, theta)
    df = max(data.df - used, 1)
    reflects = 2 * used > data.df and 2 * conditional.spare_df <= data.df - used
    return Penalised(theta, (sse / df) ** 0.5, df, bool(reflects))
