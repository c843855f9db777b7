"""Changes in a log outcome, as percentages of the outcome's own column."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probreg.effects.scenarios import Averages, Linear
from probreg.fits.uncertainty import bounds
from probreg.formula.outcome import as_logarithm
from probreg.support.errors import ProbregError

Start = Callable[[], np.ndarray]
Measure = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of a start and a change


@dataclass(frozen=True, eq=False)
class Relative:
    """Under `log(y)` a change is the same percentage everywhere, given by `rate`.

    Under `log(y + c)` and the like it depends on where it starts, which `start` gives.
    """

    averager: Linear
    level: float
    rate: float | None
    start: Start

    @classmethod
    def of(cls, averager: Averages, level: float, start: Start) -> "Relative | None":
        fit = averager.fit
        log = as_logarithm(fit.design.formula.outcome.expression)
        if log is None or not isinstance(averager, Linear):
            return None
        try:
            return cls(averager, level, fit.chain.rate, start)
        except ProbregError:  # as for log(y / x): the percentage is of what is in the logarithm
            return None if log.shift else cls(averager, level, log.rate, start)

    def percent(self, changes: np.ndarray) -> np.ndarray:
        """(rows, 3): the estimate and its bounds, for each of an `Averager`'s rows."""
        if self.rate is not None:
            with np.errstate(over="ignore"):
                return 100 * np.expm1(self._in_logs(self.rate, changes))
        undo = self.averager.fit.chain.undo
        # A percentage of a quantity that isn't positive means nothing.
        return self._by_draws(
            changes,
            lambda at, by: np.where(undo(at) > 0, 100 * (undo(at + by) / undo(at) - 1), np.nan),
        )

    def elasticity(self, changes: np.ndarray) -> np.ndarray:
        """The same, for derivatives in an input's logarithm."""
        if self.rate is not None:
            return self._in_logs(self.rate, changes)
        undo, step = self.averager.fit.chain.undo, 1e-5
        return self._by_draws(
            changes, lambda at, by: by * (undo(at + step) - undo(at - step)) / (2 * step * undo(at))
        )

    def _in_logs(self, rate: float, changes: np.ndarray) -> np.ndarray:
        found = rate * self.averager.estimate(changes, self.level)
        return found if rate > 0 else found[:, [0, 2, 1]]

    def _by_draws(self, changes: np.ndarray, measure: Measure) -> np.ndarray:
        fit, both = self.averager.fit, (self.start(), changes)
        points = (self.averager.estimate(rows, self.level)[:, 0] for rows in both)
        found = np.full((3, len(changes)), np.nan)
        with np.errstate(all="ignore"):
            found[0] = measure(*points)
            if (draws := fit.plausible) is not None:
                for at in draws.blocks(len(changes)):
                    values = (self.averager.draws(rows[at]) for rows in both)
                    found[1:, at] = bounds(measure(*values), self.level)
        return np.where(np.isnan(found[0]), np.nan, found).T
