"""A mixture of Student-t distributions, adapted to a posterior by importance sampling."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, softmax

from probreg.engines.mixed.newton import Minimum

_DF, _WIDE_DF, _WIDE_SCALE, _WIDE_SHARE = 12.0, 3.0, 1.8, 0.06
_TRIAL, _ROUNDS, _MOST_COMPONENTS, _EM_STEPS = 256, 6, 6, 6
_GOOD_ENOUGH = 1.8  # proposals for each effective draw


class Mixture(NamedTuple):
    shares: np.ndarray
    means: np.ndarray
    roots: np.ndarray
    df: np.ndarray

    @classmethod
    def guarded(cls, shares: np.ndarray, means: np.ndarray, roots: np.ndarray) -> "Mixture":
        """With one more component, wide and heavy-tailed, over all the others."""
        mean = shares @ means
        spread = np.concatenate([roots, (means - mean)[..., None]], axis=2)
        wide = _WIDE_SCALE * np.linalg.cholesky(np.einsum("c,cij,ckj->ik", shares, spread, spread))
        return cls(
            np.append((1 - _WIDE_SHARE) * shares, _WIDE_SHARE),
            np.vstack([means, mean]),
            np.concatenate([roots, wide[None]]),
            np.append(np.full(len(shares), _DF), _WIDE_DF),
        )

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        which = rng.choice(len(self.shares), count, p=self.shares / self.shares.sum())
        z = rng.standard_normal((count, self.means.shape[1]))
        df: np.ndarray = self.df[which]
        stretch: np.ndarray = df / rng.chisquare(df)
        z *= np.sqrt(stretch)[:, None]
        return self.means[which] + np.einsum("sij,sj->si", self.roots[which], z)

    def log_parts(self, x: np.ndarray) -> np.ndarray:
        """(components, points)."""
        d, df = x.shape[1], self.df
        z: np.ndarray = np.linalg.inv(self.roots) @ (x.T - self.means[..., None])
        constant: np.ndarray = np.log(self.shares) - np.linalg.slogdet(self.roots)[1]
        constant += gammaln((df + d) / 2) - gammaln(df / 2) - d / 2 * np.log(df)
        far: np.ndarray = np.log1p((z * z).sum(axis=1) / df[:, None])
        return constant[:, None] - (df[:, None] + d) / 2 * far

    def log_density(self, x: np.ndarray) -> np.ndarray:
        parts = self.log_parts(x)
        top = parts.max(axis=0)
        return top + np.log(np.exp(parts - top).sum(axis=0))


def slowness(log_weights: np.ndarray) -> float:
    """The autocorrelation time of independence Metropolis, from how long it holds each state."""
    w = np.sort(softmax(log_weights))
    w, count = w[w > 0], len(w)
    leaving = (np.cumsum(w) / w + np.arange(len(w))[::-1]) / count
    return float(w @ (2 / leaving - 1))


def adapt(
    log_density: Callable[[np.ndarray], np.ndarray],
    modes: Sequence[Minimum],
    rng: np.random.Generator,
    count: int,
) -> tuple[Mixture, float]:
    """A proposal and its `slowness`. Each round, if any is needed, evaluates `count` points."""
    masses = softmax([np.linalg.slogdet(each.root)[1] - each.value for each in modes]) + 0.05
    # On a plateau the curvature overstates the width.
    roots = [U * d.clip(max=2) for U, d, _ in (np.linalg.svd(each.root) for each in modes)]
    proposal = Mixture.guarded(
        masses / masses.sum(), np.array([each.x for each in modes]), np.array(roots)
    )
    points, weights, best = [], [], (proposal, np.inf)
    for number in range(_ROUNDS + 1):
        x = proposal.draw(rng, count if number else max(_TRIAL, count // 2))
        log_weights = log_density(x) - proposal.log_density(x)
        slow = slowness(log_weights)
        if slow < 1.5 * best[1]:  # a later proposal has seen more, so it wins a near tie
            settled, best = 0.85 * best[1] < slow < 4, (proposal, slow)
            if slow < _GOOD_ENOUGH or settled:
                break
        # Capped, so that one point can't take over; rounds count by their effective sizes.
        w = softmax(log_weights).clip(max=len(x) ** -0.5)
        points.append(x)
        weights.append(w * w.sum() / (w @ w))
        proposal = _fitted(np.vstack(points), np.concatenate(weights), proposal, rng)
    return best


def _fitted(x: np.ndarray, w: np.ndarray, last: Mixture, rng: np.random.Generator) -> Mixture:
    """By weighted EM. The weights sum to an effective number of points."""
    x, w = x[w > 1e-3 * w.mean()], w[w > 1e-3 * w.mean()]
    d, total = x.shape[1], w.sum()
    gaps, before = x - w @ x / total, last.roots[-1] / _WIDE_SCALE
    overall = (gaps.T * w @ gaps + d * before @ before.T) / (total + d)
    count = int(np.clip(total / (8 * d + d * d), 1, _MOST_COMPONENTS))
    means = x[rng.choice(len(x), count, p=w / total)]
    found = Mixture(
        np.ones(count),
        means,
        np.repeat(np.linalg.cholesky(overall)[None], count, 0),
        np.full(count, _DF),
    )
    for _ in range(_EM_STEPS):
        own = softmax(found.log_parts(x), axis=0) * w + 1e-12
        sizes = own.sum(axis=1)
        means = own @ x / sizes[:, None]
        gaps = x - means[:, None]
        squares = (gaps * own[..., None]).transpose(0, 2, 1) @ gaps + (d + 2) * overall
        found = Mixture(
            sizes / sizes.sum(),
            means,
            np.linalg.cholesky(squares / (sizes + d + 2)[:, None, None]),
            found.df,
        )
    return Mixture.guarded(*found[:3])
