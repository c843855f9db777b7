"""The posterior, as draws."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from probreg.design.design import Design
from probreg.engines import convergence
from probreg.engines.chain_statistics import statistics
from probreg.engines.run import Run
from probreg.fits.bayesian import BayesianFit
from probreg.fits.grouped import Sampled
from probreg.fits.inference_data import as_dataset, inference_data
from probreg.fits.uncertainty import Draws, Elliptical, bounds
from probreg.linalg.reduction import triangle
from probreg.priors.noise import LOG_SIGMA, SCALE, STEP_RHO
from probreg.program import effects_site
from probreg.support import arguments, formatting

if TYPE_CHECKING:
    import xarray as xr

# With sigma known this closely, a Gaussian prior's posterior is a Student-t to high accuracy.
_SETTLED_SIGMA = 0.05
_SHOWN_OF_MANY = 25


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Posterior(BayesianFit):
    """Posterior draws. `coef` and `sigma` are their means.

    Attributes
    ----------
    seed
        Passing it to `sample` again repeats the draws.
    """

    run: Run
    seed: int

    is_posterior = True

    @property
    def title(self) -> str:
        return f"Posterior {self._under}"

    @property
    def kept_names(self) -> list[str]:
        return [self.design.names[at] for at in self.kept]

    @cached_property
    def draws(self) -> "xr.Dataset":
        """`beta[chain, draw, coef]`, `sigma`, and the other sites of `plain_program`. Read-only."""
        return as_dataset(self.sites, self.kept_names[: len(self.fixed)])

    @cached_property
    def sites(self) -> dict[str, np.ndarray]:
        """The run's, with any group effects that it left undrawn, unless they are too many."""
        if not self.design.groups:
            return self.run.sites
        shape, found = self.run.sites["beta"].shape[:2], self.grouped.missing_sites()
        return self.run.sites | {
            name: each.reshape(*shape, *each.shape[1:]) for name, each in found.items()
        }

    @cached_property
    def reported(self) -> dict[str, np.ndarray]:
        """The run's draws in the order of `parameters`, with the smooths' among `beta`."""
        ordered = dict.fromkeys(
            name
            for name in self.estimates
            if self.design.formula.has_variances and name in self.run.draws
        )
        return ordered | self.run.draws | {"beta": coefficient_draws(self.design, self.run)}  # type: ignore[return-value]

    @cached_property
    def grouped(self) -> Sampled:
        sites = {name: each.reshape(-1, *each.shape[2:]) for name, each in self.run.sites.items()}
        beta = self.reported["beta"].reshape(-1, len(self.kept))
        return Sampled(self.design.without_rows(), self.fixed, sites, beta, self.seed)

    @cached_property
    def plausible(self) -> Draws:
        draws = self.reported
        sites, shape = self.run.sites, self.design.shape
        own = draws | ({"sigma": sites[SCALE]} if self.design.sigma else {})
        parameters = {name: own[name].ravel() for name in self.family.parameters}
        effects = self.grouped.draws if self.design.groups else None
        found = Draws(draws["beta"].reshape(-1, len(self.kept)), parameters, self.family, effects)
        if shape is None:
            return found
        tilt, rho = shape_draws(self.design, self.run)
        return replace(found, tilt=tilt - shape.tilt, rho=rho)

    @cached_property
    def root(self) -> np.ndarray:
        """The kept coefficients' posterior covariance is ``root @ root.T``."""
        centred = self.plausible.beta - self.beta
        centred /= max(len(centred) - 1, 1) ** 0.5
        return np.ascontiguousarray(
            (triangle(centred) if len(centred) > 2 * len(self.beta) else centred).T
        )

    @cached_property
    def elliptical(self) -> Elliptical | None:
        """The Student-t with the draws' moments, where the posterior has that shape."""
        if self.method != "exact" or "tau" in self.run.draws:
            return None
        if not 0 < (spread := float(self.run.draws["sigma"].std()) / self.sigma) < _SETTLED_SIGMA:
            return None
        dof = 0.5 / spread**2
        shrink = (1 - 2 / dof) ** 0.5  # from a standard deviation to a Student-t's scale
        return Elliptical(
            self.beta, self.root * shrink, self.sigma * np.hypot(1, spread) * shrink, dof
        )

    @property
    def divergences(self) -> int:
        """How many of NUTS's transitions diverged; 0 for the other engines."""
        return int(np.sum(self.run.statistics.get("diverging", 0)))

    def groups(self) -> dict[str, "xr.Dataset"]:
        """ArviZ's groups that don't grow with the rows."""
        statistics = (
            {"sample_stats": as_dataset(self.run.statistics)} if self.run.statistics else {}
        )
        return {"posterior": self.draws, **statistics}

    @cached_property
    def idata(self) -> "xr.DataTree":
        """The fit for ArviZ, built on first use.

        It has `log_prior` and, if that is proper, `prior`. While rows × draws is at most 25
        million, it has `log_likelihood`, `posterior_predictive`, the data, and each row's mean
        `mu`, at up to 200 MB for each. Most of these are computed when they are first read.
        """
        return inference_data(self)

    def by_parameter(self) -> tuple[list[str], np.ndarray]:
        """Every parameter's name, and its draws as (parameters, chains, draws)."""
        return convergence.by_parameter(self.reported, self.kept_names)

    def moments(self, level: float = 0.95) -> pd.DataFrame:
        return self.by_coefficient(_moments(self.plausible.beta.T.copy(), level))

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Means, sds, equal-tailed intervals and ArviZ's diagnostics, for every parameter."""
        table = self.summary_of(slice(None), level)
        return table.reindex([*self.design.names, *table.index[len(self.kept) :]]).rename_axis(
            "coef"
        )

    def summary_of(self, positions: slice | np.ndarray, level: float = 0.95) -> pd.DataFrame:
        """The summary of some of `by_parameter`."""
        names, values = self.by_parameter()
        values, known = values[positions], set(self.design.names)
        names[len(self.kept) :] = [
            f"({name})" if name in known else name for name in names[len(self.kept) :]
        ]
        diagnostics = statistics(values)
        return pd.DataFrame(
            _moments(values.reshape(len(values), -1), level) | diagnostics,
            pd.Index(names)[positions],
        )

    def _shown(self) -> list[str | pd.DataFrame]:
        """Chain statistics are costly, so they are found only for the rows that are printed."""
        count, notes = len(self.fixed), []
        others = sum(each[0, 0].size for each in self.reported.values()) - len(self.kept)
        shown, rest = np.arange(count), len(self.kept) + np.arange(others)
        if count > self.MOST_ROWS:
            shown = np.sort(self.clearest[:_SHOWN_OF_MANY])
            notes.append(f"the {_SHOWN_OF_MANY} clearest of {count:,} coefficients")
        if len(shown) + others > self.MOST_ROWS and others > _SHOWN_OF_MANY:
            rest = rest[:_SHOWN_OF_MANY]
            notes.append(f"the first {_SHOWN_OF_MANY} of {others:,} other parameters")
        table = self.summary_of(np.append(shown, rest))
        if count <= self.MOST_ROWS:  # aliased coefficients have a row too
            table = table.reindex([*self.design.fixed.names, *table.index[count:]])
        note = f"T{', and '.join(notes)[1:]}; `summary()` has them all."
        return [formatting.rounded_summary(table), *[note] * bool(notes)]

    @property
    def clearest(self) -> np.ndarray:
        """Positions of the kept coefficients but for the smooths', the furthest from zero first."""
        count = len(self.fixed)
        sd = self.plausible.beta[:, :count].std(axis=0)
        return np.argsort(-np.abs(self.beta[:count]) / (sd + 1e-300))

    def provenance(self) -> str:
        chains, draws = self.run.draws["beta"].shape[:2]
        thinned = f", thinned by {self.run.thin}" if self.run.thin > 1 else ""
        return f"{chains} × {draws:,} draws by the {self.method} engine{thinned}, seed {self.seed}"

    def parts(self) -> Sequence[str | pd.DataFrame]:
        return [
            self.heading(),
            *(f"  {line}" for line in self.assumptions),
            *self._shown(),
            self.provenance(),
            *self.bridge(),
            *(f"Warning: {problem}" for problem in self.run.problems),
        ]


def coefficient_draws(design: Design, run: Run) -> np.ndarray:
    """(chains, draws, coefficients), the smooths' last."""
    curves = [run.sites[effects_site(term.label)] for term in design.encoder.smooths]
    return np.concatenate([run.sites["beta"], *curves], axis=2) if curves else run.sites["beta"]


def shape_draws(design: Design, run: Run) -> tuple[np.ndarray, np.ndarray]:
    """The noise's tilt, as (draws, columns), and rho over one step."""
    count = run.sites["beta"][..., 0].size
    free = run.sites.get(LOG_SIGMA, np.empty(0)).reshape(count, -1 * (LOG_SIGMA in run.sites))
    rho = run.sites[STEP_RHO].ravel() if design.series else np.zeros(count)
    return free[:, int(design.has_scale) :], rho


def _moments(values: np.ndarray, level: float) -> dict[str, np.ndarray]:
    found = {
        "estimate": values.mean(axis=1),
        "sd": values.std(axis=1, ddof=min(1, values.shape[1] - 1)),
    }
    lower, upper = bounds(values, arguments.probability("level", level))
    return {**found, "lower": lower, "upper": upper}
