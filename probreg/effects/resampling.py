"""The bootstrap: the coefficients that other samples of these rows would have given."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from probreg.design.block import Block
from probreg.design.design import Design
from probreg.design.regrouping import Regrouped
from probreg.design.scan import large_factor
from probreg.engines.robust.lad import weighted_gram
from probreg.fits import MLE, Fit, Posterior
from probreg.fits.base import require_fit
from probreg.linalg.absorption import Absorbed
from probreg.model import Model
from probreg.model.fitting import refit
from probreg.support import arguments, limits
from probreg.support.errors import ProbregError, quietly, warn
from probreg.support.parallel import one_blas_thread, thread_map
from probreg.support.progress import progress_bar

_THREADED_CELLS = 50_000
Estimator = Callable[[np.ndarray, int], np.ndarray]


def bootstrap(fit: Fit, n: int = 2000, seed: int | None = None) -> pd.DataFrame:
    """Refit to `n` resamples of the rows: one row of coefficients for each.

    A mode keeps its penalty. A posterior is refitted for its mean or, if its prior barely
    shrinks, for the MLE. A coefficient that a resample can't identify is NaN.

    With group-level terms, the outermost groups are resampled whole, and each copy counts as a new
    group. So are clusters, and the series of a `correlation`. Crossed groupings, and a single
    series, are refused.
    """
    design, n = require_fit(fit).design, arguments.whole_number("n", n)
    limits.require(
        n * (len(design.names) + 4), limits.DRAW_CELLS, "resamples × coefficients", "Lower `n`."
    )
    design.require_in_memory("The bootstrap")
    units, count = _units(design)
    has_mle = fit.family.reduces or not design.formula.is_mixed
    if isinstance(fit, Posterior) and not fit.prior.shrinks and has_mle:
        # A separated outcome has a posterior and no MLE.
        with quietly(), suppress(*[ProbregError] * fit.family.is_linked):
            fit = Model.from_design(design, family=fit.family).mle()
    plain = isinstance(fit, MLE) and fit.is_least_squares and units is design
    direct = _least_squares(fit) if plain else None
    estimator = direct or _by_refitting(replace(fit, design=units), count)
    seed = arguments.seed_or_fresh(seed)

    def resample(number: int) -> np.ndarray:
        rng = np.random.default_rng([seed, number])
        return estimator(rng.integers(count, size=count), int(rng.integers(2**32)))

    threaded = plain and design.n * len(design.names) > _THREADED_CELLS
    found = np.empty((n, len(design.names)))
    with one_blas_thread(), progress_bar("Bootstrap", n, "fit") as bar:
        for number, each in enumerate((thread_map if threaded else map)(resample, range(n))):  # type: ignore[operator]
            found[number] = each
            bar.update()
    if incomplete := int(np.isnan(found[:, fit.kept]).any(axis=1).sum()):
        warn(
            f"{incomplete:,} of {n:,} resamples can't identify every coefficient"
            f"{', or separate the outcome' * fit.family.is_linked}, which is NaN "
            "there. Merge rare factor levels, or use a shrinkage prior."
        )
    return pd.DataFrame(
        found, pd.RangeIndex(n, name="resample"), pd.Index(design.names, name="coef")
    )


def _units(design: Design) -> tuple[Design, int]:
    """A design whose `subset` chooses among independent sets of rows, and how many those are."""
    if not (design.groups or design.series or design.formula.cluster):
        return design, design.n
    found = Regrouped.of(design)
    return found, len(found.members)


def _least_squares(fit: Fit) -> Estimator | None:
    """In orthonormal coordinates, a resample is one small, well-conditioned solve.

    A large factor's part of the Gram matrix is diagonal, so it is eliminated first. None if the
    other columns are too many to hold in memory.
    """
    design = fit.design
    if factor := large_factor(design.encoder):
        basis = Absorbed.of(design.reduction, fit.kept, factor.columns)
    else:
        basis = Absorbed.without_factor(fit.kept, design.rank.inverse_with_intercept)
    if design.n * len(basis.others) > limits.DENSE_CELLS:
        return None

    def coordinates(block: Block) -> tuple[sparse.csr_array, np.ndarray]:
        D, others = basis.parts(block.X, block.weights)
        residuals = (block.y - fit.mean_of(block)) * np.sqrt(block.weights)
        return D, np.column_stack([others, residuals])

    dummies, others = zip(*design.map_blocks(coordinates), strict=True)
    by_level, A = sparse.vstack(dummies).T.tocsr(), np.vstack(others)
    lengths = np.linalg.norm(design.rank.inverse_with_intercept, axis=1)

    def estimator(rows: np.ndarray, seed: int) -> np.ndarray:
        counts = np.bincount(rows, minlength=len(A))
        counted = by_level.copy()
        counted.data *= counts[by_level.indices]
        sizes, sums = (counted * by_level).sum(axis=1), counted @ A
        means = sums / np.where(sizes > 0, sizes, 1)[:, None]
        gram = weighted_gram(A, counts) - sums.T @ means
        values, vectors = np.linalg.eigh(gram[:-1, :-1])
        seen = values > 1e-10
        step = vectors[:, seen] @ (gram[-1, :-1] @ vectors[:, seen] / values[seen])
        # The step from the fit, and then each direction that the resample leaves open.
        moves = np.column_stack([step, vectors[:, ~seen]])
        of_levels = -means[:, :-1] @ moves
        of_levels[:, 0] += means[:, -1]
        moves = basis.coefficients(of_levels, moves)
        is_open = np.abs(moves[:, 1:]).sum(axis=1) > 1e-6 * lengths
        found = np.full(len(design.names), np.nan)
        found[fit.kept] = np.where(is_open, np.nan, fit.beta + moves[:, 0])
        found[basis.dummies[sizes == 0]] = np.nan
        return found

    return estimator


def _by_refitting(fit: Fit, count: int) -> Estimator:
    size = len(fit.design.names)
    refit(fit, np.arange(count), draws=20, chains=1, seed=0)  # says at once if none can work

    def estimator(rows: np.ndarray, seed: int) -> np.ndarray:
        try:
            again = refit(fit, rows, draws=200, chains=1, seed=seed)
        except ProbregError:
            return np.full(size, np.nan)
        if len(again.kept) == len(fit.kept):
            return again.coef.to_numpy()
        # Without its reference level, a factor's other coefficients would change their meaning.
        fixed, known = again.design.fixed, np.ones(size, dtype=bool)
        known[: len(fixed.names)] = fixed.rank.identifies(np.eye(len(fixed.names)))
        return np.where(known, again.coef, np.nan)

    return estimator
