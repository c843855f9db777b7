"""The posterior, as draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probreg.engines import convergence
from probreg.engines.run import Run
from probreg.fits.bayesian import BayesianFit
from probreg.fits.uncertainty import Draws, Elliptical, bounds
from probreg.linalg.reduction import triangle
from probreg.support import arguments, formatting, limits
from probreg.support.errors import warn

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

    @property
    def title(self) -> str:
        noise = "" if self.family.name == "gaussian" else f", {self.family.label} noise"
        return f"Posterior under {self.prior!r}{noise}"

    @property
    def kept_names(self) -> list[str]:
        return [self.design.names[at] for at in self.kept]

    @cached_property
    def draws(self) -> "xr.Dataset":
        """`beta[chain, draw, coef]`, `sigma`, and any other parameters. Read-only."""
        return as_dataset(self.run.draws, self.kept_names)

    @cached_property
    def plausible(self) -> Draws:
        draws = self.run.draws
        df = draws["df"].ravel() if "df" in draws else self.df
        return Draws(
            draws["beta"].reshape(-1, len(self.kept)), draws["sigma"].ravel(), df, self.family
        )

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
        spread = float(self.plausible.sigma.std()) / self.sigma
        if self.method != "exact" or "tau" in self.run.draws or not 0 < spread < _SETTLED_SIGMA:
            return None
        dof = 0.5 / spread**2
        shrink = (1 - 2 / dof) ** 0.5  # from a standard deviation to a Student-t's scale
        return Elliptical(
            self.beta, self.root * shrink, self.sigma * np.hypot(1, spread) * shrink, dof
        )

    def interval(self, X: np.ndarray, level: float, noise: np.ndarray | None = None) -> np.ndarray:
        return (self.elliptical or self.plausible).interval(X, level, noise)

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

        It includes `log_likelihood` and `posterior_predictive` while rows × draws is at most
        25 million, which is 200 MB for each.
        """
        import xarray as xr

        groups, shape = self.groups(), self.run.draws["sigma"].shape
        if self.design.source is None:
            return xr.DataTree.from_dict(groups)
        if self.nobs * np.prod(shape) > limits.IDATA_CELLS or self.design.is_sampled:
            warn(
                f"With {self.nobs:,} rows, `idata` leaves out the log likelihood and posterior "
                "predictive to save memory. `loo` and `predict` work without them."
            )
            return xr.DataTree.from_dict(groups)
        block, index = self.design.block(self.design.rows), self.design.rows.index
        row: Any = (
            index.to_numpy() if index.is_unique and index.nlevels == 1 else np.arange(len(index))
        )
        by_row = {
            "log_likelihood": self.plausible.evaluate(block, self.kept)[2],
            "posterior_predictive": self.predictive_draws(seed=self.seed + 1).to_numpy(),
        }
        for name, values in by_row.items():
            groups[name] = (
                as_dataset({"y": values.T.reshape(*shape, -1)})
                .rename(y_dim_0="row")
                .assign_coords(row=row)
            )
        groups["observed_data"] = xr.Dataset({"y": ("row", block.y.copy())}, {"row": row})
        return xr.DataTree.from_dict(groups)

    def by_parameter(self) -> tuple[list[str], np.ndarray]:
        """Every parameter's name, and its draws as (parameters, chains, draws)."""
        return convergence.by_parameter(self.run.draws, self.kept_names)

    def moments(self, level: float = 0.95) -> pd.DataFrame:
        return self.by_coefficient(_moments(self.plausible.beta.T.copy(), level))

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Means, sds, equal-tailed intervals and ArviZ's diagnostics, for every parameter."""
        table = self.summary_of(slice(None), level)
        return table.reindex([*self.design.names, *table.index[len(self.kept) :]]).rename_axis(
            "coef"
        )

    def summary_of(self, positions: slice | np.ndarray, level: float = 0.95) -> pd.DataFrame:
        """The summary of some of `by_parameter`: ArviZ takes seconds over thousands of them."""
        names, values = self.by_parameter()
        values, known = values[positions], set(self.design.names)
        names[len(self.kept) :] = [
            f"({name})" if name in known else name for name in names[len(self.kept) :]
        ]
        diagnostics = convergence.statistics(values)
        return pd.DataFrame(
            _moments(values.reshape(len(values), -1), level) | diagnostics,
            pd.Index(names)[positions],
        )

    def _shown(self) -> list[str | pd.DataFrame]:
        count = len(self.kept)
        if count <= self.MOST_ROWS:
            return [formatting.rounded_summary(self.summary())]
        clearest = np.argsort(-np.abs(self.beta) / (self.plausible.beta.std(axis=0) + 1e-300))
        others = sum(each[0, 0].size for each in self.run.draws.values()) - count
        positions = np.append(
            np.sort(clearest[:_SHOWN_OF_MANY]), count + np.arange(min(others, 10))
        )
        note = f"The {_SHOWN_OF_MANY} clearest of {count:,} coefficients; `summary()` has them all."
        return [formatting.rounded_summary(self.summary_of(positions)), note]

    def provenance(self) -> str:
        chains, draws = self.run.draws["sigma"].shape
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


def _moments(values: np.ndarray, level: float) -> dict[str, np.ndarray]:
    found = {
        "estimate": values.mean(axis=1),
        "sd": values.std(axis=1, ddof=min(1, values.shape[1] - 1)),
    }
    lower, upper = bounds(values, arguments.probability("level", level))
    return {**found, "lower": lower, "upper": upper}


def as_dataset(arrays: dict[str, np.ndarray], coefficients: Sequence[str] = ()) -> "xr.Dataset":
    """Arrays of shape (chains, draws, ...), with ArviZ's dimensions."""
    import xarray as xr

    variables = {}
    for name, each in arrays.items():
        own = ["coef"] if name == "beta" else [f"{name}_dim_{k}" for k in range(each.ndim - 2)]
        variables[name] = (["chain", "draw", *own], each)
    named = {"coef": list(coefficients)} if coefficients else {}
    return xr.Dataset(
        variables, {"chain": range(each.shape[0]), "draw": range(each.shape[1]), **named}
    )
