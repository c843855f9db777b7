"""The REML or maximum-likelihood fit of a model with groups, smooths or modelled noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from probreg.data.columns import Rows
from probreg.design.series import correlation
from probreg.engines.mixed.kenward_roger import KenwardRoger
from probreg.engines.mixed.marginal import Marginal
from probreg.engines.mixed.reml import Variances
from probreg.fits.grouped import Estimated
from probreg.fits.mle import MLE, NORMAL_DOF
from probreg.fits.uncertainty import SIMULATED_DRAWS, Draws, Inputs
from probreg.priors.variances import blocks_of
from probreg.support.errors import ProbregError, listing
from probreg.support.formatting import number

_NUDGE, _MOST_DOF = 1e-4, 1e12


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MixedMLE(MLE):
    """As `lmer` and `gls`. Tests and intervals have Satterthwaite's degrees of freedom, which
    the summary gives as `df`.
    """

    variances: Variances

    @property
    def title(self) -> str:
        return "REML" if self.variances.reml else "Maximum likelihood"

    @property
    def is_least_squares(self) -> bool:
        return False

    @property
    def sigma_mle(self) -> float:
        return self.variances.sigma_ml

    @property
    def residual_df(self) -> int:
        return self.nobs - len(self.fixed)

    @cached_property
    def sse(self) -> float:
        """The weighted sum of squared residuals, given the groups' own effects."""
        self.design.require_every_row("The residuals")
        portable = self.portable()

        def squares(rows: Rows) -> float:
            block, weights = portable.design.block(rows), portable.design.encoder.weights(rows)
            return float(weights @ (block.y - portable.mean_of(block)) ** 2)

        return self.design.reduce(squares, float.__add__, len(self.design.names))

    @property
    def r2_adjusted(self) -> float:
        raise ProbregError(
            f"R² can't be adjusted for {self.beyond_least_squares}. Use `loo(fit).r2`."
        )

    def dof_along(self, errors: np.ndarray) -> np.ndarray:
        moves = _quadratic(self.variances.of_coefficients, errors)
        return np.minimum(_satterthwaite((errors**2).sum(axis=1), moves), self._most_dof(errors))

    @cached_property
    def _kenward_roger(self) -> KenwardRoger | None:
        """For REML, if a grouping's covariance is on the boundary."""
        roots = self.variances.roots
        of_groups = roots[: len(self.design.groups)]
        if not self.variances.reml or not any(_is_singular(each[0]) for each in of_groups):
            return None
        return KenwardRoger.of(self._marginal, roots)

    def _most_dof(self, errors: np.ndarray) -> np.ndarray:
        """On the boundary, those at which the 95% interval is as wide as Kenward and Roger's.

        Their wider standard error is folded in, so that the one reported stays lme4's.
        """
        if self._kenward_roger is None:
            return np.full(len(errors), _MOST_DOF)
        (moves, widened), variance = self._kenward_roger, (errors**2).sum(axis=1)
        dof = _satterthwaite(variance, _quadratic(moves, errors))
        ratio = _quadratic(widened[None], errors)[0] / np.where(variance > 0, variance, 1)
        reciprocals = np.linspace(1 / _MOST_DOF, 1, 1000)
        quantiles = special.stdtrit(1 / reciprocals, 0.975)
        wanted = np.interp(1 / dof, reciprocals, quantiles) * np.sqrt(ratio.clip(1))
        return 1 / np.interp(wanted, quantiles, reciprocals)

    @cached_property
    def _dof(self) -> float:
        """The least of any combination of the coefficients, roughly."""
        return float(self._axes[0].min())

    def dof_of(self, rows: Inputs, known: np.ndarray, observation: bool) -> np.ndarray:
        """For a mean whose variance is `known` but for new groups; or for a new outcome.

        A known group's mean takes the degrees of freedom of the population's.
        """
        before, rows = rows.before, rows.at_estimate()
        errors, found = rows.X @ self.root, self.variances
        own = (errors**2).sum(axis=1)
        moves = _quadratic(found.of_coefficients, errors) / np.where(own > 0, own, 1)
        moves[-1, own == 0] = (2 / self._dof) ** 0.5
        moves, variance = moves * known, known + self.grouped.new_variance(rows)
        for each, of_group in zip(rows.groups, found.of_groups, strict=False):
            moves += _quadratic(of_group, each.new)
        if observation:
            moves += np.outer(found.of_noise, 1 / rows.weights)
            if self.noise_root is not None and rows.spread is not None:
                moves += 2 * self.sigma**2 * (rows.spread @ self.noise_root[1:-1]).T / rows.weights
            if self.noise_root is not None and before is not None:
                # An error in rho undoes most of that in sigma, for a step or two ahead.
                moves += (
                    np.outer(self.noise_root[-1], self._unknown_slope(before.gap))
                    * self.sigma**2
                    / rows.weights
                )
            variance = variance + self.sigma**2 / rows.weights
        found_dof = _satterthwaite(variance, moves)
        if self._kenward_roger is not None:  # Welch's rule, for the share that it applies to
            share = known / np.where(variance > 0, variance, 1)
            found_dof = np.minimum(found_dof, self._most_dof(errors) / share.clip(1e-6) ** 2)
        # A small variance is poorly known for its size, which would leave almost no degrees of
        # freedom. The groups support as many as the least well known coefficient has.
        is_new = variance > known + observation * self.working_sigma**2 / rows.weights
        return np.where(is_new, np.maximum(found_dof, self._dof), found_dof)

    def _unknown_slope(self, gap: np.ndarray) -> np.ndarray:
        """Of the log of the share that the row before leaves unknown, in the unconstrained rho."""
        series, shape = self.design.series, self.design.shape
        assert series is not None and shape is not None  # noqa: PT018
        rho = series.rho_at(series.free(shape.rho) + np.array([[_NUDGE], [-_NUDGE]]))
        return np.subtract(*np.log1p(-(correlation(rho, gap) ** 2))) / (2 * _NUDGE)

    @cached_property
    def _axes(self) -> tuple[np.ndarray, np.ndarray]:
        """Axes of the coefficients' errors that each have their own degrees of freedom."""
        moves = self.variances.of_coefficients
        if self._kenward_roger is not None:
            moves = np.concatenate([moves, self._kenward_roger.moves])
        axes = np.linalg.eigh((moves @ moves).sum(axis=0))[1]
        return self.dof_along(axes.T), axes

    @cached_property
    def standard(self) -> tuple[np.ndarray, np.ndarray]:
        (dof, axes), half = self._axes, SIMULATED_DRAWS // 2
        # Interpolated, since there may be thousands of axes.
        shares, grid = (np.arange(half) + 0.5) / half, np.geomspace(dof.min(), dof.max(), 8)
        table = np.log(grid[:, None] / special.chdtri(grid[:, None], shares)) / 2
        at = np.interp(np.log(dof), np.log(grid), np.arange(8.0)).clip(max=7 - 1e-9)
        low, share = at.astype(int), at[:, None] % 1
        stretch = np.exp((1 - share) * table[low] + share * table[low + 1]).T
        t = stretch * np.random.default_rng(0).standard_normal(stretch.shape) @ axes.T
        df = 2 / np.sum((self.variances.of_noise / self.working_sigma**2) ** 2).clip(1e-14, 2)
        return np.vstack([t, -t]), np.tile(np.sqrt(df / special.chdtri(df, shares)), 2)

    @cached_property
    def _marginal(self) -> Marginal:
        return Marginal(self.design.without_rows(), self.fixed)

    @cached_property
    def grouped(self) -> Estimated:
        marginal, own = self._marginal, self.variances
        return Estimated(marginal, own.roots, self.working_sigma, *self.standard, own.widening)

    @cached_property
    def plausible(self) -> Draws:
        t, stretch = self.standard
        effects = self.grouped.draws if self.design.groups else None
        beta, sigma = self.beta + t @ self.root.T, self.sigma * stretch
        return self.with_noise(Draws(beta, {"sigma": sigma}, self.family, effects))

    def tests(self, level: float) -> pd.DataFrame:
        table, dof = super().tests(level), self.dof_along(self.root)
        dof = np.where(dof < NORMAL_DOF, dof, np.inf)
        table.insert(5, "df", self.by_coefficient({"df": dof})["df"])
        return table

    @cached_property
    def boundary(self) -> list[str]:
        """In words, each variance that is estimated at the edge of what is possible."""
        found = []
        for block in blocks_of(self.design):
            root = self.variances.roots[block.root][0, block.columns, block.columns]
            zeros = [name for name in block.sds if not self.estimates[name]]
            if block.root >= len(self.design.groups):
                found += [f"{block.name[1:-1]} is estimated to be a straight line"] * len(zeros)
            elif zeros:
                found.append(
                    f"{listing(zeros)} {'is' if len(zeros) == 1 else 'are'} estimated as zero"
                )
            elif _is_singular(root):
                some = " in some combination" * (len(root) > 2)
                found.append(f"the effects {block.name} are perfectly correlated{some}")
        return found

    def parts(self) -> Sequence[str | pd.DataFrame]:
        plain = self.parameters.drop(self.design.noise_labels)
        lines = [", ".join(f"{name} {number(value)}" for name, value in plain.items())]
        lines = list(filter(None, lines))
        has_shares = self.family.is_additive and (self.design.source or not self.design.sigma)
        if self.design.groups and has_shares:
            shares = self.variance_shares()["estimate"]
            shown = ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
            lines.append(f"shares of the variance left by the fixed terms: {shown}")
        lines.append(
            f"log likelihood {self.loglik:,.2f}, AIC {self.aic:,.2f}, BIC {self.bic:,.2f} "
            "(by maximum likelihood)"
        )
        lines += [
            f"{each.label} is a curve; the coefficient of its column is only the straight part. "
            "`explain` and `plot.line` show the whole."
            for each in self.design.encoder.smooths
        ]
        if self.boundary:
            exact = "take the estimate as exact"
            intervals = "allow for that only roughly" if self._kenward_roger else exact
            lines.append(
                f"On the boundary: {'; '.join(self.boundary)}. That fits the data best, but other "
                f"values may fit nearly as well, and the intervals {intervals}. "
                "`sample()` shows which values are plausible, and allows for them."
            )
        fixed = self.design.fixed
        lines += [f"aliased: {each}" for each in fixed.rank.aliases(fixed.slope_names)[:8]]
        assumptions = self.assumptions[int(self.family.is_additive) :]
        return [self.heading(), *assumptions, *self.tables(), *lines]


def _is_singular(root: np.ndarray) -> bool:
    return bool(np.linalg.matrix_rank(root, rtol=1e-9) < len(root))


def _quadratic(matrices: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(matrices, rows)."""
    return ((rows @ matrices) * rows).sum(axis=2)


def _satterthwaite(variance: np.ndarray, moves: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        dof = 2 / ((moves / variance) ** 2).sum(axis=0)
    return np.nan_to_num(dof, nan=_MOST_DOF).clip(1, _MOST_DOF)
