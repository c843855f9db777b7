"""A table is a header and rows, in which a `partial` stands for cells still to be found."""

from functools import partial

import numpy as np


def later(show, study, *arguments):
    """`show` turns the study's result into a cell, or into a list of cells."""
    return partial(_shown, show, study, arguments)


def _shown(show, study, arguments):
    return show(study(*arguments))


def percent(shares):
    """Whole percentages, in one cell."""
    return ", ".join(f"{100 * each:.0f}" for each in np.atleast_1d(shares))


def tenths(shares):
    """Percentages with one decimal, a cell each."""
    return [f"{100 * each:.1f}" for each in np.atleast_1d(shares)]


def alarm_rates(rates):
    """That of any alarm, and then those of the checks that raised some."""
    raised = rates.drop("any").loc[lambda each: each > 0].sort_values(ascending=False)
    by_check = (f"`{check}` {100 * rate:.1f}" for check, rate in raised.items())
    return [*tenths(rates["any"]), ", ".join(by_check)]
