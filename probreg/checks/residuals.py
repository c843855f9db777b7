"""A fit's residuals, as checks and plots need them.

One pass over all the rows finds the extreme ones and the serial correlation. Everything else
works on the rows themselves or, past 20,000, on a random sample of them.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from probreg.checks.row_scores import Reach, Scan, Scorer, Serial, merge_scans
from probreg.data.columns import Rows, Values
from probreg.design.absorbing import absorbed_of
from probreg.design.block import Block
from probreg.design.passes import lacks_rows
from probreg.design.series import Links
from probreg.design.sources import SAMPLE_ROWS
from probreg.fits import Fit
from probreg.fits.base import once_per_fit
from probreg.fits.leverage import ALONE, Hat, effective_parameters, hat_of
from probreg.fits.pooling import Part, Pooling, pooling_of, redundancy
from probreg.fits.uncertainty import Inputs
from probreg.fits.working import Working, working_block
from probreg.formula.expressions import Variable
from probreg.linalg.absorption import Absorbed

LEAST_DF = 6  # below which residuals show nothing
SAVED_WITH_SAMPLE = "It needs every row, and the fit was saved with a sample."
SAVED_WITHOUT_ROWS = "The fit was saved without its rows."
_MOST_CELLS = 2e7


@dataclass(frozen=True, eq=False)
class Residuals:
    fit: Fit

    @cached_property
    def parameters(self) -> float:
        """The effective number of coefficients and group effects."""
        if not self.is_mixed:
            return self.coefficients
        return self.serial.leverage * self.fit.nobs / self.serial.rows

    @property
    def is_mixed(self) -> bool:
        """Whether rows are related, so that the hat matrix isn't that of weighted least squares."""
        return self.fit.design.formula.is_mixed or bool(self.fit.design.series)

    @cached_property
    def absorbed(self) -> Absorbed | None:
        """The basis of the model's columns, if a factor makes most of them."""
        return None if self.is_mixed else absorbed_of(self.fit.design)

    @cached_property
    def _hat(self) -> Hat | Absorbed | Pooling:
        if self.is_mixed:
            return pooling_of(self.fit)
        hat = hat_of(self.fit)
        # Shrinkage, a link or modelled noise gives the hat a root other than least squares'.
        if self.absorbed and hat.root is self.fit.design.rank.inverse_with_intercept:
            return self.absorbed
        return hat

    @cached_property
    def coefficients(self) -> float:
        """`parameters` without the group effects. Cook's distance is the shift in these."""
        if self.is_mixed:
            return pooling_of(self.fit).coefficients
        if isinstance(self._hat, Absorbed):
            return float(len(self._hat.dummies) + len(self._hat.others))
        return effective_parameters(self.fit)

    @property
    def df(self) -> float:
        return self.fit.nobs - self.parameters

    @cached_property
    def obstacle(self) -> str | None:
        """Why the residuals can't be judged, if they can't."""
        fit = self.fit
        if fit.design.source is None:
            return SAVED_WITHOUT_ROWS
        if fit.family.is_linked and lacks_rows(fit.design):
            return SAVED_WITH_SAMPLE
        if self.df < max(LEAST_DF, 0 if fit.design.groups else fit.nobs / 4) - 1e-6:
            return (
                f"The fit uses about {self.parameters:,.0f} of the {fit.nobs:,} rows' degrees of "
                "freedom, which leaves too few to judge its residuals."
            )
        rounding = fit.design.reduction.rounding[-1] if fit.family.reduces else 0
        if (
            fit.family.is_additive
            and fit.design.has_scale
            and fit.sigma * self.df**0.5 <= 1e4 * rounding
        ):
            return "The fit is exact, so its residuals are only rounding error."
        return None

    @cached_property
    def _scorer(self) -> Scorer:
        fit, sigma, point = self.fit, self.fit.sigma, self.fit.point
        if fit.family.reduces and not fit.design.formula.has_variances and self.df >= 1:
            beta = np.zeros(len(fit.design.names))
            beta[fit.kept] = fit.beta
            sigma = (fit.design.reduction.with_intercept_column().sse(beta) / self.df) ** 0.5
        if fit.family.is_additive:
            point = replace(point, parameters={**point.parameters, "sigma": np.array([sigma or 1])})
        return Scorer(fit.portable(), self._hat, self.coefficients, point)

    @cached_property
    def _scanned(self) -> Scan:
        design = self.fit.design
        width = pooling_of(self.fit).width if self.is_mixed else len(design.names)
        return design.reduce(self._scorer.scan, merge_scans, width)

    @property
    def extremes(self) -> pd.DataFrame:
        """The rows, out of all, with the largest residuals or Cook's distances."""
        return self._scanned[0]

    @property
    def serial(self) -> Serial:
        return self._scanned[1]

    @cached_property
    def positions(self) -> np.ndarray:
        """Where `rows` lie among the design's rows."""
        count, width = len(self.fit.design.rows), len(self.fit.design.names)
        most = min(SAMPLE_ROWS, max(int(_MOST_CELLS / width), 2000))
        return np.sort(np.random.default_rng(0).choice(count, min(most, count), replace=False))

    @cached_property
    def rows(self) -> Rows:
        return self.fit.design.rows.take(self.positions)

    @property
    def sample_note(self) -> str:
        """Empty when `rows` are all the rows."""
        count, total = len(self.rows), self.fit.nobs
        return f"random sample of {count:,} of {total:,} rows" if count < total else ""

    @cached_property
    def block(self) -> Block:
        return self.fit.design.block(self.rows)

    @cached_property
    def working(self) -> Working:
        """Of `rows`, under a link."""
        return Working.of(self.fit, self.block)

    @cached_property
    def weighted(self) -> Block:
        """`block` as the hat matrix sees it: under a link, the working response and weights."""
        return working_block(self.fit, self.block)

    @cached_property
    def table(self) -> pd.DataFrame:
        """`rows` with their fitted value, residual, leverage, Cook's distance and weight."""
        return self._scorer.table(self.block, self._raw, self.reach)

    @cached_property
    def reach(self) -> Reach:
        return self._scorer.reach(self.block)

    @cached_property
    def hat_parts(self) -> list[Part]:
        """Side by side they are Q, with the hat matrix of `rows` Q Qᵀ."""
        return self._scorer.hat_parts(self.weighted)

    @cached_property
    def redundancy(self) -> float:
        """How many of `rows` say as much about the noise's size and shape as one independent row.

        The two residuals of a pair, for one, are nearly mirror images.
        """
        if not self.fit.design.groups:
            return 1.0
        parts = self.hat_parts
        leverage = self.reach.leverage
        return redundancy(parts, np.where(leverage < ALONE, 1 - leverage, np.nan))

    @cached_property
    def linear(self) -> np.ndarray:
        """The linear predictor of `rows`."""
        linear, _ = self.fit.point.at(Inputs.of(self.block._replace(earlier=None), self.fit.kept))
        return linear[:, 0]

    def predicted(self, table: pd.DataFrame) -> np.ndarray:
        """What to set the residuals of these rows against.

        A group's effect holds some of each row's noise, so fitted values rise with the residuals.
        The prediction from the other rows doesn't.
        """
        fitted, leverage = table["fitted"].to_numpy(), table["leverage"].to_numpy()
        if not self.fit.design.groups:
            return fitted
        if self.table["fitted"].std() <= 1e-9 * self.table["residual"].std():
            # Only a row's own noise varies.
            return np.full_like(fitted, self.table["fitted"].mean())
        if self.fit.family.is_linked:
            return self._left_out_means(fitted, table["observed"].to_numpy(), leverage)
        own = leverage / np.where(leverage < ALONE, 1 - leverage, np.inf)
        residual, weight = table["residual"].to_numpy(), table["weight"].to_numpy()
        return fitted - own * residual * weight.clip(max=1)

    def _left_out_means(self, fitted: np.ndarray, y: np.ndarray, h: np.ndarray) -> np.ndarray:
        """The step is taken on the log or the log odds, so that the mean stays possible."""
        step = h / np.where(h < ALONE, 1 - h, np.inf) * (y - fitted) / fitted.clip(1e-300)
        if self.fit.family.predicts == "probability":
            return special.expit(special.logit(fitted) - step / (1 - fitted).clip(1e-16))
        return fitted * np.exp(-step.clip(-30))

    @cached_property
    def _raw(self) -> np.ndarray:
        return self._scorer.raw(self.block, self.reach)

    def in_time_order(self, most: int = SAMPLE_ROWS) -> tuple[Block, np.ndarray, list[Part]]:
        """Stretches of the series, with their innovations and the parts of their hat matrix."""
        design = self.fit.design
        order = Links.of(design.rows).order
        if len(order) > most:
            starts = np.linspace(0, len(order) - most // 10, 10).astype(int)
            order = order[np.unique(starts[:, None] + np.arange(most // 10))]
        block = design.block(design.rows.take(order))
        return block, self._scorer.standardised(block), pooling_of(self.fit).parts(block)

    @property
    def pulls(self) -> np.ndarray:
        """Each of `rows`' pull on the coefficients."""
        return self._scorer.pulls(self.block, self._raw)

    def normal_scores(self, z: np.ndarray) -> np.ndarray:
        """Standardised residuals, mapped to be standard normal if the family is right."""
        if not self.fit.family.reduces:
            return self._scorer.point.outcomes.normal_scores(z)
        df = max(self.df, 2)
        deleted = np.abs(z) * np.sqrt((df - 1) / np.maximum(df - z**2, 1e-12))
        return -np.sign(z) * special.ndtri(np.maximum(special.stdtr(df - 1, -deleted), 1e-300))

    @cached_property
    def scores(self) -> np.ndarray:
        """The normal scores of `rows`. NaN for a row that the fit is bound to pass through."""
        z = self.table["standardised"].to_numpy()
        scores = self.normal_scores(z)
        if self.fit.family.interpolates:
            fitted_exactly = round(self.parameters * len(z) / self.fit.nobs)
            scores[np.argsort(np.abs(z))[:fitted_exactly]] = np.nan
        return scores

    def values(self, variable: Variable) -> Values:
        return variable.values(self.rows, self.fit.design.encoder.states)

    @cached_property
    def predictors(self) -> list[Variable]:
        """The formula's variables, those that move the fitted values most coming first."""
        design = self.fit.design
        strength = dict.fromkeys((*design.formula.predictors, *design.formula.varying), 0.0)
        effect = np.abs(self.fit.coef.fillna(0).to_numpy())
        effect[int(design.formula.intercept) :] *= design.reduction.sd[:-1]
        for term in design.encoder.terms:
            for variable in term.variables:
                strength[variable] += float(np.linalg.norm(effect[term.columns]))
        return sorted(strength, key=lambda variable: -strength[variable])


@once_per_fit
def residuals_of(fit: Fit) -> Residuals:
    return Residuals(fit)
