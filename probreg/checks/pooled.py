"""What one more term would explain beside groups, smooths or serial correlation: score tests."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse, special

from probreg.checks.residuals import Residuals
from probreg.design.series import correlation
from probreg.fits.pooling import pooling_of, score_and_information
from probreg.linalg.stacks import block_diagonal


@dataclass(frozen=True, eq=False)
class Pooled:
    """The model fitted again to the rows at hand. `basis` spans its unpenalised columns."""

    residuals: Residuals
    basis: np.ndarray

    @cached_property
    def _whitening(self) -> sparse.csr_array | None:
        design, rows = self.residuals.fit.design, self.residuals.rows
        if not (design.series and design.shape):
            return None
        links, count = design.series.links(rows), len(rows)
        carried = correlation(design.shape.rho, links.gap)
        earlier = sparse.csr_array((carried, (np.arange(count), links.previous)), (count, count))
        return sparse.diags_array((1 - carried**2) ** -0.5) @ (sparse.eye_array(count) - earlier)

    def whitened(self, values: np.ndarray) -> np.ndarray:
        """Weighted values, less what any serial correlation carries into each row."""
        return values if self._whitening is None else self._whitening @ values

    @cached_property
    def Q(self) -> np.ndarray:
        return self.basis if self._whitening is None else np.linalg.qr(self.whitened(self.basis)).Q

    @cached_property
    def _within(self) -> Callable[[np.ndarray], np.ndarray]:
        """What the groups' effects alone leave of some weighted columns."""
        from scipy.sparse.linalg import splu

        block, roots = self.residuals.weighted, pooling_of(self.residuals.fit).roots
        if not block.groups:
            return lambda values: values
        Z = sparse.hstack(
            [
                each.known @ block_diagonal(root.repeat(each.known.shape[1] // len(root[0]), 0))
                for each, root in zip(block.groups, roots, strict=False)
            ],
            "csr",
        )
        Z = self.whitened(sparse.diags_array(block.weights**0.5) @ Z[:, np.union1d(Z.indices, [0])])
        precision = sparse.csc_array(Z.T @ Z + sparse.eye_array(Z.shape[1]))
        factor = splu(precision, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        return lambda values: values - Z @ factor.solve(Z.T @ values)

    @cached_property
    def _population(self) -> np.ndarray:
        """The root of the rest of the hat matrix."""
        block, design = self.residuals.weighted, self.residuals.fit.design
        roots = pooling_of(self.residuals.fit).roots[len(design.groups) :]
        curves = (
            block.X[:, term.columns] * root.item() * block.weights[:, None] ** 0.5
            for term, root in zip(design.encoder.smooths, roots, strict=True)
        )
        columns = np.hstack([self.Q, *map(self.whitened, curves)])
        left, penalty = self._within(columns), np.arange(columns.shape[1]) >= self.Q.shape[1]
        L = np.linalg.cholesky(columns.T @ left + np.diag(penalty))
        return np.linalg.solve(L, left.T).T

    def unexplained(self, values: np.ndarray) -> np.ndarray:
        """(I - H) times these, which are already weighted and whitened."""
        values = values - self.Q @ (self.Q.T @ values)
        return self._within(values) - self._population @ (self._population.T @ values)

    @cached_property
    def _outcome(self) -> np.ndarray:
        """Weighted. Without Gaussian noise, it is the working outcome of a Newton step."""
        fit, block = self.residuals.fit, self.residuals.weighted
        y = block.y - block.offset
        if not fit.family.reduces and not fit.family.is_linked:
            step = score_and_information(fit, block)[0] * pooling_of(fit).sigma ** 2
            y = self.residuals.linear - block.offset + step / block.weights
        y = self.whitened(y * block.weights**0.5)
        return y - self.Q @ (self.Q.T @ y)

    @cached_property
    def errors(self) -> np.ndarray:
        return self.unexplained(self._outcome)

    def test(
        self, U: np.ndarray, columns: int, confirm_below: float
    ) -> tuple[float, float, float, np.ndarray]:
        """For U that has so many new `columns`: its share of the penalised SSE, the p-value, the
        sum of squares that it explains, and the change in the weighted fitted values.

        The p-value is the F test's, or a larger one that allows for uneven noise.
        """
        left = self.unexplained(U := self.whitened(U))
        sizes, axes = (each[..., -columns:] for each in np.linalg.eigh(U.T @ left))
        basis = axes / np.sqrt(sizes.clip(1e-14))
        left, along = left @ basis, self.errors @ U @ basis
        share = min(float(along @ along / (self.errors @ self._outcome)), 1 - 1e-15)
        df = len(U) - self.Q.shape[1] - columns
        F = share / (1 - share) * df / columns
        if special.fdtrc(columns, df, F) < confirm_below:
            free = (1 - self.residuals.table["leverage"].to_numpy()).clip(1e-3)
            variance = (self.errors - left @ along) ** 2 / free
            F /= max(1 + (variance / variance.mean() - 1) @ (left**2).sum(axis=1) / columns, 1)
        return share, float(special.fdtrc(columns, df, F)), float(along @ along), left @ along
