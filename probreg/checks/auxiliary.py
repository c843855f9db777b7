"""Regressions beside the model's own, which ask what a change to it would gain."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probreg.checks.residuals import Residuals, residuals_of
from probreg.fits import Fit
from probreg.fits.base import once_per_fit
from probreg.fits.leverage import least_squares_hat


@dataclass(frozen=True, eq=False)
class Auxiliary:
    residuals: Residuals

    @cached_property
    def _projection(self) -> tuple[np.ndarray, np.ndarray | None, int]:
        Q = least_squares_hat(self.residuals.fit).Q(self.residuals.block)
        if not self.residuals.sample_note:
            return Q, None, Q.shape[1]
        values, vectors = np.linalg.eigh(Q.T @ Q)
        seen = values > 1e-9 * values[-1]  # a sample can miss a rare level
        return Q, vectors[:, seen] / np.sqrt(values[seen]), int(seen.sum())

    @property
    def df(self) -> int:
        return len(self.residuals.rows) - self._projection[2]

    def unexplained(self, values: np.ndarray) -> np.ndarray:
        """What the model's columns leave of these, which are already weighted."""
        Q, root, _ = self._projection
        along = Q.T @ values
        return values - Q @ (along if root is None else root @ (root.T @ along))

    def spans(self, values: np.ndarray) -> bool:
        """Whether these (rows, columns) are combinations of the model's own."""
        weighted = values * np.sqrt(self.residuals.block.weights)[:, None]
        return bool(np.linalg.norm(self.unexplained(weighted)) <= 1e-5 * np.linalg.norm(weighted))

    @cached_property
    def _has_constant(self) -> bool:
        intercept = self.residuals.fit.design.formula.intercept
        return intercept or self.spans(np.ones((len(self.residuals.rows), 1)))

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Less their means, if the model has a constant to take those up."""
        return values - values.mean(axis=0) if self._has_constant else values

    @cached_property
    def log_gain(self) -> float:
        """The log likelihood gained by modelling the outcome's log; -inf if that can't be done."""
        block, formula = self.residuals.block, self.residuals.fit.design.formula
        plain = formula.outcome.label in formula.outcome.columns and not formula.offsets
        plain &= self.residuals.fit.family.is_additive
        if not plain or block.y.min() <= 0 or self.df < 3:
            return -np.inf
        both = np.column_stack([block.y, np.log(block.y)]) * np.sqrt(block.weights)[:, None]
        raw, logged = (self.unexplained(both) ** 2).sum(axis=0) + 1e-300
        return float(len(block.y) / 2 * np.log(raw / logged) - np.log(block.y).sum())

    def log_repair(self, rival_gain: float = 0.0) -> str | None:
        """The log outcome as a repair, if it is clearly better."""
        formula = self.residuals.fit.design.formula
        if self.log_gain > max(3, 0.01 * len(self.residuals.rows), rival_gain):
            return f"the outcome `log({formula.outcome.spelling})`"
        return None


@once_per_fit
def auxiliary_of(fit: Fit) -> Auxiliary:
    return Auxiliary(residuals_of(fit))
