"""Changes on a link's scale, as odds, hazard or rate ratios."""

from dataclasses import dataclass

import numpy as np

from probreg.effects.linear import Linear
from probreg.effects.scenarios import linear_for
from probreg.effects.subgroups import Subgroups
from probreg.fits import Fit


def ratio_name(fit: Fit) -> str:
    """Empty if the exponential of a change on the link's scale means nothing."""
    family = fit.family
    of_means = "rate_ratio" if family.predicts == "count" else "ratio"
    names = {"logit": "odds_ratio", "cloglog": "hazard_ratio", "log": of_means}
    return names.get(family.link, "") * family.is_linked


@dataclass(frozen=True, eq=False)
class Ratios:
    """Where the rows' own ratios differ, this is their geometric mean."""

    fit: Fit
    averager: Linear
    level: float

    @classmethod
    def of(cls, fit: Fit, by: Subgroups, groups: str, level: float) -> "Ratios":
        return cls(fit, linear_for(fit.on_link, by, groups), level)

    def net(self, changes: np.ndarray) -> np.ndarray:
        """A rate is per unit of exposure, so the offset is no part of its change."""
        if self.fit.family.predicts != "count":
            return changes
        return np.column_stack([changes[:, :-1], 0 * changes[:, -1]])

    def logs(self, changes: np.ndarray) -> np.ndarray:
        """(rows, 3): the estimate and its bounds, for each of the averager's rows."""
        return self.averager.estimate(self.net(changes), self.level)


def from_logs(logs: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.exp(logs)
