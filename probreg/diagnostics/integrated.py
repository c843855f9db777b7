"""Left-out predictions with the coefficients integrated out, given each draw of the scales.

One row can move many coefficients far, which importance weights on them can't follow. It barely
moves the few scales, and given those its left-out prediction is a normal in closed form.
"""

from dataclasses import dataclass

import numpy as np

from probreg.design.design import Block
from probreg.diagnostics.leverage import problem_of
from probreg.families import Gaussian
from probreg.fits import Posterior
from probreg.fits.uncertainty import Draws
from probreg.priors.base import JointPrior
from probreg.priors.custom import Custom
from probreg.priors.independent import Independent
from probreg.priors.penalties import RidgeSlopes


@dataclass(frozen=True, eq=False)
class GivenScales(Draws):
    """Draws of sigma, and of `gamma`, the scale of normal priors on the slopes."""

    prior: JointPrior
    gamma: np.ndarray

    @classmethod
    def of(cls, fit: Posterior) -> "GivenScales | None":
        """None unless the slopes are normal given the scales."""
        if fit.method != "exact" or isinstance(fit.prior, Custom):
            return None
        draws, prior = fit.plausible, problem_of(fit).bound
        gamma = np.ones_like(draws.sigma)
        if isinstance(prior.slopes, RidgeSlopes):
            tau = prior.slopes.tau_given(None) if prior.slopes.lam else fit.run.draws["tau"].ravel()
            gamma = draws.sigma * tau
        return cls(draws.beta, draws.sigma, None, Gaussian(), prior, gamma)

    def evaluate(self, block: Block, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's left-out error, the same standardised, and its log density."""
        slopes, level, X = self.prior.slopes, self.prior.level, block.X[:, kept]
        assert isinstance(slopes, Independent | RidgeSlopes)
        X = X if level is None else X[:, 1:] - level.predictor_means
        mean, variance = slopes.conditional.predict(slopes.in_theta(X), self.sigma, self.gamma)
        if level is not None:
            height, sd = level.given(self.sigma)
            mean, variance = mean + height, variance + sd**2
        noise = self.sigma**2 / block.weights[:, None]
        left = 1 - variance / noise
        left = np.where(left > 1e-12, left, np.nan)
        errors, sd = ((block.y - block.offset)[:, None] - mean) / left, np.sqrt(noise / left)
        return errors, errors / sd, self.family.log_density(errors / sd) - np.log(sd)
