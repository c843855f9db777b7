"""Can the predictors' effects be told apart? Variance inflation, conditioning and aliases."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from probreg.checks.finding import Finding
from probreg.checks.steadying import Steadying, steadying_of
from probreg.design.design import Design
from probreg.fits import Fit
from probreg.fits.bayesian import BayesianFit
from probreg.linalg.rank import Rank, find_rank
from probreg.support.errors import listing
from probreg.support.formatting import plain

MOST_VIF = 10.0
_MOST_FOR_SVD = 200  # columns


class _Group(NamedTuple):
    """Slopes that are judged together, with their mean VIF in the data alone."""

    name: str
    vif: float
    steadied: bool


def variance_inflation(design: Design) -> pd.Series:
    """Each slope's VIF: infinite where it is aliased. Groups and smooths' curves are left out."""
    design = design.fixed
    rank, vif = design.rank, np.full(design.reduction.p, np.inf)
    vif[rank.kept] = (np.linalg.norm(rank.inverse, axis=1) * rank.independent.length[:-1]) ** 2
    return pd.Series(vif, design.slope_names, name="vif")


def _families(design: Design, join: bool) -> np.ndarray:
    """A label for each slope, shared by the terms that are made from the same columns.

    A term of several columns joins their families or, without `join`, is labelled -1 if any of
    them has a term of its own.
    """
    terms = design.encoder.terms
    inputs = {name: at for at, name in enumerate(design.formula.inputs)}
    used = [[inputs[name] for name in term.inputs] for term in terms]
    first, other = np.array([(each[0], at) for each in used for at in each]).T
    links = coo_array((np.ones(len(first)), (first, other)), (len(inputs), len(inputs)))
    joined = connected_components(links, directed=False)[1]
    alone = {each[0] for each in used if len(each) == 1}
    own = {
        frozenset(each): at
        for at, each in enumerate(used)
        if len(each) == 1 or alone.isdisjoint(each)
    }
    labels = [joined[each[0]] if join else own.get(frozenset(each), -1) for each in used]
    return np.repeat(labels, [term.width for term in terms])


def _inflation(rank: Rank, at: np.ndarray) -> float:
    """The squared Frobenius norm of the oblique projection on these slopes, per slope."""
    others = np.delete(np.arange(len(rank.kept)), at)
    # The projections on the two sets sum to the identity, so the smaller set gives both norms.
    fewer = min(at, others, key=len)
    projection = rank.independent.X[:-1, fewer] @ rank.inverse[fewer]
    return (float(np.vdot(projection, projection)) + len(at) - len(fewer)) / len(at)


def _condition_number(rank: Rank) -> float:
    """Of the centred columns, each scaled to unit length."""
    lengths = rank.independent.length[:-1]
    R = rank.independent.X[:-1] / lengths
    if len(R) <= _MOST_FOR_SVD:
        return float(np.linalg.cond(R))
    return _spectral_norm(R) * _spectral_norm(rank.inverse * lengths[:, None])


def _spectral_norm(A: np.ndarray) -> float:
    """By Lanczos iteration, to more digits than are shown."""
    from scipy.sparse.linalg import svds

    start = np.random.default_rng(0).standard_normal(len(A))
    return float(svds(A, k=1, tol=1e-2, v0=start, return_singular_vectors=False)[0])


def _groups(design: Design, prior: Steadying | None) -> Iterator[_Group]:
    """A square or an interaction is collinear with its own variables harmlessly.

    So each family of terms is judged as a whole against the others. Then the main effects are
    judged alone, lest an interaction hide that its two variables are nearly one.
    """
    views = [(design.rank, np.arange(design.reduction.p), _families(design, join=True))]
    labels = _families(design, join=False)
    main = np.flatnonzero(labels >= 0)
    if len(main) > 1 and any(len(term.inputs) > 1 for term in design.encoder.terms):
        views.append((find_rank(design.reduction.select(main)), main, labels[main]))
    for rank, slopes, labels in views:
        given = prior and prior.among(slopes)
        for label in np.unique(labels[rank.kept]):
            at = np.flatnonzero(labels[rank.kept] == label)
            vif, own = _inflation(rank, at), slopes[labels == label]
            steadied = bool(given and vif > MOST_VIF and given.steadies(own, vif, MOST_VIF))
            yield _Group(f"`{design.slope_names[own[0]]}`", vif, steadied)


def check(fit: Fit) -> Finding:
    design = fit.design.fixed
    if design.reduction.p < 2:
        return Finding.skipped("It takes two slopes to be collinear.")
    rank, names = design.rank, design.slope_names
    if rank.residual_df < 1:
        return Finding.skipped("With more coefficients than rows, only the prior tells them apart.")
    vif = variance_inflation(design)
    prior, aliases = steadying_of(fit) if vif.max() > MOST_VIF else None, ""
    if len(rank.aliased):
        aliases = f"Some columns are combinations of others: {listing(rank.aliases(names), 4)}."
        if not prior or not all(
            prior.steadies(at, np.inf, MOST_VIF) for at in rank.aliased[:, None]
        ):
            return _warning(fit, np.inf, aliases, "Remove such terms")
        aliases += " Only the prior tells them apart."

    groups = sorted(_groups(design, prior), key=lambda group: -group.vif)
    collinear = [each for each in groups if each.vif > MOST_VIF]
    unsteadied = [each for each in collinear if not each.steadied]
    if aliases and not unsteadied:
        return Finding.ok(np.inf, MOST_VIF, aliases)
    worst, condition = (unsteadied or groups)[0].vif, _condition_number(rank)
    evidence = f"VIF {plain(worst)}; limit {MOST_VIF:g}; condition number {plain(condition, 2)}"
    if not collinear:
        message = f"No predictor is nearly a linear combination of the others ({evidence})."
        if fit.design.encoder.smooths:
            message += " Only the smooths' straight parts were compared."
        if vif.max() > MOST_VIF:
            message += (
                f" `{vif.idxmax()}` alone has VIF {plain(vif.max())}, but a variable's levels, "
                "powers and interactions are judged together."
            )
        return Finding.ok(worst, MOST_VIF, message)
    named = listing(dict.fromkeys(each.name for each in unsteadied or collinear))
    message = (
        f"The other predictors nearly determine {named} ({evidence}), so the data say less about "
        "each slope alone. Predictions for rows like these are unharmed."
    )
    if unsteadied:
        return _warning(fit, worst, message, "To read these slopes, drop or combine some of them")
    return Finding.ok(worst, MOST_VIF, f"{message} The prior steadies these slopes.")


def _warning(fit: Fit, vif: float, evidence: str, repair: str) -> Finding:
    if not isinstance(fit, BayesianFit) or not fit.prior.shrinks:
        return Finding.warning(vif, MOST_VIF, evidence, f"{repair}, or use `Ridge()`.")
    if fit.prior.given_lam:
        repair += f", or learn `lam` with `{type(fit.prior).__name__}()`"
    elif "tau" not in fit.prior.parameters:
        repair += ", or give them narrower priors"
    evidence += " The prior does little to tell them apart."
    return Finding.warning(vif, MOST_VIF, evidence, f"{repair}.")
