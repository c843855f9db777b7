"""A formula's outcome, terms and offsets."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from probreg.data.columns import Kind
from probreg.formula.correlation import AR1
from probreg.formula.expressions import (
    Call,
    Expression,
    Variable,
    is_call,
)

Term = tuple[Variable, ...]


class Part(NamedTuple):
    """What stands to the left of one bar. Under `||` its effects aren't `correlated`."""

    terms: tuple[Term, ...]
    intercept: bool
    correlated: bool


class Grouping(NamedTuple):
    """The variables whose combinations are the groups, and every bar that has them on its right."""

    variables: tuple[Variable, ...]
    parts: tuple[Part, ...]

    @property
    def label(self) -> str:
        return ":".join(each.label for each in self.variables)

    @property
    def key(self) -> str:
        """Under which its levels are filed among the states."""
        return f"groups({', '.join(each.expression.key for each in self.variables)})"


@dataclass(frozen=True, eq=False)
class Formula:
    """A parsed formula. `text` is for display: a saved fit keeps the structure itself.

    A smooth is two terms: its straight line, and its curves, which come after all other terms.
    `sigma` is the formula for log sigma. `cluster` is a column that only a fit's errors rest on.
    """

    text: str
    outcome: Variable
    terms: tuple[Term, ...]
    offsets: tuple[Variable, ...]
    intercept: bool
    weights: str | None
    mentioned: dict[str, Kind]
    groups: tuple[Grouping, ...] = ()
    sigma: "Formula | None" = None
    correlation: AR1 | None = None
    cluster: str | None = None

    @cached_property
    def smooths(self) -> int:
        return sum(is_call(term[0].expression, "s") for term in self.terms)

    @property
    def is_mixed(self) -> bool:
        """Whether it has variance parameters beyond the noise's."""
        return bool(self.groups or self.smooths)

    @property
    def models_noise(self) -> bool:
        return bool(self.sigma or self.correlation)

    @property
    def has_variances(self) -> bool:
        """Whether the outcomes' covariance is anything but one sigma over the given weights."""
        return self.is_mixed or self.models_noise

    @property
    def is_weighted(self) -> bool:
        return bool(self.weights or self.counts or (self.sigma and self.sigma.offsets))

    @property
    def counts(self) -> tuple[Expression, ...]:
        """The successes and failures of ``cbind()``. The outcome is then the successes' share."""
        outcome = self.outcome.expression
        return outcome.arguments if is_call(outcome, "cbind") else ()

    @property
    def outcome_factor(self) -> Call | None:
        """Set if the outcome has two levels, and stands for whether a row has the second."""
        outcome = self.outcome.expression
        return outcome.arguments[0] if is_call(outcome, "second level") else None  # type: ignore[return-value]

    @property
    def whole(self) -> str:
        """The text, with what is said of the noise."""
        sigma = self.sigma and f"sigma {self.sigma.text}"
        return ", ".join(map(str, filter(None, [self.text, sigma, self.correlation])))

    @cached_property
    def varying(self) -> tuple[Variable, ...]:
        """The distinct variables to the left of bars."""
        terms = (term for group in self.groups for part in group.parts for term in part.terms)
        return tuple(dict.fromkeys(variable for term in terms for variable in term))

    @cached_property
    def labels(self) -> list[str]:
        """The inputs that do nothing but name groups."""
        read = {
            name
            for each in (*self.predictors, *self.offsets, *self.varying)
            for name in each.columns
        }
        return [name for name in self.inputs if name not in read]

    @property
    def _grouping(self) -> tuple[Variable, ...]:
        return tuple(each for group in self.groups for each in group.variables)

    @cached_property
    def predictors(self) -> tuple[Variable, ...]:
        """The distinct variables of the terms."""
        return tuple(dict.fromkeys(variable for term in self.terms for variable in term))

    @property
    def _of_mean(self) -> tuple[Variable, ...]:
        return (*self.predictors, *self.offsets, *self.varying, *self._grouping)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.outcome, *self._of_mean, *(self.sigma._of_mean if self.sigma else ()))

    @cached_property
    def inputs(self) -> dict[str, Kind]:
        """The columns that a prediction of the mean needs."""
        return {name: self.mentioned[name] for each in self._of_mean for name in each.columns}

    @cached_property
    def used(self) -> dict[str, Kind]:
        """The columns that a fit needs."""
        names = [name for each in self.variables for name in each.columns]
        names += self.correlation.columns if self.correlation else ()
        names += filter(None, [self.weights, self.cluster])
        return {name: self.mentioned[name] for name in names}


def is_factor(variable: Variable) -> bool:
    return variable.expression.kind == "category"
