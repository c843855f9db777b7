"""A family seen on its link's scale, where the prediction is the linear predictor itself."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from probreg.families.additive import NormalNoise
from probreg.families.base import Family, Outcomes, Parameters
from probreg.support.errors import ProbregError

if TYPE_CHECKING:
    from numpyro.distributions import Distribution


@dataclass(frozen=True)
class OnLink(Family):
    family: Family

    is_additive, describes_outcomes = True, False

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.family.parameters

    @property
    def is_exact_in_scale(self) -> bool:
        return self.family.is_exact_in_scale

    @property
    def weighs_by_trials(self) -> bool:
        return self.family.weighs_by_trials

    def default_prior(self, name: str) -> Distribution | None:
        return self.family.default_prior(name)

    def moved(self, name: str, value: float, steps: np.ndarray) -> np.ndarray:
        return self.family.moved(name, value, steps)

    def distribution(self, *arguments: object, **parameters: object) -> NoReturn:
        self.require_outcomes("distribution")

    def outcomes(self, parameters: Parameters) -> Outcomes:
        return NormalNoise(np.zeros(1))

    def require_outcomes(self, what: str) -> NoReturn:
        raise ProbregError(
            f'scale="link" is the linear predictor, which has no {what}. Use kind="mean", or the '
            "default scale."
        )
