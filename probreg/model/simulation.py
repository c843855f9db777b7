"""Outcomes simulated from given parameters, and from the prior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probreg.design.design import Design
from probreg.design.series import Links
from probreg.engines.problem import Problem
from probreg.fits.inference_data import as_dataset
from probreg.model.description import assumptions
from probreg.priors.variances import blocks_of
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
        arguments.positive if family.is_additive or family.is_linked else arguments.finite,
    )
    known = [*family.parameters, *(name for block in blocks_of(design) for name in block.labels)]
    known += design.noise_labels
    if design.sigma:
        given = given | {"sigma": 1.0}
    for name in given.keys() - {"sigma", "df", *known}:
        raise ProbregError(f"The model has no parameter {name!r}. {suggestion(name, known)}")
    wanted = (*family.parameters, *(name for name in family.fixed if given.get(name) is not None))
    outcomes = family.outcomes({name: np.array([check(name, given.get(name))]) for name in wanted})
    design.require_in_memory("`simulate`")
    pieces = design.map_blocks(lambda block: (block.X @ beta + block.offset, block.weights))
    linear, weights = (np.concatenate(each)[:, None] for each in zip(*pieces, strict=True))
    rng = np.random.default_rng(seed)
    linear, noise = linear + _new_effects(design, given, rng), _noise_values(design, given)
    if design.sigma:
        logs = design.sigma.encoder.matrix(design.rows) @ noise[: len(design.sigma.labels)]
        weights = weights * np.exp(-2 * logs)[:, None]
    if series := design.series:
        rho = np.sign(noise[-1:]) * np.abs(noise[-1:]) ** series.per_step
        y = linear + given["sigma"] / np.sqrt(weights) * Links.of(design.rows).paths(rng, rho)  # type: ignore[operator]
    else:
        y = family.counted(outcomes.simulate(rng, linear, weights), weights)
    return pd.Series(y[:, 0], design.rows.index, name=design.formula.outcome.label)


def _noise_values(design: Design, given: dict[str, float | None]) -> np.ndarray:
    if missing := [name for name in design.noise_labels if given.get(name) is None]:
        raise ProbregError(
            f"`simulate` needs {listing(missing)}. Pass **fit.parameters, "
            f"or **{{{missing[0]!r}: 0}}."
        )
    found = np.array([arguments.finite(name, given[name]) for name in design.noise_labels])
    if design.series and not (0 <= found[-1] < 1 or (design.series.signed and -1 < found[-1] < 0)):
        low = -1 * design.series.signed
        raise ProbregError(f"`rho` must lie between {low} and 1; got {found[-1]:g}.")
    return found


def _new_effects(
    design: Design, given: dict[str, float | None], rng: np.random.Generator
) -> np.ndarray:
    """(rows, 1): the effects of groups drawn afresh. A smooth's curve is in the coefficients."""
    found = np.zeros(design.n)
    for block in (each for each in blocks_of(design) if each.root < len(design.groups)):
        if missing := [name for name in block.sds if given.get(name) is None]:
            raise ProbregError(
                f"`simulate` needs {listing(missing)}. Pass **fit.parameters, "
                f"or **{{{missing[0]!r}: 1}}."
            )
        sds = np.array([arguments.finite(name, given[name]) for name in block.sds])
        cor, coder = np.eye(len(sds)), design.groups[block.root]
        for (i, j), name in block.cors.items():
            cor[i, j] = cor[j, i] = (
                arguments.finite(name, given.get(name)) if sds[i] * sds[j] else 0
            )
        if sds.min() < 0 or np.linalg.eigvalsh(cor)[0] < -1e-9:
            raise ProbregError(f"{listing(block.labels)} don't make a covariance. Correct them.")
        effects = sds * rng.multivariate_normal(0 * sds, cor, len(coder.levels))
        found += (
            coder.written(design.rows)[:, block.columns] * effects[coder.codes(design.rows)]
        ).sum(axis=1)
    return found[:, None]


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
        pd.Series(
            problem.family.counted(block.y, block.weights),
            rows.index,
            name=design.formula.outcome.label,
            copy=True,
        ),
    )
