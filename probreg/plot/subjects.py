"""Which inputs and rows a plot of a fit shows, and what it says of them."""

from dataclasses import replace

import numpy as np

from probreg.checks.residuals import residuals_of
from probreg.design.passes import lacks_rows, on_sample
from probreg.effects.inputs import is_continuous, levels_of, require_input
from probreg.fits import Fit
from probreg.fits.base import require_fit
from probreg.plot.style import (
    wrapped,
)
from probreg.support.errors import ProbregError

MOST_GROUPS = 6


def groups_of(fit: Fit, name: str) -> list | None:
    """The input's values, if they are few enough to draw a line for each."""
    if not is_continuous(fit.design, name):
        levels = levels_of(fit.design, name)
        return levels if len(levels) <= MOST_GROUPS else None
    values = np.unique(residuals_of(fit).rows.columns[name])
    return values.tolist() if len(values) == 2 else None


def numeric_inputs(fit: Fit) -> list[str]:
    """The inputs that can lie along an axis, the strongest first."""
    names = dict.fromkeys(
        name for each in residuals_of(fit).predictors[:20] for name in each.columns
    )
    return [name for name in names if is_continuous(fit.design, name) and not groups_of(fit, name)]


def along_axis(fit: Fit, var: str | None) -> str:
    var = next(iter(numeric_inputs(require_fit(fit))), None) if var is None else var
    if var is None or not is_continuous(fit.design, require_input(fit.design, var)):
        raise ProbregError("This plot needs a numeric predictor. Name one, or use `plot.forest`.")
    return var


def with_rows(fit: Fit) -> Fit:
    """A fit that was saved with a sample of its rows averages each group over that sample."""
    return replace(fit, design=on_sample(fit.design)) if lacks_rows(fit.design) else fit


def which_group(fit: Fit) -> str:
    words = "averaged over the groups" if fit.family.is_linked else "for a typical group"
    return words if fit.design.groups else ""


def notes(fit: Fit, *others: str) -> str:
    quantile = f"the {fit.family.label}" if fit.family.quantile else ""
    return wrapped("; ".join(filter(None, [quantile, *others])), 64)
