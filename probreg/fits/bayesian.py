"""What a mode and a posterior share: the prior that they were fitted under."""

from dataclasses import dataclass
from typing import Any

from probreg.fits.base import Fit
from probreg.priors.base import Prior
from probreg.priors.penalties import Penalty


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BayesianFit(Fit):
    """A fit under a prior.

    Attributes
    ----------
    prior, sigma_prior
        As the model was given them.
    lam
        A ridge or lasso penalty: the one given, or else its posterior median. Otherwise None.
    """

    prior: Prior
    sigma_prior: Any
    lam: float | None

    @property
    def least_spread(self) -> float:
        # On wide data a shrinkage fit leaves residuals far smaller than the noise.
        return self.sigma if self.prior.shrinks and self.family.name == "gaussian" else 0.0

    def bridge(self) -> list[str]:
        """The penalty as an objective, as a prior and as scikit-learn's alpha."""
        if not isinstance(self.prior, Penalty) or self.family.name != "gaussian":
            return []
        given = self.prior if self.prior.lam else self.prior.on(self.design.encoder).at(self.lam)
        origin = "penalty" if self.prior.lam else "learned penalty, at its posterior median"
        return [f"{origin}: {given!r}", *given.bridge(self.design.reduction)]
