"""The maximum-likelihood fit of a family with a link, with groups or smooths."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from probreg.families.base import strata
from probreg.fits.mixed_mle import MixedMLE
from probreg.fits.uncertainty import Draws


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LaplaceMLE(MixedMLE):
    """By Laplace's approximation, as glmmTMB. Its design's sums are of the working response."""

    @property
    def title(self) -> str:
        return f"Maximum likelihood by Laplace's approximation, {self.family.label} family"

    @property
    def working_sigma(self) -> float:
        return 1.0

    def moved(self, t: np.ndarray, stretch: np.ndarray | float = 1.0) -> Draws:
        """The group effects stay at their estimates."""
        point, still = self.point, np.zeros(len(t), dtype=int)
        parameters = {name: each[still] for name, each in point.parameters.items()}
        effects = point.effects and replace(point.effects, which=still)
        return Draws(self.beta + t @ self.root.T, parameters, self.family, effects)

    @cached_property
    def plausible(self) -> Draws:
        draws, errors = self.moved(self.standard[0]), np.ravel(self.parameter_root)  # type: ignore[arg-type]
        scores = special.ndtri(strata(len(draws)))
        parameters = {
            name: self.family.moved(name, self.estimates[name], error * scores)
            for name, error in zip(self.family.parameters, errors, strict=True)
        }
        effects = self.grouped.draws if self.design.groups else None
        return replace(draws, parameters=parameters, effects=effects)
