"""Outcomes simulated from given parameters, and from the prior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probreg.engines.problem import Problem
from probreg.fits.inference_data import as_dataset
from probreg.model.description import assumptions
from probreg.support import arguments, limits
from probreg.support.errors import ProbregError, listing, suggestion
from probreg.support.formatting import Readable, number

if TYPE_CHECKING:
    import xarray as xr

PRIOR_PREDICTIVE_ROWS = 2000


def simulate(
    problem: Problem,
    coef: ArrayLike | Mapping[str, float],
    given: dict[str, float | None],
    seed: int,
) -> pd.Series:
    design, family = problem.design, problem.family
    beta, check = (
        _coefficients(coef, design.names),
        arguments.positive if family.is_additive else arguments.finite,
    )
    for name in given.keys() - {"sigma", "df", *family.parameters}:
        raise ProbregError(
            f"The family has no parameter {name!r}. {suggestion(name, family.parameters)}"
        )
    wanted = (*family.parameters, *(name for name in family.fixed if given.get(name) is not None))
    outcomes = family.outcomes({name: np.array([check(name, given.get(name))]) for name in wanted})
    design.require_in_memory("`simulate`")
    pieces = design.map_blocks(lambda block: (block.X @ beta + block.offset, block.weights))
    linear, weights = (np.concatenate(each)[:, None] for each in zip(*pieces, strict=True))
    y = outcomes.simulate(np.random.default_rng(seed), linear, weights)[:, 0]
    return pd.Series(y, design.rows.index, name=design.formula.outcome.label)


def _coefficients(coef: Any, names: list[str]) -> np.ndarray:
    if isinstance(coef, Mapping | pd.Series):
        given = dict(coef)
        for name in given.keys() - set(names):
            raise ProbregError(f"{name!r} isn't a coefficient. {suggestion(name, names)}")
        if missing := [name for name in names if name not in given]:
            raise ProbregError(
                f"`coef` has no value for {listing(missing)}. Give every coefficient."
            )
        coef = [given[name] for name in names]
    if np.shape(coef) != (len(names),):
        raise ProbregError(f"`coef` needs one number for each of {listing(names)}.")
    # A fit gives NaN for an aliased coefficient, whose column the others already cover.
    return np.array([0.0 if pd.isna(each) else arguments.finite("coef", each) for each in coef])


@dataclass(frozen=True, eq=False, repr=False)
class PriorPredictive(Readable):
    """The result of `Model.prior_predictive`.

    Attributes
    ----------
    draws
        The parameters, as in a posterior, with one chain.
    y
        Simulated outcomes: one column per draw, for up to 2,000 evenly spaced rows.
    observed
        The actual outcome of those rows.
    """

    draws: "xr.Dataset"
    y: pd.DataFrame
    observed: pd.Series

    def parts(self) -> Sequence[str | pd.DataFrame]:
        levels = {"5%": 0.05, "25%": 0.25, "50%": 0.5, "75%": 0.75, "95%": 0.95}
        both = {"simulated": self.y, "observed": self.observed}
        table = {name: np.quantile(each, list(levels.values())) for name, each in both.items()}
        title = f"Prior predictive of {self.observed.name}: {self.y.shape[1]:,} draws"
        return [title, pd.DataFrame(table, index=list(levels)).T.map(number)]


def prior_predictive(problem: Problem, count: int, seed: int) -> PriorPredictive:
    from probreg.engines.forward import draw_prior

    if not problem.is_proper:
        raise ProbregError(
            f"The prior {problem.prior!r} is improper, so nothing can be drawn from it: "
            f"{'; '.join(assumptions(problem)[1:])}. Use the default prior, Ridge(), Lasso() or "
            "Horseshoe(), or give every coefficient and sigma a proper distribution."
        )
    design = problem.design
    cells = count * (len(problem.kept) + min(design.n, PRIOR_PREDICTIVE_ROWS))
    limits.require(cells, limits.DRAW_CELLS, "draws × (parameters + rows)", "Ask for fewer draws.")
    rows = design.rows.take(slice(None, None, -(-len(design.rows) // PRIOR_PREDICTIVE_ROWS)))
    block = design.block(rows)
    draws, y = draw_prior(problem.program_on(rows), count, seed)
    return PriorPredictive(
        as_dataset({name: each[None] for name, each in draws.items()}, problem.kept_names),
        pd.DataFrame(y.T, rows.index, pd.RangeIndex(count, name="draw")),
        pd.Series(block.y, rows.index, name=design.formula.outcome.label, copy=True),
    )
