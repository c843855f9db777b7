"""The maximum-likelihood fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from probreg.design.design import Block
from probreg.design.passes import lacks_rows
from probreg.design.sources import Partitioned
from probreg.families import distributions
from probreg.fits.base import Fit
from probreg.fits.uncertainty import Draws, Elliptical, times
from probreg.linalg.reduction import triangle
from probreg.support import arguments, formatting
from probreg.support.errors import ProbregError
from probreg.support.formatting import number


class FTest(NamedTuple):
    """Whether a larger model explains more than a smaller one nested in it."""

    statistic: float
    df: int
    residual_df: int
    p_value: float

    @classmethod
    def of(cls, extra_sse: float, df: int, sse: float, residual_df: int) -> "FTest":
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = (
                float(np.float64(max(extra_sse, 0)) / df / (sse / residual_df)) if df else np.nan
            )
        return cls(statistic, df, residual_df, float(special.fdtrc(df, residual_df, statistic)))

    def __str__(self) -> str:
        return (
            f"F = {number(self.statistic)} on {self.df:,} and {self.residual_df:,} df, "
            f"p {'' if self.p_value < 0.001 else '= '}{formatting.p_value(self.p_value)}"
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MLE(Fit):
    """Maximum likelihood: least squares, least absolute deviations, or another family's fit.

    With Gaussian noise, `sigma` is R's residual standard error, which divides by the residual
    degrees of freedom.

    Attributes
    ----------
    loglik
        The maximised log likelihood.
    root
        The kept coefficients' covariance is ``root @ root.T``.
    parameter_root
        Its further rows, for the parameters of your own family on their unconstrained scales.
    """

    loglik: float
    root: np.ndarray
    parameter_root: np.ndarray | None = None

    @property
    def title(self) -> str:
        family = self.family
        return family.mle_title + ("" if family.is_additive else f", {family.label} family")

    @property
    def is_least_squares(self) -> bool:
        return self.family.reduces

    def dof_along(self, errors: np.ndarray) -> np.ndarray | float:
        """The degrees of freedom of combinations of the coefficients, each given times `root`."""
        return self._dof

    @property
    def sigma_mle(self) -> float:
        """`sigma` at the likelihood's maximum, which divides by n."""
        return self.sigma * (self.residual_df / self.nobs) ** (0.5 * self.family.reduces)

    @property
    def residual_df(self) -> int:
        return self.nobs - len(self.kept)

    @property
    def _dof(self) -> float:
        """Of its t statistics. With no scale to estimate, they are as good as normal."""
        return self.residual_df if self.family.parameters else 1e12

    @property
    def sse(self) -> float:
        """The weighted sum of squared residuals."""
        if self.family.reduces:
            return self.sigma**2 * self.residual_df
        if not self.family.is_additive:
            return float(self.on_rows.residuals @ self.on_rows.residuals)
        data = self.design.rank.independent.with_intercept_column()
        return data.sse(self.beta)

    @property
    def r2(self) -> float:
        """R², of the outcome less its offset. Uncentred without an intercept, as in R."""
        return 1 - self.sse / self.total_squares if self.total_squares else np.nan

    @property
    def r2_adjusted(self) -> float:
        return 1 - (1 - self.r2) * self.design.reduction.total_df / self.residual_df

    @property
    def f_test(self) -> FTest:
        """The test of all the slopes at once."""
        self.require_gaussian("The F test")
        data = self.design.reduction
        return FTest.of(
            data.length[-1] ** 2 - self.sse,
            data.total_df - self.residual_df,
            self.sse,
            self.residual_df,
        )

    @property
    def _parameters(self) -> int:
        return len(self.fixed) + len(self.estimates)

    @property
    def aic(self) -> float:
        return 2 * self._parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        return float(np.log(self.nobs)) * self._parameters - 2 * self.loglik

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the estimated coefficients."""
        names = pd.Index(self.design.names)[self.kept]
        return pd.DataFrame(self.root @ self.root.T, names, names)

    @cached_property
    def elliptical(self) -> Elliptical:
        return Elliptical(self.beta, self.root, self.sigma, self._dof)

    @cached_property
    def standard(self) -> tuple[np.ndarray, np.ndarray]:
        """What `plausible` is moved by."""
        return self.elliptical.standard_draws()

    @cached_property
    def plausible(self) -> Draws:
        return self.moved(*self.standard)

    def moved(self, t: np.ndarray, stretch: np.ndarray | float = 1.0) -> Draws:
        """The estimates, moved by each row of `t` in standard errors, with sigma stretched."""
        parameters = {name: np.full(len(t), value) for name, value in self.estimates.items()}
        if self.parameter_root is None:
            parameters["sigma"] *= stretch
        else:
            for name, root in zip(self.family.parameters, self.parameter_root, strict=True):
                prior = self.family.default_prior(name)
                parameters[name] = distributions.moved(prior, self.estimates[name], t @ root)
        return Draws(self.beta + t @ self.root.T, parameters, self.family)

    def summary(self, level: float = 0.95, cov: str = "classical") -> pd.DataFrame:
        """`estimate`, `sd`, `lower`, `upper`, `t` and `p_value` for each coefficient.

        With ``cov="HC3"``, least squares' standard errors allow for unequal variances.
        """
        robust = arguments.one_of("cov", cov, ("classical", "HC3")) == "HC3"
        sd = np.linalg.norm(self._hc3_root() if robust else self.root, axis=1)
        dof = self.dof_along(self.root)
        half = sd * special.stdtrit(dof, (1 + arguments.probability("level", level)) / 2)
        with np.errstate(divide="ignore", invalid="ignore"):
            t = self.beta / sd
        bounds = {"lower": self.beta - half, "upper": self.beta + half}
        tests = {"t": t, "p_value": 2 * special.stdtr(dof, -np.abs(t))}
        return self.by_coefficient({"estimate": self.beta, "sd": sd, **bounds, **tests})

    def require_gaussian(self, what: str) -> None:
        if not self.is_least_squares:
            has = "groups or smooths" if self.family.reduces else f"the {self.family.label} family"
            raise ProbregError(f"{what} is for least squares, and this fit has {has}.")

    def _hc3_root(self) -> np.ndarray:
        self.require_gaussian('cov="HC3"')
        self.design.require_every_row('cov="HC3"')
        inverse = self.design.rank.inverse_with_intercept
        portable = self.portable()

        def scores(block: Block) -> tuple[np.ndarray, np.ndarray]:
            root_weights = np.sqrt(block.weights)
            Q = times(block.X[:, portable.kept], inverse) * root_weights[:, None]
            left = 1 - np.einsum("ij,ij->i", Q, Q)
            alone = left < 1e-8
            errors = (
                (block.y - portable.mean_of(block)) * root_weights / np.where(alone, np.inf, left)
            )
            return triangle(Q * errors[:, None]), np.abs(Q[alone] @ inverse.T).sum(axis=0)

        R, alone = self.design.reduce_blocks(
            scores, lambda a, b: (triangle(np.vstack([a[0], b[0]])), a[1] + b[1])
        )
        # A row that is fitted by itself shows nothing of its own noise.
        unknown = alone > 1e-6 * np.linalg.norm(inverse, axis=1)
        return np.where(unknown[:, None], np.nan, inverse @ R.T)

    def _parameter_interval(self, name: str, root: np.ndarray) -> str:
        steps = special.stdtrit(self.residual_df, [0.025, 0.975]) * np.linalg.norm(root)
        try:
            prior = self.family.default_prior(name)
        except ProbregError:  # a saved fit may lack its family
            return ""
        low, high = np.sort(distributions.moved(prior, self.estimates[name], steps))
        return f" (95% interval {number(low, digits=3)} to {number(high, digits=3)})"

    def parts(self) -> Sequence[str | pd.DataFrame]:
        lines = [f"sigma {number(self.sigma)} on {self.residual_df:,} degrees of freedom"]
        family = self.family
        if family.reduces:
            kind = "R²" if self.design.formula.intercept else "uncentred R²"
            lines.append(f"{kind} {self.r2:.4f}, adjusted {self.r2_adjusted:.4f}")
            lines[-1] += f"; {self.f_test}" if self.f_test.df else ""
        elif self.parameter_root is None:
            lines = [
                f"{name} {number(value)}" for name, value in (self.estimates | family.fixed).items()
            ]
            lines[0] += f": {family.sigma_meaning}"
        else:
            lines = [
                f"{name} {number(self.estimates[name])}{self._parameter_interval(name, root)}"
                for name, root in zip(family.parameters, self.parameter_root, strict=True)
            ]
        lines.append(f"log likelihood {self.loglik:,.2f}, AIC {self.aic:,.2f}, BIC {self.bic:,.2f}")
        if (
            family.is_additive
            and not lacks_rows(self.design)
            and not isinstance(self.design.source, Partitioned)
        ):
            rows = self.on_rows
            five = np.quantile(rows.residuals * np.sqrt(rows.weights), np.linspace(0, 1, 5))
            weighted = "weighted " if self.design.formula.weights else ""
            shown = ", ".join(number(each, self.sigma / 10) for each in five)
            lines.append(f"{weighted}residuals (min, quartiles, max): {shown}")
        lines += [
            f"aliased: {each}" for each in self.design.rank.aliases(self.design.slope_names)[:8]
        ]
        return [
            self.heading(),
            *self.assumptions[int(family.is_additive) :],
            formatting.rounded_summary(self.summary()),
            *lines,
        ]
