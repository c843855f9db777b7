"""Bayesian R² (Gelman, Goodrich, Gabry and Vehtari, 2019)."""

from dataclasses import replace

import numpy as np
import pandas as pd

from probreg.fits import Fit, Posterior
from probreg.fits.base import INTERVAL, require_fit
from probreg.fits.group_draws import GroupDraws, OnDemand
from probreg.fits.uncertainty import Draws, Inputs
from probreg.support import arguments, limits
from probreg.support.errors import ProbregError, warn

_LEAST_DRAWS, _DRAWN_CELLS = 50, 8_000_000


def bayes_r2(fit: Fit, level: float = 0.95) -> pd.Series:
    """The fitted values' share of the modelled variance: `estimate`, `lower`, `upper`.

    Under any but even Gaussian noise, each draw's residuals stand in for its variance, unless a
    family with a link implies a larger one. It is NaN, with a warning, where sigma reflects a
    given lam and not the noise.

    The fitted values include each group's own effects, so it is the share explained within the
    known groups. For new groups, use ``loo(fit, by=...).r2``.
    """
    if not isinstance(fit := require_fit(fit), Posterior):
        raise ProbregError("Bayesian R² needs a posterior. An MLE has `.r2`.")
    fit.family.require_outcomes("R²")
    draws, data = fit.require_draws("R²"), fit.design.reduction
    first = int(data.intercept)
    tail = (1 - arguments.probability("level", level)) / 2
    if fit.family.reduces and fit.problem.sigma_reflects_lam:
        warn(f"Bayesian R² rests on sigma, so it is withheld. {fit.prior.sigma_note}")
        return pd.Series(np.nan, INTERVAL, name="r2")
    if fit.family.is_additive and not fit.design.formula.models_noise:
        size = sum(each.size for each in fit.design.groups)
        if size * len(draws) > limits.IDATA_CELLS:  # so the effects must be drawn afresh
            draws = draws.thinned(max(_DRAWN_CELLS // size, _LEAST_DRAWS))
        fitted = draws.beta[:, first:] @ data.X[:, fit.kept[first:] - first].T
        explained, noise = (fitted**2).sum(axis=1), ((data.y - fitted) ** 2).sum(axis=1)
        if draws.effects:
            explained, noise = _added_by_groups(fit, draws.beta, draws.effects) + np.array(
                [explained, noise]
            )
        noise = data.total_df * draws.parameters["sigma"] ** 2 if fit.family.reduces else noise
    else:
        explained, noise = _by_rows(fit, draws.thinned(max(limits.IDATA_CELLS // fit.nobs, 100)))
    r2 = explained / (explained + noise)
    return pd.Series([r2.mean(), *np.quantile(r2, [tail, 1 - tail])], INTERVAL, name="r2")


def _by_rows(fit: Posterior, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    """Each draw's variance of the rows' means, and of the noise."""
    block = fit.design.dense("Bayesian R²")._replace(earlier=None)
    rows = Inputs.of(block, fit.kept)
    shares = fit.design.encoder.weights(fit.design.rows) / fit.design.reduction.weight
    centre = shares @ block.y  # taken out, so that the squares lose no digits
    (sums, squares), implied = np.zeros((2, 2, len(draws))), np.zeros(len(draws))
    for at in draws.blocks(len(shares)):
        means = draws.outcomes.mean(*draws.at(rows.take(at)))
        for which, each in enumerate((means - centre, block.y[at, None] - means)):
            sums[which] += shares[at] @ each
            squares[which] += shares[at] @ each**2
        if fit.family.is_linked:
            # Means far beyond the outcomes have residuals as large, which would make R² a half.
            variances = draws.outcomes.variance(means)  # type: ignore[attr-defined]
            implied += (shares[at] / block.weights[at]) @ variances
    explained, noise = (squares - sums**2).clip(0)
    return explained, np.maximum(noise, implied)


def _added_by_groups(fit: Posterior, beta: np.ndarray, effects: GroupDraws) -> np.ndarray:
    """To each draw's centred sums of squares of the fitted values, and of the residuals."""
    sums, data, which = fit.design.group_sums, fit.design.reduction, effects.which
    origin, basis = sums.frame

    def in_use(each: np.ndarray | OnDemand) -> np.ndarray:
        if isinstance(each, np.ndarray):
            return each[..., which]
        if each.is_small:
            return each.all[..., which]
        few = {
            "roots": each.roots[which],
            "sigma": each.sigma[which],
            "dense": each.dense[:, which],
        }
        return replace(each, **few).all

    b = np.vstack([in_use(each).reshape(-1, len(which)) for each in effects.known])
    bW, squares = b.T @ sums.ZW, np.einsum("is,is->s", b, sums.ZZ @ b)
    bX = np.linalg.solve(basis.T, bW[:, :-1].T).T
    with_fitted, with_outcome = (bX[:, fit.kept] * beta).sum(axis=1), bW[:, -1] + bX @ origin
    if data.intercept:
        squares -= bX[:, 0] ** 2 / data.weight
        with_fitted -= bX[:, 0] * (beta @ np.append(1, data.mean[:-1])[fit.kept])
        with_outcome -= bX[:, 0] * data.mean[-1]
    return squares + 2 * np.array([with_fitted, with_fitted - with_outcome])
