"""Bayesian R² (Gelman, Goodrich, Gabry and Vehtari, 2019)."""

import numpy as np
import pandas as pd

from probreg.fits import Fit, Posterior
from probreg.fits.base import INTERVAL, require_fit
from probreg.fits.uncertainty import Inputs
from probreg.support import arguments, limits
from probreg.support.errors import ProbregError, warn


def bayes_r2(fit: Fit, level: float = 0.95) -> pd.Series:
    """The fitted values' share of the modelled variance: `estimate`, `lower`, `upper`.

    Under any but Gaussian noise, each draw's residuals stand in for its variance. It is NaN,
    with a warning, where sigma reflects a given lam and not the noise.
    """
    if not isinstance(fit := require_fit(fit), Posterior):
        raise ProbregError("Bayesian R² needs a posterior. An MLE has `.r2`.")
    draws, data = fit.require_draws("R²"), fit.design.reduction
    first = int(data.intercept)
    tail = (1 - arguments.probability("level", level)) / 2
    if fit.family.reduces and fit.problem.sigma_reflects_lam:
        warn(f"Bayesian R² rests on sigma, so it is withheld. {fit.prior.sigma_note}")
        return pd.Series(np.nan, INTERVAL, name="r2")
    if fit.family.is_additive:
        fitted = draws.beta[:, first:] @ data.X[:, fit.kept[first:] - first].T
        explained, noise = (fitted**2).sum(axis=1), ((data.y - fitted) ** 2).sum(axis=1)
        noise = data.total_df * draws.parameters["sigma"] ** 2 if fit.family.reduces else noise
    else:
        block = fit.design.dense("Bayesian R²")
        draws = draws.thinned(max(limits.IDATA_CELLS // fit.nobs, 100))
        means = draws.outcomes.mean(*draws.at(Inputs.of(block, fit.kept)))
        explained, noise = means.var(axis=0), (block.y[:, None] - means).var(axis=0)
    r2 = explained / (explained + noise)
    return pd.Series([r2.mean(), *np.quantile(r2, [tail, 1 - tail])], INTERVAL, name="r2")
