"""Independence Metropolis, for posteriors that many rows have made nearly normal.

Proposals don't depend on the chain, so the density is evaluated in batches. The normal
proposal is fitted to its gradients, which also works where the density has corners.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp

from probreg.engines.metropolis import MOST_WEIGHT, thinned_walk
from probreg.engines.run import Request, Run, Unsuited
from probreg.support.parallel import one_blas_thread

LEAST_ACCEPTANCE = 0.4

_WARMUP = 25
_WIDE_SHARE, _WIDE_DF, _WIDE_SCALE = 0.06, 4.0, 1.2
_TRIAL = 256


#: The program's sites at the points in these positions.
Sites = Callable[[np.ndarray, np.random.Generator], dict[str, np.ndarray]]
Evaluated = tuple[np.ndarray, Sites]


class Energy(NamedTuple):
    """Minus a log posterior, over unconstrained vectors, with a guess at its centre and widths.

    The functions take a row for each point. `thin` proposals are made for each draw.
    """

    centre: np.ndarray
    widths: np.ndarray
    evaluate: Callable[[np.ndarray], Evaluated]
    gradients: Callable[[np.ndarray], np.ndarray]
    thin: int = 1


def sample(energy: Energy, request: Request) -> Run:
    rng, thin = np.random.default_rng(request.seed), energy.thin
    warmup = _WARMUP if request.warmup is None else request.warmup
    with one_blas_thread():
        mean, root = _fit_proposal(energy.gradients, energy.centre, np.diag(energy.widths), rng)

        def weigh(count: int) -> Evaluated:
            z, log_proposal = _propose(rng, count, len(mean))
            values, sites_at = energy.evaluate(mean + z @ root.T)
            log_weight = np.nan_to_num(-values - log_proposal, nan=-np.inf, neginf=-np.inf)
            _require_even(log_weight, thin)
            return log_weight, sites_at

        weigh(_TRIAL)
        log_weight, sites_at = weigh(request.chains * (warmup + request.draws) * thin)
        states, rate = thinned_walk(log_weight, request.chains, warmup, thin, rng)
        sites = sites_at(states.ravel(), rng)
    draws = {name: each.reshape(*states.shape, *each.shape[1:]) for name, each in sites.items()}
    return Run("independence", draws, {"acceptance_rate": rate}, warmup, thin)


def _fit_proposal(
    gradients: Callable, mean: np.ndarray, root: np.ndarray, rng: np.random.Generator
) -> tuple:
    """Regress the gradients on draws from the proposal: the slope is the precision. Repeat."""
    size = len(mean)
    for _ in range(12):
        half = np.linalg.qr(rng.standard_normal((max(4 * size // 3, 32), size))).Q
        z = np.vstack([half, -half]) * len(half) ** 0.5
        found = gradients(mean + z @ root.T) @ root
        if not np.isfinite(found).all():
            break
        precision = z.T @ found / len(z)
        values, vectors = np.linalg.eigh((precision + precision.T) / 2)
        widen = vectors / np.sqrt(values.clip(0.02))
        step = -found.mean(axis=0) @ widen
        length = np.linalg.norm(step)
        root = root @ widen
        mean = mean + root @ step * min(1, 30 / (length + 1e-300))
        if length < 1 and np.abs(np.log(values.clip(0.02))).max() < 0.5:
            return mean, root
    raise Unsuited("no normal distribution fits it")


def _propose(rng: np.random.Generator, count: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Standard normal draws mixed with wide Student-t ones, and their log density."""
    stretch = _WIDE_SCALE * np.sqrt(_WIDE_DF / rng.chisquare(_WIDE_DF, count))
    z = (
        rng.standard_normal((count, size))
        * np.where(rng.random(count) < _WIDE_SHARE, stretch, 1)[:, None]
    )
    squares, spread = (z * z).sum(axis=1), _WIDE_DF * _WIDE_SCALE**2
    normal = -0.5 * (squares + size * np.log(2 * np.pi))
    wide = (
        gammaln((_WIDE_DF + size) / 2) - gammaln(_WIDE_DF / 2) - size / 2 * np.log(np.pi * spread)
    )
    wide = wide - (_WIDE_DF + size) / 2 * np.log1p(squares / spread)
    return z, np.logaddexp(normal + np.log1p(-_WIDE_SHARE), wide + np.log(_WIDE_SHARE))


def _require_even(log_weight: np.ndarray, thin: int) -> None:
    weights = np.sort(np.exp(log_weight - logsumexp(log_weight))) * len(log_weight)
    # The mean, over all pairs, of the smaller weight is the expected acceptance rate.
    acceptance = 2 * weights @ (np.arange(len(weights))[::-1] + 0.5) / len(weights) ** 2
    if not acceptance >= LEAST_ACCEPTANCE:
        raise Unsuited(f"only {acceptance:.0%} of its proposals would be accepted")
    if weights[-1] > MOST_WEIGHT * thin:
        raise Unsuited("its tails are heavier than the proposal's")
