"""The Gaussian posterior of coefficients, given sigma, for priors Normal(loc, gamma · scale).

One SVD makes it cheap for every sigma and gamma. The exact engine draws from it, and the program
uses it to whiten priors of any shape.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from probreg.linalg.reduction import Reduction

_WIDEST_PLAIN_SVD = 1e5  # ratio of column lengths


@dataclass(frozen=True, eq=False)
class Conditional:
    """The data, rotated so that each direction of the prior is measured on its own.

    Attributes
    ----------
    order : (p,)
        The coefficients, those with flat priors first.
    V, d : (normal, k), (k,)
        Singular vectors and values of the other columns, each times its prior's scale, once the
        flat columns are projected out.
    c, flat_c : (k, 1 + held), (flat, 1 + held)
        The outcome in those directions and in the flat columns', then the same for any columns
        whose coefficients are held fixed.
    sse, df
        What no direction explains, and the degrees of freedom after the flat columns.
    """

    order: np.ndarray
    loc: np.ndarray
    scale: np.ndarray
    V: np.ndarray
    d: np.ndarray
    c: np.ndarray
    flat_inverse: np.ndarray
    flat_cross: np.ndarray
    flat_c: np.ndarray
    sse: float
    df: float

    @classmethod
    def of(cls, data: Reduction, loc: np.ndarray, scale: np.ndarray) -> "Conditional":
        """`scale` is infinite where the prior is flat, and NaN where the coefficient is held."""
        flat = np.flatnonzero(np.isinf(scale))
        normal = np.flatnonzero(np.isfinite(scale))
        order = np.concatenate([flat, normal])
        held = np.flatnonzero(np.isnan(scale))
        f = len(flat)
        R = data.select(np.concatenate([order, held])).R
        X = R[:, f : len(order)]
        targets = np.column_stack([R[:, -1] - X @ loc[normal], R[:, len(order) : -1]])
        U, d, V = _svd(X[f : len(order)] * scale[normal])
        # What rounding alone could have produced is no information.
        d = d * (d > 4 * (data.rounding[normal] * scale[normal]) @ np.abs(V))
        d[np.argsort(-d)[max(data.total_df - f, 0) :]] = 0  # centred rows span one direction fewer
        rest = targets[len(order) :, 0]
        return cls(
            order=order.argsort().argsort(),
            loc=loc[normal],
            scale=scale[normal],
            V=V,
            d=d,
            c=U.T @ targets[f : len(order)],
            flat_inverse=linalg.solve_triangular(R[:f, :f], np.eye(f)),
            flat_cross=X[:f] * scale[normal],
            flat_c=targets[:f],
            sse=max(float(rest @ rest), float(data.rounding[-1]) ** 2),
            df=float(data.total_df - f),
        )

    def log_marginal(self, sigma: np.ndarray, gamma: np.ndarray | float) -> np.ndarray:
        """The log likelihood of sigma with the coefficients integrated out, up to a constant."""
        sse, log_determinant = self.collapsed(gamma / sigma)
        return -self.df * np.log(sigma) - 0.5 * (sse / sigma**2 + log_determinant)

    def collapsed(self, tau: Any) -> tuple[Any, Any]:
        """The least penalised sum of squares, and the log determinant, for gamma = sigma · tau."""
        inflation = 1 + (np.asarray(tau)[..., None] * self.d) ** 2
        return self.sse + (1 / inflation) @ self.c[:, 0] ** 2, np.log(inflation).sum(axis=-1)

    @property
    def spare_df(self) -> float:
        """The degrees of freedom that no coefficient can use."""
        return max(self.df - np.count_nonzero(self.d), 0)

    def leftover(self, tau: float, with_spare: bool = True) -> "Leftover":
        """What the posterior mean leaves unfitted, for gamma = sigma · tau."""
        reached, spare_df = self.d > 0, self.spare_df * with_spare
        left = 1 / (1 + (tau * self.d[reached]) ** 2)  # the share of each direction not fitted
        squares = self.c[:, 0] ** 2
        beyond = self.sse + squares[~reached].sum() if spare_df else 0.0
        return Leftover(
            float(beyond + left**2 @ squares[reached]),
            float(beyond + left @ squares[reached]),
            float(spare_df + left.sum()),
            float(spare_df + left @ left),
            spare_df,
        )

    def variance_shares(self, tau: float) -> np.ndarray:
        """Each normal coefficient's posterior variance over its prior variance."""
        squares = self.V**2
        unreached = (1 - squares.sum(axis=1)).clip(1e-16) * (len(self.V) > len(self.d))
        return squares @ (1 / (1 + (tau * self.d) ** 2)) + unreached

    def predict(
        self, X: np.ndarray, sigma: np.ndarray, gamma: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean and variance of X @ theta, as (rows, draws), for rows of the data."""
        f = len(self.flat_inverse)
        flat, normal = X[:, self.order[:f]] @ self.flat_inverse, X[:, self.order[f:]]
        along = (normal * self.scale - flat @ self.flat_cross) @ self.V
        posterior = self.whitening(sigma[:, None], gamma[:, None])
        fixed = normal @ self.loc + flat @ posterior.flat_c
        variance = along**2 @ (posterior.sd**2).T + np.outer((flat**2).sum(axis=1), sigma**2)
        return fixed[:, None] + along @ posterior.mean.T, variance

    def whitening(
        self, sigma: Any, gamma: Any, numpy: ModuleType = np, held: Any = ()
    ) -> "Whitening":
        """The map from standard normal draws to this posterior. `numpy` may be JAX's."""
        combine = numpy.concatenate([numpy.ones(1), -numpy.asarray(held, dtype=float)])
        sd = gamma / numpy.hypot(1, gamma / sigma * self.d)
        mean = (sd / sigma) ** 2 * self.d * (self.c @ combine)
        return Whitening(self, sigma, gamma, mean, sd, self.flat_c @ combine, numpy)


class Leftover(NamedTuple):
    """The SSE, alone and with the penalty; the traces of I − H and its square; `spare_df`."""

    sse: float
    objective: float
    df: float
    df_squared: float
    spare_df: float


class Whitening(NamedTuple):
    """An affine map. In `forward`, sigma and gamma may be columns, with one row per draw."""

    of: Conditional
    sigma: Any
    gamma: Any
    mean: Any
    sd: Any
    flat_c: Any
    numpy: ModuleType

    def forward(self, z: Any) -> Any:
        of, f = self.of, len(self.of.flat_inverse)
        z_flat, z = z[..., :f], z[..., f:]
        if len(of.V) == len(of.d):
            u = (self.mean + self.sd * z) @ of.V.T
        else:  # directions that the data don't reach keep their prior
            u = self.gamma * z + (self.mean + (self.sd - self.gamma) * (z @ of.V)) @ of.V.T
        normal = of.loc + of.scale * u
        if not f:
            return normal
        flat = (self.flat_c - u @ of.flat_cross.T + self.sigma * z_flat) @ of.flat_inverse.T
        return self.numpy.concatenate([flat, normal], axis=-1)[..., self.numpy.argsort(of.order)]

    def inverse(self, theta: Any) -> Any:
        """NaN for flat coefficients, which can't have been drawn from their prior."""
        of, f = self.of, len(self.of.flat_inverse)
        u = (theta[of.order[f:]] - of.loc) / of.scale
        z = (u @ of.V - self.mean) / self.sd
        if len(of.V) > len(of.d):
            z = u / self.gamma + (z - u @ of.V / self.gamma) @ of.V.T
        return self.numpy.concatenate([self.numpy.full(f, np.nan), z])

    def log_jacobian(self) -> Any:
        """Up to a constant."""
        log, of = self.numpy.log, self.of
        unreached = (len(of.V) - len(of.d)) * log(self.gamma)
        return log(self.sd).sum() + unreached + len(of.flat_inverse) * log(self.sigma)


def _svd(A: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """U, d and V of a matrix no taller than it is wide, accurate whatever its columns' scales."""
    rows, columns = A.shape
    if rows == columns and np.count_nonzero(A) == np.count_nonzero(A.diagonal()):
        return np.diag(np.where(A.diagonal() < 0, -1.0, 1.0)), np.abs(A.diagonal()), np.eye(rows)
    lengths = np.linalg.norm(A, axis=0)
    if not lengths.any() or lengths.max() < _WIDEST_PLAIN_SVD * lengths[lengths > 0].min():
        U, d, Vt = np.linalg.svd(A, full_matrices=False)
        return U, d, Vt.T
    # Jacobi's method, told that the rows of the transpose vary in scale and not to truncate.
    d, V, U, work, _, _ = linalg.lapack.dgejsv(A.T, joba=2, jobr=0, jobp=0)
    return U, d * work[0] / work[1], V
