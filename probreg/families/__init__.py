"""The outcome's distribution, given the linear predictor."""

from probreg.families.additive import Gaussian, Laplace, StudentT
from probreg.families.base import Family
from probreg.families.custom import Custom
from probreg.support.errors import ProbregError, listing

__all__ = ["FAMILIES", "Custom", "Family", "Gaussian", "Laplace", "StudentT", "as_family"]

FAMILIES: dict[str, type[Family]] = {each.name: each for each in (Gaussian, Laplace, StudentT)}


def as_family(family: str | Family) -> Family:
    if isinstance(family, Family):
        return family
    if not isinstance(family, str) or family not in FAMILIES:
        raise ProbregError(
            f"`family` must be one of {listing(map(repr, FAMILIES))}, got {family!r}. For any "
            'other distribution, use one such as families.Custom(dist.Poisson, link="log").'
        )
    return FAMILIES[family]()
