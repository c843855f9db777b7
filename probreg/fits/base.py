"""What every kind of fit holds and can do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probreg import arguments, limits
from probreg.design.columns import screen
from probreg.design.design import Block, Design
from probreg.design.outcome import Logarithm
from probreg.design.sources import Partitioned, is_dask
from probreg.errors import ProbregError
from probreg.families import Family
from probreg.fits import original_scale
from probreg.fits.new_rows import Inputs, NewRows
from probreg.fits.uncertainty import Draws
from probreg.formatting import Readable

INTERVAL = ["estimate", "lower", "upper"]


class RowFit(NamedTuple):
    """The fit on `design.rows`."""

    fitted: np.ndarray
    residuals: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(Readable, ABC):
    """A fitted model.

    Attributes
    ----------
    sigma
        The noise scale of a row of weight 1. `family.sigma_meaning` says what it measures.
    df
        The degrees of freedom of Student-t noise; None in other families.
    kept, beta
        The positions of the coefficients that aren't aliased, and their estimates.
    method
        The engine that made the fit.
    assumptions
        The likelihood and any priors, in words and numbers.
    """

    design: Design
    family: Family
    kept: np.ndarray
    beta: np.ndarray
    sigma: float
    df: float | None
    method: str
    assumptions: tuple[str, ...]

    @property
    @abstractmethod
    def title(self) -> str:
        """What kind of fit this is, in a few words."""

    @abstractmethod
    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """One row per coefficient: `estimate`, `sd`, `lower`, `upper`, and more. Unrounded."""

    @property
    @abstractmethod
    def plausible(self) -> Draws | None:
        """Draws from the posterior or the sampling distribution; None for a penalised mode."""

    @abstractmethod
    def interval(self, X: np.ndarray, level: float, noise: np.ndarray | None = None) -> np.ndarray:
        """The bounds, as (2, rows), of `X @ beta` plus noise of scale `noise * sigma`."""

    def moments(self, level: float = 0.95) -> pd.DataFrame:
        """Just `estimate`, `sd`, `lower` and `upper`, for just the coefficients."""
        return self.summary(level)[["estimate", "sd", "lower", "upper"]]

    @property
    def coef(self) -> pd.Series:
        """The coefficients in the data's units. NaN where aliased."""
        return self.by_coefficient({"estimate": self.beta})["estimate"]

    def by_coefficient(self, columns: dict[str, Any]) -> pd.DataFrame:
        """Values of the kept coefficients, as a table of all of them."""
        names = pd.Index(self.design.names, name="coef")
        return pd.DataFrame(columns, index=names[self.kept]).reindex(names)

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self.design.n

    def mean_of(self, block: Block) -> np.ndarray:
        beta = np.zeros(block.X.shape[1])
        beta[self.kept] = self.beta
        return block.X @ beta + block.offset

    @cached_property
    def on_rows(self) -> RowFit:
        def evaluate(block: Block) -> tuple[np.ndarray, ...]:
            fitted = self.mean_of(block)
            return fitted, block.y - fitted, block.weights

        return RowFit(*map(np.concatenate, zip(*self.design.map_blocks(evaluate), strict=True)))

    @property
    def fitted(self) -> pd.Series:
        """The fitted values of the rows used, on the user's index. Lazy for data on Dask."""
        return self._by_row("fitted")

    @property
    def residuals(self) -> pd.Series:
        """The outcome less the fitted values."""
        return self._by_row("residuals")

    def _by_row(self, name: str) -> pd.Series:
        if isinstance(source := self.design.source, Partitioned):
            meta = pd.Series(dtype=float, name=name)
            return source.frame.map_partitions(
                partial(_on_partition, self.portable(), name), meta=meta
            )
        return pd.Series(getattr(self.on_rows, name), self.design.rows.index, name=name)

    def portable(self) -> "Fit":
        """This fit without its rows, to send to Dask's workers."""
        return replace(self, design=replace(self.design, source=None))

    def predict(
        self, new: Any = None, kind: str = "mean", level: float = 0.95, scale: str = "model"
    ) -> pd.DataFrame:
        """Predictions with intervals: `estimate`, `lower` and `upper`, on the index of `new`.

        Parameters
        ----------
        new
            A table with the predictors; by default the rows used. A Dask frame stays lazy.
        kind
            "mean" for the mean outcome of such rows, "observation" for one new outcome.
        level
            The intervals' probability.
        scale
            "original" undoes a log outcome. `estimate` is then the outcome's mean, and a
            `median` column is added.
        """
        with_noise = arguments.one_of("kind", kind, ("mean", "observation")) == "observation"
        level = arguments.probability("level", level)
        log = original_scale.logarithm_to_undo(self.design, scale)
        columns = [*INTERVAL, "median"] if scale == "original" else INTERVAL
        if new is None and isinstance(self.design.source, Partitioned):
            new = self.design.source.frame
        if is_dask(new):
            predict = partial(
                type(self).predict, self.portable(), kind=kind, level=level, scale=scale
            )
            return new.map_partitions(predict, meta=pd.DataFrame(columns=columns, dtype=float))

        def predict_block(block: Inputs) -> np.ndarray:
            if log:
                return self._predict_original(log, block, level, with_noise)
            mean = block.X @ self.beta
            interval = self.interval(block.X, level, block.noise if with_noise else None)
            return np.vstack([mean, interval, mean])[: len(columns)] + block.offset

        rows = NewRows.of(self.design, self.kept, new, with_noise or log is not None)
        if log:
            widest = self.sigma / self.design.encoder.weights(rows.rows).min(initial=np.inf) ** 0.5
            original_scale.warn_if_mean_is_infinite(log, self.family, widest)
        values = rows.map(predict_block, len(columns))
        return pd.DataFrame(values.T, rows.index, columns, copy=False)

    def _predict_original(
        self, log: Logarithm, block: Inputs, level: float, with_noise: bool
    ) -> np.ndarray:
        """The mean is at the point estimates: averaged over sigma's uncertainty, it is infinite."""
        median = block.X @ self.beta
        added = original_scale.mean_over_median(log, self.family, self.sigma * block.noise)
        mean = np.where(np.isinf(added), np.nan, median + added)
        if with_noise:
            interval = self.interval(block.X, level, block.noise)
        else:
            interval = original_scale.interval_of_mean(log, self.plausible, block, level)
            interval[:, np.isnan(mean)] = np.nan
        return log.undo(np.vstack([mean, interval, median]) + block.offset)

    def predictive_draws(
        self, new: Any = None, scale: str = "model", seed: int | None = None
    ) -> pd.DataFrame:
        """Simulated outcomes of new rows: one row for each of them, and one column per draw."""
        draws = self.require_draws("predictive draws")
        log = original_scale.logarithm_to_undo(self.design, scale)
        rows = NewRows.of(self.design, self.kept, new, with_noise=True)
        count = len(draws.sigma)
        limits.require(
            len(rows.index) * count, limits.DRAW_CELLS, "rows × draws", "Pass fewer rows."
        )
        found = rows.map(lambda block: draws.means(block.X).T + block.offset, count).T
        scales = np.ones(len(found))
        scales[rows.complete] = self.design.encoder.weights(rows.rows) ** -0.5
        rng = np.random.default_rng(arguments.seed_or_fresh(seed))
        for at in draws.blocks(len(found)):
            found[at] += (
                scales[at, None] * draws.sigma * self.family.noise(rng, found[at].shape, draws.df)
            )
        labels = pd.RangeIndex(count, name="draw")
        return pd.DataFrame(log.undo(found) if log else found, rows.index, labels, copy=False)

    def probability_above(
        self, threshold: float, new: Any = None, scale: str = "model"
    ) -> pd.Series:
        """For each row, the probability that a new outcome exceeds `threshold`."""
        self.require_draws("probabilities")
        threshold = arguments.finite("threshold", threshold)
        if log := original_scale.logarithm_to_undo(self.design, scale):
            above_floor = threshold + log.shift
            threshold = np.log(above_floor) / log.rate if above_floor > 0 else -np.inf
        rows = NewRows.of(self.design, self.kept, new, with_noise=True)
        found = rows.map(lambda block: self.upper_tail(block, threshold)[None], 1)[0]
        return pd.Series(found, rows.index, name="probability")

    def upper_tail(self, block: Inputs, threshold: float) -> np.ndarray:
        draws, found = self.require_draws("probabilities"), np.empty(len(block.X))
        for at in draws.blocks(len(found)):
            gap = draws.means(block.X[at]) + (block.offset[at, None] - threshold)
            z = gap / (block.noise[at, None] * draws.sigma)
            found[at] = self.family.cdf(z, draws.df).mean(axis=1)
        return found

    def require_draws(self, what: str) -> Draws:
        if self.plausible is None:
            raise ProbregError(
                f"A posterior mode has no measure of uncertainty, so it gives no {what}. "
                "Use `model.sample()` or `model.mle()`."
            )
        return self.plausible

    def heading(self) -> str:
        dropped = f", {self.design.dropped_rows:,} dropped" if self.design.dropped_rows else ""
        return f"{self.title}: {self.design.formula.text}  ({self.nobs:,} rows{dropped})"


def _on_partition(fit: Fit, name: str, frame: pd.DataFrame) -> pd.Series:
    rows = screen(frame, fit.design.formula.used, fit.design.formula.weights).rows
    block = fit.design.block(rows)
    fitted = fit.mean_of(block)
    return pd.Series(fitted if name == "fitted" else block.y - fitted, rows.index, name=name)


def require_fit(value: Any) -> Fit:
    if not isinstance(value, Fit):
        raise ProbregError(
            f"Expected a fit, got a {type(value).__name__}. "
            "Pass the result of `model.mle()`, `model.map()` or `model.sample()`."
        )
    return value


def named_fits(fits: Any) -> dict[str, Fit]:
    """One fit, a list of them or a dict of them, as a dict by name."""
    if isinstance(fits, Mapping):
        named = {str(name): require_fit(fit) for name, fit in fits.items()}
    else:
        listed = [require_fit(fit) for fit in (fits if isinstance(fits, list | tuple) else [fits])]
        kinds = [type(fit).__name__ for fit in listed]
        named = {
            kind + (f" {at + 1}" if kinds.count(kind) > 1 else ""): fit
            for at, (kind, fit) in enumerate(zip(kinds, listed, strict=True))
        }
    if not named:
        raise ProbregError('There are no fits. Pass them by name, as in {"OLS": model.mle()}.')
    return named
