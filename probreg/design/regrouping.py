"""Resample whole groups. Each copy of a group is a new one, with effects of its own."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from probreg.data.columns import Rows
from probreg.design.design import Design
from probreg.design.held_out import HeldOut
from probreg.design.remainder import fields_of
from probreg.design.scan import finish, reduce_rows
from probreg.design.series import Series
from probreg.design.sources import InMemory
from probreg.formula.correlation import AR1
from probreg.formula.encoding import Encoder
from probreg.formula.expressions import Column, Variable
from probreg.support.errors import ProbregError, listing


@dataclass(frozen=True, eq=False, kw_only=True)
class Regrouped(Design):
    """A design whose `subset` chooses among the outermost groups, which may repeat.

    `members` has the positions of each one's rows, and `codes` the rows' levels in each grouping.
    """

    members: list[np.ndarray]
    codes: list[np.ndarray]

    @classmethod
    def of(cls, design: Design) -> "Regrouped":
        codes = [each.codes(design.rows) for each in design.groups]
        names = [each.label for each in design.groups]
        if design.series:
            codes.append(design.series.members(design.rows)[0])
            names.append("the series")
        if name := design.formula.cluster:
            codes.append(HeldOut.of(design, name).codes(design.rows))
        outer = min(codes, key=np.max)
        if not outer.any():
            raise ProbregError(
                "The bootstrap resamples whole series, and there is only one. Use the fit's own "
                "intervals, which allow for the correlation."
            )
        if any(len(pd.unique(each * len(outer) + outer)) > each.max() + 1 for each in codes):
            labels = listing(names)
            raise ProbregError(
                f"The bootstrap resamples whole groups, and {labels} cross, so the rows of one "
                "group aren't independent of the rest. Use the intervals of `sample()`."
            )
        members = np.split(np.argsort(outer, kind="stable"), np.bincount(outer).cumsum()[:-1])
        return cls(**fields_of(design), members=members, codes=codes)

    def subset(self, positions: np.ndarray) -> Design:
        chosen = [self.members[at] for at in positions]
        at, copy = np.concatenate(chosen), np.repeat(np.arange(len(chosen)), list(map(len, chosen)))
        rows, formula = self.rows.take(at), self.formula
        columns, states, groups = dict(rows.columns), dict(self.encoder.states), []
        mentioned = dict(formula.mentioned)
        for grouping, codes in zip(formula.groups, self.codes, strict=False):
            # In a column of its own, since the grouping's may be a predictor too.
            name, (own, distinct) = f"({grouping.label})", pd.factorize(copy * self.n + codes[at])
            levels, mentioned[name] = list(map(str, range(len(distinct)))), "text"
            columns[name] = pd.Categorical.from_codes(own, pd.Index(levels, dtype=object))
            groups.append(
                grouping._replace(variables=(Variable(grouping.label, Column(name, "text")),))
            )
            states[groups[-1].key] = states[grouping.key] | {"levels": levels}
        if given := formula.correlation:
            columns["(copy)"], mentioned["(copy)"] = copy.astype(float), "number"
            formula = replace(formula, correlation=AR1(given.time, (*given.by, "(copy)")))
        encoder = Encoder(replace(formula, groups=tuple(groups), mentioned=mentioned), states)
        rows, series = Rows(columns, rows.index), Series.of(encoder)
        rows = series.linked(rows) if series else rows
        reduction = finish(encoder, reduce_rows(encoder, rows))
        whole = Design(**fields_of(self))
        return replace(
            whole, encoder=encoder, reduction=reduction, source=InMemory.of(rows), shape=None
        ).summed()
