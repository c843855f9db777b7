"""The posterior mode, where there is a meaningful one and a reliable way to find it."""

import numpy as np

from probreg.engines import joint_mode
from probreg.engines.run import Request
from probreg.errors import ProbregError
from probreg.families import Laplace, given_df
from probreg.fits import Mode
from probreg.lazy import dist
from probreg.model.likelihood import maximum_likelihood
from probreg.model.problem import Problem
from probreg.model.sampling import draw
from probreg.priors.horseshoe import Horseshoe
from probreg.priors.independent import Flat, Independent
from probreg.priors.penalties import Penalty


def learned_lam(problem: Problem) -> float:
    """The posterior median of the penalty. A fixed seed makes it repeatable."""
    run = draw(problem, "auto", Request(draws=1000, chains=4, warmup=None, seed=0))
    return float(np.median(run.draws["lam"]))


def posterior_mode(problem: Problem) -> Mode:
    prior, lam, df = problem.prior, None, given_df(problem.family)
    if isinstance(prior, Flat) and not problem.is_gaussian:
        mle = maximum_likelihood(problem, "auto")
        method, beta, sigma, df = mle.method, mle.beta, mle.sigma, mle.df
    elif isinstance(prior, Penalty) and problem.is_gaussian:
        lam = prior.lam or learned_lam(problem)
        found = problem.at_given_lam if prior.lam else problem.penalised(lam)
        method = "exact"
        beta = problem.data.coefficients(found.slopes)
        sigma = found.sigma
    elif problem.is_gaussian and joint_mode.applies(_fixed_prior(problem)):
        method = "exact"
        beta, sigma = joint_mode.find(problem.joint, problem.data)
    else:
        _require_smooth(problem, _fixed_prior(problem))
        from probreg.engines.optimise import maximise

        best = maximise(problem.fastest_program, problem.start, with_prior=True)
        method, beta, sigma = "numpyro", best["beta"], float(best["sigma"])
        df = float(best["df"]) if "df" in best else df
    if problem.is_gaussian or not isinstance(prior, Flat):
        problem.warn_about_design()
    return Mode(
        design=problem.design,
        family=problem.family,
        kept=problem.kept,
        beta=beta,
        sigma=sigma,
        df=df,
        method=method,
        assumptions=problem.assumptions(),
        prior=prior,
        sigma_prior=problem.sigma_prior,
        lam=lam,
    )


def _refusal(reason: str) -> ProbregError:
    return ProbregError(f"`map()` has no answer here: {reason}. Use `sample()`.")


def _fixed_prior(problem: Problem) -> Independent:
    if isinstance(problem.prior, Horseshoe):
        raise _refusal("the horseshoe's density is infinite at zero, so its mode is always there")
    if isinstance(problem.prior, Penalty):
        raise _refusal("the penalised estimate is defined for Gaussian noise only")
    slopes = problem.joint.slopes
    if not isinstance(slopes, Independent):
        raise _refusal(
            "the mode of a prior with its own parameters depends on how they are written"
        )
    if problem.design.rank.residual_df < 1:
        raise _refusal(
            "the rows can be fitted exactly, so the density is highest at sigma = 0; "
            "Ridge(lam=...) and Lasso(lam=...) do have a mode"
        )
    return slopes


def _require_smooth(problem: Problem, slopes: Independent) -> None:
    if slopes.bounded:
        raise _refusal("a bounded prior can put the mode on its edge, where no solver is reliable")
    corners = any(isinstance(prior, dist.Laplace) for _, prior in slopes.others)
    if corners or isinstance(problem.family, Laplace):
        raise _refusal("no reliable solver combines Laplace's corner with these other terms")
