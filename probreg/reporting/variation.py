"""How much the groups differ, and what became of the smooths, in words."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from probreg.checks.finding import in_words
from probreg.comparison.kinds import likelihood_of
from probreg.comparison.names import quoted
from probreg.fits import Fit, Posterior
from probreg.fits.mixed_mle import MixedMLE
from probreg.formula.groups import GroupCoder
from probreg.support.errors import listing
from probreg.support.formatting import percent, plain

_MOST_TERMS, _MOST_CORRELATIONS = 4, 3


def _value(fit: Fit, label: str) -> str:
    def written(value: float) -> str:
        return f"{round(value, 2) + 0.0:.2f}" if label.startswith("cor(") else plain(value)

    if not isinstance(fit, Posterior):
        return written(fit.estimates[label])
    lower, upper = map(written, np.quantile(fit.reported[label], [0.025, 0.975]))
    return f"{written(fit.estimates[label])} (95% interval {lower} to {upper})"


def _called(term: str) -> str:
    return "the intercept" if term == "Intercept" else f"the coefficient of {term}"


def _of_grouping(fit: Fit, coder: GroupCoder) -> Iterator[str]:
    group, names = coder.label, coder.names[:_MOST_TERMS]
    first, *others = ((_called(name), _value(fit, f"sd({name}|{group})")) for name in names)
    scale = "" if fit.family.link == "identity" else f", on the {fit.family.link} scale"
    more = len(coder.names) - len(names)
    yield (
        f"Among the {len(coder.levels):,} levels of {group}{scale}, {first[0]} varies with a"
        f" standard deviation of {first[1]}"
        + "".join(f", and {name} with one of {value}" for name, value in others)
        + "."
        + (f" Other coefficients that vary: {more}." if more else "")
    )
    pairs = {f"cor({a},{b}|{group})": (a, b) for a, b in combinations(names, 2)}
    known = [label for label in pairs if pd.notna(fit.estimates.get(label))]
    for label in sorted(known, key=lambda label: -abs(fit.estimates[label]))[:_MOST_CORRELATIONS]:
        a, b = map(_called, pairs[label])
        yield f"Across {group}, {a} and {b} have a correlation of {_value(fit, label)}."


def of_groups(fit: Fit) -> Iterator[str]:
    for coder in fit.design.groups:
        yield from _of_grouping(fit, coder)
    if not (fit.family.is_additive and fit.family.describes_outcomes):
        return
    parts = [
        f"{percent(share)}"
        + ("" if np.isnan(lower) else f" ({percent(lower)} to {percent(upper)})")
        + f" lies between levels of {name}"
        for name, (share, lower, upper) in fit.variance_shares()[:-1].iterrows()
    ]
    averaged = ", on average over the rows" if fit.design.formula.varying else ""
    noise = "noise" if fit.design.series else "noise from row to row"
    yield (
        f"Of the variance of {fit.design.formula.outcome.label} that the other terms"
        f" leave{averaged}, {in_words(parts)}. The rest is {noise}."
    )


def boundaries(fits: dict[str, Fit]) -> Iterator[str]:
    for name, fit in fits.items():
        if isinstance(fit, MixedMLE) and fit.boundary:
            sampled = (
                other
                for other, each in fits.items()
                if each.is_posterior and likelihood_of(each) == likelihood_of(fit)
            )
            other = next(sampled, None)
            posterior = "A posterior" if other is None else f"The fit {quoted(other)}"
            yield (
                f"The fit {quoted(name)} is on the boundary: {'; '.join(fit.boundary)}. That"
                " doesn't rule out other values, and its intervals allow for that roughly at best."
                f" {posterior} allows for them fully."
            )


def curve_names(fits: dict[str, Fit]) -> set[str]:
    """The smooths' basis coefficients, which mean nothing one by one."""
    designs = (fit.design for fit in fits.values())
    return {name for each in designs for name in each.names[len(each.fixed.names) :]}


def smooth_note(fits: dict[str, Fit]) -> str:
    labels = {term.label: None for fit in fits.values() for term in fit.design.encoder.smooths}
    return (
        f"For {listing(labels)}, the row is only the curve's straight part: its basis coefficients"
        " are left out."
        if labels
        else ""
    )
