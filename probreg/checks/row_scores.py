"""Each row's residual, leverage and influence, and the sums that one pass takes of them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from probreg.data.columns import Rows
from probreg.design.block import Block
from probreg.fits import Fit
from probreg.fits.leverage import ALONE, Hat, leverage_of
from probreg.fits.pooling import Part, Pooling, neighbours, squares_by_row
from probreg.fits.uncertainty import Draws, Inputs
from probreg.fits.working import Working, normal_nodes, working_block
from probreg.linalg.absorption import Absorbed

_EXTREMES = 100
_LEAST_TAIL, _MOST_VARIANCE = 1e-15, 100


class Serial(NamedTuple):
    """Sums over the rows in order: of the scores, squares, steps, their null mean, and leverage."""

    rows: float
    total: float
    squares: float
    steps: float
    expected_steps: float
    leverage: float


#: The extreme rows, and the sums.
Scan = tuple[pd.DataFrame, Serial]


class Reach(NamedTuple):
    """Some rows' leverage, its part through the coefficients, and the sum of H[i, i + 1]."""

    leverage: np.ndarray
    on_coefficients: np.ndarray
    neighbours: float


@dataclass(frozen=True, eq=False)
class Scorer:
    """The per-row quantities of a fit. It holds no rows, so it can travel to Dask's workers."""

    fit: Fit
    hat: Hat | Absorbed | Pooling
    coefficients: float
    point: Draws

    def hat_parts(self, weighted: Block) -> list[Part]:
        """Side by side they are Q, with the hat matrix Q Qᵀ."""
        if isinstance(self.hat, Absorbed):
            return list(self.hat.parts(weighted.X, weighted.weights))
        return self.hat.parts(weighted) if isinstance(self.hat, Pooling) else [self.hat.Q(weighted)]

    def reach(self, block: Block) -> Reach:
        parts = self.hat_parts(working_block(self.fit, block))
        if isinstance(self.hat, Pooling):
            return Reach(*self.hat.leverages(parts), neighbours(parts))
        if isinstance(self.hat, Absorbed):
            leverage = np.add(*map(squares_by_row, parts)).clip(max=1)
            return Reach(leverage, leverage, neighbours(parts))
        (Q,) = parts
        leverage = leverage_of(Q)
        return Reach(leverage, leverage, float(np.einsum("ij,ij->", Q[1:], Q[:-1])))

    def standardised(self, block: Block) -> np.ndarray:
        """Residuals with one distribution in all rows, before any allowance for leverage."""
        at = self.point.at(Inputs.of(block, self.fit.kept))
        return self.point.outcomes.standardised(block.y[:, None], *at)[:, 0]

    def left_out_scores(self, block: Block, leverage: np.ndarray) -> np.ndarray:
        """Under a link: randomised quantile residuals, in the prediction from the other rows."""
        centre, variance = Working.of(self.fit, block).left_out(leverage)
        scores, shares = normal_nodes(leverage)
        linear = centre[:, None] + np.outer(variance.clip(max=_MOST_VARIANCE) ** 0.5, scores)
        place = self.point.outcomes.place(block.y[:, None], linear, block.weights[:, None])
        return special.ndtri((place @ shares).clip(_LEAST_TAIL, 1 - _LEAST_TAIL))

    def raw(self, block: Block, reach: Reach) -> np.ndarray:
        if self.fit.family.is_linked:
            return self.left_out_scores(block, reach.leverage)
        return self.standardised(block)

    def pulls(self, block: Block, raw: np.ndarray) -> np.ndarray:
        if self.fit.family.is_linked:
            return Working.of(self.fit, block).pearson
        return self.point.outcomes.pull(raw)

    def table(self, block: Block, raw: np.ndarray, reach: Reach) -> pd.DataFrame:
        leverage, family = reach.leverage, self.fit.family
        fitted, outcomes = self.fit.mean_of(block), self.point.outcomes
        left = np.where(leverage < ALONE, 1 - leverage, np.nan)
        is_shrunk = family.reduces or (family.is_additive and isinstance(self.hat, Pooling))
        z = raw / np.sqrt(left) if is_shrunk else raw + 0 * left
        weight, pull = outcomes.row_weight(z), self.pulls(block, raw) / np.sqrt(left)
        columns = {"observed": block.y, "fitted": fitted, "residual": block.y - fitted}
        cooks = pull**2 * reach.on_coefficients / (max(self.coefficients, 1) * left)
        measures = {
            "standardised": z,
            "leverage": leverage,
            "cooks_distance": cooks,
            "weight": weight,
        }
        return pd.DataFrame(columns | measures, block.labels, copy=False)

    def scan(self, rows: Rows) -> Scan:
        block = self.fit.design.block(rows)
        raw = self.raw(block, reach := self.reach(block))
        table, scores = self.table(block, raw, reach), self.point.outcomes.pull(raw)
        related = reach.neighbours
        if self.fit.family.is_linked:
            # The hat matrix relates Pearson residuals, which randomised ones only partly follow.
            scores, pulls = raw * np.sqrt(1 - reach.leverage), self.pulls(block, raw)
            related *= (scores @ pulls) ** 2 / ((scores @ scores) * (pulls @ pulls) or 1)
        # The last term is the trace of the differenced hat matrix.
        absorbed = reach.leverage[1:].sum() + reach.leverage[:-1].sum() - 2 * related
        steps, expected = np.sum(np.diff(scores) ** 2), 2 * (len(raw) - 1) - absorbed
        serial = Serial(
            len(raw), scores.sum(), scores @ scores, steps, expected, reach.leverage.sum()
        )
        return _extremes(table), serial


def _extremes(table: pd.DataFrame) -> pd.DataFrame:
    if len(table) <= 2 * _EXTREMES:
        return table
    measures = np.column_stack((table["standardised"], table["cooks_distance"]))
    sizes = np.nan_to_num(np.abs(measures))
    return table.take(np.unique(sizes.argpartition(-_EXTREMES, axis=0)[-_EXTREMES:]))


def merge_scans(a: Scan, b: Scan) -> Scan:
    return _extremes(pd.concat([a[0], b[0]])), Serial(*np.add(a[1], b[1]))
