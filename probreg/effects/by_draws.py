"""Average predictions where the mean isn't the linear predictor, so each row counts by itself."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse, special

from probreg.data.columns import Rows
from probreg.design.design import Design
from probreg.design.passes import reduce_over
from probreg.effects.averages import (
    Averager,
    Pair,
    Setting,
    Slope,
    differentiate,
    set_inputs,
    with_setting,
)
from probreg.effects.linear import trials_of
from probreg.effects.subgroups import ALL_ROWS, Subgroups
from probreg.fits import MLE, Fit
from probreg.fits.robust_errors import SandwichMLE
from probreg.fits.uncertainty import Draws, Inputs, bounds
from probreg.formula.chain import Chain
from probreg.formula.groups import GroupCoder, Groups

_MOST_CELLS, _LEAST_DRAWS = 8_000_000, 400
_PROBE = 1e-2  # standard errors

Summing: TypeAlias = np.ndarray | sparse.csr_array


@dataclass(frozen=True, eq=False)
class ByDraws:
    """Like an `Averager`, but a row of its results is the estimate and then a value per draw.

    An MLE's "draws" are small moves along each axis of its covariance, for the delta method, so
    that no interval depends on how the columns are coded. `rough` is enough for a plot.
    """

    fit: Fit
    by: Subgroups = ALL_ROWS
    chain: Chain = field(default_factory=Chain)
    groups: Groups = "typical"
    rough: bool = False
    every_draw: bool = False
    delta_method: bool = True

    @property
    def design(self) -> Design:
        return self.fit.design

    @property
    def present(self) -> np.ndarray:
        return Averager(self.design, self.by).present

    @cached_property
    def _mle(self) -> MLE | None:
        return self.fit if isinstance(self.fit, MLE) and self.delta_method else None

    @cached_property
    def _draws(self) -> list[Draws]:
        if self._mle:
            axes = _PROBE * np.eye(self._mle.root.shape[1])
            return [self.fit.point, self._mle.moved(np.vstack([axes, -axes]))]
        if (draws := self.fit.plausible) is None:
            return [self.fit.point]
        most = _LEAST_DRAWS if self.rough else max(_MOST_CELLS // self.fit.nobs, _LEAST_DRAWS)
        return [self.fit.point, draws if self.every_draw else draws.thinned(most)]

    def _encode(self, rows: Rows) -> np.ndarray:
        encoder, varying = self.design.encoder, (each.values(rows) for each in self._coders)
        return np.column_stack([encoder.matrix(rows), *varying, encoder.offset(rows)])

    @property
    def _coders(self) -> tuple[GroupCoder, ...]:
        return () if self.groups == "typical" else self.design.groups

    @property
    def _width(self) -> int:
        """The numbers that a pass holds for each row."""
        return len(self.design.names) + 8 * sum(map(len, self._draws))

    def _inputs(self, encoded: np.ndarray, rows: Rows) -> tuple[Inputs, np.ndarray]:
        """And whether the fit identifies each row."""
        fit, widths = (
            self.fit,
            [len(self.design.names), *(len(each.names) for each in self._coders)],
        )
        X, *varying, offset = np.split(encoded, np.cumsum(widths), axis=1)
        groups = (
            coder.loading(rows, self.groups, each)
            for coder, each in zip(self._coders, varying, strict=True)
        )
        inputs = Inputs(X[:, fit.kept], offset[:, 0], np.ones(len(X)), tuple(groups))
        if len(fit.kept) == X.shape[1]:
            return inputs, np.ones(len(X), bool)
        return inputs, fit.design.rank.identifies(X)

    def _totals(self, inputs: Inputs, is_known: np.ndarray, summing: Summing) -> np.ndarray:
        fit = self.fit
        found = [self.chain.undo(each.outcomes.mean(*each.at(inputs))) for each in self._draws]
        if (fit.is_posterior and not fit.family.is_additive) or self.groups == "new":
            found[0] = found[1].mean(axis=1, keepdims=True)
        return summing @ np.where(is_known[:, None], np.hstack(found), np.nan)

    def _sums(
        self, settings: Sequence[Setting], slope: tuple[Slope, float] | None, data: Rows
    ) -> np.ndarray:
        """(settings, subgroups, 1 + values): the number of rows, and their totals."""
        data = self.by.members(data)
        found, summing = [], self.by.summing(data, trials_of(self.fit))
        for setting in settings:
            free = [name for name in self.design.formula.inputs if name not in set_inputs(setting)]
            rows = with_setting(data, free, setting)
            here = self._encode(rows)
            if slope is None:
                values = self._totals(*self._inputs(here, rows), summing)
            else:
                along, step = slope
                change = step * differentiate(along, self._encode, rows)
                ahead, behind = (
                    self._totals(*self._inputs(here + each, rows), summing)
                    for each in (change, -change)
                )
                values = (ahead - behind) / (2 * step)
            found.append(np.column_stack([summing @ np.ones(len(rows)), values]))
        return np.array(found)

    def _average(
        self, settings: Sequence[Setting], slope: tuple[Slope, float] | None = None
    ) -> np.ndarray:
        inputs = set(self.design.formula.inputs)
        if not self.by.splits and all(inputs <= set(set_inputs(each)) for each in settings):
            sums = self._sums(settings, slope, Rows({}, pd.Index([None])))
        else:
            sent = replace(self, fit=self.fit.portable())
            vars(sent)["_draws"] = self._draws
            work = partial(sent._sums, settings, slope)
            sums = reduce_over(self.design, "An average", work, np.add, self._width)
        flat: np.ndarray = sums.reshape(-1, sums.shape[-1])
        with np.errstate(invalid="ignore"):  # an empty subgroup
            return flat[:, 1:] / flat[:, :1]

    def rows(self, settings: Sequence[Setting]) -> np.ndarray:
        return self._average(settings)

    def changes(self, pairs: Sequence[Pair]) -> np.ndarray:
        before, after = np.split(self._average([pair[at] for at in (0, 1) for pair in pairs]), 2)
        with np.errstate(invalid="ignore"):
            return after - before

    def prepare_changes(self, asked: Iterable[tuple[Pair, Subgroups]]) -> None:
        """Nothing is shared between changes."""

    def along(self, name: str, setting: Setting) -> Callable[[float], np.ndarray]:
        return lambda x: self.rows([setting | {name: x}])[0]

    def derivatives(
        self, name: str, settings: Sequence[Setting], per_log: bool = False
    ) -> np.ndarray:
        slope = Averager(self.design).slope(name, per_log)
        return self._average(settings, (slope, 1e-5 * (1 if per_log else slope.steps[1])))

    def _gradient(self, rows: np.ndarray) -> np.ndarray:
        ahead, behind = np.split(rows[:, 1:], 2, axis=1)
        return (ahead - behind) / (2 * _PROBE)

    def estimate(self, rows: np.ndarray, level: float) -> np.ndarray:
        """(rows, 3): each one's value and bounds. NaN where unidentified."""
        found = np.full((3, len(rows)), np.nan)
        found[0] = rows[:, 0]
        with np.errstate(invalid="ignore"):
            if self._mle:
                gradient = self._gradient(rows)
                quantile = special.stdtrit(self._mle.dof_along(gradient), (1 + level) / 2)
                half = quantile * np.linalg.norm(gradient, axis=1)
                found[1:] = found[0] - half, found[0] + half
            elif self.fit.has_intervals:
                found[1:] = bounds(rows[:, 1:].copy(), level)
        return np.where(np.isfinite(found[0]), found, np.nan).T

    def draws(self, rows: np.ndarray) -> np.ndarray:
        if self._mle:
            gradient = self._gradient(rows)
            found = rows[:, :1] + gradient @ self._mle.standard[0].T
            if isinstance(self._mle, SandwichMLE):
                found[np.isnan(self._mle.dof_along(gradient))] = np.nan
            return found
        return rows[:, 1:]
