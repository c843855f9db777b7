"""A posterior as ArviZ's groups."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pandas as pd

from probreg.fits.uncertainty import Inputs
from probreg.program import Program, effects_site
from probreg.support import limits
from probreg.support.errors import ProbregError, warn

if TYPE_CHECKING:
    import xarray as xr

    from probreg.design.block import Block
    from probreg.fits.posterior import Posterior

_PRIOR_DRAWS = 1000
SLASH = "\u2215"  # in place of a slash, which netCDF allows in no name


class Shaped(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...


def as_dataset(arrays: Mapping[str, Shaped], coefficients: Sequence[str] = ()) -> xr.Dataset:
    """Arrays of shape (chains, draws, ...), with ArviZ's dimensions."""
    import xarray as xr

    variables = {}
    for name, each in arrays.items():
        own = [f"{name.replace('/', SLASH)}_dim_{k}" for k in range(len(each.shape) - 2)]
        variables[name.replace("/", SLASH)] = (
            ["chain", "draw", *(["coef"] if name == "beta" and own else own)],
            each,
        )
    named = {"coef": list(coefficients)} if coefficients else {}
    return xr.Dataset(
        variables, {"chain": range(each.shape[0]), "draw": range(each.shape[1]), **named}
    )


def inference_data(fit: Posterior) -> xr.DataTree:
    import xarray as xr

    from probreg.fits.deferred import deferred

    groups, design = fit.groups(), fit.design
    if design.source is None:
        return xr.DataTree.from_dict(groups)
    if all(effects_site(each.label) in fit.sites for each in design.groups):
        with suppress(ProbregError):  # a saved fit may lack its prior
            groups |= _of_the_prior(fit)
    else:
        warn(
            "With so many groups, `idata` leaves out the largest grouping's effects and the prior."
        )
    if fit.nobs * len(fit.plausible) > limits.IDATA_CELLS or design.is_sampled:
        warn(
            f"With {fit.nobs:,} rows, `idata` leaves out the log likelihood and posterior "
            "predictive to save memory. `loo` and `predict` work without them."
        )
        return xr.DataTree.from_dict(groups)
    block, row = design.block(design.rows), {"row": _labels(design.rows.index)}
    shape = (*fit.run.draws["beta"].shape[:2], fit.nobs)
    evaluated = deferred(partial(_evaluated, fit, block), {"mu": shape, "y": shape})
    observed = fit.family.counted(block.y, block.weights)
    # ArviZ knows counts by their type.
    simulated: Mapping[str, Shaped]
    if fit.family.is_additive or (fit.family.is_linked and fit.family.predicts != "count"):
        kind = int if fit.family.predicts == "probability" else float
        simulated = deferred(partial(_simulated, fit, block), {"y": shape}, kind)
    else:
        values = _simulated(fit, block)["y"].reshape(shape)
        kind = int if _are_counts(observed, values) else float
        simulated = {"y": values.astype(kind, copy=False)}

    def by_row(name: str, values: Shaped) -> xr.Dataset:
        return as_dataset({name: values}).rename({f"{name}_dim_0": "row"}).assign_coords(row)

    if "mu" not in groups["posterior"]:
        groups["posterior"] = groups["posterior"].assign(by_row("mu", evaluated["mu"]))
    groups["log_likelihood"] = by_row("y", evaluated["y"])
    groups["posterior_predictive"] = by_row("y", simulated["y"])
    groups["observed_data"] = xr.Dataset({"y": ("row", observed.astype(kind))}, row)
    inputs = {
        name.replace("/", "_") + "_" * (name == "row"): ("row", np.array(design.rows.columns[name]))
        for name in design.formula.inputs
    }
    return xr.DataTree.from_dict(groups | {"constant_data": xr.Dataset(inputs, row)})


def _evaluated(fit: Posterior, block: Block) -> dict[str, np.ndarray]:
    """Each row's mean and log density, as (draws, rows)."""
    draws = fit.plausible
    means, log_density = np.empty((2, len(draws), len(block.y)))
    for at in draws.blocks(len(block.y)):
        found = draws.evaluate(block.take(at), fit.kept)
        means[:, at], log_density[:, at] = block.y[at] - found.errors.T, found.log_density.T
    return {"mu": means, "y": log_density}


def _simulated(fit: Posterior, block: Block) -> dict[str, np.ndarray]:
    found = fit.predictive(Inputs.of(block, fit.kept)).simulate(np.random.default_rng(fit.seed + 1))
    return {"y": fit.family.counted(found, block.weights)}


def _of_the_prior(fit: Posterior) -> dict[str, xr.Dataset]:
    """Deferred where their variables are known, since importing JAX and compiling take seconds."""
    from probreg.fits.deferred import deferred

    problem, sites = fit.problem, fit.sites
    program = problem.program_on(fit.design.rows.take(slice(1)))
    found = {}
    if sites.keys() == {"beta", *fit.family.parameters} and not fit.design.formula.has_variances:
        # With no hierarchy, every site is a sample site.
        shapes = dict.fromkeys(sites, sites["beta"].shape[:2])
        found["log_prior"] = as_dataset(deferred(partial(_log_prior, program, sites), shapes))
    else:
        with suppress(AssertionError):  # NumPyro's complaint of a site that format 1 didn't keep
            found["log_prior"] = as_dataset(_log_prior(program, sites))
    if problem.is_proper:
        shapes = {name: (1, _PRIOR_DRAWS, *each.shape[2:]) for name, each in sites.items()}
        draws = deferred(partial(_prior_draws, program, fit.seed), shapes)
        found["prior"] = as_dataset(draws, problem.kept_names)
    return found


def _log_prior(program: Program, sites: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    from probreg.engines.forward import log_prior

    return log_prior(program, sites)


def _prior_draws(program: Program, seed: int) -> dict[str, np.ndarray]:
    from probreg.engines.forward import draw_prior

    return draw_prior(program, _PRIOR_DRAWS, seed)[0]


def _are_counts(*arrays: np.ndarray) -> bool:
    return all(((each % 1 == 0) & (np.abs(each) < 2**53)).all() for each in arrays)


def _labels(index: pd.Index) -> np.ndarray:
    """The rows' labels as netCDF can hold them: times in UTC, and anything unusual as text."""
    if not index.is_unique or index.nlevels > 1:
        return np.arange(len(index))
    if isinstance(index, pd.DatetimeIndex) and index.tz:
        index = index.tz_convert(None)
    labels = index.to_numpy()
    return labels.astype(str) if labels.dtype == object else labels
