"""How far a prior pins down the slopes that the data can't tell apart."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from probreg.fits import Fit, Posterior
from probreg.fits.bayesian import BayesianFit
from probreg.fits.leverage import hat_of
from probreg.fits.pooling import pooling_of


@dataclass(frozen=True, eq=False)
class Steadying:
    """The slopes' covariance under the prior is `root` @ `root`ᵀ, in units of the noise's variance.

    `useless` is the VIF at which a slope's effect is as uncertain as the outcome is variable.
    """

    R: np.ndarray
    root: np.ndarray
    useless: float

    def among(self, slopes: np.ndarray) -> "Steadying":
        """With the other slopes held fixed."""
        others = np.delete(self.root, slopes, axis=0)
        if not len(others):
            return self
        others = others / np.linalg.norm(others, axis=1, keepdims=True).clip(1e-300)
        return replace(self, root=self.root - self.root @ np.linalg.pinv(others) @ others)

    def steadies(self, slopes: np.ndarray, vif: float, limit: float) -> bool:
        """Whether the prior brings their VIF within the limit, or halves it to a useful size."""
        left = np.sum((np.linalg.qr(self.R[:, slopes], mode="r") @ self.root[slopes]) ** 2)
        return bool(left / len(slopes) <= max(limit, min(vif / 2, self.useless)))


def steadying_of(fit: Fit) -> Steadying | None:
    """None if the prior doesn't shrink, or if nothing shows how much it does."""
    if not isinstance(fit, BayesianFit) or not fit.prior.shrinks:
        return None
    data, noise, root = fit.design.fixed.reduction, fit.sigma, None
    count = len(fit.fixed)
    if isinstance(fit, Posterior):
        if not fit.family.is_additive:
            # The direction that the prior narrows least shows the likelihood's own scale.
            noise = float(np.linalg.norm(data.with_intercept_column().X @ fit.root[:count], 2))
        root = fit.root[:count] / noise
        if fit.design.formula.is_mixed and not len(fit.design.fixed.rank.aliased):
            root, noise = _without_effects(fit, fit.root[:count]), pooling_of(fit).sigma
    elif fit.family.reduces and fit.lam:
        root = hat_of(fit).root
    elif fit.family.reduces or fit.design.source is not None:
        noise = fit.problem.noise or noise
        root = _curvature_root(fit, noise)
    if root is None:
        return None
    # A learned scale is as wide as the data say that slopes are, so it is never just vague.
    signal = np.sum((data.X @ fit.beta[:count][-data.p :]) ** 2) / noise**2
    useless = np.inf if "tau" in fit.prior.parameters else data.weight + signal
    return Steadying(data.X, root[-data.p :], float(useless))


def _without_effects(fit: Fit, root: np.ndarray) -> np.ndarray:
    """Take out the width that groups and smooths add, which a VIF doesn't have either."""
    joint, count = pooling_of(fit).joint, len(root)
    flat = sparse.csr_array(joint.normal.root[-count:, -count:]).toarray()
    axes, lengths, _ = np.linalg.svd(flat)
    basis = joint.marginal.sums.frame.basis[:count, :count]
    return basis @ (axes / lengths) @ axes.T @ np.linalg.solve(basis, root)


def _curvature_root(fit: BayesianFit, noise: float) -> np.ndarray | None:
    """For a mode, from normal priors like its own."""
    slopes = fit.problem.bound.slopes
    if slopes.variances != "fixed":
        return None
    scale = np.nan_to_num(slopes.stand_in()[1], nan=np.inf, posinf=np.inf) / noise
    stacked = np.vstack([slopes.coded.X, np.diag(1 / scale)])
    lengths = np.linalg.norm(stacked, axis=0).clip(1e-300)
    _, d, Vt = np.linalg.svd(stacked / lengths, full_matrices=False)
    root = slopes.coding.to_slopes(Vt / d.clip(1e-12)[:, None] / lengths).T
    return root * (slopes.coded.weight / fit.design.reduction.weight) ** 0.5
