"""Choose the engine that suits a problem, run it, and judge its draws."""

from dataclasses import replace

import numpy as np

from probreg.engines import convergence
from probreg.engines.gaussian import exact, gibbs
from probreg.engines.problem import Problem
from probreg.engines.run import Request, Run
from probreg.families import given_df
from probreg.fits import Posterior
from probreg.priors.independent import Independent
from probreg.priors.penalties import Penalty
from probreg.support import arguments, limits
from probreg.support.errors import ProbregError, warn

METHODS = ("auto", "exact", "gibbs", "independence", "nuts")
MOST_LEVERAGE = 0.05

_NEEDS = {
    "exact": "Gaussian noise with flat or Gaussian priors",
    "gibbs": "Gaussian noise with Lasso or Horseshoe",
}


def posterior(problem: Problem, method: str, request: Request) -> Posterior:
    run = draw(problem, method, request)
    problem.warn_about_design()
    reflects = [problem.sigma_note()] if problem.sigma_reflects_lam else []
    for note in (*run.problems, *problem.robust.ties(), *reflects):
        warn(note)
    draws = run.draws
    for each in draws.values():
        each.flags.writeable = False
    learned = isinstance(problem.prior, Penalty) and not problem.given_lam
    return Posterior(
        design=problem.design,
        family=problem.family,
        kept=problem.kept,
        beta=draws["beta"].mean(axis=(0, 1)),
        sigma=float(draws["sigma"].mean()),
        df=float(draws["df"].mean()) if "df" in draws else given_df(problem.family),
        method=run.method,
        assumptions=problem.assumptions(),
        prior=problem.prior,
        sigma_prior=problem.sigma_prior,
        lam=float(np.median(draws["lam"])) if learned else problem.given_lam,
        run=run,
        seed=request.seed,
    )


def draw(problem: Problem, method: str, request: Request) -> Run:
    arguments.one_of("method", method, METHODS)
    count = request.chains * request.draws
    limits.require(request.chains, limits.CHAINS, "chains", "Ask for more draws in fewer chains.")
    cells = (
        request.chains * (request.draws + (request.warmup or 0)) * (len(problem.design.names) + 4)
    )
    limits.require(cells, limits.DRAW_CELLS, "draws × parameters", "Ask for fewer draws.")
    joint = problem.joint
    fastest = joint.slopes.engine if problem.is_gaussian else "nuts"
    if method in _NEEDS and method != fastest:
        raise ProbregError(f'The {method} engine needs {_NEEDS[method]}. Use method="auto".')
    engine = fastest if method == "auto" else method

    if engine == "exact":
        run, least = exact.sample(joint, request), convergence.LEAST_ESS
        few = f"{count} draws are too few for reliable intervals. Ask for {least} or more."
        return replace(run, problems=(few,)) if count < least else run
    if engine == "gibbs":
        return gibbs.sample(joint, problem.kept_names, request)
    if isinstance(joint.slopes, Independent) and not joint.sigma.is_proper:
        exact.sigma_posterior(joint, joint.slopes.conditional, np.ones_like)  # refuses if improper
    from probreg.engines import nuts, scale_leaps
    from probreg.engines.robust import mode_jumps

    program, modes = problem.fastest_program, problem.robust.modes(problem.kept)
    movers = mode_jumps.prepare(program, problem.start, modes), scale_leaps.prepare(program)
    jumps = [each for each in movers if each]
    if engine == "independence" or (method == "auto" and not problem.is_gaussian):
        tried = "its posterior has several modes" if jumps else _independence(problem, request)
        insists = method != "auto" or not request.until_converged
        if isinstance(tried, Run) and (insists or not tried.problems):
            return tried
        if method != "auto":
            warn(f"The independence engine doesn't suit this model ({tried}), so NUTS took over.")
    run = nuts.sample(program, problem.start, request, jumps)
    return _judged(problem, run, "Ask for more `draws` and a longer `warmup`.")


def _independence(problem: Problem, request: Request) -> Run | str:
    """Its draws, or why it doesn't suit."""
    from probreg.engines import independence

    if not problem.joint.slopes.near_gaussian:
        return "its prior isn't nearly normal"
    if not problem.is_gaussian and problem.robust.leverage > MOST_LEVERAGE:
        return f"one row has leverage {problem.robust.leverage:.2f}, above {MOST_LEVERAGE}"
    try:
        run = independence.sample(problem.fastest_program, problem.start, request)
    except independence.Unsuited as reason:
        return str(reason)
    return _judged(problem, run, 'Ask for more `draws`, or use method="nuts".')


def _judged(problem: Problem, run: Run, advice: str) -> Run:
    names, values = convergence.by_parameter(run.draws, problem.kept_names)
    return replace(
        run, problems=(*run.problems, *convergence.worst(values).problems(names, advice))
    )
