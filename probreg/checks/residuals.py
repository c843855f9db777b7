"""A fit's residuals, as checks and plots need them.

One pass over all the rows finds the extreme ones and the serial correlation. Everything else
works on the rows themselves or, past 20,000, on a random sample of them.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from probreg.data.columns import Rows, Values
from probreg.design.design import Block
from probreg.design.sources import SAMPLE_ROWS
from probreg.families import Gaussian, Laplace
from probreg.fits import Fit
from probreg.formula.expressions import Variable
from probreg.scoring.leverage import ALONE, Hat, effective_parameters, hat_of, leverage_of
from probreg.scoring.memo import once_per_fit

LEAST_DF = 6  # below which residuals show nothing
_MOST_CELLS = 2e7
_EXTREMES = 100


class Serial(NamedTuple):
    """Sums over the rows in order: of the scores, their squares, steps, and steps' null mean."""

    rows: float
    total: float
    squares: float
    steps: float
    expected_steps: float


@dataclass(frozen=True, eq=False)
class _Scorer:
    """The per-row quantities of a fit. It holds no rows, so it can travel to Dask's workers."""

    fit: Fit
    hat: Hat
    parameters: float
    sigma: float

    def table(self, block: Block, leverage: np.ndarray) -> pd.DataFrame:
        fit, family = self.fit, self.fit.family
        fitted = fit.mean_of(block)
        raw = (block.y - fitted) * np.sqrt(block.weights) / self.sigma
        left = np.where(leverage < ALONE, 1 - leverage, np.nan)
        z = raw / np.sqrt(left) if isinstance(family, Gaussian) else raw + 0 * left
        weight = family.row_weight(z, fit.df)
        pull = z if isinstance(family, Gaussian) else family.pull(z, fit.df) / np.sqrt(left)
        columns = {"observed": block.y, "fitted": fitted, "residual": block.y - fitted}
        cooks = pull**2 * leverage / (max(self.parameters, 1) * left)
        measures = {
            "standardised": z,
            "leverage": leverage,
            "cooks_distance": cooks,
            "weight": weight,
        }
        return pd.DataFrame(columns | measures, block.labels, copy=False)

    def scan(self, block: Block) -> tuple[pd.DataFrame, Serial]:
        Q = self.hat.Q(block)
        table = self.table(block, leverage_of(Q))
        z = table["residual"].to_numpy() * np.sqrt(block.weights) / self.sigma
        scores = self.fit.family.pull(z, self.fit.df)
        # The last term is the trace of the differenced hat matrix.
        absorbed = np.vdot(Q[1:], Q[1:]) + np.vdot(Q[:-1], Q[:-1]) - 2 * np.vdot(Q[1:], Q[:-1])
        steps, expected = np.sum(np.diff(scores) ** 2), 2 * (len(z) - 1) - absorbed
        serial = Serial(len(z), scores.sum(), scores @ scores, steps, expected)
        return _extremes(table), serial


def _extremes(table: pd.DataFrame) -> pd.DataFrame:
    if len(table) <= 2 * _EXTREMES:
        return table
    sizes = np.nan_to_num(np.abs(table[["standardised", "cooks_distance"]].to_numpy()))
    return table.iloc[np.unique(sizes.argpartition(-_EXTREMES, axis=0)[-_EXTREMES:])]


def _merge(a: tuple[pd.DataFrame, Serial], b: tuple[pd.DataFrame, Serial]) -> tuple:
    return _extremes(pd.concat([a[0], b[0]])), Serial(*np.add(a[1], b[1]))


@dataclass(frozen=True, eq=False)
class Residuals:
    fit: Fit

    @cached_property
    def parameters(self) -> float:
        """The effective number of coefficients."""
        return effective_parameters(self.fit)

    @property
    def df(self) -> float:
        return self.fit.nobs - self.parameters

    @cached_property
    def obstacle(self) -> str | None:
        """Why the residuals can't be judged, if they can't."""
        fit = self.fit
        if fit.design.source is None:
            return "The fit was saved without its rows."
        if self.df < max(LEAST_DF, fit.nobs / 4) - 1e-6:
            return (
                f"The fit uses about {self.parameters:,.0f} of the {fit.nobs:,} rows' degrees of "
                "freedom, which leaves too few to judge its residuals."
            )
        rounding = fit.design.reduction.rounding[-1] if isinstance(fit.family, Gaussian) else 0
        if fit.sigma * self.df**0.5 <= 1e4 * rounding:
            return "The fit is exact, so its residuals are only rounding error."
        return None

    @cached_property
    def _scorer(self) -> _Scorer:
        fit, sigma = self.fit, self.fit.sigma
        if isinstance(fit.family, Gaussian) and self.df >= 1:
            beta = np.zeros(len(fit.design.names))
            beta[fit.kept] = fit.beta
            sigma = (fit.design.reduction.with_intercept_column().sse(beta) / self.df) ** 0.5
        return _Scorer(fit.portable(), hat_of(fit), self.parameters, sigma or 1.0)

    @cached_property
    def _scanned(self) -> tuple[pd.DataFrame, Serial]:
        return self.fit.design.reduce_blocks(self._scorer.scan, _merge)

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
    def table(self) -> pd.DataFrame:
        """`rows` with their fitted value, residual, leverage, Cook's distance and weight."""
        return self._scorer.table(self.block, leverage_of(self._scorer.hat.Q(self.block)))

    def normal_scores(self, z: np.ndarray) -> np.ndarray:
        """Standardised residuals, mapped to be standard normal if the family is right."""
        family, size = self.fit.family, np.abs(z)
        if isinstance(family, Gaussian):
            df = max(self.df, 2)
            deleted = size * np.sqrt((df - 1) / np.maximum(df - size**2, 1e-12))
            tail = special.stdtr(df - 1, -deleted)
        else:
            tail = family.cdf(-size, self.fit.df)
        return -np.sign(z) * special.ndtri(np.maximum(tail, 1e-300))

    @cached_property
    def scores(self) -> np.ndarray:
        """The normal scores of `rows`. NaN for a row that the fit is bound to pass through."""
        z = self.table["standardised"].to_numpy()
        scores = self.normal_scores(z)
        if isinstance(self.fit.family, Laplace):
            fitted_exactly = round(self.parameters * len(z) / self.fit.nobs)
            scores[np.argsort(np.abs(z))[:fitted_exactly]] = np.nan
        return scores

    def values(self, variable: Variable) -> Values:
        return variable.values(self.rows, self.fit.design.encoder.states)

    @cached_property
    def predictors(self) -> list[Variable]:
        """The formula's variables, those that move the fitted values most coming first."""
        design = self.fit.design
        strength = dict.fromkeys(self.fit.design.formula.predictors, 0.0)
        effect = np.abs(self.fit.coef.fillna(0).to_numpy())
        effect[int(design.formula.intercept) :] *= design.reduction.sd[:-1]
        for term in design.encoder.terms:
            for variable in term.variables:
                strength[variable] += float(np.linalg.norm(effect[term.columns]))
        return sorted(strength, key=lambda variable: -strength[variable])


@once_per_fit
def residuals_of(fit: Fit) -> Residuals:
    return Residuals(fit)
