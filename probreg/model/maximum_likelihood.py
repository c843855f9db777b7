"""Maximum likelihood, for each family."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from probreg.engines.problem import Problem, require_residual_df, warn_about_rank
from probreg.engines.robust import lad
from probreg.families import Laplace, given_df
from probreg.fits import MLE
from probreg.priors.independent import Flat
from probreg.support import arguments
from probreg.support.errors import ProbregError, warn


class _Estimate(NamedTuple):
    """`root` is for the coefficients of the orthonormalised design."""

    method: str
    beta: np.ndarray
    sigma: float
    df: float | None
    root: np.ndarray


def maximum_likelihood(problem: Problem, method: str) -> MLE:
    arguments.one_of("method", method, ("auto", "numpyro"))
    design = problem.design
    require_residual_df(design)
    found = _least_squares(problem) if problem.is_gaussian else _robust(problem)
    if method == "numpyro":
        found = _by_the_program(problem, found)
    warn_about_rank(design)
    for note in (*problem.robust.rivals(), *problem.robust.ties()):
        warn(note)

    n, kept, sigma = design.n, design.rank.kept_coefficients, found.sigma
    with np.errstate(divide="ignore"):
        loglik = design.reduction.log_weight / 2 - n * np.log(found.sigma)
    if problem.is_gaussian:
        loglik += n * problem.family.log_density(1.0)
        sigma *= (n / (n - len(kept))) ** 0.5
    elif sigma:
        block = problem.robust.block
        residuals = block.y - block.offset - block.X[:, kept] @ found.beta
        residuals *= np.sqrt(block.weights)
        loglik += problem.family.log_density(residuals / sigma, found.df).sum()
    return MLE(
        design=design,
        family=problem.family,
        kept=kept,
        beta=found.beta,
        sigma=sigma,
        sigma_mle=found.sigma,
        df=found.df,
        method=found.method,
        assumptions=(problem.likelihood_lines()[0], *problem.unit_lines()),
        loglik=float(loglik),
        root=design.rank.inverse_with_intercept @ found.root,
    )


def _least_squares(problem: Problem) -> _Estimate:
    rank = problem.design.rank
    data, length = rank.independent, abs(float(rank.independent.R[-1, -1]))
    beta = data.coefficients(solve_triangular(data.X[:-1], data.y[:-1]))
    return _Estimate(
        "qr", beta, length / data.n**0.5, None, np.eye(len(beta)) * length / rank.residual_df**0.5
    )


def _robust(problem: Problem) -> _Estimate:
    rows, inverse = problem.robust, problem.design.rank.inverse_with_intercept
    if isinstance(problem.family, Laplace):
        b = rows.lad
        residuals, root = rows.y - rows.Q @ b, np.zeros((len(b), len(b)))
        if not rows.is_exact_but_for_outliers:
            root = lad.sandwich_root(rows.Q, residuals, rows.y)
        return _Estimate("simplex", inverse @ b, float(np.abs(residuals).mean()), None, root)
    optimum = rows.student_t.best
    values, vectors = np.linalg.eigh(optimum.information)
    # As least squares does, allow for the degrees of freedom that the coefficients used.
    spare = problem.design.rank.residual_df / problem.design.n
    root = vectors / np.sqrt(values.clip(1e-12 * values.max()) * spare)
    return _Estimate(
        "newton", inverse @ optimum.b, optimum.sigma, given_df(problem.family) or optimum.df, root
    )


def _by_the_program(problem: Problem, found: _Estimate) -> _Estimate:
    from probreg.engines.optimise import maximise

    if isinstance(problem.family, Laplace):
        raise ProbregError(
            "The Laplace likelihood has its maximum at a corner, where gradients don't vanish. "
            "Use the default method, which solves it exactly."
        )
    flat = replace(problem, prior=Flat(), sigma_prior=None)
    if found.df:  # at the degrees of freedom found, whose bounds the program doesn't have
        flat = replace(flat, family=replace(problem.family, df=found.df))  # type: ignore[call-arg]
    best = maximise(flat.fastest_program, flat.start, with_prior=False)
    return found._replace(method="numpyro", beta=best["beta"], sigma=float(best["sigma"]))
