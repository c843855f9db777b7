"""The samplers in order of speed: the first that suits a problem draws from its posterior."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from probreg.engines import convergence, independence
from probreg.engines.gaussian import exact, gibbs
from probreg.engines.linked import sampler as linked
from probreg.engines.mixed import collapsed, sampler
from probreg.engines.mixed.posterior import Hyperposterior
from probreg.engines.mixed.shaped import ShapedMarginal
from probreg.engines.problem import Problem
from probreg.engines.robust.adjustment import adjusted
from probreg.engines.run import Request, Run, Trouble, Unsuited
from probreg.priors.independent import Independent
from probreg.priors.mixture import Mixture
from probreg.support import arguments, limits
from probreg.support.errors import ProbregError, warn

MOST_LEVERAGE = 0.05
_WARMUP_AFTER_LAPLACE = 250  # whose whitening leaves NUTS little to learn
_MOST_DENSE_EFFECTS, _MOST_SHAPED_COST = 60, 1.5e6


class Engine(NamedTuple):
    """`unsuited` gives a reason not to try it. `run` may find one later, and raise `Unsuited`.

    Attributes
    ----------
    is_quickest
        Whether it beats the later engines that suit the problem too.
    is_tentative
        Only its draws show whether it suits, so it hands over to the later engines if not.
    """

    name: str
    unsuited: Callable[[Problem], str | None]
    run: Callable[[Problem, Request], Run]
    is_quickest: Callable[[Problem], bool] = lambda problem: True
    is_tentative: bool = False


def _on_reduction(unsuited: Callable[[Problem], str | None]) -> Callable[[Problem], str | None]:
    def reason(problem: Problem) -> str | None:
        if problem.design.formula.has_variances:
            return "it takes no groups, smooths, `sigma` or `correlation`"
        return unsuited(problem)

    return reason


def _not_from_sums(problem: Problem) -> str | None:
    if not problem.design.formula.has_variances:
        return "it is for groups, smooths, `sigma` and `correlation`"
    if not (problem.family.reduces and problem.has_fixed_normal_prior):
        return "it needs Gaussian noise with flat or Gaussian priors of given widths"
    return None


def _marginal_unsuited(problem: Problem) -> str | None:
    if reason := _not_from_sums(problem):
        return reason
    if isinstance(shaped := problem.shaped, ShapedMarginal) and shaped.learns:
        is_slow = not shaped.is_stacked or (shaped.effects and shaped.cost > _MOST_SHAPED_COST)
        return "it has too many effects to learn the noise's shape beside" if is_slow else None
    is_large = problem.marginal.effects > _MOST_DENSE_EFFECTS
    return "its groupings beside the largest have too many effects" if is_large else None


def _collapsed_unsuited(problem: Problem) -> str | None:
    if problem.design.formula.models_noise:
        return "it takes no `sigma` or `correlation`"
    return _not_from_sums(problem) or (
        None if problem.marginal.others else "it is for several groupings"
    )


def _from_sums(
    sample: Callable[[Hyperposterior, Request, int], Run], problem: Problem, request: Request
) -> Run:
    """Chains that fail their checks are run again, with more effort."""
    for effort in (1, 5):
        run = _judged(
            problem, sample(problem.hyperposterior, request, effort), "Ask for more `draws`."
        )
        if not (run.troubles and request.until_converged):
            break
    return run


@_on_reduction
def _exact_unsuited(problem: Problem) -> str | None:
    suits = problem.family.reduces and problem.joint.slopes.is_normal
    return None if suits else "it needs Gaussian noise with flat or Gaussian priors"


def _exact(problem: Problem, request: Request) -> Run:
    run, count = exact.sample(problem.joint, request), request.chains * request.draws
    few = (
        f"{count} draws are too few for reliable intervals.",
        f"Ask for {convergence.LEAST_ESS} or more.",
    )
    return replace(run, troubles=(Trouble(*few),)) if count < convergence.LEAST_ESS else run


@_on_reduction
def _gibbs_unsuited(problem: Problem) -> str | None:
    suits = problem.family.reduces and isinstance(problem.joint.slopes, Mixture)
    return None if suits else "it needs Gaussian noise with Lasso, Horseshoe or another mixture"


def _gibbs(problem: Problem, request: Request) -> Run:
    return gibbs.sample(problem.joint, problem.kept_names, request)


def _independence_is_quickest(problem: Problem) -> bool:
    """On the reduction the others cost nothing per row, so only a tall lasso's proposals gain."""
    is_reduced = problem.family.reduces and not problem.design.formula.models_noise
    return not is_reduced or problem.lasso_energy is not None


def _independence_unsuited(problem: Problem) -> str | None:
    if problem.design.formula.is_mixed:
        return "it takes no groups or smooths"
    if problem.linked_surface or problem.lasso_energy:  # its own weights show whether it is sound
        return None
    if not problem.joint.slopes.near_normal:
        return "its prior isn't nearly normal"
    if (leverage := problem.likelihood.leverage) > MOST_LEVERAGE:
        return f"one row has leverage {leverage:.2f}, above {MOST_LEVERAGE}"
    return None


def _require_proper_sigma(problem: Problem) -> None:
    joint = problem.joint
    is_fixed = isinstance(joint.slopes, Independent) and problem.noise is None
    if is_fixed and not joint.sigma.is_proper:
        exact.sigma_posterior(joint, np.ones_like)  # refuses an improper posterior


def _jumps(problem: Problem) -> list:
    """Metropolis moves between whatever modes the posterior has."""
    from probreg.engines import scale_leaps
    from probreg.engines.robust import mode_jumps

    conflict = problem.conflict_leaps
    if problem.design.formula.has_variances:
        return [conflict] * bool(conflict)
    _require_proper_sigma(problem)
    program = problem.fastest_program
    modes = problem.likelihood.modes(problem.kept)
    found = mode_jumps.prepare(program, problem.start, modes), scale_leaps.prepare(program)
    return [each for each in (*found, conflict) if each]


def _independence(problem: Problem, request: Request) -> Run:
    if surface := problem.linked_surface:
        run = linked.sample(surface, problem.likelihood.to_beta, request)  # type: ignore[attr-defined]
    elif in_numpy := problem.robust_energy or problem.lasso_energy:
        _require_proper_sigma(problem)
        run = independence.sample(in_numpy.energy(), request)
    elif _jumps(problem):
        raise Unsuited("its posterior has several modes")
    else:
        from probreg.engines.program_energy import of_program

        run = independence.sample(of_program(problem.fastest_program, problem.start), request)
    return _judged(problem, run, 'Ask for more `draws`, or use method="nuts".')


def _nuts(problem: Problem, request: Request) -> Run:
    from probreg.engines import nuts

    if request.warmup is None and problem.family.is_linked and problem.has_fixed_normal_prior:
        request = replace(request, warmup=_WARMUP_AFTER_LAPLACE)
    run = nuts.sample(problem.fastest_program, problem.start, request, _jumps(problem))
    return _judged(problem, run, "Ask for more `draws` and a longer `warmup`.")


def _judged(problem: Problem, run: Run, advice: str) -> Run:
    names, values = convergence.by_parameter(run.draws, problem.kept_names)
    return replace(
        run, troubles=(*run.troubles, *convergence.worst(values).troubles(names, advice))
    )


ENGINES = (
    Engine("exact", _exact_unsuited, _exact),
    Engine("marginal", _marginal_unsuited, partial(_from_sums, sampler.sample)),
    Engine("collapsed", _collapsed_unsuited, partial(_from_sums, collapsed.sample)),
    Engine("independence", _independence_unsuited, _independence, _independence_is_quickest, True),
    Engine("gibbs", _gibbs_unsuited, _gibbs),
    Engine("nuts", lambda problem: None, _nuts),
)


def draw(problem: Problem, method: str, request: Request) -> Run:
    problem.require_proper()
    names = [engine.name for engine in ENGINES]
    arguments.one_of("method", method, ("auto", *names))
    limits.require(request.chains, limits.CHAINS, "chains", "Ask for more draws in fewer chains.")
    length = request.chains * (request.draws + (request.warmup or 0))
    cells = length * (len(problem.design.names) + 4)
    limits.require(cells, limits.DRAW_CELLS, "draws × parameters", "Ask for fewer draws.")
    if method == "auto":
        run = _first_suited(ENGINES, problem, request)
    else:
        run = _chosen(ENGINES[names.index(method) :], problem, request)
    return adjusted(problem, run) if problem.family.quantile else run


def _run(engine: Engine, problem: Problem, request: Request) -> Run:
    if reason := engine.unsuited(problem):
        raise Unsuited(reason)
    return engine.run(problem, request)


def _first_suited(engines: Sequence[Engine], problem: Problem, request: Request) -> Run:
    *faster, last = engines
    for engine in faster:
        with suppress(Unsuited):
            if engine.is_quickest(problem):
                run = _run(engine, problem, request)
                if not (engine.is_tentative and run.troubles and request.until_converged):
                    return run
    return last.run(problem, request)


def _chosen(engines: Sequence[Engine], problem: Problem, request: Request) -> Run:
    """By the first of these, which the user named."""
    engine, *later = engines
    try:
        return _run(engine, problem, request)
    except Unsuited as unsuited:
        note, reason = f"The {engine.name} engine doesn't suit this model", str(unsuited)
    if not engine.is_tentative:
        raise ProbregError(f'{note}: {reason}. Use method="auto".')
    run = _first_suited(later, problem, request)
    warn(f"{note} ({reason}), so the {run.method} engine took over.")
    return run
