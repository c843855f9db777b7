"""Leave-one-out cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from probreg.diagnostics.memo import once_per_fit
from probreg.diagnostics.residuals import residuals_of
from probreg.diagnostics.scoring import ClosedForm, Scores, held_out, scorer_for
from probreg.errors import ProbregError, listing, warn
from probreg.fits import MLE, Fit
from probreg.fits.base import require_fit
from probreg.formatting import Readable, number
from probreg.model.refit import refit
from probreg.progress import progress_bar

MOST_REFITS = 10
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
        The share of the outcome's variance that the left-out predictions explain.
    pointwise, pareto_k
        By row. `pointwise` is NaN where withheld, and `pareto_k` where it wasn't needed.
    refitted
        How many rows were scored by fitting again without them.
    """

    elpd: float
    se: float
    r2: float
    pointwise: pd.Series
    pareto_k: pd.Series
    method: str
    refitted: int

    @property
    def withheld(self) -> pd.Index:
        """The rows that the others can't predict."""
        return self.pointwise.index[self.pointwise.isna().to_numpy()]

    def parts(self) -> Sequence[str]:
        elpd = f"{number(self.elpd, self.se)} ± {number(self.se, self.se)}"
        refits = f", with {self.refitted:,} rows refitted" if self.refitted else ""
        lines = [
            f"Leave-one-out elpd {elpd}, R² {number(self.r2, digits=3)}",
            f"by {self.method}{refits}",
        ]
        if len(self.withheld):
            lines.append(f"withheld: rows {listing(self.withheld)}")
        return lines


def total(pointwise: np.ndarray, rows: int) -> tuple[float, float]:
    """The sum over all the rows and its standard error, from these, which may be a sample."""
    return float(rows * pointwise.mean()), float(rows * pointwise.std() / len(pointwise) ** 0.5)


def loo(fit: Fit) -> Loo:
    """The expected log predictive density, by leave-one-out cross-validation.

    Least squares, and conjugate posteriors, are scored exactly. Other fits are approximated, most
    by Pareto-smoothed importance sampling, and refitted for the rows where that is unreliable.
    """
    found = quiet_loo(require_fit(fit))
    if len(found.withheld):
        warn(
            f"The elpd is withheld, because the other rows can't predict {listing(found.withheld)}."
            " Merge any factor level that has a single row, or use a shrinkage prior. `pointwise`"
            " holds the scores of the rest."
        )
    return found


@once_per_fit
def quiet_loo(fit: Fit) -> Loo:
    design, scorer = fit.design, scorer_for(fit)
    pieces = design.map_blocks(partial(scorer.score, with_pit=False))
    scores = Scores(*map(np.concatenate, zip(*pieces, strict=True)))
    method, refitted = scorer.method, 0
    if not isinstance(scorer, ClosedForm):
        every_row = isinstance(fit, MLE) and fit.nobs <= _REFIT_EVERY_ROW
        method = "refitting" if every_row else method
        doubtful = np.flatnonzero(np.isnan(scores.elpd) | every_row)
        folds = len(doubtful) if every_row else min(len(doubtful), MOST_REFITS)
        _repair(fit, scores, doubtful, folds)
        refitted = int(np.isfinite(scores.elpd[doubtful]).sum())
        method += f" and {folds}-fold cross-validation" if refitted > folds else ""
    if design.is_sampled:
        method += f", scaled up from a random sample of {len(scores.elpd):,} rows"
    weights, data = design.encoder.weights(design.rows), design.reduction
    with np.errstate(divide="ignore", invalid="ignore"):
        r2 = (
            1 - np.average(scores.residual**2, weights=weights) * data.weight / data.length[-1] ** 2
        )
    index = design.rows.index
    by_row = (
        pd.Series(scores.elpd, index, name="elpd"),
        pd.Series(scores.pareto_k, index, name="pareto_k"),
    )
    return Loo(*total(scores.elpd, fit.nobs), float(r2), *by_row, method, refitted)


def _repair(fit: Fit, scores: Scores, doubtful: np.ndarray, folds: int) -> None:
    """Score the doubtful rows by refits without them. Where that fails, they stay withheld."""
    design = fit.design
    scores.elpd[doubtful] = scores.residual[doubtful] = np.nan
    if design.is_sampled:
        return
    with progress_bar("Refitting", folds, "fit") as bar:
        for fold in range(folds):
            out = doubtful[fold::folds]
            try:
                without = refit(
                    fit, np.delete(np.arange(design.n), out), draws=500, chains=2, seed=fold
                )
            except ProbregError:
                continue
            scores.elpd[out], scores.residual[out], _ = held_out(
                without, design.block(design.rows.take(out))
            )
            bar.update()


@once_per_fit
def loo_pit(fit: Fit) -> np.ndarray:
    """Each row's place in its left-out predictive distribution, for at most 2,000 rows."""
    block = residuals_of(fit).block
    chosen = np.sort(np.random.default_rng(0).permutation(len(block.y))[:_PIT_ROWS])
    return scorer_for(fit).score(block.take(chosen), with_pit=True).pit
