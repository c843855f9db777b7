"""Each row's pull on its own fitted value, for every kind of fit."""

from dataclasses import dataclass

import numpy as np

from probreg.design.design import Block
from probreg.design.rank import find_rank
from probreg.design.reduction import Reduction
from probreg.diagnostics.memo import once_per_fit
from probreg.families import Gaussian
from probreg.fits import Fit, Mode, Posterior
from probreg.fits.bayesian import BayesianFit
from probreg.fits.uncertainty import times
from probreg.priors.conditional import Conditional
from probreg.priors.mixture import standardised
from probreg.priors.penalties import Lasso, Ridge

ALONE = 1 - 1e-8  # the leverage of a row that has a coefficient to itself


@dataclass(frozen=True, eq=False)
class Hat:
    """The hat matrix is Q Qᵀ, with Q = √weights · X[:, columns] @ root."""

    columns: np.ndarray
    root: np.ndarray

    def Q(self, block: Block) -> np.ndarray:
        X = block.X if len(self.columns) == block.X.shape[1] else block.X[:, self.columns]
        Q = times(X, self.root)
        Q *= np.sqrt(block.weights)[:, None]
        return Q


def leverage_of(Q: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", Q, Q).clip(max=1)


def least_squares_hat(fit: Fit) -> Hat:
    return Hat(fit.design.rank.kept_coefficients, fit.design.rank.inverse_with_intercept)


@once_per_fit
def hat_of(fit: Fit) -> Hat:
    if not isinstance(fit, BayesianFit) or not fit.prior.shrinks:
        return least_squares_hat(fit)
    data, gaussian = fit.design.reduction, isinstance(fit.family, Gaussian)
    if isinstance(fit.prior, Ridge) and gaussian and fit.lam:
        return Hat(fit.kept, _ridge_root(data, fit.lam, fit.prior.standardizes))
    if isinstance(fit, Mode) and isinstance(fit.prior, Lasso):
        active = np.flatnonzero(fit.beta[int(data.intercept) :])
        rank = find_rank(data.select(active))
        columns = np.append(0, active + 1) if data.intercept else active
        return Hat(columns[rank.kept_coefficients], rank.inverse_with_intercept)
    if isinstance(fit, Posterior) and (gaussian or 2 * len(fit.kept) > fit.nobs):
        # A fitted value's posterior variance, over the noise's, is its derivative in the outcome.
        return Hat(fit.kept, fit.root / np.sqrt(np.mean(fit.plausible.sigma**2)))
    return least_squares_hat(fit)


def _ridge_root(data: Reduction, lam: float, standardize: bool) -> np.ndarray:
    scaled, units = standardised(data, standardize)
    svd = Conditional.of(scaled, np.zeros(data.p), np.ones(data.p))
    root = svd.V * ((svd.d > 0) / np.sqrt(svd.d**2 + lam)) / units[:, None]
    return data.root_with_intercept(root)


def effective_parameters(fit: Fit) -> float:
    """The trace of the hat matrix, from the reduction alone."""
    hat = hat_of(fit)
    R = fit.design.reduction.with_intercept_column().X
    return float(np.sum((R[:, hat.columns] @ hat.root) ** 2))
