"""Each row's pull on its own fitted value, for a fit without groups or smooths: see `pooling`."""

from dataclasses import dataclass

import numpy as np

from probreg.design.block import Block
from probreg.engines.gaussian.penalised import AtLam
from probreg.fits import Fit, Mode, Posterior
from probreg.fits.base import once_per_fit
from probreg.fits.bayesian import BayesianFit
from probreg.fits.uncertainty import times
from probreg.fits.working import working_block
from probreg.linalg.rank import find_rank

ALONE = 1 - 1e-8  # the leverage of a row that has a coefficient to itself


@dataclass(frozen=True, eq=False)
class Hat:
    """The hat matrix is Q Qᵀ, with Q = √weights · X[:, columns] @ root."""

    columns: np.ndarray
    root: np.ndarray

    def Q(self, block: Block) -> np.ndarray:
        block = block.innovations()
        X = block.X if len(self.columns) == block.X.shape[1] else block.X[:, self.columns]
        Q = times(X, self.root)
        Q *= np.sqrt(block.weights)[:, None]
        return Q


def leverage_of(Q: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", Q, Q).clip(max=1)


def least_squares_hat(fit: Fit) -> Hat:
    """Of the unpenalised columns."""
    rank = fit.design.fixed.rank
    kept, root = rank.kept_coefficients, rank.inverse_with_intercept
    if fit.design.shape is not None:  # the sums are of those same columns, under that shape
        root = np.linalg.solve(
            np.linalg.cholesky(fit.design.group_sums.WW[np.ix_(kept, kept)]), root.T
        ).T
    return Hat(kept, root)


def _information(fit: Fit, hat: Hat, observed: bool = False) -> np.ndarray:
    """QᵀQ over all the rows, with the working weights."""
    sent = fit.portable()

    def gram(block: Block) -> np.ndarray:
        return (Q := hat.Q(working_block(sent, block, observed))).T @ Q

    return fit.design.reduce_blocks(gram, np.add)


def working_hat(fit: Fit, observed: bool = False) -> Hat:
    """Of the unpenalised columns under a link, for blocks that have the working weights."""
    hat = least_squares_hat(fit)
    values, axes = np.linalg.eigh(_information(fit, hat, observed))
    return Hat(hat.columns, hat.root @ axes / np.sqrt(values.clip(1e-14 * values.max(initial=0))))


@once_per_fit
def hat_of(fit: Fit) -> Hat:
    if fit.family.is_linked:
        is_wide = isinstance(fit, Posterior) and fit.prior.shrinks and 2 * len(fit.kept) > fit.nobs
        return Hat(fit.kept, fit.root) if is_wide else working_hat(fit)  # type: ignore[attr-defined]
    if not isinstance(fit, BayesianFit) or not fit.prior.shrinks:
        return least_squares_hat(fit)
    data, reduces = fit.design.reduction, fit.family.reduces
    is_even = not fit.design.formula.models_noise
    if reduces and is_even and fit.lam and (isinstance(fit, Mode) or not fit.prior.has_corner):
        return Hat(fit.kept, data.root_with_intercept(_penalised_root(fit, fit.lam)))
    is_wide = fit.family.is_additive and 2 * len(fit.kept) > fit.nobs
    if isinstance(fit, Posterior) and (reduces or is_wide):
        # A fitted value's posterior variance, over the noise's, is its derivative in the outcome.
        return Hat(fit.kept, fit.root / np.sqrt(np.mean(fit.plausible.parameters["sigma"] ** 2)))
    return least_squares_hat(fit)


def _penalised_root(fit: BayesianFit, lam: float) -> np.ndarray:
    """Ridge damps each direction; the lasso's mode is least squares in its nonzero columns."""
    slopes = fit.problem.bound.slopes
    if slopes.is_normal:
        svd = slopes.conditional
        root = svd.V * ((svd.d > 0) / np.sqrt(svd.d**2 + lam))
    else:
        active = np.flatnonzero(AtLam(slopes, lam).mode.theta)
        rank = find_rank(slopes.coded.select(active))
        root = np.zeros((slopes.coded.p, len(rank.kept)))
        root[active[rank.kept]] = rank.inverse
    return slopes.coding.to_slopes(root.T).T


@once_per_fit
def effective_parameters(fit: Fit) -> float:
    """The trace of the hat matrix, from the reduction alone unless there is a link."""
    if not (fit.family.is_linked or (isinstance(fit, BayesianFit) and fit.prior.shrinks)):
        return float(len(fit.design.fixed.rank.kept_coefficients))  # a projection's is its rank
    hat = hat_of(fit)
    if fit.family.is_linked:
        return float(np.trace(_information(fit, hat)))
    if fit.design.shape is not None:
        sums = fit.design.group_sums
        root = np.linalg.solve(
            sums.frame.basis, np.eye(len(sums.WW) - 1)[:, hat.columns] @ hat.root
        )
        return float(np.sum(root * (sums.WW[:-1, :-1] @ root)))
    R = fit.design.reduction.with_intercept_column().X
    return float(np.sum((R[:, hat.columns] @ hat.root) ** 2))
