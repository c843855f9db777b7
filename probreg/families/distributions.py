"""What probreg needs to know about a NumPyro distribution that the user gives."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import numpy as np

from probreg.support.errors import ProbregError, suggestion
from probreg.support.lazy import dist, jax, jnp

if TYPE_CHECKING:
    from jax import Array
    from numpyro.distributions import Distribution


def is_distribution(value: object) -> bool:
    # The user can't hold one until this is imported. "numpyro" alone may be a lazy stand-in.
    return "numpyro.distributions" in sys.modules and isinstance(value, dist.Distribution)


def require_continuous(value: Distribution, what: str) -> None:
    if not is_distribution(value) or value.support.is_discrete or value.event_shape:
        raise ProbregError(
            f"{what} must be a continuous NumPyro distribution of one number, such as "
            f"dist.Normal(0, 1) or dist.Exponential(1); got {show(value)}."
        )


def require_scalar(value: Distribution, what: str, low: float = -np.inf) -> None:
    """Refuse all but one continuous distribution, of numbers above `low`."""
    require_continuous(value, what)
    if value.batch_shape or bounds(value)[0] < low:
        numbers = {-np.inf: "one number", 0: "positive numbers"}.get(low, f"numbers above {low:g}")
        raise ProbregError(
            f"{what} must be one distribution of {numbers}, and {show(value)} isn't. "
            "Use HalfNormal, Exponential, LogNormal or TruncatedNormal(..., low=0)."
        )


def is_valid(distribution: Distribution) -> Array:
    """Where its parameters are in range. Compiled code doesn't check, and gives nonsense."""
    valid = jnp.ones(distribution.batch_shape, bool)
    for name, allowed in distribution.arg_constraints.items():
        if name in vars(distribution) and not dist.constraints.is_dependent(allowed):
            valid &= allowed(getattr(distribution, name))
    return valid


def moved(prior: Distribution, value: float, steps: np.ndarray) -> np.ndarray:
    """The value after each of these steps along its prior's unconstrained scale."""
    with jax.enable_x64(True):
        transform = dist.biject_to(prior.support)
        return np.asarray(transform(transform.inv(np.float64(value)) + steps))


def not_stored(name: str) -> ProbregError:
    return ProbregError(
        f"The prior {name} isn't stored with a saved fit, and this needs it. "
        "Build the model again with that prior."
    )


def is_improper(distribution: Distribution) -> bool:
    return isinstance(distribution, dist.ImproperUniform)


def bounds(distribution: Distribution) -> tuple[float, float]:
    support = getattr(distribution.support, "base_constraint", distribution.support)
    low = getattr(support, "lower_bound", -np.inf)
    high = getattr(support, "upper_bound", np.inf)
    return float(np.min(low)), float(np.max(high))


def show(value: Distribution | None) -> str:
    """A distribution as the call that makes it."""
    if value is None or not is_distribution(value):
        return repr(value)
    if is_improper(value):
        return "flat on ({:g}, {:g})".format(*bounds(value))
    parts = (
        [show(value.base_dist)] if "base_dist" in vars(value) and not _is_standard(value) else []
    )
    for name in value.arg_constraints:
        numbers = np.ravel(getattr(value, name, []))
        if len(numbers):
            shown = ", ".join(f"{each:.6g}" for each in numbers[:4]) + (
                ", …" if len(numbers) > 4 else ""
            )
            parts.append(f"{name}={shown}" if len(numbers) == 1 else f"{name}=[{shown}]")
    return f"{type(value).__name__}({', '.join(parts)})"


def _is_standard(value: Distribution) -> bool:
    """Whether its own arguments define it, as with LogNormal, whatever it is built on."""
    return isinstance(value, dist.TransformedDistribution) and bool(value.arg_constraints)


def by_name() -> dict[str, type[Distribution]]:
    """NumPyro's distributions. Nothing else in NumPyro can be reached by name."""
    classes = {
        each: found
        for each in dist.__all__
        if isinstance(found := getattr(dist, each), type) and issubclass(found, dist.Distribution)
    }
    functions = ("Bernoulli", "Geometric", "TruncatedCauchy", "TruncatedNormal")
    return classes | {each: getattr(dist, each) for each in functions}


def named(name: str) -> type[Distribution]:
    if name not in (classes := by_name()):
        raise ProbregError(
            f"{name!r} isn't a prior or a NumPyro distribution. {suggestion(name, classes)}"
        )
    return classes[name]


def flat_between(low: float, high: float) -> Distribution:
    constraints = dist.constraints
    support = {
        (False, False): constraints.real,
        (True, False): constraints.greater_than(low),
        (False, True): constraints.less_than(high),
        (True, True): constraints.interval(low, high),
    }
    return dist.ImproperUniform(support[low > -np.inf, high < np.inf], (), ())


def shifted_gamma(shape: float, scale: float, low: float) -> Distribution:
    """`low` plus a gamma variable."""
    gamma = dist.Gamma(shape, 1 / scale)
    shift = dist.transforms.AffineTransform(low, 1.0, dist.constraints.positive)
    return dist.TransformedDistribution(gamma, shift) if low else gamma
