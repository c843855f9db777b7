"""The picture of one variable's effect, by subgroup and by fit."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from probreg.comparison.answers import Answers
from probreg.fits import Fit
from probreg.fits.base import named_fits
from probreg.plot.style import COLOURS, GREY, SIZE, Picture, legend, styled, text, wrapped
from probreg.support import arguments
from probreg.support.errors import ProbregError

_MARGINS = 1.15  # inches, for the legend, the title and the axis
_LETTERS = 30  # in a line of a label


def effect(
    fits: Fit | Sequence[Fit] | Mapping[str, Fit],
    focus: str,
    by: str | None = None,
    level: float = 0.95,
) -> Figure:
    """The effects of `focus` that `explain` states, with intervals, for one fit or a dict of them.

    With `by`, also those within that column's subgroups. Fits in other units are left out.
    """
    level = arguments.probability("level", level)
    return draw_answers(Answers.of(named_fits(fits), focus, by, level))


def _wrapped(label: str) -> str:
    """A subgroup has a line to itself, if there is room."""
    parts = label.split(", ", 1)
    if len(label) > _LETTERS >= max(map(len, parts)):
        return ",\n".join(parts)
    return textwrap.fill(label, _LETTERS)


@styled
def draw_answers(answers: Answers, most_height: float = 12.0) -> Figure:
    """What won't go into `most_height` inches yields to the lead, its MLE and the chief rows."""
    if answers.lead not in answers.tables:
        raise ProbregError(
            f"The effect of {answers.focus!r} can't be estimated, so there is nothing to draw."
            " `explain` says why."
        )
    tables, room = answers.tables, most_height - _MARGINS
    labels = [_wrapped(text(each, 60)) for each in answers.labels]
    row_height = 0.06 + 0.14 * max(each.count("\n") + 1 for each in labels)
    importance = answers.importance
    needed = (importance == 0).sum() if importance.max() != 1 else len(labels)
    if needed * (0.08 + 0.08 * len(tables)) > room:
        tables = {name: tables[name] for name in tables if name in (answers.lead, answers.mle)}
    row_height = max(row_height, 0.08 + 0.08 * len(tables))
    drawn = np.sort(np.argsort(importance, kind="stable")[: int(room / row_height + 1e-9)])
    labels = [labels[at] for at in drawn]
    figure = Picture((SIZE[0], max(_MARGINS + len(labels) * row_height, 1.8)))
    axes = figure.add_subplot(xlabel=wrapped(answers.quantity, 42))
    rows, handles = np.arange(len(labels)), []
    for at, (table, colour, marker) in enumerate(
        zip(tables.values(), cycle(COLOURS), cycle("osD^v"))
    ):
        estimate, lower, upper = table.iloc[drawn].to_numpy().T
        y = rows + 0.7 * ((at + 0.5) / len(tables) - 0.5)
        axes.hlines(y, lower, upper, color=colour)
        handles += axes.plot(estimate, y, marker, color=colour, ms=4)
    blank = np.all([table["estimate"].iloc[drawn].isna() for table in tables.values()], axis=0)
    for row in rows[blank]:
        axes.text(
            0.5,
            row,
            "no estimate",
            transform=axes.get_yaxis_transform(),
            ha="center",
            va="center",
            fontsize=8,
            style="italic",
            backgroundcolor="white",
        )
    axes.axvline(0, color=GREY, lw=0.8, zorder=1)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.set_yticks(rows, labels)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    hidden = len(answers.labels) - len(labels)
    note = f"{hidden:,} more not drawn" if hidden else ""
    axes.set_title("; ".join(filter(None, [text(answers.heading), note])), fontsize=9)
    if len(answers.fits) > 1:
        legend(figure, handles, list(tables))
    return figure
