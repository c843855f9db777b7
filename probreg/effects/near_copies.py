"""Inputs that move almost as one in the data, and the change in which they all move."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from probreg.effects.averages import Moved
from probreg.effects.telling import Change, Telling

LEAST_CORRELATION = 0.95  # at which a pair alone has a VIF of about 10


class NearCopies(NamedTuple):
    """The inputs that follow `lead`, the closest first.

    `slopes` are those of their columns on the lead's, and `least` is the smallest |correlation|.
    """

    lead: str
    slopes: dict[str, float]
    least: float

    def change(self, telling: Telling) -> Change:
        """The lead's step, with each copy moved along its least-squares line on the lead."""
        step = telling.steps(self.lead)[0]
        trial = {name: _trial_move(telling, name) for name in self.slopes}
        shifts = telling.averager.changes([({}, step.pair[1] | trial)])[0]
        lead_shift = shifts[_column(telling, self.lead)]
        moves = dict(step.pair[1])
        for name, slope in self.slopes.items():
            times = float(slope * lead_shift / shifts[_column(telling, name)])
            by, relative = trial[name]
            moves[name] = Moved((1 + by) ** times - 1 if relative else by * times, relative)
        return Change(f"{step.words} with its near copies moving too", ({}, moves))


def _trial_move(telling: Telling, name: str) -> Moved:
    """One that is large enough to show how the input's column follows it."""
    if telling.is_straight(name):
        return Moved(float(np.ptp(telling.design.ranges[name])))
    return Moved(1.0, relative=True)


def _column(telling: Telling, name: str) -> int:
    return telling.averager.reading([name])[0].columns.start


def _has_one_slope(telling: Telling, name: str) -> bool:
    """Whether it is a number whose only column is straight in it, or in its logarithm."""
    terms = telling.averager.reading([name])
    if len(terms) != 1 or terms[0].inputs != (name,) or terms[0].columns.stop is None:
        return False
    if name not in telling.design.ranges:
        return False
    is_positive = telling.design.ranges[name][0] > 0
    return telling.is_straight(name) or (is_positive and telling.is_straight(name, per_log=True))


def near_copies(telling: Telling, leads: Iterable[str]) -> Iterator[NearCopies]:
    """For each of `leads` that has any, unless it is a copy of an earlier one."""
    design = telling.design
    if not design.formula.intercept:  # its reduction isn't centred, so it holds no correlations
        return
    data = design.reduction
    inputs = {term.columns.start - 1: term.inputs[0] for term in design.encoder.terms}
    length = np.where(data.constant, np.inf, data.length)[:-1]
    covered: set[str] = set()
    for lead in leads:
        if lead in covered or not (_has_one_slope(telling, lead) and telling.takes_steps(lead)):
            continue
        own = _column(telling, lead) - 1
        correlations = (data.X[:, own] / length[own]) @ data.X / length
        sizes = np.abs(correlations).round(9)  # so that rounding breaks no tie
        close = [
            at
            for at in np.flatnonzero(sizes >= LEAST_CORRELATION).tolist()
            if at != own and at in inputs and _has_one_slope(telling, inputs[at])
        ]
        if close:
            close.sort(key=lambda at: (-sizes[at], inputs[at]))
            slopes = {
                inputs[at]: float(correlations[at] * length[at] / length[own]) for at in close
            }
            covered.update(slopes)
            yield NearCopies(lead, slopes, float(sizes[close[-1]]))
