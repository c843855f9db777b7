"""Bayesian R² (Gelman, Goodrich, Gabry and Vehtari, 2019)."""

import numpy as np
import pandas as pd

from probreg.families import Gaussian
from probreg.fits import Fit, Posterior
from probreg.fits.base import INTERVAL, require_fit
from probreg.scoring.leverage import problem_of
from probreg.support import arguments
from probreg.support.errors import ProbregError, warn


def bayes_r2(fit: Fit, level: float = 0.95) -> pd.Series:
    """The fitted values' share of the modelled variance: `estimate`, `lower`, `upper`.

    Heavy-tailed noise may have no variance, so there each draw's residuals stand in for it. It is
    NaN, with a warning, where sigma reflects a given lam and not the noise.
    """
    if not isinstance(fit := require_fit(fit), Posterior):
        raise ProbregError("Bayesian R² needs a posterior. An MLE has `.r2`.")
    draws, data = fit.require_draws("R²"), fit.design.reduction
    first = int(data.intercept)
    tail = (1 - arguments.probability("level", level)) / 2
    if (problem := problem_of(fit)).sigma_reflects_lam:
        warn(f"Bayesian R² rests on sigma, so it is withheld. {problem.sigma_note()}")
        return pd.Series(np.nan, INTERVAL, name="r2")
    fitted = draws.beta[:, first:] @ data.X[:, fit.kept[first:] - first].T
    explained = (fitted**2).sum(axis=1)
    noise = (
        data.df * draws.sigma**2
        if isinstance(fit.family, Gaussian)
        else ((data.y - fitted) ** 2).sum(axis=1)
    )
    r2 = explained / (explained + noise)
    return pd.Series([r2.mean(), *np.quantile(r2, [tail, 1 - tail])], INTERVAL, name="r2")
