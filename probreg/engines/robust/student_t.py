"""A local maximum of the Student-t likelihood, on a design `Q` with orthonormal columns."""

from typing import NamedTuple

import numpy as np
from scipy import special

from probreg.engines.robust import lad
from probreg.families.additive import StudentTNoise
from probreg.support.errors import ProbregError

MOST_DF = 1000.0
_COLLAPSED = 1e-7  # sigma, as a share of the residuals' spread
_FLAT = 1e-5  # a row's information on log sigma, which is near 2 df / (df + 3) at a maximum


class Optimum(NamedTuple):
    b: np.ndarray
    sigma: float
    df: float
    loglik: float
    information: np.ndarray


class Unbounded(ProbregError):
    """Sigma fell to zero on a fit that passes through `exact` rows."""

    def __init__(self, exact: int) -> None:
        super().__init__(
            "The Student-t likelihood has no maximum, and its posterior collapses: so many rows "
            'can be fitted exactly that sigma falls to zero. Use family="gaussian", or a larger '
            "StudentT(df=...)."
        )
        self.exact = exact

    def is_narrow(self, n: int, k: int, df: float) -> bool:
        """Whether the spike is too narrow to hold any of the posterior."""
        return self.exact - k < df * (n - self.exact)


def df_bounds(n: int, k: int, df: float | None) -> tuple[float, float]:
    # With fewer degrees of freedom, fitting k rows exactly makes the likelihood unbounded.
    return (min(max(1.0, 2 * k / (n - k)), MOST_DF / 2), MOST_DF) if df is None else (df, df)


def climb(
    Q: np.ndarray, y: np.ndarray, b: np.ndarray, df: float, bounds: tuple[float, float]
) -> Optimum:
    """Newton's method in b, log sigma and an angle whose sine sweeps log df across its bounds."""
    from scipy.optimize import minimize

    (n, k), residuals = Q.shape, y - Q @ b
    unit, log_df = lad.robust_sd(residuals, y), np.log(bounds)
    middle, half, root_n = log_df.mean(), np.ptp(log_df) / 2, n**0.5
    if not unit:
        raise Unbounded(n)
    angle = np.arcsin(np.clip((np.log(df) - middle) / half, -0.95, 0.95)) if half else 0.0

    def unpack(x: np.ndarray) -> tuple[np.ndarray, float, float]:
        sigma = float(np.exp(x[k]))
        z = (residuals / unit - Q @ x[:k] * root_n) / sigma
        if sigma < _COLLAPSED:
            raise Unbounded(int(np.sum(np.abs(z) < _COLLAPSED**-0.5)))
        return z, sigma, np.exp(middle + half * np.sin(x[-1]))

    def loss(x: np.ndarray) -> float:
        z, _, df = unpack(x)
        return x[k] - StudentTNoise(np.ones(1), df).standard_log_density(z).mean()

    latest: dict[bytes, tuple] = {}

    def derivatives(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if x.tobytes() not in latest:
            z, sigma, df = unpack(x)
            gradient, hessian = _derivatives(Q, z, df)
            chain = np.append(np.full(k, root_n / sigma), [1, df * half * np.cos(x[-1])])
            hessian *= np.outer(chain, chain)
            bend = df * half * (half * np.cos(x[-1]) ** 2 - np.sin(x[-1]))
            hessian[-1, -1] += gradient[-1] * bend if half else n
            latest[x.tobytes()] = gradient * chain / n, hessian / n
        return latest[x.tobytes()]

    x = minimize(
        loss,
        np.append(np.zeros(k + 1), angle),
        jac=lambda x: derivatives(x)[0],
        hess=lambda x: derivatives(x)[1],
        method="trust-exact",
        options={"gtol": 1e-9, "max_trust_radius": 1e6},
    ).x
    z, sigma, df = unpack(x)
    loglik = -n * (loss(x) + np.log(unit))
    information = derivatives(x)[1][: k + 1, : k + 1]
    # If the exact rows just balance the others, the climb levels off on its way to sigma = 0.
    if information[k, k] < _FLAT:
        raise Unbounded(int(np.sum(np.abs(z) < 1)))
    # Sigma is estimated too, so its share of the information is taken out.
    information = (
        information[:k, :k] - np.outer(information[k, :k], information[k, :k]) / information[k, k]
    )
    return Optimum(
        b + x[:k] * root_n * unit, sigma * unit, float(df), loglik, information / unit**2
    )


def _derivatives(Q: np.ndarray, z: np.ndarray, df: float) -> tuple[np.ndarray, np.ndarray]:
    """Of minus the log likelihood, in b / sigma, log sigma and df."""
    n, k = Q.shape
    squares, total = z * z, df + z * z
    score = (df + 1) * z / total
    curvature = (df + 1) / total * (df - squares) / total
    score_by_df, share = z / total * (squares - 1) / total, squares / total
    halves = np.array([df + 1, df]) / 2
    slope = -np.diff(special.digamma(halves))[0] / 2 - 0.5 / df
    bend = -np.diff(special.polygamma(1, halves))[0] / 4 + 0.5 / df**2
    by_b = np.array([score, score + curvature * z, score_by_df]) @ Q

    by_df = 0.5 * np.log1p(squares / df).sum() - (df + 1) / (2 * df) * share.sum() - n * slope
    hessian = np.zeros((k + 2, k + 2))
    hessian[:k, :k] = lad.weighted_gram(Q, curvature)
    hessian[k, : k + 1] = [*by_b[1], (score + curvature * z) @ z]
    hessian[-1, : k + 1] = [*-by_b[2], -score_by_df @ z]
    hessian[-1, -1] = share @ ((df + 1) * (1 + df / total) / (2 * df**2) - 1 / df) - n * bend
    return np.array([*-by_b[0], n - score @ z, by_df]), np.tril(hessian) + np.tril(hessian, -1).T
