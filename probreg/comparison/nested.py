"""The F test of one least-squares fit against a larger one."""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from probreg.comparison.same_rows import require_same_rows
from probreg.data.columns import Rows
from probreg.design.block import Block
from probreg.design.design import Design
from probreg.design.passes import reduce_over
from probreg.design.sources import Partitioned
from probreg.fits import MLE, Fit
from probreg.fits.base import require_fit
from probreg.fits.mle import FTest
from probreg.linalg.reduction import row_blocks, triangle
from probreg.support.errors import ProbregError

_ONE_TABLE = (
    "Whether these models are nested must be seen row by row, in one table that holds the columns "
    "of both. Fit both to that table."
)


def f_test(first: Fit, second: Fit) -> FTest:
    """Test whether the larger of two nested least-squares fits explains more, as R's `anova`."""
    fits = [require_fit(first), require_fit(second)]
    small, large = sorted(fits, key=lambda fit: len(fit.kept))
    if mixed := [fit.design.formula.text for fit in fits if fit.design.formula.is_mixed]:
        raise ProbregError(
            f"The F test is for least squares, and {mixed[0]!r} has groups or smooths. Use "
            "`compare`, or the fits' `aic`; `summary()` tests each coefficient."
        )
    if not isinstance(small, MLE) or not isinstance(large, MLE):
        raise ProbregError("The F test compares two fits from `mle()`. For others, use `compare`.")
    for fit in (small, large):
        fit.require_classical("The F test")
    if len(small.kept) == len(large.kept) or not _is_nested(small, large):
        raise ProbregError(
            f"{small.design.formula.text!r} isn't a special case of {large.design.formula.text!r} "
            "with the same outcome and weights, so the F test doesn't apply. Use `compare`."
        )
    return FTest.of(
        small.sse - large.sse, small.residual_df - large.residual_df, large.sse, large.residual_df
    )


def _is_nested(small: MLE, large: MLE) -> bool:
    """Whether the large model spans the small one's columns and any difference in offsets."""
    if _only_adds_columns(small.design, large.design):
        return True
    require_same_rows({"one": small, "the other": large}, "This F test")
    width, work = len(large.kept), partial(_compare, small, large)
    if small.design.is_sampled and large.design.is_sampled:
        work = partial(_compare, small.portable(), large.portable())
        both = _with_columns_of_both(small.design, large.design)
        R = reduce_over(both, "The F test", lambda rows: work(rows, rows), _stack, 2 * width)
    elif small.design.is_sampled or large.design.is_sampled:
        raise ProbregError(_ONE_TABLE)
    else:
        ours, theirs = small.design.rows, large.design.rows
        slices = row_blocks(len(ours), 2 * width)
        R = reduce(_stack, (work(ours.take(at), theirs.take(at)) for at in slices))
    if np.isnan(R).any():
        return False
    # A table with the right column names may yet not be the one that both were fitted to.
    if not np.allclose(
        np.sum(R[:, -2:] ** 2, axis=0), [small.sse, large.sse], 1e-6, _sse_rounding(small)
    ):
        raise ProbregError(_ONE_TABLE)
    basis, others = R[:, :width], R[:, width:-2]
    outside = np.linalg.norm(others - basis @ np.linalg.lstsq(basis, others)[0], axis=0)
    return bool((outside <= 1e-6 * np.linalg.norm(others, axis=0)).all())


def _sse_rounding(fit: MLE) -> float:
    """The error that rounding may leave in a sum of squared residuals."""
    data = fit.design.reduction
    return float(1e4 * data.rounding[-1] * data.length[-1])


def _only_adds_columns(small: Design, large: Design) -> bool:
    """Whether the small reduction is a part of the large one, which needs no rows to tell."""
    places = {name: at for at, name in enumerate(large.slope_names)}
    if small.formula.intercept != large.formula.intercept or small.n != large.n:
        return False
    if not places.keys() >= set(small.slope_names):
        return False
    ours = small.reduction
    theirs = large.reduction.select(np.array([places[name] for name in small.slope_names]))
    a, b = (each.R.T @ each.R for each in (ours, theirs))
    return bool(
        (np.abs(a - b) <= 1e-11 * np.outer(ours.length, ours.length)).all()
        and (np.abs(ours.mean - theirs.mean) <= 1e-11 * (np.abs(ours.mean) + ours.sd)).all()
        and np.isclose(ours.log_weight, theirs.log_weight, rtol=1e-11)
    )


def _with_columns_of_both(small: Design, large: Design) -> Design:
    """A design whose rows, on Dask, hold what either formula reads."""
    formula = replace(
        large.formula,
        terms=small.formula.terms + large.formula.terms,
        offsets=small.formula.offsets + large.formula.offsets,
        mentioned=small.formula.mentioned | large.formula.mentioned,
    )
    # Where only one formula holds a column as levels, they serve both.
    both = [*small.stored.items(), *large.stored.items()]
    stored = dict(sorted(both, key=lambda each: each[1].levels is not None))
    for source in (large.source, small.source):
        if isinstance(source, Partitioned) and {*formula.used} <= {*map(str, source.frame.columns)}:
            return replace(large, source=replace(source, formula=formula, stored=stored))
    raise ProbregError(_ONE_TABLE)


def _compare(small: Fit, large: Fit, ours: Rows, theirs: Rows) -> np.ndarray:
    """The triangle of both bases, the offsets' gap and both residuals. NaN if outcomes differ."""
    a, b = small.design.block(ours), large.design.block(theirs)
    errors = [
        (block.y - fit.mean_of(block)) * np.sqrt(block.weights)
        for fit, block in ((small, a), (large, b))
    ]
    columns = [_basis(large, b), _basis(small, a), a.offset - b.offset, *errors]
    R = triangle(np.column_stack(columns))
    same = np.allclose(a.y, b.y, rtol=1e-12, atol=0) and np.array_equal(a.weights, b.weights)
    return R if same else R * np.nan


def _stack(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return triangle(np.vstack([a, b]))


def _basis(fit: Fit, block: Block) -> np.ndarray:
    return block.X[:, fit.kept] @ fit.design.rank.inverse_with_intercept
