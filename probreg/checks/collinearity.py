"""Can the predictors' effects be told apart? Variance inflation, conditioning and aliases."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from probreg.checks.finding import Finding
from probreg.design.design import Design
from probreg.fits import Fit
from probreg.fits.bayesian import BayesianFit
from probreg.support.errors import listing
from probreg.support.formatting import plain

MOST_VIF = 10.0


def variance_inflation(design: Design) -> pd.Series:
    """Each slope's VIF: infinite where it is aliased."""
    rank, vif = design.rank, np.full(design.reduction.p, np.inf)
    vif[rank.kept] = (np.linalg.norm(rank.inverse, axis=1) * rank.independent.length[:-1]) ** 2
    return pd.Series(vif, design.slope_names, name="vif")


def _families(design: Design) -> np.ndarray:
    """A label for each slope, shared by the terms that are made from the same columns."""
    terms = design.encoder.terms
    inputs = {name: at for at, name in enumerate(design.formula.inputs)}
    used = [[inputs[name] for each in term.variables for name in each.columns] for term in terms]
    first, other = np.array([(each[0], at) for each in used for at in each]).T
    links = coo_array((np.ones(len(first)), (first, other)), (len(inputs), len(inputs)))
    labels = connected_components(links, directed=False)[1]
    return np.repeat(labels[[each[0] for each in used]], [term.width for term in terms])


def check(fit: Fit) -> Finding:
    design, shrinks = fit.design, isinstance(fit, BayesianFit) and fit.prior.shrinks
    if design.reduction.p < 2:
        return Finding.skipped("It takes two slopes to be collinear.")
    rank, names = design.rank, design.slope_names
    if rank.residual_df < 1:
        return Finding.skipped("With more coefficients than rows, only the prior tells them apart.")
    if len(rank.aliased):
        evidence = f"Some columns are combinations of others: {listing(rank.aliases(names), 4)}."
        return _entangled(shrinks, np.inf, evidence, "Remove such terms, or use `Ridge()`.")

    # A square or an interaction is collinear with its own variables harmlessly, so each family of
    # terms is judged as a whole against the others.
    R, labels = rank.independent.X[:-1], _families(design)
    groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    inflation = np.array([np.sum((R[:, at] @ rank.inverse[at]) ** 2) / len(at) for at in groups])
    vif, worst = variance_inflation(design), inflation.max()
    evidence = (
        f"VIF {plain(worst)}; limit {MOST_VIF:g}; condition number "
        f"{plain(np.linalg.cond(R / rank.independent.length[:-1]), 2)}"
    )
    if worst <= MOST_VIF:
        message = f"The predictors can be told apart ({evidence})."
        if vif.max() > MOST_VIF:
            message += (
                f" `{vif.idxmax()}` has VIF {plain(vif.max())} only against terms of its own"
                " variables, which does no harm."
            )
        return Finding.ok(worst, MOST_VIF, message)
    tangled = listing(
        f"`{names[groups[at][0]]}`" for at in np.argsort(-inflation) if inflation[at] > MOST_VIF
    )
    return _entangled(
        shrinks,
        worst,
        f"The other predictors nearly determine {tangled} ({evidence}), so the data say little "
        "about each slope alone. Predictions are unharmed.",
        "To read these slopes, drop or combine some of them, or use `Ridge()`.",
    )


def _entangled(shrinks: bool, vif: float, evidence: str, repair: str) -> Finding:
    if shrinks:
        return Finding.ok(vif, MOST_VIF, f"{evidence} The prior steadies them.")
    return Finding.warning(vif, MOST_VIF, evidence, repair)
