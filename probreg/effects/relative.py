"""Changes in a log outcome, as percentages of the outcome's own column."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probreg.effects.scenarios import estimate
from probreg.fits import Fit
from probreg.fits.uncertainty import bounds
from probreg.formula.outcome import as_logarithm
from probreg.support.errors import ProbregError

Measure = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of a start and a change


@dataclass(frozen=True, eq=False)
class Relative:
    """Under `log(y)` a change is the same percentage everywhere, given by `rate`.

    Under `log(y + c)` and the like it depends on where it starts, which `start` gives.
    """

    fit: Fit
    level: float
    rate: float | None
    start: Callable[[], np.ndarray]

    @classmethod
    def of(cls, fit: Fit, level: float, start: Callable[[], np.ndarray]) -> "Relative | None":
        log = as_logarithm(fit.design.formula.outcome.expression)
        if log is None or not fit.family.is_additive:
            return None
        try:
            return cls(fit, level, fit.chain.rate, start)
        except ProbregError:  # as for log(y / x): the percentage is of what is in the logarithm
            return None if log.shift else cls(fit, level, log.rate, start)

    def percent(self, changes: np.ndarray) -> np.ndarray:
        """(rows, 3): the estimate and its bounds, for each of an `Averager`'s rows."""
        if self.rate is not None:
            with np.errstate(over="ignore"):
                return 100 * np.expm1(self._in_logs(self.rate, changes))
        undo = self.fit.chain.undo
        return self._by_draws(changes, lambda at, by: 100 * (undo(at + by) / undo(at) - 1))

    def elasticity(self, changes: np.ndarray) -> np.ndarray:
        """The same, for derivatives in an input's logarithm."""
        if self.rate is not None:
            return self._in_logs(self.rate, changes)
        undo, step = self.fit.chain.undo, 1e-5
        return self._by_draws(
            changes, lambda at, by: by * (undo(at + step) - undo(at - step)) / (2 * step * undo(at))
        )

    def _in_logs(self, rate: float, changes: np.ndarray) -> np.ndarray:
        found = rate * estimate(self.fit, changes, self.level, quiet=True).to_numpy()
        return found if rate > 0 else found[:, [0, 2, 1]]

    def _by_draws(self, changes: np.ndarray, measure: Measure) -> np.ndarray:
        fit, both = self.fit, (self.start(), changes)
        points = (estimate(fit, rows, self.level, quiet=True)["estimate"] for rows in both)
        found = np.full((3, len(changes)), np.nan)
        with np.errstate(all="ignore"):
            found[0] = measure(*map(np.asarray, points))
            if (draws := fit.plausible) is not None:
                for at in draws.blocks(len(changes)):
                    values = (draws.linear(rows[at][:, fit.kept]) + rows[at, -1:] for rows in both)
                    found[1:, at] = bounds(measure(*values), self.level)
        return np.where(np.isnan(found[0]), np.nan, found).T
