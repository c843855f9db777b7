"""One iteration for theta_j ~ Normal(0, sigma² tau² v_j), on a batch of chains."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from probreg.engines.gaussian import rotation
from probreg.engines.gaussian.collapsed import CollapsedMoves, State, accepts, factor_scales
from probreg.engines.gaussian.exchanges import Revisits, Swaps
from probreg.engines.gaussian.hidden_effects import HiddenEffect
from probreg.engines.gaussian.leaps import GlobalLeap, local_leap
from probreg.engines.gaussian.mixture_solver import solver_for
from probreg.engines.gaussian.savings import Savings
from probreg.engines.gaussian.slope_jumps import Jumps
from probreg.priors.base import JointPrior
from probreg.priors.mixture import Mixture
from probreg.priors.penalties import LassoSlopes
from probreg.priors.scalar import Given, Power

if TYPE_CHECKING:
    from probreg.engines.gaussian.working_set import WorkingSet


_SWAPS, _REVISITS = 2, 3  # in each iteration, once the chains have proved slow


class Chains:
    """The state of some chains, with a leading axis for the chain."""

    def __init__(
        self,
        prior: JointPrior,
        tau: np.ndarray,
        rng: np.random.Generator,
        hidden: Sequence[HiddenEffect] = (),
        leap: GlobalLeap | None = None,
    ) -> None:
        """Start a chain at each `tau`."""
        assert isinstance(prior.slopes, Mixture)
        data, count = prior.slopes.coded, len(tau)
        self._data, self._hidden, self.leap = data, hidden, leap
        self._prior, self._slopes, self._lam = prior, prior.slopes, prior.slopes.lam
        self._rng = rng
        self._collapsed = CollapsedMoves(data, prior, solver_for(data), count, rng)
        self._jumps = Jumps(data, self._slopes) if self._slopes.heavy_tailed else None
        self._exchanges: list[Swaps | Revisits] = []
        self._rotation: rotation.Rotation | None = None
        self._working_set: WorkingSet | None = None
        self._period, self._steps = 1, 0  # theta is drawn whole once in each period
        #: Whether the program has the local scales. The lasso's has them integrated out.
        self.has_local = not isinstance(self._slopes, LassoSlopes)
        #: Whether to pay for moves with theta integrated out. The lasso on tall data seldom must.
        self.collapses = self.has_local or leap is not None
        if 2 * data.p > data.total_df or isinstance(self._slopes.tau, Given):
            self.collapses, self._exchanges = True, [*self._swaps()]

        self.sigma = np.clip(data.rough_sigma * rng.lognormal(0, 0.3, count), *prior.sigma.interior)
        self.tau = tau if self._lam is None else self._slopes.tau_given(self.sigma)
        self.v = self._slopes.draw_local(rng, (count, data.p))
        self.theta = np.zeros_like(self.v)

    def _swaps(self) -> list[Swaps]:
        return [Swaps(self._data)] if self._slopes.heavy_tailed and self._data.p > 1 else []

    def economise(self, savings: Savings) -> None:
        if savings.rotates:
            self._rotation = rotation.Rotation(self._slopes, savings.ranked, len(self.tau))
            self._collapsed.solver = self._rotation.solver
            self._collapsed.carries = [self._rotation.follow for _ in self._collapsed.carries]
        else:
            from probreg.engines.gaussian.working_set import WorkingSet  # which imports JAX

            self._working_set = WorkingSet(self._prior, savings.candidates, savings.size)
            self._period = savings.period

    def try_harder(self, local: np.ndarray) -> None:
        """Add the moves that only a difficult posterior repays, given the local scales so far."""
        self.collapses = True
        if swaps := self._swaps():
            revisits = Revisits(local.reshape(-1, self._data.p))
            count = _REVISITS * swaps[0].has_near_copies(revisits.favourites)
            self._exchanges = [*swaps * _SWAPS, *[revisits] * count]

    def step(self, adaptation: float = 0.0) -> None:
        self._steps += 1
        if is_whole := self._steps % self._period == 0:
            self._draw_theta(adaptation)
        if self._rotation is not None:
            b = self.theta / (self.sigma * self.tau)[:, None]
            self._rotation.refresh(self._rng, b, self.v)
            if adaptation:
                self._rotation.adapt(self.tau, self.v)
            return
        if not self.has_local:
            self._update_laplace_scale()
        sigma, tau = self.sigma[:, None], self.tau[:, None]
        self.v = self._slopes.update_local(self._rng, self.theta / (sigma * tau), self.v)
        if self._jumps is not None and is_whole:
            self._jumps.sweep(self._rng, self.theta, self.v, sigma, tau)
        if self._working_set is not None:
            for chain, each in enumerate(
                zip(self.theta, self.v, self.sigma, self.tau, strict=True)
            ):
                self.sigma[chain], self.tau[chain] = self._working_set.update(self._rng, *each)

    def _draw_theta(self, adaptation: float) -> None:
        """First move the scales with theta integrated out."""
        moves, rng = self._collapsed, self._rng
        scales = State(factor_scales(moves.solver, self.tau, self.v), self.sigma, self.tau)
        if self.collapses:
            if self._rotation is not None:
                scales = self._rotation.redraw_leading(rng, moves, scales)
            scales = moves.rescale(scales, adaptation)
            for exchange in self._exchanges:
                scales = exchange.move(rng, moves, scales)
            if self._hidden:
                effect = self._hidden[int(rng.integers(len(self._hidden)))]
                scales = local_leap(rng, moves, self._slopes, effect, scales)
            if self.leap is not None:
                scales = self.leap.move(rng, moves, self._slopes, scales)
            self.sigma, self.tau = scales.sigma, scales.tau
            self.v = scales.factored.phi / self.tau[:, None] ** 2
        if self._lam is None:
            self._update_sigma(self._data.total_df, scales.factored.sse)
        self.theta = moves.solver.draw(scales.factored, self.sigma, rng)

    def _update_sigma(self, count: float, sse: np.ndarray) -> None:
        """For the likelihood sigma^-count exp(-sse / 2 sigma²), which is also the proposal."""
        log_prior, rng = self._prior.log_sigma_density, self._rng
        conjugate = self._prior.sigma if isinstance(self._prior.sigma, Power) else Power()
        variance = (sse + conjugate.sse) / rng.chisquare(count - conjugate.k, len(sse))
        both = np.array([self.sigma, np.sqrt(variance)])
        weight = log_prior(both) - conjugate.log_density(both) - np.log(both)
        self.sigma = np.where(accepts(self._rng, weight[1] - weight[0]), both[1], both[0])
        if isinstance(self._prior.sigma, Given):
            # It may be too tight, or too far off, for that proposal: walk at several step sizes.
            for size in (0.5, 0.05, 0.005):
                both = np.array([self.sigma, self.sigma * rng.lognormal(0, size, len(sse))])
                density = log_prior(both) - count * np.log(both) - 0.5 * sse / both**2
                self.sigma = np.where(accepts(self._rng, density[1] - density[0]), both[1], both[0])

    def _update_laplace_scale(self) -> None:
        """The global scale given theta, with the local variances integrated out."""
        data, size = self._data, np.abs(self.theta).sum(axis=1)
        if self._lam is not None:
            sse = ((data.y - self.theta @ data.X.T) ** 2).sum(axis=1) + data.rounding[-1] ** 2
            self._update_sigma(data.total_df + 2 * data.p, sse + self._lam * size)
            self.tau = self._slopes.tau_given(self.sigma)
            return
        both = np.array([self.tau, size / self.sigma / self._rng.standard_gamma(data.p, len(size))])
        weight = self._slopes.log_tau_density(both)
        self.tau = np.where(accepts(self._rng, weight[1] - weight[0]), both[1], both[0])
