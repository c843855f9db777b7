"""The maximum-likelihood fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from probreg.design.passes import lacks_rows
from probreg.design.sources import Partitioned
from probreg.fits import noise_table
from probreg.fits.base import MOMENTS, Fit
from probreg.fits.uncertainty import Draws, Elliptical
from probreg.support import arguments, formatting
from probreg.support.errors import ProbregError
from probreg.support.formatting import number

NORMAL_DOF = 1e9  # past which a t is a z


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
    noise_root
        If the noise is modelled, that of log sigma, its tilt and the unconstrained rho.
    """

    loglik: float
    root: np.ndarray
    parameter_root: np.ndarray | None = None
    noise_root: np.ndarray | None = None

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
    def working_sigma(self) -> float:
        """What the variances of groups and smooths are relative to."""
        return self.sigma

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
        return 1e12 if self.family.is_exact_in_scale else self.residual_df

    @property
    def sse(self) -> float:
        """The weighted sum of squared residuals."""
        if self.family.reduces:
            return self.sigma**2 * self.residual_df
        if not self.family.is_additive:
            return float(self.on_rows.weights @ self.on_rows.residuals**2)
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
        self.require_classical("The F test")
        data = self.design.reduction
        return FTest.of(
            data.length[-1] ** 2 - self.sse,
            data.total_df - self.residual_df,
            self.sse,
            self.residual_df,
        )

    @property
    def _parameters(self) -> int:
        return len(self.fixed) + len(self.parameters)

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
        return self.with_noise(self.moved(*self.standard))

    def with_noise(self, draws: Draws) -> Draws:
        """With draws of the noise's size and shape, if it is modelled."""
        if (root := self.noise_root) is None:
            return draws
        half = len(draws) // 2
        scores = np.tile(special.ndtri((np.arange(half) + 0.5) / half), (root.shape[1], 1))
        # Shared by each opposite pair of the coefficients' errors, which keeps outcomes symmetric.
        moves = np.tile(root @ np.random.default_rng(3).permuted(scores, axis=1), 2)
        return self.with_noise_moved(draws, moves)

    def with_noise_moved(self, draws: Draws, moves: np.ndarray) -> Draws:
        """`moves` has a column for each draw, and the rows of `noise_root`."""
        shape, series = self.design.shape, self.design.series
        rho = series.rho_at(series.free(shape.rho) + moves[-1]) if series and shape else moves[-1]
        parameters = {**draws.parameters, "sigma": self.sigma * np.exp(moves[0].clip(-30, 30))}
        return replace(draws, parameters=parameters, tilt=moves[1:-1].T, rho=rho)

    def moved(self, t: np.ndarray, stretch: np.ndarray | float = 1.0) -> Draws:
        """The estimates, moved by each row of `t` in standard errors, with sigma stretched."""
        parameters = {name: np.full(len(t), value) for name, value in self.estimates.items()}
        if self.parameter_root is None:
            parameters["sigma"] *= stretch
        else:
            for name, root in zip(self.family.parameters, self.parameter_root, strict=True):
                parameters[name] = self.family.moved(name, self.estimates[name], t @ root)
        return Draws(self.beta + t @ self.root.T, parameters, self.family)

    def summary(self, level: float = 0.95, cov: str = "classical") -> pd.DataFrame:
        """`estimate`, `sd`, `lower`, `upper`, `t` and `p_value` for each coefficient.

        Where the tests are z tests, `z` takes the place of `t`, which repeats it as the last
        column. Rows for the coefficients of a formula for sigma, and for `rho`, follow.
        With ``cov="HC3"`` it is the summary of ``mle(cov="HC3")``.
        """
        if arguments.one_of("cov", cov, ("classical", "HC3")) == "HC3":
            from probreg.fits.robust_errors import SandwichMLE

            return SandwichMLE.of(self).summary(level)
        table = self.tests(arguments.probability("level", level))
        if self.design.noise_labels:
            own = noise_table.tests(self, level).rename(columns={"z": "t"}).assign(df=np.inf)
            table = pd.concat([table, own[table.columns]]).rename_axis("coef")
        return table.rename(columns={"t": "z"}).assign(t=table["t"]) if self._are_z else table

    def moments(self, level: float = 0.95) -> pd.DataFrame:
        return self.tests(arguments.probability("level", level))[MOMENTS]

    def tests(self, level: float) -> pd.DataFrame:
        """The coefficients' rows of the summary, with every statistic called `t`."""
        sd, dof = np.linalg.norm(self.root, axis=1), self.dof_along(self.root)
        half = sd * special.stdtrit(dof, (1 + level) / 2)
        with np.errstate(divide="ignore", invalid="ignore"):
            t = self.beta / sd
        bounds = {"lower": self.beta - half, "upper": self.beta + half}
        tests = {"t": t, "p_value": 2 * special.stdtr(dof, -np.abs(t))}
        return self.by_coefficient({"estimate": self.beta, "sd": sd, **bounds, **tests})

    @cached_property
    def _are_z(self) -> bool:
        """Whether no test rests on an estimated scale."""
        is_scale_known = self.family.is_linked or not self.design.has_scale
        return is_scale_known and not np.any(np.less(self.dof_along(self.root), NORMAL_DOF))

    @property
    def beyond_least_squares(self) -> str:
        formula = self.design.formula
        if not (self.family.reduces or (self.family.is_linked and formula.is_mixed)):
            return f"the {self.family.label} family"
        return "groups or smooths" if formula.is_mixed else "`sigma` or `correlation`"

    def require_classical(self, what: str) -> None:
        if not self.is_least_squares:
            raise ProbregError(
                f"{what} is for least squares, and this fit has {self.beyond_least_squares}."
            )

    def _parameter_interval(self, name: str, root: np.ndarray) -> str:
        steps = special.stdtrit(self.residual_df, [0.025, 0.975]) * np.linalg.norm(root)
        try:
            low, high = np.sort(self.family.moved(name, self.estimates[name], steps))
        except ProbregError:  # a saved fit may lack its family
            return ""
        if name == "theta" and self.family.is_linked and not root.any():
            return ", which stands for infinity: the counts vary no more than a Poisson's"
        return f" (95% interval {number(low, digits=3)} to {number(high, digits=3)})"

    def tables(self) -> list[str | pd.DataFrame]:
        """As printed: the coefficients but for the smooths', and any parameters of the noise."""
        table = self.tests(0.95)[: len(self.design.fixed.names)]
        if self._are_z:
            table = table.drop(columns="df", errors="ignore").rename(columns={"t": "z"})
        return [formatting.rounded_summary(table), *noise_table.printed(self)]

    def parts(self) -> Sequence[str | pd.DataFrame]:
        lines = [f"sigma {number(self.sigma)} on {self.residual_df:,} degrees of freedom"]
        family = self.family
        if family.reduces:
            kind = "R²" if self.design.formula.intercept else "uncentred R²"
            lines.append(f"{kind} {self.r2:.4f}, adjusted {self.r2_adjusted:.4f}")
            lines[-1] += f"; {self.f_test}" if not self.errors_allow_for and self.f_test.df else ""
        elif self.parameter_root is None:
            lines = [
                f"{name} {number(value)}" for name, value in (self.estimates | family.fixed).items()
            ]
            lines[0] += f": {family.sigma_meaning}"
            if self.design.sigma:
                own = [f"df {number(self.df)}"] if self.df else []
                lines = [*own, f"sigma is {family.sigma_meaning}"]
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
            weighted = "weighted " if self.design.formula.weights or self.design.sigma else ""
            shown = ", ".join(number(each, self.sigma / 10) for each in five)
            lines.append(f"{weighted}residuals (min, quartiles, max): {shown}")
        lines += [
            f"aliased: {each}" for each in self.design.rank.aliases(self.design.slope_names)[:8]
        ]
        return [
            self.heading(),
            *self.assumptions[int(family.is_additive) :],
            *self.tables(),
            *lines,
        ]
