"""Average predictions where the mean isn't the linear predictor, so each row counts by itself."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from probreg.data.columns import Rows
from probreg.design.design import Design
from probreg.effects.averages import Averager, Setting, differentiate, with_setting
from probreg.fits import Fit
from probreg.fits.uncertainty import Draws, Inputs

_MOST_CELLS, _LEAST_DRAWS = 4_000_000, 400


@dataclass(frozen=True, eq=False)
class ByDraws:
    """Like an `Averager`, but a row of its results is the estimate and then a value per draw."""

    fit: Fit
    rough: bool = False  # enough for a plot

    @property
    def design(self) -> Design:
        return self.fit.design

    @cached_property
    def _draws(self) -> list[Draws]:
        draws = self.fit.plausible
        most = _LEAST_DRAWS if self.rough else max(_MOST_CELLS // self.fit.nobs, _LEAST_DRAWS)
        return [self.fit.point, *([] if draws is None else [draws.thinned(most)])]

    def _encode(self, rows: Rows) -> np.ndarray:
        return np.column_stack([self.design.encoder.matrix(rows), self.design.encoder.offset(rows)])

    def _rows(self, setting: Setting) -> Rows:
        free = [name for name in self.design.formula.inputs if name not in setting]
        return with_setting(self.design.rows if free else Rows({}, pd.Index([None])), free, setting)

    def _average(self, encoded: np.ndarray) -> np.ndarray:
        fit, X = self.fit, encoded[:, :-1]
        inputs, found = Inputs(X[:, fit.kept], encoded[:, -1], np.ones(len(X))), []
        for draws in self._draws:
            means = (draws.outcomes.mean(*draws.at(inputs.take(at))) for at in draws.blocks(len(X)))
            found.append(np.sum([each.sum(axis=0) for each in means], axis=0) / len(X))
        found[0] = found[1].mean(keepdims=True) if fit.is_posterior else found[0]
        is_known = len(fit.kept) == X.shape[1] or fit.design.rank.identifies(X).all()
        return np.concatenate(found) * (1 if is_known else np.nan)

    def rows(self, settings: Sequence[Setting], only: Collection[str] | None = None) -> np.ndarray:
        return np.array([self._average(self._encode(self._rows(each))) for each in settings])

    def along(self, name: str, setting: Setting) -> Callable[[float], np.ndarray]:
        return lambda x: self.rows([setting | {name: x}])[0]

    def derivatives(
        self, name: str, settings: Sequence[Setting], per_log: bool = False
    ) -> np.ndarray:
        slope, found = Averager(self.design).slope(name, per_log), []
        step = 1e-6 * (1 if per_log else slope.steps[1])
        for rows in map(self._rows, settings):
            here, change = self._encode(rows), step * differentiate(slope, self._encode, rows)
            found.append((self._average(here + change) - self._average(here - change)) / (2 * step))
        return np.array(found)
