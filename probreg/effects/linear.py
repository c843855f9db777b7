"""Average predictions where the mean is the linear predictor."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from probreg.effects.averages import Averager
from probreg.effects.subgroups import Trials
from probreg.fits import Fit
from probreg.fits.robust_errors import SandwichMLE
from probreg.fits.uncertainty import Inputs
from probreg.formula.groups import Loading


@dataclass(frozen=True, eq=False, kw_only=True)
class Linear(Averager):
    """Average rows of the design, of which a fit's averages are a linear function."""

    fit: Fit

    @property
    def trials(self) -> Trials:
        return trials_of(self.fit)

    def estimate(self, rows: np.ndarray, level: float) -> np.ndarray:
        """(rows, 3): each one's value and bounds. NaN where unidentified."""
        predictive = self.fit.predictive(as_inputs(self.fit, rows))
        found = np.vstack([predictive.mean(), predictive.interval(level)])
        return np.where(identified(self.fit, rows), found, np.nan).T

    def draws(self, rows: np.ndarray) -> np.ndarray:
        found = self.fit.require_draws("draws").at(as_inputs(self.fit, rows))[0]
        known = identified(self.fit, rows)
        if isinstance(self.fit, SandwichMLE):  # it can't see the error of every combination
            known &= ~np.isnan(self.fit.dof_along(rows[:, self.fit.kept] @ self.fit.root))
        return np.where(known[:, None], found, np.nan)


def trials_of(fit: Fit) -> Trials:
    """A binomial row counts once for each trial, so that averages don't depend on the tallying."""
    is_tallied = fit.family.weighs_by_trials and fit.design.formula.is_weighted
    return fit.design.encoder.weights if is_tallied else None


def identified(fit: Fit, rows: np.ndarray) -> np.ndarray:
    if len(fit.kept) == len(fit.design.names):
        return np.ones(len(rows), dtype=bool)
    return fit.design.rank.identifies(rows[:, : len(fit.design.names)])


def as_inputs(fit: Fit, rows: np.ndarray) -> Inputs:
    """An `Averager`'s rows, as a fit predicts them."""
    groups, flat = [], rows[:, len(fit.design.names) : -1]
    for coder in fit.design.groups if flat.shape[1] else ():
        known, new, flat = np.split(flat, np.cumsum([coder.size, len(coder.names)]), axis=1)
        groups.append(Loading(csr_array(known), new, np.zeros(len(rows), np.uint64)))
    return Inputs(rows[:, fit.kept], rows[:, -1], np.ones(len(rows)), tuple(groups))
