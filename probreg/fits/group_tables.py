"""Tables of a fit's group effects, and of how its variance is shared among the groupings."""

from __future__ import annotations

import operator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from probreg.data.columns import PLAIN
from probreg.data.levels import value_of
from probreg.design.block import Block
from probreg.design.design import Design
from probreg.fits.uncertainty import Inputs, bounds
from probreg.formula.groups import JOIN, GroupCoder, Loading
from probreg.linalg.reduction import row_blocks
from probreg.linalg.stacks import block_diagonal
from probreg.support.errors import ProbregError, suggestion

if TYPE_CHECKING:
    from probreg.fits.base import Fit


def grouping_named(design: Design, name: str | None) -> int:
    """A grouping's number. `a:b` and `b:a` are the same, and the only one needs no name."""
    labels = [each.label for each in design.groups]
    if not labels:
        raise ProbregError(f"{design.formula.text!r} has no groups. Add a term such as (1 | g).")
    if name is None and len(labels) == 1:
        return 0
    for at, label in enumerate(labels):
        if sorted(label.split(":")) == sorted(str(name).split(":")):
            return at
    raise ProbregError(f"The model has no grouping {name!r}. {suggestion(name, labels)}")


def level_labels(design: Design, coder: GroupCoder) -> pd.Index:
    """The levels as the table held them; those of `a:b` as text."""
    first, *others = coder.grouping.variables
    if others:
        return pd.Index([each.replace(JOIN, ":") for each in coder.levels])
    kind = design.stored.get(first.label, PLAIN).levels or first.expression.kind
    if kind == "logical":
        return pd.Index(coder.levels == "1")
    with suppress(ValueError):  # Dask may not know what its categories hold
        found = [value_of(each, "number" if kind == "category" else kind) for each in coder.levels]
        if kind != "category" or (
            design.stored.get(first.label, PLAIN).levels
            and list(map(str, found)) == list(coder.levels)
        ):
            return pd.Index(found)
    return pd.Index(list(coder.levels))


def group_effects(fit: Fit, name: str | None, level: float) -> pd.DataFrame:
    design, at = fit.design, grouping_named(fit.design, name)
    coder, grouped = design.groups[at], fit.grouped
    written = block_diagonal(np.repeat(coder.basis[None], len(coder.levels), axis=0))
    found = np.empty((4, coder.size))
    for part in row_blocks(
        coder.size, len(fit.kept) if grouped.normal else len(grouped.draws.which), 2**22
    ):
        own = written[part]
        count = own.shape[0]
        loadings = (
            Loading(
                own if each is coder else sparse.csr_array((count, each.size)),
                np.zeros((count, len(each.names))),
                np.zeros(count, np.uint64),
            )
            for each in design.groups
        )
        rows = Inputs(
            np.zeros((count, len(fit.kept))), np.zeros(count), np.ones(count), tuple(loadings)
        )
        found[0, part] = grouped.mean(rows)
        if grouped.normal:
            found[1, part] = grouped.normal.variance(rows) ** 0.5
            found[2:, part] = fit.on_link.predictive(rows).interval(level)
        else:
            draws = grouped.draws.linear(rows.groups)
            found[1, part], found[2:, part] = draws.std(axis=1, ddof=1), bounds(draws, level)
    # An sd estimated as zero makes its effects zero, and says nothing of how far off that may be.
    found[1:, found[1] == 0] = np.nan
    index = pd.MultiIndex.from_product(
        [level_labels(design, coder), coder.names], names=[coder.label, "term"]
    )
    return pd.DataFrame(found.T, index, ["estimate", "sd", "lower", "upper"])


def _weighted_squares(columns: np.ndarray, block: Block) -> np.ndarray:
    X = block.X[:, columns]
    weighted = X.T * block.weights
    return np.array([weighted @ X, weighted @ weighted.T])


def _typical_variance(fit: Fit) -> float:
    """Higgins and Thompson's, of known errors. It makes the groups' share a meta-analysis's I²."""
    design = fit.design
    design.require_every_row("The typical size of the known errors")
    work = partial(_weighted_squares, fit.fixed)
    sums: np.ndarray = design.reduce_blocks(work, operator.add)
    once, twice = sums
    scale = np.outer(*[np.diag(once) ** -0.5] * 2)
    spent, _, rank, _ = np.linalg.lstsq(once * scale, twice * scale)
    if rank >= design.n:
        return design.n / design.reduction.weight
    return (design.n - rank) / (design.reduction.weight - np.trace(spent))


def variance_shares(fit: Fit, level: float) -> pd.DataFrame:
    design = fit.design
    grouping_named(design, design.groups[0].label if design.groups else None)
    if not fit.family.is_additive:
        raise ProbregError(
            f"The {fit.family.label} family has no noise variance to set beside the groups'. "
            "Their sds are in `parameters`."
        )
    draws = fit.require_draws("variances") if fit.is_posterior else fit.point
    roots = fit.grouped.draws.roots if fit.is_posterior else []
    groups = [(each**2).sum(axis=(1, 2)) for each in roots] or [
        np.trace(each)[None] for each in fit.grouped.covariances
    ]
    noise = draws.outcomes.variance() * design.n / design.reduction.weight  # type: ignore[attr-defined]
    if design.sigma and design.sigma.size:
        rows = design.rows
        noise = noise * design.encoder.weights(rows).sum() / design.noise_of(rows)[0].sum()
    elif design.sigma and not design.sigma.has_scale:
        noise = draws.outcomes.variance() * _typical_variance(fit)  # type: ignore[attr-defined]
    with np.errstate(invalid="ignore"):  # heavy tails may have an infinite variance
        shares = np.nan_to_num(np.array([*groups, noise]) / (sum(groups) + noise), nan=1.0)
    interval = (
        bounds(shares.copy(), level) if fit.is_posterior else np.full((2, len(shares)), np.nan)
    )
    index = pd.Index([*(each.label for each in design.groups), "noise"], name="source")
    return pd.DataFrame(
        np.vstack([shares.mean(axis=1), interval]).T, index, ["estimate", "lower", "upper"]
    )
