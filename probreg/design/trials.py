"""Check a yes-or-no outcome before it is reduced: its two levels, or its counts."""

from collections import Counter

import numpy as np

from probreg.data.columns import Screened
from probreg.formula.expressions import States, blaming
from probreg.formula.formula import Formula
from probreg.formula.surveys import State
from probreg.support.errors import ProbregError, listing


def with_trials(formula: Formula, screened: Screened) -> Screened:
    """Without the rows of ``cbind()`` that have none, which say nothing."""
    rows, outcome = screened.rows, formula.outcome
    if formula.weights:
        raise ProbregError(f"{outcome.label} gives the trials already. Leave out `weights`.")
    with blaming(outcome.label):
        counts = [outcome.defined(each, rows, {}) + np.zeros(len(rows)) for each in formula.counts]
    for name, values in zip(("successes", "failures"), counts, strict=True):
        if (bad := (values < 0) | (np.abs(values - values.round()) > 1e-6)).any():
            raise ProbregError(
                f"The outcome {outcome.label!r} has {values[bad.argmax()]:g} {name} in row "
                f"{rows.index[bad.argmax()]}. Both of its parts must be counts, and the second is "
                "the failures: the trials less the successes."
            )
    if (tried := counts[0] + counts[1] > 0).all():
        return screened
    kept = screened.kept.copy()
    kept[kept] = tried
    reasons = screened.reasons + Counter({"no trials": int((~tried).sum())})
    return Screened(rows.take(tried), kept, reasons)


def with_success(formula: Formula, states: States) -> dict[str, State]:
    """The state of an outcome's two levels. Plain text is sorted whatever its case."""
    factor, outcome = formula.outcome_factor, formula.outcome
    if factor is None:
        return {}
    if len(levels := states[factor.key]["levels"]) > 2:
        raise ProbregError(
            f"The outcome {outcome.label!r} has {len(levels):,} levels ({listing(levels)}), and a "
            f"yes-or-no outcome has two. Say which is success, as in I({outcome.spelling} == "
            f'"{levels[-1]}").'
        )
    if states[factor.key]["kind"] == "text" and not {"levels", "ref"} & {*factor.options}:
        levels = sorted(levels, key=lambda each: each.strip().casefold())
    return {factor.key: states[factor.key] | {"levels": levels}}
