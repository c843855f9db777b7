"""The three ways to fit a problem, each as a fit with its warnings, and refitting."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from probreg.engines.choose import draw
from probreg.engines.gaussian import joint_mode
from probreg.engines.gaussian.exact import log_sigma_range
from probreg.engines.gaussian.penalised import AtLam
from probreg.engines.gaussian.quadrature import LogDensity, maximise
from probreg.engines.likelihood import Maximum
from probreg.engines.linked import laplace
from probreg.engines.linked.likelihood import LinkedLikelihood
from probreg.engines.mixed import reml as restricted
from probreg.engines.mixed.shaped import require_noise_everywhere
from probreg.engines.problem import Problem, require_residual_df
from probreg.engines.robust import tilted
from probreg.engines.run import Request
from probreg.fits import MLE, Fit, Mode, Posterior
from probreg.fits.bayesian import BayesianFit
from probreg.fits.laplace_mle import LaplaceMLE
from probreg.fits.mixed_mle import MixedMLE
from probreg.fits.posterior import coefficient_draws, shape_draws
from probreg.formula.noise import Shape
from probreg.model import description
from probreg.model.combinations import require_mle, require_room_to_sample, why_no_mode
from probreg.priors.independent import Flat
from probreg.priors.noise import SCALE
from probreg.priors.penalties import Penalty
from probreg.priors.scalar import Given
from probreg.priors.variances import blocks_of
from probreg.support import arguments
from probreg.support.errors import ProbregError, quietly, warn


def maximum_likelihood(problem: Problem, method: str = "auto", reml: bool = True) -> MLE:
    arguments.one_of("method", method, ("auto", "numpyro"))
    design = problem.design
    require_mle(problem, method)
    require_residual_df(design.fixed)
    make: Callable[..., MLE] = MLE
    if design.sigma and not problem.family.reduces:
        found = tilted.maximum(problem.likelihood)[0]
    elif design.formula.is_mixed and isinstance(problem.likelihood, LinkedLikelihood):
        found, variances, sums = laplace.maximum(design, problem.likelihood)
        design, make = replace(design, sums=sums), partial(LaplaceMLE, variances=variances)
    elif design.formula.has_variances:
        found, variances = restricted.maximum(design, bool(reml))
        make = partial(MixedMLE, variances=variances)
    else:
        found = problem.likelihood.maximum()
    if method == "numpyro":
        found = _by_the_program(problem, found)
    description.warn_about_rank(design.fixed, problem.family.is_additive)
    for note in problem.likelihood.notes(at_maximum=True):
        warn(note)
    return make(
        design=design.shaped(found.shape),
        family=problem.family,
        kept=design.with_smooths(design.fixed.rank.kept_coefficients),
        beta=found.beta,
        estimates=found.parameters,
        method=found.method,
        assumptions=(
            description.likelihood_line(problem),
            *description.noise_lines(design),
            *description.unit_lines(design),
        ),
        loglik=float(found.loglik),
        root=found.root,
        parameter_root=found.parameter_root,
        noise_root=found.noise_root,
    )


def _by_the_program(problem: Problem, found: Maximum) -> Maximum:
    from probreg.engines import optimise

    family = problem.family
    if family.interpolates:
        raise ProbregError(
            "The Laplace likelihood has its maximum at a corner, where gradients don't vanish. "
            "Use the default method, which solves it exactly."
        )
    if family.is_additive and "df" in found.parameters:  # the program lacks the search's bounds
        family = replace(family, df=found.parameters["df"])  # type: ignore[type-var]
    flat = Problem(problem.design, Flat(), family)
    best = optimise.maximise(flat.fastest_program, flat.start, with_prior=False)
    parameters = {name: float(best[name]) for name in family.parameters}
    if family.reduces:
        parameters["sigma"] *= (problem.design.n / problem.design.rank.residual_df) ** 0.5
    return found._replace(
        method="numpyro", beta=best["beta"], parameters=found.parameters | parameters
    )


def learned_lam(problem: Problem) -> float:
    """The posterior median of the penalty. A fixed seed makes it repeatable."""
    run = draw(problem, "auto", Request(draws=1000, chains=4, warmup=None, seed=0))
    return float(np.median(run.draws["lam"]))


def posterior_mode(problem: Problem) -> Mode:
    if reason := why_no_mode(problem):
        raise ProbregError(f"`map()` has no answer here: {reason}. Use `sample()`.")
    prior, family, lam = problem.prior, problem.family, None
    problem.require_proper()
    has_own = any(isinstance(each, Given) for each in problem.parameter_priors.values())
    if isinstance(prior, Flat) and not family.reduces and (family.interpolates or not has_own):
        mle, n = maximum_likelihood(problem), problem.design.n
        method, beta, estimates = mle.method, mle.beta, mle.estimates
        if has_own:
            estimates = _with_its_prior(
                problem, mle.sigma, lambda ratio: n * (np.log(ratio) - ratio)
            )
    else:
        if prior.is_penalty:
            lam = prior.given_lam or learned_lam(problem)
            method, (beta, estimates) = "exact", _penalised_mode(problem, lam)
        elif family.reduces and problem.bound.slopes.is_lasso:
            beta, sigma = joint_mode.find(problem.joint)
            method, estimates = "exact", {"sigma": sigma}
        else:
            from probreg.engines import optimise

            modes = problem.likelihood.modes(problem.kept)
            best = optimise.maximise(problem.fastest_program, problem.start, True, modes)
            method, beta = "numpyro", best["beta"]
            estimates = {name: float(best[name]) for name in family.parameters}
        description.warn_about_design(problem)
    return Mode(
        design=problem.design,
        family=family,
        kept=problem.kept,
        beta=beta,
        estimates=estimates,
        method=method,
        assumptions=description.assumptions(problem, has_own or not prior.given_lam),
        prior=prior,
        parameter_priors=problem.parameter_priors,
        lam=lam,
    )


def _penalised_mode(problem: Problem, lam: float) -> tuple[np.ndarray, dict[str, float]]:
    slopes = problem.bound.slopes
    found = (problem.at_given_lam or AtLam(slopes, lam)).mode
    if problem.prior.given_lam and found.sigma_reflects_lam:
        warn(problem.prior.sigma_note)
    estimates = {"sigma": found.sigma}
    if isinstance(problem.parameter_priors.get("sigma"), Given):
        estimates = _with_its_prior(
            problem, found.sigma, lambda ratio: found.df * (np.log(ratio) - ratio**2 / 2)
        )
    return problem.data.coefficients(slopes.coding.to_slopes(found.theta)), estimates


def _with_its_prior(
    problem: Problem, estimate: float, log_likelihood: LogDensity
) -> dict[str, float]:
    """Sigma under the user's prior, given the residuals' log likelihood of estimate / sigma."""
    prior, estimate = problem.joint, max(estimate, problem.data.rounding[-1])

    def log_density(log_sigma: np.ndarray) -> np.ndarray:
        sigma = np.exp(log_sigma)
        return prior.sigma.log_density(sigma) + log_likelihood(estimate / sigma)

    return {"sigma": float(np.exp(maximise(log_density, *log_sigma_range(prior, estimate**2))))}


def posterior(problem: Problem, method: str, request: Request) -> Posterior:
    require_room_to_sample(problem, method, request)
    run, prior = draw(problem, method, request), problem.prior
    description.warn_about_design(problem)
    reflects = [prior.sigma_note] if problem.sigma_reflects_lam else []
    for note in (*run.problems, *problem.likelihood.notes(at_maximum=False), *reflects):
        warn(note)
    for each in run.sites.values():
        each.flags.writeable = False
    draws, is_learned = run.draws, prior.is_penalty and not prior.given_lam
    design, scale = problem.design, {}
    labels = [*(name for block in blocks_of(design) for name in block.labels), *design.noise_labels]
    if design.formula.models_noise:
        tilt, rho = shape_draws(design, run)
        if design.sigma:
            scale["sigma"] = float(run.sites[SCALE].mean())
            require_noise_everywhere(design, design.sigma.values(design.rows) @ tilt.mean(axis=0))
        design = design.shaped(Shape(tilt.mean(axis=0), float(np.median(rho))))
    scalars = [
        name for name, each in draws.items() if each.ndim == 2 and name not in labels
    ] + labels
    return Posterior(
        design=design,
        family=problem.family,
        kept=problem.design.with_smooths(problem.kept),
        beta=coefficient_draws(problem.design, run).mean(axis=(0, 1)),
        estimates=scale | {name: float(draws[name].mean()) for name in scalars},
        method=run.method,
        assumptions=description.assumptions(problem),
        prior=prior,
        parameter_priors=problem.parameter_priors,
        lam=float(np.median(draws["lam"])) if is_learned else prior.given_lam,
        run=run,
        seed=request.seed,
    )


def refit(fit: Fit, rows: np.ndarray, draws: int, chains: int, seed: int) -> Fit:
    """`rows` are positions, and may repeat. A mode keeps its penalty; a posterior runs briefly."""
    design = fit.design.subset(rows)
    with quietly():
        if not isinstance(fit, BayesianFit):
            return maximum_likelihood(Problem(design, Flat(), fit.family), reml=fit.method != "ml")
        problem = Problem(design, fit.prior, fit.family, fit.parameter_priors)
        if isinstance(fit, Mode):
            prior = fit.prior.at(fit.lam) if isinstance(fit.prior, Penalty) else fit.prior
            return posterior_mode(replace(problem, prior=prior))
        return posterior(problem, "auto", Request(draws, chains, None, seed, until_converged=False))
