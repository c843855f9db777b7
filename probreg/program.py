"""The model, written once. Every engine is tested against this program."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from probreg.design.series import Links
from probreg.families import Family
from probreg.priors.base import JointPrior
from probreg.priors.noise import SCALE, CorrelationPrior, LogSigmaPrior
from probreg.priors.scalar import ScalarPrior
from probreg.priors.variances import Spread
from probreg.support.lazy import jax, jnp, numpyro

if TYPE_CHECKING:
    from jax import Array
    from jax.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Program:
    """y ~ family(X beta + offset + effects, parameters), as a NumPyro model in the data's units.

    `predictors` gives each of the family's parameters in turn, and last its linear predictor.
    With `links`, one of them is the serial correlation.
    """

    predictors: tuple[Predictor, ...]
    y: np.ndarray
    weights: ArrayLike
    family: Family = field(metadata={"static": True})
    unseen_rows: float | None = None
    links: Links | None = None

    def __call__(self, observed: bool = True) -> None:
        """Condition on the outcome or, with `observed=False`, simulate it."""
        values: dict[str, ArrayLike] = {}
        for predictor in self.predictors:
            values[predictor.name] = reduce(
                jnp.add, (term.sample(values) for term in predictor.terms)
            )

        own = {name: values[name] for name in self.family.parameters}
        outcome = self.family.at(jnp.asarray(values["linear"]), self.weights, **own)
        if self.links is not None:
            from probreg.families.serial import Serial

            outcome = Serial(outcome, jnp.asarray(values["rho"]), self.links)
        with numpyro.plate("row", len(self.y)):
            numpyro.sample("y", outcome, obs=self.y if observed else None)

        if self.unseen_rows is not None:
            # Given the QR reduction in place of the rows, the other rows have residuals of zero.
            numpyro.factor("_unseen_rows", -self.unseen_rows * jnp.log(values["sigma"]))

    @property
    def fixed(self) -> Fixed:
        return next(term for term in self.predictors[-1].terms if isinstance(term, Fixed))

    @property
    def penalised(self) -> list[Varying | Smooth]:
        return [term for term in self.predictors[-1].terms if isinstance(term, Varying | Smooth)]


@dataclass(frozen=True, eq=False)
class Predictor:
    """One modelled quantity, as a sum of terms."""

    name: str
    terms: tuple[Term, ...]


class Term(ABC):
    """A part of a predictor, already encoded for the program's rows."""

    @abstractmethod
    def sample(self, earlier: dict[str, ArrayLike]) -> ArrayLike:
        """Sample its sites and return its value, given the predictors before it."""


@dataclass(frozen=True, eq=False)
class Constant(Term):
    """The same value in every row."""

    name: str
    prior: ScalarPrior

    def sample(self, earlier: dict[str, ArrayLike]) -> Array:
        return numpyro.sample(self.name, self.prior.distribution())


@dataclass(frozen=True, eq=False)
class LogLinear(Term):
    """Each row's sigma: an overall scale times exp(spread @ tilt). Offsets are in the weights."""

    spread: np.ndarray
    prior: LogSigmaPrior

    def sample(self, earlier: dict[str, ArrayLike]) -> Array:
        earlier[SCALE], tilt = self.prior.sample()
        return jnp.exp(jnp.dot(self.spread, tilt)) * earlier[SCALE]


@dataclass(frozen=True, eq=False)
class Correlation(Term):
    prior: CorrelationPrior

    def sample(self, earlier: dict[str, ArrayLike]) -> Array:
        return self.prior.sample()


@dataclass(frozen=True, eq=False)
class Fixed(Term):
    """X beta. In a family with no noise scale, `noise` stands in for sigma in the prior."""

    X: np.ndarray
    prior: JointPrior
    noise: float | None

    def sample(self, earlier: dict[str, ArrayLike]) -> Array:
        sigma = earlier.get(SCALE, earlier.get("sigma")) if self.noise is None else self.noise
        return jnp.dot(self.X, self.prior.sample(jnp.asarray(sigma)))


def effects_site(label: str) -> str:
    return f"_effects({label})"


def root_site(label: str) -> str:
    return f"_root({label})"


@dataclass(frozen=True, eq=False)
class Penalised(Term):
    """Normal effects, whose spread is learned."""

    label: str
    spreads: tuple[Spread, ...]

    @property
    def site(self) -> str:
        return effects_site(self.label)


@dataclass(frozen=True, eq=False)
class Varying(Penalised):
    """The columns Z, times the effects of each row's group: one of `levels`, by its code."""

    Z: np.ndarray
    codes: np.ndarray
    levels: int

    def sample(self, earlier: dict[str, ArrayLike]) -> Array:
        from probreg.priors.densities import Effects

        root = jax.scipy.linalg.block_diag(*(each.sample() for each in self.spreads))
        numpyro.deterministic(root_site(self.label), root)
        return self.at(numpyro.sample(self.site, Effects(root, (self.levels, len(root)))))

    def at(self, effects: Array) -> Array:
        return (self.Z * jnp.asarray(effects)[self.codes]).sum(axis=-1)


@dataclass(frozen=True, eq=False)
class Smooth(Penalised):
    """A spline's curves, whose coefficients share one sd."""

    X: np.ndarray

    def sample(self, earlier: dict[str, ArrayLike]) -> Array:
        from probreg.priors.densities import Effects

        return self.at(
            numpyro.sample(self.site, Effects(self.spreads[0].sample(), self.X.shape[1:]))
        )

    def at(self, effects: Array) -> Array:
        return jnp.dot(self.X, effects)


@dataclass(frozen=True, eq=False)
class Offset(Term):
    values: ArrayLike

    def sample(self, earlier: dict[str, ArrayLike]) -> ArrayLike:
        return self.values
