"""What the engines need of a family on some data: its maximum, and a working response."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from probreg.design.block import Block
from probreg.design.design import Design
from probreg.engines.robust.modes import Modes
from probreg.families import Family
from probreg.formula.noise import Shape
from probreg.linalg.reduction import Reduction
from probreg.priors.base import OutcomeScales


class Maximum(NamedTuple):
    """The MLE of the kept coefficients, whose covariance is ``root @ root.T``.

    `parameter_root` has the same columns, and a row for each parameter on its unconstrained scale.
    Additive families have none. If the noise is modelled, `noise_root` is that of the covariance
    of log sigma, the `shape`'s tilt and its unconstrained rho.
    """

    method: str
    beta: np.ndarray
    root: np.ndarray
    parameters: dict[str, float]
    loglik: float
    parameter_root: np.ndarray | None = None
    shape: Shape | None = None
    noise_root: np.ndarray | None = None


class Pilot(NamedTuple):
    """A rough fit: the reduction of a working response, and starting values by site.

    Least squares on that response gives about the family's own fit. The priors take their scales
    from it, and NUTS its whitening.
    """

    working: Reduction
    start: dict[str, float]


@dataclass(frozen=True, eq=False)
class Likelihood(ABC):
    design: Design
    family: Family

    @abstractmethod
    def maximum(self) -> Maximum: ...

    @abstractmethod
    def find_pilot(self) -> Pilot: ...

    @cached_property
    def pilot(self) -> Pilot:
        return self.find_pilot()

    def working_response(self) -> np.ndarray:
        """By row, less the offset: what a Gaussian pilot for group effects is fitted to."""
        return self.block.y - self.block.offset

    def as_least_squares(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Where the working response is crude: R and beta, such that the log likelihood is about
        that of the rows R, with unit noise and this least-squares fit.
        """
        return None

    def scales(self, working: Reduction) -> OutcomeScales:
        return OutcomeScales.of(working)

    @cached_property
    def block(self) -> Block:
        return self.design.dense(f"The {self.family.label} family")

    @property
    def has_rows_to_spare(self) -> bool:
        return self.design.n >= 2 * len(self.design.names) + 2

    @cached_property
    def Q(self) -> np.ndarray:
        """The weighted design with orthonormal columns, whose coefficients are called `b`."""
        rank = self.design.rank
        inverse = np.zeros((len(self.design.names), len(rank.kept_coefficients)))
        inverse[rank.kept_coefficients] = rank.inverse_with_intercept
        Q = self.block.X @ inverse
        Q *= np.sqrt(self.block.weights)[:, None]
        return Q

    @property
    def leverage(self) -> float:
        """The largest that could keep the posterior from being normal."""
        return float(np.einsum("ij,ij->i", self.Q, self.Q).max()) if self.has_rows_to_spare else 1.0

    def modes(self, kept: np.ndarray) -> Modes | None:
        """Its modes, for a program with these coefficients, if it has several."""
        return None

    def notes(self, at_maximum: bool) -> list[str]:
        """What the user should know of any fit, or of the maximum."""
        return []


class LeastSquares(Likelihood):
    leverage = 0.0

    @cached_property
    def block(self) -> Block:
        return self.design.dense("The NumPyro program")

    def find_pilot(self) -> Pilot:
        return Pilot(self.design.reduction, {})

    def maximum(self) -> Maximum:
        rank = self.design.rank
        data, length = rank.independent, abs(float(rank.independent.R[-1, -1]))
        beta = data.coefficients(solve_triangular(data.X[:-1], data.y[:-1]))
        sigma = length / rank.residual_df**0.5
        with np.errstate(divide="ignore"):
            loglik = (data.log_weight - data.n * (1 + np.log(2 * np.pi * length**2 / data.n))) / 2
        return Maximum("qr", beta, rank.inverse_with_intercept * sigma, {"sigma": sigma}, loglik)
