"""The lasso on wide data: refresh in turns the local variances that the data barely affect.

Multiplying out X diag(phi) Xᵀ is most of an iteration, and only refreshed columns need it. The
saving is spent on the few columns that mix slowly.
"""

import numpy as np

from probreg.engines.gaussian.block_solver import WideInBlocks
from probreg.engines.gaussian.collapsed import CollapsedMoves, State
from probreg.priors.mixture import Mixture

LEADING = 16
_TURNS = 4
_ALWAYS_SHARE = 0.08
_OVERRELAXATION = 6  # fresh draws, among which the old value's rank is reflected
_TRIES, _WIDTH = 32, 1.5  # proposals for a leading log v, and their sd
_LEAST_SEEN = 40


class Rotation:
    def __init__(self, slopes: Mixture, ranked: np.ndarray, chains: int) -> None:
        """`ranked` lists the columns from the one that the data affect most."""
        always = max(int(_ALWAYS_SHARE * len(ranked)), 2 * LEADING)
        self._slopes, self._leading, self._always = slopes, ranked[:LEADING], ranked[:always]
        self._turns = [np.sort(ranked[always + turn :: _TURNS]) for turn in range(_TURNS)]
        blocks = [self._leading, ranked[LEADING:always], *self._turns]
        self.solver, self._turn = WideInBlocks(slopes.coded, blocks, chains), 0
        self._seen: list[np.ndarray] = []
        self._powers = np.zeros(always)

    def refresh(self, rng: np.random.Generator, b: np.ndarray, v: np.ndarray) -> None:
        """Update this turn's share of v in place, by ordered overrelaxation (Neal, 1998)."""
        self._turn = (self._turn + 1) % _TURNS
        at = np.concatenate([self._always, self._turns[self._turn]])
        old = v[:, at, None]
        given = np.broadcast_to(b[:, at, None], (*old.shape[:2], _OVERRELAXATION))
        fresh = self._slopes.update_local(rng, given, old)
        reflected = (fresh > old).sum(axis=2, keepdims=True)
        ordered = np.sort(np.concatenate([old, fresh], axis=2))
        v[:, at] = np.take_along_axis(ordered, reflected, axis=2)[..., 0]

    def adapt(self, tau: np.ndarray, v: np.ndarray) -> None:
        """Learn the power of tau that the two blocks refreshed every time tend to follow."""
        blocks = np.split(v[:, self._always], [LEADING], axis=1)
        self._seen.append(np.log([tau, *(each.mean(axis=1) for each in blocks)]))
        if len(self._seen) >= _LEAST_SEEN:
            covariance = np.cov(np.hstack(self._seen))[0]
            powers = np.nan_to_num(covariance[1:] / covariance[0]).clip(-1, 1)
            self._powers[:LEADING], self._powers[LEADING:] = powers

    def follow(
        self, phi: np.ndarray, growth: np.ndarray, tau: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Carry the variances as tau² grows, by those powers. See `CollapsedMoves.rescale`."""
        new, extra = growth * phi, growth ** (self._powers / 2)
        new[:, self._always] *= extra
        v, density = phi[:, self._always] / tau[:, None] ** 2, self._slopes.local_density
        return new, np.log(density(v * extra) / density(v)).sum(axis=1)

    def redraw_leading(
        self, rng: np.random.Generator, moves: CollapsedMoves, scales: State
    ) -> State:
        """Choose each leading variance among many, with theta integrated out.

        The products are updated one column at a time. Their rounding could add up, so the
        result is only a proposal, tested against a fresh factorisation.
        """
        factored, sigma, tau = scales
        columns, chains = self._leading, np.arange(len(tau))
        products = self.solver.first_products(factored)
        old = factored.phi[:, columns].T[..., None]
        # The old value and the tries scatter about one centre, so any might have been the old.
        scatter = rng.normal(0, _WIDTH, (*old.shape[:2], _TRIES))
        tries = old * np.exp(scatter - scatter[..., :1])
        noisy = np.log(self._slopes.local_density(tries / tau[:, None] ** 2))
        noisy += rng.gumbel(size=tries.shape)
        phi, gain, precision = factored.phi.copy(), np.zeros(len(tau)), sigma[:, None] ** -2
        for at in rng.permutation(len(columns)):
            change, row = tries[at] - old[at], products[:, at].copy()
            widening = np.maximum(1 + change * row[:, at, None], 1e-300)
            pull = change / widening
            height = 0.5 * (pull * precision * row[:, -1:] ** 2 - np.log(widening))
            chosen = chains, (height + noisy[at]).argmax(axis=1)
            products -= (pull[chosen][:, None] * row)[..., None] * row[:, None]
            phi[:, columns[at]] = tries[at][chosen]
            gain += height[chosen]
        return moves.decide(scales, moves.changed(scales, phi), -gain)[0]
