"""Regressions beside the model's own, which ask what a change to it would gain."""

import re
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy import sparse

from probreg.checks.pooled import Pooled
from probreg.checks.residuals import Residuals, residuals_of
from probreg.data.columns import Rows
from probreg.design.block import Block
from probreg.design.label_samples import LEAST_SAMPLED_GROUPS
from probreg.design.passes import lacks_rows
from probreg.fits import Fit
from probreg.fits.base import once_per_fit
from probreg.fits.leverage import least_squares_hat
from probreg.fits.pooling import Part, squares_by_row
from probreg.formula.groups import GroupCoder

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# log_y, LogPrice, lnwage and the economists' lwage, but not logins or logistics.
_LOGGED = re.compile(
    r"log(?!s$|in(s|$)|ons?$|os?$|outs?$|offs?$|ic|ist|ging|ger|book).*|ln.*|lg"
    r"|l(wage|price|salary|income|sales|gdp|rent|cost|pop|psa)s?"
)


def is_named_as_log(column: str) -> bool:
    return any(_LOGGED.fullmatch(word.lower()) for word in _WORDS.findall(column))


@dataclass(frozen=True, eq=False)
class Auxiliary:
    residuals: Residuals

    @cached_property
    def Q(self) -> Part:
        """An orthonormal basis of the model's weighted, unpenalised columns."""
        fit, block = self.residuals.fit, self.residuals.weighted._replace(earlier=None)
        if absorbed := self.residuals.absorbed:
            D, others = absorbed.parts(block.X, block.weights)
            D = D[:, np.unique(D.indices)]
            D = D @ sparse.diags_array(squares_by_row(D.T) ** -0.5)
            within = _basis(others - D @ (D.T @ others), squares_by_row(others.T))
            return sparse.hstack([D, sparse.csr_array(within)], "csr")
        Q = least_squares_hat(fit).Q(block)
        if not (self.residuals.sample_note or fit.design.series or fit.family.is_linked):
            return np.ascontiguousarray(Q)  # by rows, as sparse products need
        return _basis(Q)

    @cached_property
    def pooled(self) -> Pooled | None:
        return Pooled(self.residuals, self.Q) if self.residuals.is_mixed else None

    @cached_property
    def errors(self) -> np.ndarray:
        """What an added term is tested against."""
        return self.pooled.errors if self.pooled else self.unexplained(self.residuals.pulls)

    @property
    def df(self) -> int:
        return len(self.residuals.rows) - self.Q.shape[1]

    def unexplained(self, values: np.ndarray) -> np.ndarray:
        """What the model's columns leave of these, which are already weighted."""
        return values - self.Q @ (self.Q.T @ values)

    @cached_property
    def _has_constant(self) -> bool:
        ones = np.sqrt(self.residuals.weighted.weights)
        return bool(np.linalg.norm(self.unexplained(ones)) <= 1e-5 * np.linalg.norm(ones))

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Less their means, if the model has a constant to take those up."""
        return values - values.mean(axis=0) if self._has_constant else values

    @cached_property
    def log_gain(self) -> float:
        """The log likelihood gained by modelling the outcome's log; -inf if that can't be done."""
        block, formula = self.residuals.block, self.residuals.fit.design.formula
        plain = formula.outcome.label in formula.outcome.columns and not formula.offsets
        plain &= self.residuals.fit.family.is_additive and not formula.sigma
        plain &= not is_named_as_log(formula.outcome.label)
        if not plain or block.y.min() <= 0 or self.df < 3:
            return -np.inf
        both = np.column_stack([block.y, np.log(block.y)]) * np.sqrt(block.weights)[:, None]
        left = self.unexplained(both)
        left = self.pooled.whitened(left) if self.pooled else left
        squares = left * (self.pooled.unexplained(left) if self.pooled else left)
        raw, logged = squares.sum(axis=0) + 1e-300
        return float(len(block.y) / 2 * np.log(raw / logged) - np.log(block.y).sum())

    @cached_property
    def _is_positive(self) -> bool:
        """Whether the outcome is known to be positive in the rows outside the sample too."""
        design = self.residuals.fit.design
        if not self.residuals.sample_note:
            return bool(self.residuals.block.y.min() > 0)
        return not lacks_rows(design) and design.reduce_blocks(_least_outcome, min) > 0

    @property
    def _log(self) -> str:
        return f"the outcome `log({self.residuals.fit.design.formula.outcome.spelling})`"

    def log_repair(self, rival_gain: float = 0.0) -> str | None:
        """The log outcome as a repair, if it is possible and clearly better."""
        is_better = self.log_gain > max(3, 0.01 * len(self.residuals.rows), rival_gain)
        return self._log if is_better and self._is_positive else None

    def advice(self, *repairs: str | None) -> str:
        """The repairs as a sentence, with the price of a log if that is among them."""
        text = f"Try {', or '.join(filter(None, repairs))}."
        if self._log in text:
            family = self.residuals.fit.family
            same = family.label if family.quantile else "median" * family.interpolates
            new, old = (same, "it") if same else ("geometric mean", "the mean")
            text += (
                f" A log changes what is estimated: percentage changes in the {new}, instead of "
                f"differences in {old}."
            )
        return text


def _basis(Q: np.ndarray, squares: np.ndarray | None = None) -> np.ndarray:
    """Of what Q spans. `squares` are its columns' squared lengths before any projection."""
    values, vectors = np.linalg.eigh(Q.T @ Q)
    largest = (values if squares is None else squares).max(initial=0)
    seen = values > 1e-9 * largest  # a sample can miss a rare level
    return Q @ (vectors[:, seen] / np.sqrt(values[seen]))


def _least_outcome(block: Block) -> float:
    return float(block.y.min(initial=np.inf))


@dataclass(frozen=True, eq=False)
class _ByGroup(Residuals):
    """The sample is drawn group by group, since random rows would seldom share a small group."""

    @cached_property
    def rows(self) -> Rows:
        design, plain = self.fit.design, residuals_of(self.fit)
        if not design.groups or not plain.sample_note or lacks_rows(design):
            return plain.rows
        coder, share = design.groups[design.largest_first[0]], len(plain.rows) / design.n
        of_groups = max(share, LEAST_SAMPLED_GROUPS / len(coder.levels))
        if of_groups >= 1:
            return plain.rows
        chosen = np.random.default_rng(0).random(len(coder.levels)) < of_groups
        work = partial(_in_groups, coder, chosen, share / of_groups)
        frame = pd.concat(design.reduce(work, list.__add__, 4))
        # A few large groups could make it far too long.
        return Rows.from_frame(frame.iloc[:: len(frame) // (2 * len(plain.rows)) + 1])


def _in_groups(
    coder: GroupCoder, chosen: np.ndarray, share: float, rows: Rows
) -> list[pd.DataFrame]:
    codes = coder.codes(rows)
    kept = chosen[codes] & (np.random.default_rng(int(codes.sum())).random(len(rows)) < share)
    return [rows.take(kept).to_frame()]


@once_per_fit
def auxiliary_of(fit: Fit) -> Auxiliary:
    return Auxiliary(_ByGroup(fit) if fit.design.groups else residuals_of(fit))
