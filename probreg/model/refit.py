"""Make a fit again on other rows of its own data, with the same encoding."""

import numpy as np

from probreg.engines.problem import Problem
from probreg.engines.run import Request
from probreg.fits import Fit, Mode
from probreg.fits.bayesian import BayesianFit
from probreg.model.maximum_likelihood import maximum_likelihood
from probreg.model.maximum_posterior import posterior_mode
from probreg.model.sampling import posterior
from probreg.priors.independent import Flat
from probreg.priors.penalties import Penalty
from probreg.support.errors import quietly


def refit(fit: Fit, rows: np.ndarray, draws: int, chains: int, seed: int) -> Fit:
    """`rows` are positions, and may repeat. A mode keeps its penalty; a posterior runs briefly."""
    design = fit.design.subset(rows)
    with quietly():
        if not isinstance(fit, BayesianFit):
            return maximum_likelihood(Problem(design, Flat(), None, fit.family), "auto")
        if isinstance(fit, Mode):
            prior = fit.prior.at(fit.lam) if isinstance(fit.prior, Penalty) else fit.prior
            return posterior_mode(Problem(design, prior, fit.sigma_prior, fit.family))
        request = Request(draws, chains, None, seed, until_converged=False)
        return posterior(Problem(design, fit.prior, fit.sigma_prior, fit.family), "auto", request)
