"""What the ways to find a left-out group's density have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from probreg.data.columns import Rows
from probreg.design.block import Block
from probreg.design.held_out import HeldOut
from probreg.fits import Fit, Posterior
from probreg.fits.leverage import ALONE
from probreg.fits.mixed_mle import MixedMLE
from probreg.fits.uncertainty import Draws
from probreg.formula.groups import Loading
from probreg.linalg.reduction import row_blocks
from probreg.priors.function import FunctionPrior
from probreg.priors.variances import blocks_of

MOST_CELLS, _DRAWS = 5e7, (25, 2000)


class Densities(NamedTuple):
    """`log_density` is (levels, draws). `squares` takes the draws' weights, in that shape too, and
    gives each level's weighted sum of squared errors.
    """

    log_density: np.ndarray
    squares: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class LeftOutGroups(ABC):
    fit: Fit
    held: HeldOut

    @abstractmethod
    def densities(self, source: Fit, wanted: np.ndarray) -> Densities:
        """Of the `wanted` levels, at the draws of `source`: the fit, or a refit without them."""

    @property
    def is_exact(self) -> bool:
        """Whether the densities are at one value of the variances, or a few, and not at draws."""
        return False

    @property
    def needs_coefficients(self) -> bool:
        return True

    @property
    def is_normal(self) -> bool:
        """Whether the coefficients' prior is flat or normal, so that they can be integrated out."""
        fit = self.fit
        return not isinstance(fit, Posterior) or (
            not isinstance(fit.prior, FunctionPrior) and fit.problem.bound.slopes.is_normal
        )

    @cached_property
    def nesting(self) -> tuple[list[int], list[np.ndarray]]:
        """Groupings that each nest in the next, and the last in the left-out groups; and the level
        of the next that each of their levels is in.
        """
        coders, codes = self.fit.design.groups, self.held.codes
        if not coders:
            return [], []
        cells = self.held.design.reduce(
            lambda rows: [
                pd.DataFrame(
                    np.column_stack([*(each.codes(rows) for each in coders), codes(rows)])
                ).drop_duplicates()
            ],
            list.__add__,
            len(coders),
        )
        table = pd.concat(cells).to_numpy().T

        def parents(inner: int, outer: int) -> np.ndarray | None:
            found = np.zeros(len(coders[inner].levels), dtype=int)
            found[table[inner]] = table[outer]
            return found if (found[table[inner]] == table[outer]).all() else None

        chain: list[int] = []
        for at in sorted(range(len(coders)), key=lambda at: -len(coders[at].levels)):
            if parents(at, -1) is not None and (not chain or parents(chain[-1], at) is not None):
                chain.append(at)
        return chain, list(map(parents, chain, [*chain[1:], -1]))  # type: ignore[arg-type]

    @cached_property
    def alone(self) -> np.ndarray:
        """The levels with a coefficient to themselves, which only a vague prior could predict."""
        fit, codes, count = self.fit, self.held.codes, len(self.held.levels)
        found, rank = np.zeros(count, dtype=bool), fit.design.fixed.rank
        if (isinstance(fit, Posterior) and fit.prior.shrinks) or not len(rank.kept_coefficients):
            return found
        bare, width = fit.design.without_rows(), len(fit.design.names)
        kept, root = rank.kept_coefficients, rank.inverse_with_intercept

        def Q(rows: Rows) -> np.ndarray:
            return (
                bare.encoder.matrix(rows)[:, kept]
                @ root
                * bare.encoder.weights(rows)[:, None] ** 0.5
            )

        # Only a level whose leverages sum to 1 can be, and they sum to the rank over all levels.
        trace: np.ndarray = self.held.design.reduce(
            lambda rows: np.bincount(codes(rows), (Q(rows) ** 2).sum(axis=1), count), np.add, width
        )
        if len(suspects := np.flatnonzero(trace >= ALONE)):
            for at in row_blocks(len(suspects), len(kept) ** 2, int(MOST_CELLS)):
                grams: np.ndarray = self.held.design.reduce(
                    partial(_grams, Q, codes, suspects[at]), np.add, width
                )
                found[suspects[at]] = np.linalg.eigvalsh(grams)[:, -1] >= ALONE
        return found


def _grams(
    Q: Callable[[Rows], np.ndarray], codes: Callable[[Rows], np.ndarray], at: np.ndarray, rows: Rows
) -> np.ndarray:
    A, level = Q(rows), codes(rows)
    return np.array([(own := A[level == each]).T @ own for each in at])


def without_effects(block: Block, groupings: list[int]) -> tuple[Loading, ...]:
    return tuple(
        each._replace(known=sparse.csr_array(each.known.shape)) if at in groupings else each
        for at, each in enumerate(block.groups)
    )


def thinned(fit: Fit, most: float) -> tuple[slice, Draws]:
    draws, most = fit.require_draws("predictions"), int(np.clip(most, *_DRAWS))
    return slice(None, None, max(len(draws) // most, 1)), draws.thinned(most)


def student_density(
    n: np.ndarray, df: np.ndarray, logs: np.ndarray, sse: np.ndarray, rest: np.ndarray
) -> np.ndarray:
    """The log density of n rows with sigma integrated out, on the other rows' `df`.

    `logs` is the log determinant of their relative covariance. `sse` and `rest` are the penalised
    sums of squares with them and without.
    """
    with np.errstate(all="ignore"):
        found = special.gammaln((df + n) / 2) - special.gammaln(df / 2) - logs / 2
        found += df / 2 * np.log(rest / sse) - n / 2 * np.log(np.pi * sse)
    return np.where((df > 0) & (rest > 1e-9 * sse), found, np.nan)


def relative_roots(source: Fit, at: slice, sigma: np.ndarray) -> list[np.ndarray]:
    """As `Marginal` takes them, for the draws `at`, which have these values of sigma."""
    design = source.design
    if isinstance(source, MixedMLE):
        return [each.repeat(len(sigma), axis=0) for each in source.variances.roots]
    if not isinstance(source, Posterior):
        return []
    roots = list(source.grouped.draws.roots) if design.groups else []
    smooths = (each for each in blocks_of(design) if each.root >= len(design.groups))
    roots += [source.reported[each.sds[0]].reshape(-1, 1, 1) for each in smooths]
    return [each[at] / sigma[:, None, None] for each in roots]
