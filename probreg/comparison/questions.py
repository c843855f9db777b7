"""Which fits estimate something else than the one that sets the question, and what."""

from collections.abc import Mapping

import numpy as np

from probreg.checks.question import is_lopsided
from probreg.comparison.names import quoted
from probreg.design.passes import lacks_rows
from probreg.fits import Fit, Mode
from probreg.formula.expressions import column_of, is_call
from probreg.support.errors import listing, quietly

_LEAST_LAGGED = 0.7  # of the rows: each series' first has no row before it


def first_asked(fits: Mapping[str, Fit]) -> str:
    """The first fit of the mean of the outcome as first given. A mode is the last resort."""
    names = sorted(fits, key=lambda name: (isinstance(fits[name], Mode), _quantile(fits[name])))
    alike = [name for name in names if _same_outcome(fits[name], fits[names[0]])]
    return next((name for name in alike if not _misses_the_mean(fits[name], fits)), names[0])


def other_target(fit: Fit, asked: Fit, fits: Mapping[str, Fit]) -> str:
    """What the fit estimates, if another outcome or another centre of it than `asked` does."""
    ours, theirs = fit.design.formula.outcome, asked.design.formula.outcome
    if fit.family.quantile != asked.family.quantile:
        return ""  # its own words name the quantile
    if not _same_outcome(fit, asked):
        is_log = is_call(call := ours.expression, "log", "log2", "log10") and bool(
            column_of(call.arguments[0])
        )
        ratios = ", so its slopes compare geometric means" * (is_log and fit.family.reduces)
        return f"it models {ours.label} and not {theirs.label}{ratios}"
    if _misses_the_mean(fit, fits) and not _misses_the_mean(asked, fits):
        return (
            f"the noise is lopsided, so its {fit.family.label} likelihood follows the typical"
            f" {ours.label} and not the mean"
        )
    return ""


def other_conditions(fit: Fit, asked: Fit) -> str:
    """What it holds fixed that `asked` doesn't, and the reverse. Empty if there is nothing."""
    if lagged := lagged_outcome(fit, asked):
        return lagged
    added, dropped = _only_in(fit, asked), _only_in(asked, fit)
    parts = [f"also holds {listing(added, 4)} fixed"] * bool(added)
    parts += [f"doesn't hold {listing(dropped, 4)} fixed"] * bool(dropped)
    return f"it {' and '.join(parts)}" if parts else ""


def lagged_outcome(fit: Fit, asked: Fit) -> str:
    """What it estimates, if it adds a column that repeats the outcome of the row before."""
    if not (added := _only_in(fit, asked)) or lacks_rows(fit.design):
        return ""
    columns, outcome = fit.design.rows.columns, fit.design.formula.outcome
    outcomes = [fit.design.block(fit.design.rows).y, *(columns[each] for each in outcome.columns)]
    for name in added:
        if any(_is_lag(columns[name], each) for each in outcomes):
            return (
                f"it holds {name}, the outcome of the row before, fixed, so its effects are those"
                " of one step and not of the long run"
            )
    return ""


def other_questions(fits: Mapping[str, Fit], asked: str) -> dict[str, str]:
    """By fit, what it estimates in place of the question of the fit named `asked`."""
    found = {
        name: other_target(fit, fits[asked], fits) or lagged_outcome(fit, fits[asked])
        for name, fit in fits.items()
    }
    return {name: reason for name, reason in found.items() if reason}


def in_words(name: str, asked: str, reason: str) -> str:
    return f"The fit {quoted(name)} answers a different question from {quoted(asked)}: {reason}."


def _quantile(fit: Fit) -> bool:
    return bool(fit.family.quantile)


def _same_outcome(fit: Fit, other: Fit) -> bool:
    ours, theirs = fit.design.formula.outcome, other.design.formula.outcome
    return ours.label == theirs.label or ours.expression.key == theirs.expression.key


def _misses_the_mean(fit: Fit, fits: Mapping[str, Fit]) -> bool:
    """Whether it is a robust fit beside one of the mean, on noise that sets the two apart."""
    family = fit.family
    if not family.is_additive or family.reduces or family.quantile:
        return False
    of_the_mean = [
        each
        for each in fits.values()
        if (each.family.reduces or each.family.is_linked) and _same_outcome(each, fit)
    ]
    if not of_the_mean:
        return False
    # A missing term can also skew the residuals, so the judge has the same formula.
    text = fit.design.formula.text
    twins = (e for e in of_the_mean if e.family.reduces and e.design.formula.text == text)
    with quietly():
        return is_lopsided(next(twins, fit))


def _only_in(fit: Fit, other: Fit) -> list[str]:
    """The inputs of the population's terms. Groups' effects keep the question."""
    inputs = (name for term in fit.design.encoder.terms for name in term.inputs)
    theirs = other.design.formula.inputs
    return [name for name in dict.fromkeys(inputs) if name not in theirs]


def _is_lag(x: object, y: object) -> bool:
    if not (isinstance(x, np.ndarray) and isinstance(y, np.ndarray)) or len(y) < 5:
        return False
    if x.dtype.kind not in "fiu" or y.dtype.kind not in "fiu":
        return False
    # An outcome that seldom changes would match any column that resembles it.
    moved = y[1:] != y[:-1]
    repeats = np.isclose(x[1:], y[:-1], rtol=1e-9, atol=0)[moved]
    return len(repeats) >= 4 and bool(repeats.mean() >= _LEAST_LAGGED) and np.mean(x == y) < 0.99
