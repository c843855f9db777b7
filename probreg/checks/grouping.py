"""Do rows with the same label share their noise? A one-way F test, for each of the table's labels.

What is kept of a column is its name and these statistics, never its values.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from probreg.checks.change import Change
from probreg.checks.finding import ALPHA, Finding, in_words, p_clause
from probreg.checks.residuals import SAVED_WITH_SAMPLE, Residuals, residuals_of
from probreg.checks.row_scores import Scorer
from probreg.data.columns import Rows
from probreg.design.label_columns import LEAST_LEVELS, Census, Labels
from probreg.design.label_samples import LabelSample, has_label_columns, label_samples
from probreg.design.passes import lacks_rows
from probreg.fits import Fit
from probreg.fits.base import once_per_fit
from probreg.fits.bayesian import BayesianFit
from probreg.fits.pooling import squares_by_row
from probreg.formula.expressions import spell

LEAST_CORRELATION = 0.02  # or less, in groups so large that less doubles a mean's variance
_LEAST_THINNING = 10  # the ratio of sizes, between a measurement's common values and its rare ones
_MOST_NAMED, _FARTHEST = 3, 2.5


class LabelTest(NamedTuple):
    name: str
    levels: int
    correlation: float
    p: float
    limit: float = LEAST_CORRELATION
    unlabelled: int = 0
    has_trend: bool = False
    has_thin_tails: bool = False

    @property
    def may_be_measurement(self) -> bool:
        return self.has_trend or self.has_thin_tails


@dataclass(frozen=True, eq=False)
class _Sampled(Residuals):
    """Of the given rows, with the hat matrix that the fit's other residuals have."""

    given: Rows

    @cached_property
    def rows(self) -> Rows:
        return self.given

    @cached_property
    def _scorer(self) -> Scorer:
        return residuals_of(self.fit)._scorer


def _test(fit: Fit, sample: LabelSample) -> LabelTest | None:
    labels, census, rows = sample
    residuals = residuals_of(fit) if rows is None else _Sampled(fit, rows)
    present, codes = np.unique(labels.codes, return_inverse=True)
    is_labelled = present[codes] < labels.levels
    if not is_labelled.any() or _follows_outcome(
        residuals.block.y[is_labelled], codes[is_labelled]
    ):
        return None
    weights, parts = residuals.weighted.innovations().weights, residuals.hat_parts
    errors = _winsorised(residuals)
    # Each group's own column, of unit length.
    U = sparse.csr_array(
        (np.sqrt(weights / np.bincount(codes, weights)[codes]), (codes, np.arange(len(codes))))
    )
    along, overlaps = U @ errors, [U @ each for each in parts]
    free = 1 - sum(map(squares_by_row, overlaps), np.zeros(len(along)))
    spare = np.bincount(codes, 1 - residuals.reach.leverage) - free
    used = (spare > 0.3) & (free > 1e-6)
    if used.sum() < LEAST_LEVELS:
        return None
    within = (np.bincount(codes, errors**2) - along**2).clip(0)[used] / spare[used]
    along, free, spare = along[used], free[used], spare[used]
    overlaps, sizes = [each[np.flatnonzero(used)] for each in overlaps], np.bincount(codes)[used]
    crossed = sum(((each := a.T @ b) * each).sum() for a in overlaps for b in overlaps)
    squares, df = np.sum(2 * free - 1) + crossed, free.sum()
    along_trend, trend_df = 0.0, 1
    if labels.values is not None:
        # A number may be a measurement. A smooth trend along it is a missing term, not a grouping.
        trend = _trend(labels.values[present[used]], np.bincount(codes, weights)[used])
        along_trend, trend_df = np.sum((along @ trend) ** 2), trend.shape[1] - 1
        along, taken = along - trend @ (along @ trend), (trend**2).sum(axis=1)
        df, squares = free @ (1 - taken), squares * (1 - taken @ free / df)
    if df < (LEAST_LEVELS - 2) * min(free.max(), 1) or not (noise := free @ within / free.sum()):
        return None
    F = along @ along / df / noise
    # Groups whose noise differs in size count as fewer.
    uneven = max(free**2 @ (within**2 * spare / (spare + 2)) / (free @ free) / noise**2, 1)
    dfs = df**2 / squares / uneven, free.sum() ** 2 / (free**2 @ (1 / spare)) / uneven
    correlation = max(F - 1, 0) / (max(F - 1, 0) + np.average(sizes * free, weights=free))
    limit = min(LEAST_CORRELATION, fit.nobs / census.pairs)
    against_levels = along_trend / max(trend_df, 1) / max(F * noise, 1e-300)
    has_trend = bool(special.fdtrc(max(trend_df, 1), dfs[0], against_levels) < ALPHA)
    return LabelTest(
        labels.name,
        len(census.sizes),
        float(correlation),
        float(special.fdtrc(*dfs, F)),
        float(limit),
        census.unlabelled,
        has_trend,
        _has_thin_tails(labels, census),
    )


def _has_thin_tails(labels: Labels, census: Census) -> bool:
    """Whether the levels' sizes fall away smoothly along their values, as a measurement's do.

    An ID's value says nothing of its size. This looks at the column alone, so no fit can hide it.
    """
    if labels.values is None:
        return False
    sizes = np.log(census.sizes.loc[labels.keys].to_numpy(float))
    sizes -= sizes.mean()
    trend = _trend(labels.values, np.ones(len(sizes)))
    smooth = trend @ (sizes @ trend)
    if np.ptp(smooth) < np.log(_LEAST_THINNING):
        return False
    share, columns = min(smooth @ smooth / (sizes @ sizes), 1), trend.shape[1]
    p = special.betaincc((columns - 1) / 2, (len(sizes) - columns) / 2, share)
    return bool(share > 0.5 and p < ALPHA)


def _winsorised(residuals: Residuals) -> np.ndarray:
    """The rows' pulls, winsorised so that they can't hide a grouping or mimic one."""
    errors = residuals.pulls
    # Fitted variances suit the residuals as they are, outliers and all.
    if not residuals.fit.family.reduces or residuals.is_mixed:
        return errors / (errors.std() or 1)
    errors = errors / (np.abs(errors).mean() * np.sqrt(np.pi / 2) or 1)
    beyond = errors - errors.clip(-_FARTHEST, _FARTHEST)
    # An outlier also moved the fit, and with it the residuals of the rows around it.
    return errors - beyond + sum(Q @ (Q.T @ beyond) for Q in residuals.hat_parts)


def _trend(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """An orthonormal basis of smooth functions of the levels' values, beside a constant."""
    rank = np.argsort(np.argsort(values)) / len(values) - 0.5
    columns = [rank**0, rank, rank**2, rank**3, (values - values.mean()) / values.std()]
    columns = columns[: int(np.clip(len(values) // 3, 2, 5))]
    U, d, _ = np.linalg.svd(np.transpose(columns) * np.sqrt(weights)[:, None], full_matrices=False)
    return U[:, d > 1e-8 * d[0]]


def _follows_outcome(y: np.ndarray, codes: np.ndarray) -> bool:
    """Whether the labels are only bands of the outcome, as grades are of marks."""
    changes = np.count_nonzero(np.diff(codes[np.lexsort([codes, y])]))
    # Bands can't outnumber the outcome's values, as groups with one outcome each can.
    return bool(changes == np.count_nonzero(np.bincount(codes)) - 1 < len(np.unique(y)))


@once_per_fit
def label_tests(fit: Fit) -> list[LabelTest]:
    residuals = residuals_of(fit)
    if lacks_rows(fit.design) or not has_label_columns(fit.design) or residuals.obstacle:
        return []
    samples = label_samples(fit.design, len(residuals.positions), _fitted_factors(fit))
    return list(filter(None, (_test(fit, each) for each in samples)))


def _fitted_factors(fit: Fit) -> set[str]:
    """The columns whose every level has a free coefficient, which leaves nothing to share."""
    if isinstance(fit, BayesianFit) and fit.prior.shrinks:
        return set()
    main = (term[0] for term in fit.design.formula.terms if len(term) == 1)
    return {name for each in main for name in each.columns if each.is_column_as_factor(name)}


def alarming_labels(fit: Fit) -> list[LabelTest]:
    """The clearest first."""
    tests = label_tests(fit)
    found = [
        each for each in tests if each.p * len(tests) < ALPHA and each.correlation > each.limit
    ]
    return sorted(found, key=lambda each: (each.p, -each.correlation))


def check(residuals: Residuals) -> Finding:
    fit = residuals.fit
    if not (tests := label_tests(fit)) and lacks_rows(fit.design):
        return Finding.skipped(SAVED_WITH_SAMPLE)
    if not tests and fit.design.groups:
        held = in_words([f"`{each.label}`" for each in fit.design.groups])
        message = f"The model has effects for {held}, and no other column of labels is at hand."
        return Finding.ok(0, LEAST_CORRELATION, message)
    if not tests:
        return Finding.skipped(
            f"No further column of labels with {LEAST_LEVELS} or more levels is at hand to test."
        )
    alarming = alarming_labels(fit)
    worst = alarming[0] if alarming else min(tests, key=lambda each: each.p)
    digits = 2 if worst.limit == LEAST_CORRELATION else 1 - int(np.log10(worst.limit) // 1)
    digits = 2 if worst.correlation > 0.1 else digits
    evidence = (
        f"{worst.correlation:.{digits}f} within the {worst.levels:,} levels of `{worst.name}` "
        f"({p_clause(worst.p * len(tests))}; limits {worst.limit:.2g} and p = {ALPHA})"
    )
    if not alarming:
        names = [f"`{each.name}`" for each in tests]
        tried = in_words(names) if len(names) <= _MOST_NAMED else f"any of {len(names)} columns"
        message = f"Rows aren't clearly related within {tried}: the correlation is {evidence}."
        return Finding.ok(worst.correlation, worst.limit, message)
    terms = {f"(1 | {spell(each.name)})": each for each in alarming[:_MOST_NAMED]}
    changes = [
        Change(term, condition=f"`{each.name}` names groups and isn't a result of the outcome")
        for term, each in terms.items()
        if not each.unlabelled and not each.may_be_measurement
    ]
    sign = "The residuals also rise or fall" if worst.has_trend else "The rows thin out smoothly"
    measured = (
        f" {sign} along `{worst.name}`, so if it is a measurement or a time, it may belong among "
        "the predictors."
    )
    lost = (
        f" That leaves out the rows that have no label ({worst.unlabelled:,}), so label them first."
    )
    others = in_words([f"`{each.name}`" for each in alarming[1:_MOST_NAMED]] or [""])
    also = f" So are those of {others}." * bool(others)
    can_cluster = not fit.design.formula.has_variances and not fit.design.formula.cluster
    can_cluster &= fit.family.reduces or fit.family.is_linked
    return Finding.warning(
        worst.correlation,
        worst.limit,
        f"Rows with the same label share their noise, so the intervals can't be taken at face "
        f"value: residuals are correlated at {evidence}." + also,
        f"Try adding `{next(iter(terms))}`"
        + f", or `mle(cluster={worst.name!r})` for errors that allow for it" * can_cluster
        + ". Don't if that column is itself a result of the outcome."
        + measured * worst.may_be_measurement
        + lost * bool(worst.unlabelled),
        changes,
    )
