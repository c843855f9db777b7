"""Priors: values that the user writes, and what they mean once the data's scales are known."""

from collections.abc import Mapping

from probreg.families.distributions import is_distribution
from probreg.priors.base import Prior
from probreg.priors.function import FunctionPrior
from probreg.priors.horseshoe import Horseshoe
from probreg.priors.independent import OTHER_SLOPES, ByName, Flat, WeaklyInformative
from probreg.priors.penalties import Lasso, Ridge
from probreg.support.errors import ProbregError

__all__ = ["NAMED", "Flat", "Horseshoe", "Lasso", "Ridge", "WeaklyInformative", "as_prior"]

NAMED: dict[str, type[Prior]] = {
    "default": WeaklyInformative,
    "flat": Flat,
    "ridge": Ridge,
    "lasso": Lasso,
    "horseshoe": Horseshoe,
}


def as_prior(given: object) -> Prior:
    """Whatever `Model(prior=...)` accepts, as a `Prior`."""
    if given is None:
        return WeaklyInformative()
    if isinstance(given, Prior):
        return given
    if isinstance(given, Mapping):
        return ByName(dict(given))
    if is_distribution(given):
        return ByName({OTHER_SLOPES: given}, flat_intercept=False)
    if isinstance(given, type):
        raise ProbregError(f"`prior` needs an instance: write {given.__name__}(...).")
    if callable(given):
        return FunctionPrior(given)
    raise ProbregError(
        "`prior` must be Flat(), Ridge(), Lasso(), Horseshoe(), a NumPyro distribution, a dict of "
        f"them by coefficient, or a function of the slopes' names; got {given!r}."
    )
