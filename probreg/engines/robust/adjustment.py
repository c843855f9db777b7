"""Make a quantile's posterior as wide as its sampling error (Yang, Wang and He, 2016).

The asymmetric Laplace likelihood is only a means to the quantile, so its posterior covariance Σ is
too narrow. The draws are rescaled once about their mean, to Σ (q (1 - q) XᵀX / σ² + P) Σ, where P
is the prior's precision.
"""

from dataclasses import replace

import numpy as np

from probreg.design.block import Block
from probreg.engines.problem import Problem
from probreg.engines.run import Run
from probreg.linalg.reduction import triangle
from probreg.program import effects_site, root_site

NOTE = (
    "the draws are rescaled about their mean to the quantile's sampling error, since that "
    "likelihood's own posterior is too narrow"
)
#: The statistic that says how many times its rescaling multiplied the fitted line's variance.
WIDENING = "widening"
_MEASURED_DRAWS = 64
_CODED = ("_effects", "_centred_intercept")  # sites of which beta is a linear function


def adjusted(problem: Problem, run: Run) -> Run:
    design = problem.design
    curves = [effects_site(term.label) for term in design.encoder.smooths]
    groups = [effects_site(each.label) for each in design.groups]
    names = ["beta", *curves, *groups, *(name for name in _CODED if name in run.sites)]
    count = run.sites["sigma"].size
    if count < 3:
        return run
    centred = {name: (own := run.sites[name].reshape(count, -1)) - own.mean(0) for name in names}
    coefficients = np.hstack([centred[name] for name in ("beta", *curves)])
    # Every site moves along its regression on the coefficients' standardised errors z.
    z = _standardised(coefficients)
    along = {name: each.T @ z / count for name, each in centred.items()}
    rows = np.vstack([_of_data(problem, run, along, curves), *_of_priors(problem, run, along)])
    _, d, Vt = np.linalg.svd(triangle(rows), full_matrices=False)
    moves = z @ Vt.T * (d - 1) @ Vt
    shifts = {name: (moves @ along[name].T).reshape(run.sites[name].shape) for name in names}
    some = slice(None, None, max(count // _MEASURED_DRAWS, 1))
    before = {name: each[some].T for name, each in centred.items()}
    after = {name: each + along[name] @ moves[some].T for name, each in before.items()}
    wide, narrow = (np.sum(_of_data(problem, run, each, curves) ** 2) for each in (after, before))
    return replace(
        run,
        sites=run.sites | {name: run.sites[name] + each for name, each in shifts.items()},
        statistics=run.statistics | {WIDENING: np.full(run.sites["sigma"].shape, wide / narrow)},
    )


def _standardised(centred: np.ndarray) -> np.ndarray:
    U, d, _ = np.linalg.svd(centred / (centred.std(axis=0) + 1e-300), full_matrices=False)
    return U[:, d > 1e-12 * d[0]] * len(centred) ** 0.5


def _of_data(
    problem: Problem, run: Run, along: dict[str, np.ndarray], curves: list[str]
) -> np.ndarray:
    design, q = problem.design, problem.family.quantile or 0.5
    kept, beta = design.with_smooths(problem.kept), np.vstack([along[k] for k in ("beta", *curves)])
    effects = []
    for coder in design.groups:
        written = along[effects_site(coder.label)].reshape(len(coder.levels), len(coder.names), -1)
        effects.append(np.linalg.solve(coder.basis, written).reshape(coder.size, -1))

    def reduce(block: Block) -> np.ndarray:
        varying = (each.known @ own for each, own in zip(block.groups, effects, strict=True))
        return triangle((block.X[:, kept] @ beta + sum(varying)) * block.weights[:, None] ** 0.5)

    return (
        np.vstack(list(design.map_blocks(reduce)))
        * (q * (1 - q)) ** 0.5
        / run.sites["sigma"].mean()
    )


def _of_priors(problem: Problem, run: Run, along: dict[str, np.ndarray]) -> list[np.ndarray]:
    """A learned scale's precision is taken from the size of what it governs."""
    joint, design, beta = problem.joint, problem.design, along["beta"]
    centre, slopes, found = joint.intercept, joint.slopes, []
    first = int(centre is not None)
    if centre is not None and centre.scale is not None:
        found.append(np.append(1, centre.predictor_means)[None] @ beta / centre.scale)
    if "_effects" in along:
        theta, draws = along["_effects"], run.sites["_effects"].reshape(-1, slopes.coding.size)
    else:
        theta = slopes.coding.to_theta(beta[first:].T)[0].T
        draws = slopes.coding.to_theta(run.sites["beta"].reshape(-1, len(beta))[:, first:])[0]
    scale = slopes.stand_in()[1] if slopes.variances == "fixed" else (draws**2).mean(axis=0) ** 0.5
    found.append(theta / np.nan_to_num(scale, nan=np.inf, posinf=np.inf)[:, None])
    for term in design.encoder.smooths:
        site = effects_site(term.label)
        found.append(along[site] / np.mean(run.sites[site] ** 2) ** 0.5)
    for coder in design.groups:
        roots = run.sites[root_site(coder.label)]
        root = np.linalg.cholesky((roots @ roots.swapaxes(-1, -2)).mean(axis=(0, 1)))
        written = along[effects_site(coder.label)].reshape(len(coder.levels), len(root), -1)
        found.append(np.linalg.solve(root, written).reshape(coder.size, -1))
    return found
