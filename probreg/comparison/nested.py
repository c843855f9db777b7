"""The F test of one least-squares fit against a larger one."""

import numpy as np

from probreg.comparison.ranking import require_same_rows
from probreg.design.design import Block
from probreg.design.reduction import row_blocks, triangle
from probreg.errors import ProbregError
from probreg.fits import MLE, Fit
from probreg.fits.base import require_fit
from probreg.fits.mle import FTest


def f_test(first: Fit, second: Fit) -> FTest:
    """Test whether the larger of two nested least-squares fits explains more, as R's `anova`."""
    fits = [require_fit(first), require_fit(second)]
    small, large = sorted(fits, key=lambda fit: len(fit.kept))
    if not isinstance(small, MLE) or not isinstance(large, MLE):
        raise ProbregError("The F test compares two fits from `mle()`. For others, use `compare`.")
    for fit in (small, large):
        fit.require_gaussian("The F test")
    require_same_rows({"one": small, "the other": large})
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
    rows, width = len(small.design.rows), len(large.kept)
    R = np.zeros((0, width + len(small.kept) + 1))
    for at in row_blocks(rows, R.shape[1]):
        a, b = (fit.design.block(fit.design.rows.take(at)) for fit in (small, large))
        if not (np.allclose(a.y, b.y, rtol=1e-12, atol=0) and np.array_equal(a.weights, b.weights)):
            return False
        block = np.column_stack([_basis(large, b), _basis(small, a), a.offset - b.offset])
        R = triangle(np.vstack([R, block]))
    spanned = R[:, :width] @ np.linalg.lstsq(R[:, :width], R[:, width:])[0]
    outside, whole = (
        np.linalg.norm(each, axis=0) for each in (R[:, width:] - spanned, R[:, width:])
    )
    return bool((outside <= 1e-6 * whole).all())


def _basis(fit: MLE, block: Block) -> np.ndarray:
    return block.X[:, fit.kept] @ fit.design.rank.inverse_with_intercept
