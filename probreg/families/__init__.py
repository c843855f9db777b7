"""The outcome's distribution, given the linear predictor."""

from probreg.families.additive import Gaussian, Laplace, StudentT
from probreg.families.base import Family
from probreg.families.binary import Bernoulli, Binomial
from probreg.families.counts import NegativeBinomial, Poisson
from probreg.families.custom import Custom
from probreg.families.gamma import Gamma
from probreg.families.quantile import Quantile
from probreg.support.errors import ProbregError, listing

__all__ = [
    "FAMILIES",
    "Bernoulli",
    "Binomial",
    "Custom",
    "Family",
    "Gamma",
    "Gaussian",
    "Laplace",
    "NegativeBinomial",
    "Poisson",
    "Quantile",
    "StudentT",
    "as_family",
]

_ADDITIVE = Gaussian, Laplace, StudentT, Quantile
_LINKED = Bernoulli, Binomial, Poisson, NegativeBinomial, Gamma
FAMILIES: dict[str, type[Family]] = {each.name: each for each in (*_ADDITIVE, *_LINKED)}


def as_family(family: str | Family) -> Family:
    if isinstance(family, Family):
        return family
    if not isinstance(family, str) or family not in FAMILIES:
        raise ProbregError(
            f"`family` must be one of {listing(map(repr, FAMILIES))}, got {family!r}. For any "
            "other distribution, use one such as families.Custom(dist.Gumbel, scale=...)."
        )
    if family == Quantile.name:
        raise ProbregError("Say which quantile, as in families.Quantile(0.9).")
    return FAMILIES[family]()
