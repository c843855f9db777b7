"""The outcome's distribution, given the linear predictor."""

from probreg.families.additive import Gaussian, Laplace, StudentT
from probreg.families.base import Family
from probreg.families.custom import Custom
from probreg.support import arguments

__all__ = ["FAMILIES", "Custom", "Family", "Gaussian", "Laplace", "StudentT", "as_family"]

FAMILIES: dict[str, type[Family]] = {each.name: each for each in (Gaussian, Laplace, StudentT)}


def as_family(family: str | Family) -> Family:
    if isinstance(family, Family):
        return family
    return FAMILIES[arguments.one_of("family", family, FAMILIES)]()
