"""A prior written as the user's own NumPyro function."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from probreg.formula.encoding import Encoder
from probreg.linalg.reduction import Reduction
from probreg.priors.base import JointPrior, Level, Prior, Scales, Slopes
from probreg.priors.coding import column_units
from probreg.support.errors import ProbregError
from probreg.support.lazy import jnp, numpyro

_RESERVED = ("beta", "sigma", "y", "df", "row", "coef", "chain", "draw")


class _Function:
    """The user's function for one model's slopes.

    Compiled code is cached by the identity of `prior`, which is new for each model. The function's
    own would go stale when a notebook changes a variable that it reads.
    """

    def __init__(self, prior: "Custom", function: Callable, names: list[str]) -> None:
        self.function = function
        self.names = names
        self._key = (prior, tuple(names))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Function) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __call__(self, **offered: Any) -> Any:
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


@dataclass(frozen=True, eq=False)
class CustomSlopes(Slopes):
    function: _Function
    sd: np.ndarray

    def sample(self, sigma: Any) -> Any:
        return self.function(sigma=sigma, sd=self.sd)


@dataclass(frozen=True, eq=False, repr=False)
class Custom(Prior):
    """A function of the slopes' names that returns the slopes, in the data's units.

    It is also given `sigma` and `sd`, the predictors' standard deviations, if it has parameters
    of those names. In a fit loaded from a file, only the function's name is left.
    """

    function: Callable | str

    def __repr__(self) -> str:
        if isinstance(self.function, str):
            return self.function
        return getattr(self.function, "__name__", type(self.function).__name__)

    def bind(self, data: Reduction, encoder: Encoder, scales: Scales) -> JointPrior:
        if isinstance(self.function, str):
            raise ProbregError(
                f"The prior {self.function} isn't stored with a saved fit, and this needs it. "
                "Build the model again with that prior."
            )
        names = encoder.names[int(data.intercept) :]
        slopes = CustomSlopes(_Function(self, self.function, names), column_units(data))
        return JointPrior(slopes, Level.of(data, scales, flat=False), scales.sigma_prior)

    def describe(self, joint: JointPrior) -> list[str]:
        return [f"slopes ~ the function {self!r}"]
