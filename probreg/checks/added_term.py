"""What one more term would explain, without ever forming a column for each of its levels."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from probreg.checks.auxiliary import Auxiliary
from probreg.checks.likelihood_ratio import confirmed
from probreg.fits.pooling import Part, squares_by_row

_SPANNED = 1e-7  # the share of a direction's squared length that the model's columns may leave
_ROUNDING = 1e-11


class Gain(NamedTuple):
    """`p` is the F test's, or a larger one that allows for uneven noise."""

    share: float
    columns: int
    p: float


class _Spectrum(NamedTuple):
    """Orthonormal directions among U's columns, outside which the model takes nothing from U.

    Attributes
    ----------
    shared
        Those that are columns of the model, as a large factor's levels are among its cells.
    A, inverse
        The others, and the inverse of 1 - s², which is zero where the model has that direction.
    """

    shared: Part
    A: np.ndarray
    inverse: np.ndarray


@dataclass(frozen=True, eq=False)
class AddedTerm:
    """Orthonormal columns U, each zero outside one level, against the model's orthonormal Q.

    With UᵀQ = A diag(s) Bᵀ, what the model leaves of U has the Gram matrix I - A diag(s²) Aᵀ.
    """

    auxiliary: Auxiliary
    levels: np.ndarray
    U: sparse.csr_array
    overlap: Part  # UᵀQ

    @classmethod
    def of(
        cls, auxiliary: Auxiliary, values: np.ndarray, levels: np.ndarray | None = None
    ) -> "AddedTerm":
        """The (rows, columns) `values`; or, for `levels` of a factor in the model, their slopes."""
        (n, width), root_weights = values.shape, np.sqrt(auxiliary.residuals.weighted.weights)
        codes = np.zeros(n, int) if levels is None else levels
        # The model has each level's mean, so taking it out first changes only the rounding.
        taken = int(levels is not None and np.ptp(values, axis=0).all())
        blocks = _orthonormal([*[root_weights] * taken, *values.T * root_weights], codes)[taken:]
        places = width * codes[:, None] + np.arange(width)
        U = sparse.csr_array(
            (np.column_stack(blocks).ravel(), places.ravel(), width * np.arange(n + 1))
        )
        return cls(auxiliary, codes, U, U.T @ auxiliary.Q)

    @property
    def is_in_model(self) -> bool:
        return bool(self.U.data @ self.U.data - squares_by_row(self.overlap).sum() < _SPANNED)

    @cached_property
    def _spectrum(self) -> _Spectrum:
        C, shared = self.overlap, self.overlap[:, :0]
        if not isinstance(C, np.ndarray):
            # A column of length 1 or 0 is a singular vector already.
            lengths = np.sqrt(squares_by_row(C.T))
            is_shared = lengths > 1 - _ROUNDING
            shared = C[:, np.flatnonzero(is_shared)]
            C = C[:, np.flatnonzero(~is_shared & (lengths > _ROUNDING))].toarray()
        if len(C) <= C.shape[1]:
            squares, A = np.linalg.eigh(C @ C.T)
        else:
            A, s, _ = np.linalg.svd(C, full_matrices=False)
            squares = s**2
        return _Spectrum(shared, A, (1 - squares >= _SPANNED) / np.maximum(1 - squares, _SPANNED))

    @cached_property
    def columns(self) -> int:
        """How many the model lacks."""
        shared, _, inverse = self._spectrum
        return round(self.U.data @ self.U.data) - shared.shape[1] - int(np.sum(inverse == 0))

    def gain(self, errors: np.ndarray, confirm_below: float) -> Gain:
        """For `errors` that are orthogonal to the model's columns."""
        residuals = self.auxiliary.residuals
        if pooled := self.auxiliary.pooled:
            share, p, explained, change = pooled.test(self.U.toarray(), self.columns, confirm_below)
        else:
            share, p, explained, change = self._test(errors, confirm_below)
        if residuals.fit.family.is_linked:
            quasi = share, p
            share, p = confirmed(residuals, change, explained, quasi, self.columns, confirm_below)
        return Gain(share, self.columns, p)

    def _test(
        self, errors: np.ndarray, confirm_below: float
    ) -> tuple[float, float, float, np.ndarray]:
        """As `Pooled.test`."""
        along, df = self.U.T @ errors, self.auxiliary.df - self.columns
        _, A, inverse = self._spectrum
        slopes = along + A @ ((inverse - 1) * (along @ A))
        explained, total = max(float(along @ slopes), 0.0), float(errors @ errors)
        share = min(explained / total, 1.0)
        p = special.betaincc(self.columns / 2, df / 2, share)
        change = self.auxiliary.unexplained(self.U @ slopes)
        if p < confirm_below:
            p = max(p, self._robust_p(explained, errors - change, df))
        return share, float(p), explained, change

    def _robust_p(self, explained: float, left: np.ndarray, df: int) -> float:
        """The F test with each row's own variance, and Satterthwaite's count of columns."""
        (shared, A, inverse), Q = self._spectrum, self.auxiliary.Q
        # Each row's added leverage: along A, what the model leaves of U; elsewhere, U itself.
        UA = self.U @ A
        along = (UA - Q @ (self.overlap.T @ A)) ** 2 @ inverse
        elsewhere = squares_by_row(self.U) - squares_by_row(UA) - squares_by_row(self.U @ shared)
        added = (along + elsewhere).clip(0)
        free = 1 - squares_by_row(Q) - added
        variance = np.where(free > 1e-6, left**2 / free.clip(1e-6), left @ left / df) + 1e-100
        expected, even = (np.bincount(self.levels, each) for each in (added * variance, added))
        columns = max(self.columns * min(_effective(expected) / _effective(even), 1), 1)
        if len(expected) == 1 and self.columns > 1:
            # One curve's columns may all lean on the same few noisy rows.
            B = np.linalg.svd(self.auxiliary.unexplained(self.U.toarray()), full_matrices=False)[0]
            B = B[:, : self.columns]
            columns = _effective(np.linalg.eigvalsh((B.T * variance) @ B))
            df = min(df, round(3 * _effective(added * variance)))
        return special.fdtrc(columns, df, explained / expected.sum())


def varying_slope(auxiliary: Auxiliary, at: int, x: np.ndarray) -> Gain:
    """For a slope of `x` in each level of a grouping, beside the effects that it already has.

    The slopes are taken one by one, which can only understate what they explain together.
    """
    residuals = auxiliary.residuals
    coder, root_weights = residuals.fit.design.groups[at], np.sqrt(residuals.weighted.weights)
    codes = np.unique(coder.codes(residuals.rows), return_inverse=True)[1]
    own = [*coder.values(residuals.rows).T, np.ones(len(x)), x - x.mean()]
    own = [each * root_weights for each in own]
    if auxiliary.pooled and (series := residuals.fit.design.series):
        if not series.nested[at] or residuals.sample_note:
            return Gain(0.0, 0, 1.0)
        own = list(map(auxiliary.pooled.whitened, own))
    u = _orthonormal(own, codes)[-1]
    columns, errors, free = round(u @ u), residuals.pulls, 1 - residuals.reach.leverage
    df = auxiliary.df - columns
    if columns < 2 or df < 1:
        return Gain(0.0, 0, 1.0)
    slopes, even = np.bincount(codes, u * errors), errors @ errors / free.sum()
    explained = float(slopes @ slopes)
    share = min(explained / (even * auxiliary.df), 1.0)
    # Again with each row's own variance, as in `AddedTerm`.
    left, free = errors - u * slopes[codes], free - u**2
    variance = np.where(free > 0.02, left**2 / free.clip(0.02), even)
    expected = np.bincount(codes, u**2 * variance) + 1e-100
    robust = special.fdtrc(max(_effective(expected), 1), df, explained / expected.sum())
    return Gain(share, columns, float(max(special.betaincc(columns / 2, df / 2, share), robust)))


def _effective(parts: np.ndarray) -> float:
    """How many equal parts would be as concentrated."""
    return float(parts.sum() ** 2 / (parts @ parts))


def _orthonormal(columns: list[np.ndarray], codes: np.ndarray) -> list[np.ndarray]:
    """Gram-Schmidt within every level at once. A column is zero where it adds nothing."""
    done: list[np.ndarray] = []
    for column in columns:
        before = np.bincount(codes, column**2)
        for earlier in done:
            column = column - earlier * np.bincount(codes, earlier * column)[codes]
        after = np.bincount(codes, column**2)
        done.append(column / np.sqrt(np.where(after > 1e-14 * before, after, np.inf))[codes])
    return done
