"""The posterior mode: the ridge or lasso estimate, or the mode under another prior."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from probreg.fits.bayesian import BayesianFit
from probreg.support import arguments, formatting


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Mode(BayesianFit):
    """A point estimate. It has no honest standard error, so its intervals are NaN."""

    has_intervals = False

    @property
    def title(self) -> str:
        return f"Posterior mode {self._under}"

    @property
    def plausible(self) -> None:
        return None

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """`estimate` for each coefficient, with NaN for `sd`, `lower` and `upper`."""
        arguments.probability("level", level)
        unknown = dict.fromkeys(("sd", "lower", "upper"), np.nan)
        return self.by_coefficient({"estimate": self.beta, **unknown})

    def parts(self) -> Sequence[str | pd.DataFrame]:
        zeros = int((self.beta == 0).sum())
        table = self.summary()
        if len(table) > self.MOST_ROWS:
            table = table[table["estimate"] != 0]
        return [
            self.heading(),
            formatting.rounded_summary(table)[["estimate"]],
            ", ".join(
                f"{name} {formatting.number(value)}" for name, value in self.parameters.items()
            )
            + (f"; {zeros:,} exactly zero" if zeros else ""),
            *(self.bridge() or self.assumptions),
            "A mode has no standard errors: `sample()` gives intervals.",
        ]
