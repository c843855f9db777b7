"""Leave-one-out cross-validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.columns import Rows
from probreg.design.design import Design
from probreg.design.held_out import By, HeldOut
from probreg.design.passes import collect
from probreg.design.remainder import with_only
from probreg.design.sources import Partitioned
from probreg.fits import MLE, Fit
from probreg.fits.base import once_per_fit, require_fit
from probreg.model.fitting import refit
from probreg.scoring.by_group import loses_digits, score_groups
from probreg.scoring.scorers import MOST_REFITS, ClosedForm, Scores, held_out, scorer_for
from probreg.support.errors import ProbregError, listing, warn
from probreg.support.formatting import Readable, number
from probreg.support.progress import progress_bar

SMALL_GAP = 4.0  # a difference in elpd that is too small to matter, whatever its standard error
_REFIT_EVERY_ROW = 100  # rows, up to which a robust MLE is simply refitted without each
_PIT_ROWS = 2000


@dataclass(frozen=True, eq=False, repr=False)
class Loo(Readable):
    """How well a fit predicts rows that it hasn't seen.

    Attributes
    ----------
    elpd, se
        The sum over rows of the log predictive density, and its standard error. NaN if any row
        is withheld.
    r2
        The share of the outcome's variance that the left-out predictions explain. NaN for a
        quantile, and under a log link, where one extrapolated mean can outweigh all other errors.
    pointwise, pareto_k
        By row. `pointwise` is NaN where withheld, and `pareto_k` where it wasn't needed.
    refitted
        How many rows were scored by fitting again without them.
    by
        What named the groups, if whole groups were left out. They then take the rows' place above,
        each with the joint density of its rows.
    predicts
        What is being predicted, where that isn't a row from all the others.
    """

    elpd: float
    se: float
    r2: float
    pointwise: pd.Series
    pareto_k: pd.Series
    method: str
    refitted: int
    by: str | None = None
    predicts: str = ""

    @property
    def withheld(self) -> pd.Index:
        """The rows that the others can't predict."""
        return self.pointwise.index[self.pointwise.isna().to_numpy()]

    def parts(self) -> Sequence[str]:
        elpd = f"{number(self.elpd, self.se)} ± {number(self.se, self.se)}"
        units, kind = ("rows", "") if self.by is None else ("groups", "group-")
        counted = units[:-1] if self.refitted == 1 else units
        refits = f", with {self.refitted:,} {counted} refitted" if self.refitted else ""
        over = "" if self.by is None else f", over {len(self.pointwise):,} levels of {self.by}"
        r2 = f", R² {number(self.r2, digits=3)}" * bool(np.isfinite(self.r2))
        lines = [
            f"Leave-one-{kind}out elpd {elpd}{r2}{over}",
            f"by {self.method}{refits}",
        ]
        lines += [self.predicts] * bool(self.predicts)
        if len(self.withheld):
            lines.append(f"withheld: {units} {listing(self.withheld)}")
        return lines


def total(pointwise: np.ndarray) -> tuple[float, float]:
    """The sum over the rows, and its standard error."""
    return float(pointwise.sum()), float(pointwise.std() * len(pointwise) ** 0.5)


def loo(fit: Fit, by: By | None = None) -> Loo:
    """The expected log predictive density, by leave-one-out cross-validation.

    Least squares, and conjugate posteriors, are scored exactly. Other fits are approximated, most
    by Pareto-smoothed importance sampling, and refitted for the rows where that is unreliable.

    Parameters
    ----------
    by
        Leave out whole groups, to ask how well a new group is predicted. It is a column of the
        table, a grouping such as ``"school:class"``, or a Series on the table's index. By default
        it is the fit's clusters, if it has any.
    """
    design = require_fit(fit).design
    by = design.formula.cluster if by is None else by
    if by is not None:
        found = loo_of_groups(fit, HeldOut.of(design, by))
        if loses_digits(fit):
            warn(
                "The elpd is withheld, because the groups differ by millions of times the noise, "
                "which rounding then hides. Look for a group that is in other units, or miscoded."
            )
        elif len(found.withheld):
            warn(
                f"The elpd is withheld, because the other levels of {found.by} can't predict "
                f"{listing(found.withheld)}. If a level has a coefficient to itself, use a "
                "group-level term or a shrinkage prior; if not, look in it for an extreme outlier. "
                "`pointwise` holds the scores of the rest."
            )
        return found
    found = quiet_loo(fit)
    if len(found.withheld):
        warn(
            f"The elpd is withheld, because the other rows can't predict {listing(found.withheld)}."
            " Merge any factor level that has a single row, or use a shrinkage prior. `pointwise`"
            " holds the scores of the rest."
        )
    return found


def loo_of_groups(fit: Fit, held: HeldOut) -> Loo:
    elpd, k, squares, method, refitted = score_groups(fit, held)
    by_level = pd.Series(elpd, held.index, name="elpd"), pd.Series(k, held.index, name="pareto_k")
    return Loo(*total(elpd), _r2(fit, elpd, squares.sum()), *by_level, method, refitted, held.name)


def _r2(fit: Fit, elpd: np.ndarray, squares: float) -> float:
    if fit.family.quantile:  # squared errors aren't what it makes small
        return np.nan
    if fit.family.is_linked and fit.family.link == "log":
        return np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        return (
            np.nan if np.isnan(elpd).any() else float(1 - squares / np.float64(fit.total_squares))
        )


class _Scored(NamedTuple):
    """A block's scores. `squares` is the weighted sum of squared errors, but for `doubtful`."""

    labels: pd.Index
    elpd: np.ndarray
    pareto_k: np.ndarray | None
    squares: float
    doubtful: Rows


def _score(design: Design, score: Callable[..., Scores], distrust: bool, rows: Rows) -> _Scored:
    block = design.block(rows)
    scores = score(block, with_pit=False)
    sound = ~np.isnan(scores.elpd) & (not distrust)
    squares = float(design.encoder.weights(rows)[sound] @ scores.residual[sound] ** 2)
    k = None if np.isnan(scores.pareto_k).all() else scores.pareto_k.copy()
    return _Scored(rows.index, np.where(sound, scores.elpd, np.nan), k, squares, rows.take(~sound))


@once_per_fit
def quiet_loo(fit: Fit) -> Loo:
    design = fit.design
    design.require_every_row("Leave-one-out")
    sent = fit.portable() if isinstance(design.source, Partitioned) else fit
    scorer = scorer_for(sent)
    refits = not isinstance(scorer, ClosedForm)
    every_row = refits and isinstance(fit, MLE) and fit.nobs <= _REFIT_EVERY_ROW
    every_row &= not design.formula.is_mixed
    work = partial(_score, sent.design, scorer.score, every_row)
    blocks = collect(design, "Leave-one-out", work, len(design.names))
    elpd = np.concatenate([each.elpd for each in blocks])
    doubtful = np.flatnonzero(np.isnan(elpd))
    method, refitted = "refitting" if every_row else scorer.method, 0
    squares = sum(each.squares for each in blocks)
    if refits and len(doubtful):
        folds = len(doubtful) if every_row else min(len(doubtful), MOST_REFITS)
        rows = Rows.from_frame(
            pd.concat([each.doubtful.to_frame() for each in blocks if len(each.doubtful)])
        )
        elpd[doubtful], errors = _by_refitting(fit, rows, doubtful, folds)
        squares += design.encoder.weights(rows) @ errors**2
        refitted = int(np.isfinite(elpd[doubtful]).sum())
        method += f" and {folds}-fold cross-validation" if refitted > folds else ""
    index = blocks[0].labels.append([each.labels for each in blocks[1:]])
    by_row = (
        pd.Series(elpd, index, name="elpd", copy=False),
        pd.Series(_pareto_k(blocks), index, name="pareto_k", copy=False),
    )
    return Loo(
        *total(elpd), _r2(fit, elpd, squares), *by_row, method, refitted, None, predicted(fit)
    )


def predicted(fit: Fit) -> str:
    if fit.family.quantile:
        return (
            "It scores the quantile's pinball loss, so it compares only with the same quantile's."
        )
    if fit.design.series:
        return (
            "Each row is predicted one step ahead, from the row before it in its series and never "
            "from the row after. Forecasts further ahead do worse."
        )
    return ""


def _pareto_k(blocks: list[_Scored]) -> np.ndarray:
    if all(each.pareto_k is None for each in blocks):  # then it needs no memory
        return np.broadcast_to(np.nan, sum(len(each.elpd) for each in blocks))
    return np.concatenate(
        [each.elpd * np.nan if each.pareto_k is None else each.pareto_k for each in blocks]
    )


def _by_refitting(fit: Fit, rows: Rows, positions: np.ndarray, folds: int) -> np.ndarray:
    """The scores and errors of these rows, by refits without them. NaN where that fails."""
    found, count = np.full((2, len(rows)), np.nan), fit.nobs
    if fit.design.is_sampled:
        fit, count = replace(fit, design=with_only(fit.design, rows)), len(rows)
        positions = np.arange(count)
    with progress_bar("Refitting", folds, "fit") as bar:
        for fold in range(folds):
            out = slice(fold, None, folds)
            kept = np.delete(np.arange(count), positions[out])
            try:
                without = refit(fit, kept, draws=500, chains=2, seed=fold)
            except ProbregError:
                continue
            found[:, out] = held_out(without, without.design.block(rows.take(out)))[:2]
            bar.update()
    return found


@once_per_fit
def loo_pit(fit: Fit) -> np.ndarray:
    """Each row's place in its left-out predictive distribution, for at most 2,000 rows."""
    rows = fit.design.rows
    chosen = np.sort(np.random.default_rng(0).permutation(len(rows))[:_PIT_ROWS])
    return scorer_for(fit).score(fit.design.block(rows.take(chosen)), with_pit=True).pit
