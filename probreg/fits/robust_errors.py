"""A maximum-likelihood fit whose standard errors come from a sandwich."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial

import numpy as np
import pandas as pd

from probreg.data.columns import Rows
from probreg.design.held_out import By, HeldOut, clustered
from probreg.fits import sandwich
from probreg.fits.base import Fit
from probreg.fits.mle import MLE
from probreg.fits.sandwich import Sandwich
from probreg.fits.uncertainty import Inputs, times
from probreg.linalg.reduction import triangle
from probreg.support.errors import ProbregError


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SandwichMLE(MLE):
    """From ``mle(cov="HC3")`` or ``mle(cluster=...)``. Everything computed from it uses its errors.

    Attributes
    ----------
    clusters
        How many there are; 0 for HC3.
    """

    sandwich: Sandwich
    clusters: int

    @classmethod
    def of(cls, fit: MLE, cluster: By | None = None) -> "SandwichMLE":
        what = 'cov="HC3"' if cluster is None else "`cluster`"
        require_sandwich(fit, what)
        fit.design.require_every_row(what)
        inverse, sent = fit.design.rank.inverse_with_intercept, fit.portable()
        if fit.family.is_linked:  # orthonormal under the working weights
            parts = fit.design.reduce(
                lambda rows: [triangle(_scores(sent, inverse, rows)[0])], list.__add__, len(inverse)
            )
            inverse = inverse @ np.linalg.inv(triangle(np.vstack(parts)))
        scores = partial(_scores, sent, inverse)
        own = {each.name: getattr(fit, each.name) for each in fields(MLE) if each.init}
        design = clustered(fit.design, cluster)
        if (name := design.formula.cluster) is None:
            found, count = sandwich.by_row(design, scores, fit.residual_df), 0
        else:
            held = HeldOut.of(design, name)
            found, count = sandwich.by_cluster(held, scores), len(held.levels)
        spare = fit.root.shape[1] - len(inverse)  # the columns of the family's own parameter
        own |= {"design": design, "root": np.pad(inverse @ found.meat, ((0, 0), (0, spare)))}
        return cls(**own, sandwich=found, clusters=count)

    @property
    def errors_allow_for(self) -> tuple[str, ...]:
        return ("constant_variance", "dispersion", *["grouping"] * bool(self.clusters))

    @property
    def title(self) -> str:
        kind = f"errors clustered by {self.design.formula.cluster}"
        return f"{super().title}, {kind if self.clusters else 'HC3 errors'}"

    def dof_along(self, errors: np.ndarray) -> np.ndarray:
        return self.sandwich.dof_along(errors[:, : len(self.beta)])

    def dof_of(self, rows: Inputs, known: np.ndarray, observation: bool) -> np.ndarray:
        found = self.dof_along(rows.X @ self.root)
        if not observation:
            return found
        noise = self.sigma**2 / rows.weights
        return (known + noise) ** 2 / (known**2 / found + noise**2 / self.residual_df)

    @cached_property
    def _dof(self) -> float:
        """For draws: that of a middling coefficient."""
        found = self.dof_along(self.root)
        return float(np.median(found[~np.isnan(found)])) if np.isfinite(found).any() else 1.0

    @property
    def cov(self) -> pd.DataFrame:
        unknown = np.where(np.isnan(self.dof_along(self.root)), np.nan, 1)
        return super().cov * np.outer(unknown, unknown)

    def summary(self, level: float = 0.95, cov: str = "classical") -> pd.DataFrame:
        """As for least squares; with clusters also `df`, each coefficient's degrees of freedom."""
        if cov != "classical" and self.clusters:
            raise ProbregError("This fit's errors are clustered already. Leave out `cov`.")
        return super().summary(level)

    def tests(self, level: float) -> pd.DataFrame:
        table = super().tests(level)
        dof = self.by_coefficient({"df": self.dof_along(self.root)})["df"]
        table.loc[dof.isna(), ["sd", "t"]] = np.nan
        if self.clusters:
            table.insert(5, "df", dof)
        return table

    def require_classical(self, what: str) -> None:
        raise ProbregError(
            f"{what} assumes unrelated rows of equal variance, which this fit's errors don't. "
            "`summary()`, `slope` and `contrast` test with them."
        )

    def parts(self) -> Sequence[str | pd.DataFrame]:
        name = self.design.formula.cluster
        lines = ["HC3 standard errors, which allow for unequal variances"]
        if self.clusters:
            lines = [
                f"CR2 standard errors, from {self.clusters:,} clusters of {name}, with "
                "Satterthwaite's degrees of freedom"
            ]
        if np.isnan(self.dof_along(self.root)).any():
            unit = "cluster" if self.clusters else "row"
            lines.append(f"A coefficient that one {unit} decides alone has no standard error.")
        return [*super().parts(), *lines]


def require_sandwich(fit: MLE, what: str) -> None:
    if not (fit.is_least_squares or (fit.family.is_linked and not fit.design.formula.is_mixed)):
        raise ProbregError(
            f"{what} is for least squares and the built-in families with a link, and this fit has "
            f"{fit.beyond_least_squares}. Leave out one or the other."
        )


def _scores(fit: Fit, inverse: np.ndarray, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    block = fit.design.block(rows)
    root = np.sqrt(block.weights)
    if fit.family.is_linked:
        linear = block.X[:, fit.kept] @ fit.beta + block.offset
        score, _, information = fit.point.outcomes.slopes(block.y, linear)  # type: ignore[attr-defined]
        own = np.sqrt(information.clip(1e-300))
        return times(block.X[:, fit.kept], inverse) * (root * own)[:, None], score * root / own
    return times(block.X[:, fit.kept], inverse) * root[:, None], (
        block.y - fit.mean_of(block)
    ) * root
