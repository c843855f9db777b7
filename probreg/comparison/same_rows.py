"""Whether fits predict the same outcome in the same rows."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from probreg.comparison.names import quoted
from probreg.data.columns import Rows
from probreg.design.passes import reduce_over
from probreg.design.sources import Partitioned
from probreg.fits import Fit
from probreg.fits.base import once_per_fit
from probreg.support.errors import ProbregError

# The number of rows, the sum of their hashes, and that of each hash times its position.
Fingerprint = tuple[int, int, int]
_WRAP = 2**64


def require_same_rows(fits: Mapping[str, Fit], purpose: str) -> None:
    (first_name, first), *others = fits.items()
    for fit in fits.values():
        fit.design.require_every_row(purpose)
    for name, fit in others:
        ours, theirs = first.design.formula.outcome, fit.design.formula.outcome
        if theirs.columns != ours.columns:
            raise ProbregError(
                f"The fit {quoted(first_name)} predicts {ours.label!r} and {quoted(name)} predicts "
                f"{theirs.label!r}, so they can't be ranked. Compare models of one outcome."
            )
        if fit.design is not first.design and not _same_rows(first, fit):
            raise ProbregError(
                f"The fits {quoted(first_name)} and {quoted(name)} are to different rows "
                f"({first.nobs:,} and {fit.nobs:,}), or to rows in another order, so they can't be "
                "ranked. Fit both to one table, after dropping the rows that either finds "
                "incomplete."
            )


def require_same_counts(fits: Mapping[str, Fit]) -> None:
    """Probabilities compare if they are of the same events, however those are written."""
    (first_name, first), *others = fits.items()
    ours = _counts(first)
    for name, fit in others:
        theirs = _counts(fit)
        if first.nobs != fit.nobs or not first.design.rows.index.equals(fit.design.rows.index):
            require_same_rows({first_name: first, name: fit}, "Ranking")
        if not any(np.array_equal(a, b) for a in ours for b in theirs):
            a, b = (each.design.formula.outcome.label for each in (first, fit))
            raise ProbregError(
                f"The fits {quoted(first_name)} and {quoted(name)} give probabilities of different "
                f"events ({a!r} and {b!r}), so they can't be ranked. Compare models of one outcome "
                "in one table."
            )


def _counts(fit: Fit) -> list[np.ndarray]:
    """The counts and, out of some trials, the failures that say as much."""
    block = fit.design.dense("Ranking")
    counts = np.round(block.y * block.weights)
    return [counts, np.round(block.weights) - counts][: 1 + (fit.family.predicts == "probability")]


def _same_rows(a: Fit, b: Fit) -> bool:
    # On Dask, a row's label often depends on the partitions.
    on_dask = any(isinstance(fit.design.source, Partitioned) for fit in (a, b))
    return (
        a.nobs == b.nobs
        and (on_dask or a.design.rows.index.equals(b.design.rows.index))
        and _fingerprint(a) == _fingerprint(b)
    )


@once_per_fit
def _fingerprint(fit: Fit) -> Fingerprint:
    work = partial(_of_block, fit.design.formula.outcome.columns)
    return reduce_over(fit.design, "A comparison", work, _merge)


def _of_block(names: tuple[str, ...], rows: Rows) -> Fingerprint:
    frame = pd.DataFrame({name: rows.columns[name] for name in names}, copy=False)
    hashes = pd.util.hash_pandas_object(frame, index=False).to_numpy()
    return len(rows), int(hashes.sum()), int(hashes @ np.arange(len(rows), dtype=np.uint64))


def _merge(a: Fingerprint, b: Fingerprint) -> Fingerprint:
    return a[0] + b[0], (a[1] + b[1]) % _WRAP, (a[2] + b[2] + a[0] * b[1]) % _WRAP
