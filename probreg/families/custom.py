"""A family that the user defines by a NumPyro distribution."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from probreg.families import distributions
from probreg.families.base import Family
from probreg.families.links import LINKS
from probreg.support import arguments
from probreg.support.errors import ProbregError
from probreg.support.lazy import jax, jnp

if TYPE_CHECKING:
    from jax import Array
    from jax.typing import ArrayLike
    from numpyro.distributions import Distribution

_TAKEN = (
    "beta",
    "y",
    "mu",
    "tau",
    "lam",
    "row",
    "coef",
    "chain",
    "draw",
    "location",
    "linear",
    "weights",
)


class Custom(Family):
    """Your own family. Predictions are its mean.

    Parameters
    ----------
    distribution
        ``distribution(location, **parameters)`` returns a NumPyro distribution, element by element.
    link
        "identity", "log", "logit", "probit" or "cloglog": ``link(location) = X beta``.
    **priors
        Each parameter's prior, whose support also bounds the parameter in `mle`.
    """

    def __init__(
        self,
        distribution: Callable[..., Distribution],
        link: str = "identity",
        **priors: Distribution,
    ) -> None:
        self.function, self.priors = distribution, priors
        self.link = arguments.one_of("link", link, LINKS)
        self.label = getattr(distribution, "__name__", "<lambda>")
        for name, prior in priors.items():
            if name in _TAKEN or name.startswith("_"):
                raise ProbregError(f"The name {name!r} is taken. Rename that parameter.")
            distributions.require_scalar(prior, f"The prior for {name!r}")
        jax.eval_shape(self._require_elementwise, jnp.ones(3), dict.fromkeys(priors, jnp.ones(3)))

    def _require_elementwise(self, location: Array, parameters: dict[str, Array]) -> None:
        call = f"distribution({', '.join(['location', *(f'{k}=...' for k in parameters)])})"
        try:
            found = self.function(location, **parameters)
        except (TypeError, ValueError) as error:
            raise ProbregError(
                f"The family's {call} fails: {error}. Give a prior for each of its other "
                "parameters, and use jax.numpy on them element by element."
            ) from None
        if not distributions.is_distribution(found) or found.shape() != location.shape:
            raise ProbregError(
                f"The family's {call} must return a NumPyro distribution with one number for each "
                f"location, such as dist.Gumbel(location, scale); got a {type(found).__name__}."
            )
        if self.label == "<lambda>":
            self.label = f"custom {type(found).__name__}"

    def __repr__(self) -> str:
        priors = "".join(f", {name}={self.describe_prior(name)}" for name in self.priors)
        return f"Custom({self.label}, link={self.link!r}{priors})"

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(self.priors)

    def default_prior(self, name: str) -> Distribution:
        return self.priors[name]

    def distribution(
        self, location: Array, weights: ArrayLike, **parameters: ArrayLike
    ) -> Distribution:
        # So that a negative rate, say, has no density.
        valid = distributions.is_valid(self.function(location, **parameters))
        return self.function(jnp.where(valid, location, jnp.nan), **parameters)
