"""A prior written as the user's own NumPyro function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from probreg.families import distributions
from probreg.formula.encoding import Encoder
from probreg.linalg.reduction import Reduction
from probreg.priors.base import CentredIntercept, JointPrior, OutcomeScales, Prior, Slopes
from probreg.priors.coding import Coding, column_units
from probreg.support.errors import ProbregError
from probreg.support.lazy import jnp, numpyro

if TYPE_CHECKING:
    from jax import Array

_RESERVED = ("beta", "sigma", "y", "df", "row", "coef", "chain", "draw")


@dataclass(frozen=True)
class _Function:
    """The user's function for one model's slopes.

    Compiled code is cached by the identity of `prior`, which is new for each model. The function's
    own would go stale when a notebook changes a variable that it reads.
    """

    prior: FunctionPrior
    function: Callable = field(compare=False)
    names: tuple[str, ...]

    def __call__(self, **offered: object) -> Array:
        class KeepOurNamesFree(numpyro.primitives.Messenger):
            def process_message(self, message: dict) -> None:
                if message["type"] != "plate" and message.get("name") in _RESERVED:
                    message["name"] = f"prior_{message['name']}"

        wanted = list(inspect.signature(self.function).parameters)[1:]
        with KeepOurNamesFree():
            slopes = self.function(
                list(self.names), **{k: offered[k] for k in wanted if k in offered}
            )
        if slopes is None or jnp.shape(jnp.asarray(slopes)) != (len(self.names),):
            got = "nothing" if slopes is None else f"shape {jnp.shape(jnp.asarray(slopes))}"
            raise ProbregError(
                f"The prior function must return one slope for each of its {len(self.names)} "
                f"names, and it returned {got}."
            )
        return jnp.asarray(slopes)


@dataclass(frozen=True, eq=False, kw_only=True)
class FunctionSlopes(Slopes):
    function: _Function = field(metadata={"static": True})
    sd: np.ndarray

    def distribution(self, sigma: Array) -> Array:
        return self.function(sigma=sigma, sd=self.sd)


@dataclass(frozen=True, eq=False, repr=False)
class FunctionPrior(Prior):
    """A function of the slopes' names that returns the slopes, in the data's units.

    It is also given `sigma` and `sd`, the predictors' standard deviations, if it has parameters
    of those names. In a fit loaded from a file, only the function's name is left.
    """

    function: Callable | str

    def __repr__(self) -> str:
        if isinstance(self.function, str):
            return self.function
        return getattr(self.function, "__name__", type(self.function).__name__)

    def bind(self, data: Reduction, encoder: Encoder, scales: OutcomeScales) -> JointPrior:
        if isinstance(self.function, str):
            raise distributions.not_stored(self.function)
        function = _Function(self, self.function, tuple(encoder.names[int(data.intercept) :]))
        coding = Coding.of(np.ones(data.p))
        slopes = FunctionSlopes(coded=data, coding=coding, function=function, sd=column_units(data))
        return JointPrior(slopes, CentredIntercept.of(data, scales, flat=False), scales.sigma_prior)

    def describe(self, joint: JointPrior, sigma: str) -> list[str]:
        return [f"slopes ~ the function {self!r}"]
