"""The posterior mode, where there is a meaningful one and a reliable way to find it."""

import numpy as np

from probreg.engines.gaussian import joint_mode
from probreg.engines.gaussian.exact import log_sigma_range
from probreg.engines.gaussian.penalised import solve
from probreg.engines.gaussian.quadrature import LogDensity, maximise
from probreg.engines.problem import Problem
from probreg.engines.run import Request
from probreg.families import Laplace, StudentT, given_df
from probreg.fits import Mode
from probreg.model.maximum_likelihood import maximum_likelihood
from probreg.model.sampling import draw
from probreg.priors.horseshoe import Horseshoe
from probreg.priors.independent import Flat, Independent
from probreg.priors.penalties import Penalty
from probreg.priors.sigma import is_users_own
from probreg.support.errors import ProbregError, warn
from probreg.support.lazy import dist


def learned_lam(problem: Problem) -> float:
    """The posterior median of the penalty. A fixed seed makes it repeatable."""
    run = draw(problem, "auto", Request(draws=1000, chains=4, warmup=None, seed=0))
    return float(np.median(run.draws["lam"]))


def posterior_mode(problem: Problem) -> Mode:
    prior, lam, df = problem.prior, None, given_df(problem.family)
    # These modes of beta are the same for every sigma, which then needs no prior.
    is_separate = isinstance(prior, Penalty if problem.is_gaussian else Flat)
    is_separate &= not isinstance(problem.family, StudentT) or problem.sigma_prior is None
    if is_separate and isinstance(prior, Flat):
        mle = maximum_likelihood(problem, "auto")
        method, beta, df = mle.method, mle.beta, mle.df
        n = problem.design.n
        sigma = _with_its_prior(problem, mle.sigma, lambda ratio: n * (np.log(ratio) - ratio))
    elif is_separate and isinstance(prior, Penalty):
        slopes, lam = problem.penalised_slopes, prior.lam or learned_lam(problem)
        found = problem.at_given_lam if prior.lam else solve(slopes, lam)
        method, beta = "exact", problem.data.coefficients(slopes.coding.to_slopes(found.theta))
        sigma = _with_its_prior(
            problem, found.sigma, lambda ratio: found.df * (np.log(ratio) - ratio**2 / 2)
        )
        if prior.lam and found.sigma_reflects_lam:
            warn(problem.sigma_note())
    elif problem.is_gaussian and joint_mode.applies(_fixed_prior(problem)):
        method = "exact"
        beta, sigma = joint_mode.find(problem.joint, problem.data)
    else:
        _require_smooth(problem, _fixed_prior(problem))
        from probreg.engines import optimise

        modes = problem.robust.modes(problem.kept)
        best = optimise.maximise(problem.fastest_program, problem.start, True, modes)
        method, beta, sigma = "numpyro", best["beta"], float(best["sigma"])
        df = float(best["df"]) if "df" in best else df
    if not (is_separate and isinstance(prior, Flat)):
        problem.warn_about_design()
    return Mode(
        design=problem.design,
        family=problem.family,
        kept=problem.kept,
        beta=beta,
        sigma=sigma,
        df=df,
        method=method,
        assumptions=problem.assumptions(not problem.given_lam or is_users_own(problem.sigma_prior)),
        prior=prior,
        sigma_prior=problem.sigma_prior,
        lam=lam,
    )


def _with_its_prior(problem: Problem, estimate: float, log_likelihood: LogDensity) -> float:
    """Sigma under the user's prior, given the residuals' log likelihood of estimate / sigma."""
    if not is_users_own(problem.sigma_prior):
        return estimate
    prior, estimate = problem.joint, max(estimate, problem.data.rounding[-1])

    def log_density(log_sigma: np.ndarray) -> np.ndarray:
        sigma = np.exp(log_sigma)
        return prior.sigma.log_density(sigma) + log_likelihood(estimate / sigma)

    return float(np.exp(maximise(log_density, *log_sigma_range(prior, estimate**2))))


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
