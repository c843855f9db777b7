"""The outcome's distribution, given the linear predictor."""

from probreg.families.additive import Gaussian, Laplace, StudentT
from probreg.families.base import Family
from probreg.families.custom import Custom
from probreg.families.quantile import Quantile
from probreg.support.errors import ProbregError, listing

__all__ = [
    "FAMILIES",
    "Custom",
    "Family",
    "Gaussian",
    "Laplace",
    "Quantile",
    "StudentT",
    "as_family",
]

FAMILIES: dict[str, type[Family]] = {
    each.name: each for each in (Gaussian, Laplace, StudentT, Quantile)
}


def as_family(family: str | Family) -> Family:
    if isinstance(family, Family):
        return family
    if not isinstance(family, str) or family not in FAMILIES:
        raise ProbregError(
            f"`family` must be one of {listing(map(repr, FAMILIES))}, got {family!r}. For any "
            'other distribution, use one such as families.Custom(dist.Poisson, link="log").'
        )
    if family == Quantile.name:
        raise ProbregError("Say which quantile, as in families.Quantile(0.9).")
    return FAMILIES[family]()
