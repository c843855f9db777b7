"""Which columns are combinations of earlier ones, judged without regard to units."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from probreg.linalg.reduction import Reduction, triangle
from probreg.support.errors import listing

# R's 1e-7 would drop a column of NIST's Filip problem.
TOLERANCE = 1e-10
# A column is also aliased if it is within this many rounding errors of a combination.
_ROUNDINGS = 20
_ILL_CONDITIONED = 1e-8


@dataclass(frozen=True, eq=False)
class Rank:
    """The slopes that can be estimated, by position, and how the others depend on them.

    Attributes
    ----------
    independent
        The reduction of the kept slopes. Its R is square.
    combinations : (kept, aliased)
        Each aliased column, centred, as a combination of the kept ones.
    """

    full: Reduction
    independent: Reduction
    kept: np.ndarray
    aliased: np.ndarray
    combinations: np.ndarray
    inverse: np.ndarray

    @property
    def residual_df(self) -> int:
        return self.full.total_df - len(self.kept)

    @property
    def kept_coefficients(self) -> np.ndarray:
        """Positions among all the coefficients, the intercept included."""
        return np.append(0, self.kept + 1) if self.full.intercept else self.kept

    @cached_property
    def inverse_with_intercept(self) -> np.ndarray:
        """The matrix that makes the kept columns, times the roots of the weights, orthonormal."""
        return self.independent.root_with_intercept(self.inverse)

    @property
    def fits_exactly(self) -> bool:
        data = self.independent
        slopes = self.inverse @ data.y[:-1]
        return bool(abs(data.y[-1]) <= _ROUNDINGS * data.rounding @ np.append(np.abs(slopes), 1))

    def identifies(self, X: np.ndarray) -> np.ndarray:
        """Whether each row's combination of all the coefficients can be estimated."""
        data = self.full
        if not len(self.aliased):
            return np.ones(len(X), dtype=bool)
        ones, slopes = (X[:, :1], X[:, 1:]) if data.intercept else (0, X)
        centred = slopes - ones * data.mean[:-1]
        gap = centred[:, self.aliased] - centred[:, self.kept] @ self.combinations
        size = 1e-6 * (np.abs(centred) + data.sd[:-1]) + 1e-12 * np.abs(slopes)
        allowed = size[:, self.aliased] + size[:, self.kept] @ np.abs(self.combinations)
        return (np.abs(gap) <= allowed).all(axis=1)

    def aliases(self, names: Sequence[str]) -> list[str]:
        """Each aliased slope in words, such as "copy equals mom_iq"."""
        data, sentences = self.full, []
        for column, weights in zip(self.aliased, self.combinations.T, strict=True):
            used = np.abs(weights) * data.length[self.kept] > 1e-7 * data.length[column]
            weights, others = weights[used], self.kept[used]
            if data.constant[column]:
                sentences.append(f"{names[column]} is always {data.mean[column]:g}")
                continue
            parts = [
                f"{w:.6g} × {names[k]}".removeprefix("1 × ").replace("-1 × ", "-", 1)
                for w, k in zip(weights, others, strict=True)
            ]
            shift = data.mean[column] - weights @ data.mean[others]
            if abs(shift) > 1e-7 * (data.sd[column] + abs(data.mean[column])):
                parts.append(f"{shift:.6g}")
            if len(parts) <= 5:
                sentences.append(f"{names[column]} equals {' + '.join(parts).replace('+ -', '- ')}")
            else:
                sentences.append(
                    f"{names[column]} is a combination of {listing(names[k] for k in others)}"
                )
        return sentences

    def ill_conditioning(self, names: Sequence[str]) -> str | None:
        """A warning, if rounding the data to float64 could move a coefficient visibly."""
        error = self.independent.rounding[:-1] @ np.abs(self.inverse)
        if not len(error) or error.max() < _ILL_CONDITIONED:
            return None
        worst = names[self.kept[error.argmax()]]
        return (
            f"The design is ill-conditioned: {worst} is almost a combination of the columns before "
            f"it, so only about {max(int(-np.log10(error.max())), 1)} digits of the coefficients "
            "can be trusted. Use center(x) or poly(x, degree), or drop that term."
        )


def find_rank(data: Reduction) -> Rank:
    """Drop, as R does, each column that the earlier ones already span."""
    kept = np.flatnonzero(~data.constant[:-1])
    T = data.select(kept).X
    while True:
        size = min(len(kept), len(T), data.total_df)
        small = np.abs(T.diagonal()[:size]) <= TOLERANCE * data.length[kept[:size]]
        if not small.any():
            inverse = _invert(T[:size, :size])
            small = data.rounding[kept[:size]] @ np.abs(inverse) > 1 / _ROUNDINGS
            if not small.any():
                break
        # Drop only the first: its Householder vector is rounding error, which spoils later pivots.
        first = int(small.argmax())
        kept = np.delete(kept, first)
        T = linalg.qr_delete(np.eye(len(T)), T, first, which="col", check_finite=False)[1]

    kept = kept[:size]
    aliased = np.setdiff1d(np.arange(data.p), kept)
    R = data.R
    if len(aliased):
        R = triangle(R[:, np.concatenate([kept, [data.p], aliased])])
        inverse = _invert(R[:size, :size])
    square = np.zeros((size + 1, size + 1))
    square[: len(R)] = R[: size + 1, : size + 1]
    mean = data.mean[np.append(kept, data.p)]
    independent = Reduction(square, mean, data.n, data.weight, data.log_weight, data.intercept)
    combinations = inverse @ R[:size, size + 1 :] * ~data.constant[aliased]
    return Rank(data, independent, kept, aliased, combinations, inverse)


def exact_repeats(data: Reduction) -> int:
    """How many rows of a wide table repeat, or combine, other rows exactly, outcome and all."""
    if len(data.R) > data.p and abs(data.R[-1, -1]) > TOLERANCE * data.length[-1]:
        return 0
    X = data.X / np.where(data.constant, 1, data.length)[:-1]
    U, d, _ = np.linalg.svd(triangle(X.T).T, full_matrices=False)
    U = U[:, d > TOLERANCE]
    rank, residual = U.shape[1], np.linalg.norm(data.y - U @ (data.y @ U))
    is_wide = data.p > rank and (data.p >= data.total_df or 2 * rank > data.total_df)
    return (
        max(data.total_df - rank, 0) if is_wide and residual <= TOLERANCE * data.length[-1] else 0
    )


def _invert(T: np.ndarray) -> np.ndarray:
    return linalg.lapack.dtrtri(T)[0] if len(T) else T
