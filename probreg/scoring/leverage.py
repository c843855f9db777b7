"""Each row's pull on its own fitted value, for every kind of fit."""

from dataclasses import dataclass, replace

import numpy as np

from probreg.design.design import Block
from probreg.engines.gaussian.penalised import solve
from probreg.engines.problem import Problem
from probreg.families import Gaussian
from probreg.fits import Fit, Mode, Posterior
from probreg.fits.bayesian import BayesianFit
from probreg.fits.uncertainty import times
from probreg.linalg.rank import find_rank
from probreg.priors.penalties import Ridge
from probreg.scoring.memo import once_per_fit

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
    if gaussian and fit.lam and (isinstance(fit.prior, Ridge) or isinstance(fit, Mode)):
        return Hat(fit.kept, data.root_with_intercept(_penalised_root(fit, fit.lam)))
    if isinstance(fit, Posterior) and (gaussian or 2 * len(fit.kept) > fit.nobs):
        # A fitted value's posterior variance, over the noise's, is its derivative in the outcome.
        return Hat(fit.kept, fit.root / np.sqrt(np.mean(fit.plausible.sigma**2)))
    return least_squares_hat(fit)


def _penalised_root(fit: BayesianFit, lam: float) -> np.ndarray:
    """Ridge damps each direction; the lasso's mode is least squares in its nonzero columns."""
    slopes = problem_of(fit).penalised_slopes
    if isinstance(fit.prior, Ridge):
        svd = slopes.conditional
        root = svd.V * ((svd.d > 0) / np.sqrt(svd.d**2 + lam))
    else:
        active = np.flatnonzero(solve(slopes, lam).theta)
        rank = find_rank(slopes.coded.select(active))
        root = np.zeros((slopes.coded.p, len(rank.kept)))
        root[active[rank.kept]] = rank.inverse
    return slopes.coding.to_slopes(root.T).T


@once_per_fit
def problem_of(fit: BayesianFit) -> Problem:
    """The fit's prior, bound to its data again. It holds no rows."""
    return Problem(replace(fit.design, source=None), fit.prior, fit.sigma_prior, fit.family)


def effective_parameters(fit: Fit) -> float:
    """The trace of the hat matrix, from the reduction alone."""
    hat = hat_of(fit)
    R = fit.design.reduction.with_intercept_column().X
    return float(np.sum((R[:, hat.columns] @ hat.root) ** 2))
