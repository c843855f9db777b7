"""Families as plain data. One that is the user's own code is kept by its name."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from probreg.families import FAMILIES, Custom, Family, distributions
from probreg.storage.priors import distribution_from, distribution_record
from probreg.support.errors import ProbregError
from probreg.support.lazy import dist

if TYPE_CHECKING:
    from numpyro.distributions import Distribution


@dataclass(frozen=True, eq=False)
class _Unstored(Family):
    label: str  # type: ignore[misc]
    link: str = "identity"
    learned: tuple[str, ...] = ()
    is_additive: bool = False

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


def to_record(family: Family) -> list:
    if type(family) in FAMILIES.values():
        return [family.name, vars(family)]
    record: dict[str, Any] = {
        "label": family.label,
        "link": family.link,
        "learned": family.parameters,
        "is_additive": family.is_additive,
    }
    if isinstance(family, Custom) and getattr(dist, family.label, None) is family.function:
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


def restored(saved: Family, given: Family) -> Family:
    """The user's family in place of its name, if it is the same one."""
    if (given.label, given.link, given.parameters) != (saved.label, saved.link, saved.parameters):
        raise ProbregError(
            f"The fit's family is {saved.describe('X beta', None)}, and `family` is "
            f"{given.describe('X beta', None)}. Pass the one that it was fitted with."
        )
    return given if isinstance(saved, _Unstored) else saved
