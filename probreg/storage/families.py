"""Families as plain data. One that is the user's own code is kept by its name."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from probreg.families import FAMILIES, Custom, Family, distributions
from probreg.fits import Fit
from probreg.storage.priors import distribution_from, distribution_record
from probreg.support.errors import ProbregError

if TYPE_CHECKING:
    from numpyro.distributions import Distribution


@dataclass(frozen=True, eq=False)
class _Unstored(Family):
    label: str  # type: ignore[misc]
    link: str = "identity"
    learned: tuple[str, ...] = ()
    is_additive: bool = False
    probe: tuple[float, ...] = ()

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.learned

    def default_prior(self, name: str) -> Distribution:
        self.distribution()

    def distribution(self, *arguments: object, **parameters: object) -> NoReturn:
        raise ProbregError(
            f"The {self.label} family is your own code, which a saved fit doesn't hold, and this "
            "needs it. Pass it again, as `load_fit(path, family=...)` or `--family FILE.py:NAME`."
        )


def _probe(fit: Fit) -> tuple[float, ...]:
    """Some log densities about the fit's centre, by which its family can be recognised."""
    if isinstance(fit.family, _Unstored):
        return fit.family.probe
    data = fit.design.reduction
    middle = np.append([1] * data.intercept, data.mean[:-1])[fit.kept] @ fit.beta
    y = data.mean[-1] + data.sd[-1] * np.linspace(-4, 4, 9)
    y = np.concatenate([y, y.round(), [0, 1]])[:, None]
    found = fit.point.outcomes.log_density(y, np.full_like(y, middle), np.ones_like(y))
    return tuple(np.nan_to_num(found[:, 0]).clip(-1e6, 1e6).tolist())


def to_record(fit: Fit) -> list:
    family = fit.family
    if type(family) in FAMILIES.values():
        return [family.name, vars(family)]
    record: dict[str, Any] = {
        "label": family.label,
        "link": family.link,
        "learned": family.parameters,
        "is_additive": family.is_additive,
        "probe": _probe(fit),
    }
    if isinstance(family, Custom) and distributions.by_name().get(family.label) is family.function:
        priors = {name: distribution_record(each) for name, each in family.priors.items()}
        record |= {"priors": priors} if all(priors.values()) else {}
    return ["custom", record]


def from_record(record: list) -> Family:
    name, options = record
    if name != "custom":
        return FAMILIES[name](**options)
    if "priors" not in options:
        return _Unstored(**options | {"learned": tuple(options["learned"])})
    priors = {name: distribution_from(each) for name, each in options["priors"].items()}
    return Custom(distributions.named(options["label"]), options["link"], **priors)


def restored(fit: Fit, given: Family) -> Fit:
    """The fit with the user's family in place of its name, if it is the same one."""
    saved, again = fit.family, replace(fit, family=given)
    is_alike = (given.link, given.parameters) == (saved.link, saved.parameters)
    if not (is_alike and np.allclose(_probe(again), _probe(fit), rtol=1e-6)):
        raise ProbregError(
            f"The fit's family is {saved.describe('X beta', None)}, and `family` has another "
            "distribution, link or parameters. Pass the one that it was fitted with."
        )
    return again if isinstance(saved, _Unstored) else fit
