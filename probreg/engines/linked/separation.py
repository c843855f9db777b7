"""Name the terms that separate some rows' outcomes, so that no maximum exists."""

from dataclasses import replace

import numpy as np
import pandas as pd

from probreg.data.columns import level_name
from probreg.design.design import Design
from probreg.engines.linked.newton import Surface
from probreg.formula.encoding import CodedTerm
from probreg.support.errors import ProbregError, listing

_MOST_WORK = 3e9  # terms × rows × columns², up to which the fewest terms are sought
_MOST_TERMS, _FEW_VALUES = 200, 8


def separation_error(
    design: Design, surface: Surface, X: np.ndarray, escape: np.ndarray
) -> ProbregError:
    outcome, terms = design.formula.outcome.label, list(design.encoder.terms)

    def separated_by(terms: list[CodedTerm]) -> np.ndarray | None:
        columns = [np.r_[each.columns] for each in terms]
        own = X[:, np.concatenate([np.arange(int(design.formula.intercept)), *columns])]
        own = own - own.mean(axis=0) * design.formula.intercept * (np.arange(own.shape[1]) > 0)
        U, d, _ = np.linalg.svd(own / (np.linalg.norm(own, axis=0) + 1e-300), full_matrices=False)
        basis = U[:, d > 1e-9] * len(U) ** 0.5
        return replace(surface, basis=basis, prior=None).climb().escape

    alone = ((term, separated_by([term])) for term in terms[:_MOST_TERMS])
    if found := [(term, rows) for term, rows in alone if rows is not None]:
        terms, escape = [each[0] for each in found], np.any([each[1] for each in found], axis=0)
    elif len(terms) * X.size * X.shape[1] < _MOST_WORK:
        for term in terms[::-1]:
            fewer = [each for each in terms if each is not term]
            if fewer and (still := separated_by(fewer)) is not None:
                terms, escape = fewer, still
    how = "completely" if escape.all() else "partly"
    verb = "predicts" if len(terms) == 1 else "each predict" if found else "together predict"
    return ProbregError(
        f"The outcome {outcome!r} is {how} separated: {listing(each.label for each in terms)} "
        f"{verb} it without error in {_rows(design, terms, escape)}. A coefficient would be "
        "infinite, so the likelihood has no maximum. Use `sample()` with the default prior, which "
        "gives finite answers; or merge or remove what separates it."
    )


def _rows(design: Design, terms: list[CodedTerm], escape: np.ndarray) -> str:
    if escape.all():
        return "every row"
    rows, count = design.rows, f"{escape.sum():,} of {len(escape):,} rows"
    if len(terms) == 1 and len(terms[0].inputs) == 1:
        column = rows.columns[name := terms[0].inputs[0]]
        values = pd.unique(np.asarray(column[escape]))
        if len(values) <= _FEW_VALUES and design.formula.inputs[name] != "date":
            return f"the {count} where {name} is {listing(sorted(map(level_name, values)))}"
    return f"{count}, such as row {rows.index[escape.argmax()]}"
