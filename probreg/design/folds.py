"""A design's rows, split for cross-validation and reduced fold by fold."""

from collections.abc import Callable
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from probreg.data.columns import Rows
from probreg.design.design import Design
from probreg.design.held_out import By, HeldOut
from probreg.design.scan import large_factor, merge_partials, reduce_rows
from probreg.design.sources import NoUsableRows, over_rows
from probreg.formula.encoding import Encoder
from probreg.linalg.reduction import Partial
from probreg.support.errors import ProbregError

_Folds = list[Partial | None]


class Split(NamedTuple):
    train: Partial
    test: Partial


def random_splits(design: Design, folds: int, seed: int, by: By | None) -> list[Split]:
    """Each fold against all the others. With `by`, a group's rows stay within one fold."""
    held = None if by is None else HeldOut.of(design, by)
    design, count = (held.design, len(held.levels)) if held else (design, design.n)
    folds, encoder = min(folds, count), design.encoder
    codes: Callable[[Rows], np.ndarray] | None = held.codes if held else None

    def by_fold(rows: Rows) -> _Folds:
        shuffled = np.random.default_rng(seed).permutation
        order = shuffled(count)[codes(rows)] if codes else shuffled(len(rows))
        return _reduce_folds(encoder, rows, order % folds, folds)

    tests = list(filter(None, over_rows(design.present_source, by_fold, _merge)))
    if len(tests) < 2:
        raise NoUsableRows("No rows are left to fit. Use more rows, or fewer folds.")
    others = (tests[:at] + tests[at + 1 :] for at in range(len(tests)))
    return [Split(reduce(Partial.merge, a), b) for a, b in zip(others, tests, strict=True)]


def forward_splits(design: Design, folds: int) -> list[Split]:
    """The later half of the time in stretches, each against all that comes before it.

    The time is the series', or else the table's order.
    """
    encoder, times = design.encoder, design.series.times(design.rows) if design.series else None
    shares = np.linspace(0.5, 1, folds + 1)[:-1]
    places = np.ceil(np.append(0, shares) * (design.n - 1)).astype(int)
    cuts = np.unique(places if times is None else np.sort(times)[places])[1:]

    def by_stretch(rows: Rows, start: int) -> _Folds:
        time = start + np.arange(len(rows)) if times is None else times
        return _reduce_folds(encoder, rows, cuts.searchsorted(time, "right"), len(cuts) + 1)

    parts = list(filter(None, design.present_source.over_placed_rows(by_stretch, _merge)))
    if len(parts) < 3:
        raise ProbregError("There are too few times to predict later ones from. Use `by`.")
    return list(map(Split, accumulate(parts, Partial.merge), parts[1:]))


def _reduce_folds(encoder: Encoder, rows: Rows, fold: np.ndarray, folds: int) -> _Folds:
    return [reduce_rows(encoder, rows.take(fold == each)) for each in range(folds)]


def _merge(a: _Folds, b: _Folds) -> _Folds:
    return list(map(merge_partials, a, b))


def squared_errors(encoder: Encoder, rows: Partial, beta: np.ndarray) -> np.ndarray:
    """The weighted sum of squared errors over these rows, for each row of `beta`."""
    first, factor = int(encoder.formula.intercept), large_factor(encoder)
    dummies = factor.columns if factor else slice(0, 0)
    heights = np.zeros((len(beta), len(rows.weights)))
    if factor:
        heights[:, -factor.width :] = beta[:, dummies]
    heights += beta[:, :first].sum(axis=1, keepdims=True)
    slopes = np.delete(beta, dummies, axis=1)[:, first:]
    residual = np.column_stack([-slopes, np.ones(len(beta))])
    within, between = residual @ rows.R.T, residual @ rows.means.T - heights
    return np.sum(within**2, axis=1) + between**2 @ rows.weights
