"""What a mode and a posterior share: the prior that they were fitted under."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from probreg.engines.problem import Problem
from probreg.fits.base import Fit
from probreg.priors.base import Prior
from probreg.priors.penalties import Penalty
from probreg.priors.scalar import Given, ScalarPrior, Unstored


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BayesianFit(Fit):
    """A fit under a prior.

    Attributes
    ----------
    prior, parameter_priors
        As the model was given them.
    lam
        A ridge or lasso penalty: the one given, or else its posterior median. Otherwise None.
    """

    prior: Prior
    parameter_priors: Mapping[str, ScalarPrior]
    lam: float | None

    @cached_property
    def problem(self) -> Problem:
        """The prior, bound to the data again."""
        return Problem(self.design, self.prior, self.family, self.parameter_priors)

    @property
    def _under(self) -> str:
        kind = f", {self.family.label} {'noise' if self.family.is_additive else 'family'}"
        kind = f", {self.family.label}" if self.family.quantile else kind
        return f"under {self.prior!r}{'' if self.family.reduces else kind}"

    def has_own_prior(self, name: str) -> bool:
        """Whether the user chose this parameter's prior."""
        return isinstance(self.parameter_priors.get(name), Given | Unstored)

    @property
    def least_spread(self) -> float:
        # On wide data a shrinkage fit leaves residuals far smaller than the noise.
        is_wide = 2 * len(self.kept) > self.nobs
        if is_wide and self.prior.shrinks and self.family.reduces:
            return self.sigma
        return super().least_spread

    def bridge(self) -> list[str]:
        """The penalty as an objective, as a prior and as scikit-learn's alpha."""
        if (
            not isinstance(self.prior, Penalty)
            or not self.family.reduces
            or self.design.formula.has_variances
        ):
            return []
        given = self.prior if self.prior.lam else self.prior.on(self.design.encoder).at(self.lam)
        origin = "penalty" if self.prior.lam else "learned penalty, at its posterior median"
        return [f"{origin}: {given!r}", *given.bridge(self.design.reduction)]


def sigma_reflects_lam(fit: Fit) -> bool:
    return isinstance(fit, BayesianFit) and fit.problem.sigma_reflects_lam
