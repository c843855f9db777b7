"""The model, written once. Every engine is tested against this program."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from probreg.families import Family
from probreg.priors.base import JointPrior
from probreg.priors.scalar import ScalarPrior
from probreg.support.lazy import jnp, numpyro

if TYPE_CHECKING:
    from jax import Array
    from jax.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Program:
    """y ~ family(X beta + offset, parameters), as a NumPyro model in the data's units.

    `predictors` gives each of the family's parameters in turn, and last its linear predictor.
    """

    predictors: tuple[Predictor, ...]
    y: np.ndarray
    weights: ArrayLike
    family: Family = field(metadata={"static": True})
    unseen_rows: float | None = None

    def __call__(self, observed: bool = True) -> None:
        """Condition on the outcome or, with `observed=False`, simulate it."""
        values: dict[str, ArrayLike] = {}
        for predictor in self.predictors:
            values[predictor.name] = reduce(
                jnp.add, (term.sample(values) for term in predictor.terms)
            )

        outcome = self.family.at(jnp.asarray(values.pop("linear")), self.weights, **values)
        with numpyro.plate("row", len(self.y)):
            numpyro.sample("y", outcome, obs=self.y if observed else None)

        if self.unseen_rows is not None:
            # Given the QR reduction in place of the rows, the other rows have residuals of zero.
            numpyro.factor("_unseen_rows", -self.unseen_rows * jnp.log(values["sigma"]))

    @property
    def fixed(self) -> Fixed:
        return next(term for term in self.predictors[-1].terms if isinstance(term, Fixed))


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
class Fixed(Term):
    """X beta. In a family with no noise scale, `noise` stands in for sigma in the prior."""

    X: np.ndarray
    prior: JointPrior
    noise: float | None

    def sample(self, earlier: dict[str, ArrayLike]) -> Array:
        sigma = jnp.asarray(earlier["sigma"] if self.noise is None else self.noise)
        return jnp.dot(self.X, self.prior.sample(sigma))


@dataclass(frozen=True, eq=False)
class Offset(Term):
    values: ArrayLike

    def sample(self, earlier: dict[str, ArrayLike]) -> ArrayLike:
        return self.values
