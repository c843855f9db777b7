"""One iteration for theta_j ~ Normal(0, sigma² tau² v_j), on a batch of chains."""

import numpy as np

from probreg.design.reduction import Reduction
from probreg.engines.jumps import Jumps
from probreg.engines.mixture_solver import Factored, solver_for
from probreg.priors.base import JointPrior
from probreg.priors.mixture import Mixture
from probreg.priors.sigma import Given, Power

_VARIANCE_RANGE = 1e-250, 1e250
_TARGET_ACCEPTANCE = 0.44
SWEEPS = 1


class Chains:
    """The state of some chains, with a leading axis for the chain."""

    def __init__(self, data: Reduction, prior: JointPrior, count: int, rng: np.random.Generator):
        assert isinstance(prior.slopes, Mixture)
        self._data, self._prior, self._slopes, self._rng = data, prior, prior.slopes, rng
        self._solver, self._squares = solver_for(data), data.length[:-1] ** 2
        self._jumps = Jumps(data, self._slopes) if self._slopes.heavy_tailed else None
        self._lam, self._step_size = self._slopes.lam, np.full(count, 0.5)
        self._power = prior.sigma.k if isinstance(prior.sigma, Power) else 0.0
        #: Whether to move the scales with theta integrated out, at the cost of a factorisation.
        self.collapses = self._slopes.heavy_tailed or 2 * data.p > data.df

        self.sigma = np.clip(data.rough_sigma * rng.lognormal(0, 0.3, count), *prior.sigma.interior)
        self.tau = self._slopes.tau_scale * rng.lognormal(0, 1, count)
        if self._lam is not None:
            self.tau = self._slopes.tau_given(self.sigma)
        self.v = self._slopes.draw_local(rng, (count, data.p))
        self.theta = np.zeros_like(self.v)

    def step(self, adaptation: float = 0.0) -> None:
        factored = self._solver.factor((self.tau[:, None] ** 2 * self.v).clip(*_VARIANCE_RANGE))
        if self.collapses:
            factored = self._move_global_scale(factored, adaptation)
        if self._lam is None:
            self._update_sigma(self._data.df, factored.sse)
        self.theta = self._solver.draw(factored, self.sigma, self._rng)
        if self._jumps is None:
            self._update_laplace_scale()
        sigma, tau = self.sigma[:, None], self.tau[:, None]
        self.v = self._slopes.update_local(self._rng, self.theta / (sigma * tau), self.v)
        if self._jumps is not None:
            for _ in range(SWEEPS):
                self._jumps.sweep(self._rng, self.theta, self.v, sigma, tau)

    def _accepts(self, log_ratio: np.ndarray) -> np.ndarray:
        return self._rng.standard_exponential(len(log_ratio)) > -log_ratio

    def _update_sigma(self, count: float, sse: np.ndarray) -> None:
        """For the likelihood sigma^-count exp(-sse / 2 sigma²), which is also the proposal."""
        log_prior, rng = self._prior.log_sigma_density, self._rng
        both = np.array([self.sigma, np.sqrt(sse / rng.chisquare(count - self._power, len(sse)))])
        weight = log_prior(both) - self._power * np.log(both)
        self.sigma = np.where(self._accepts(weight[1] - weight[0]), both[1], both[0])
        if isinstance(self._prior.sigma, Given):
            # It may be too tight, or too far off, for that proposal: walk at several step sizes.
            for size in (0.5, 0.05, 0.005):
                both = np.array([self.sigma, self.sigma * rng.lognormal(0, size, len(sse))])
                density = log_prior(both) - count * np.log(both) - 0.5 * sse / both**2
                self.sigma = np.where(self._accepts(density[1] - density[0]), both[1], both[0])

    def _update_laplace_scale(self) -> None:
        """The global scale given theta, with the local variances integrated out."""
        data, size = self._data, np.abs(self.theta).sum(axis=1)
        if self._lam is not None:
            sse = ((data.y - self.theta @ data.X.T) ** 2).sum(axis=1) + data.rounding[-1] ** 2
            self._update_sigma(data.df + 2 * data.p, sse + self._lam * size)
            self.tau = self._slopes.tau_given(self.sigma)
            return
        both = np.array([self.tau, size / self.sigma / self._rng.standard_gamma(data.p, len(size))])
        weight = self._slopes.log_tau_density(both)
        self.tau = np.where(self._accepts(weight[1] - weight[0]), both[1], both[0])

    def _move_global_scale(self, current: Factored, adaptation: float) -> Factored:
        """A random walk in log tau with theta integrated out, carrying sigma along."""
        # Steps of nearly fixed length, in either direction, explore faster than normal ones.
        step = self._rng.uniform(0.6, 1.4, len(self.tau)) * self._rng.choice([-1, 1], len(self.tau))
        step *= self._step_size
        tau = self.tau * np.exp(step)
        phi, log_ratio = current.phi * np.exp(2 * step)[:, None], 0.0
        if self._slopes.heavy_tailed:
            phi, log_ratio = self._rescale_small(current.phi, step)
        proposed = self._solver.factor(phi.clip(*_VARIANCE_RANGE))
        carried = np.sqrt(proposed.sse / current.sse) if self._lam is None else np.exp(step)
        sigma = self.sigma * carried
        log_ratio += self._log_density(proposed, sigma, tau)
        accepted = self._accepts(log_ratio - self._log_density(current, self.sigma, self.tau))
        self.sigma, self.tau = np.where(accepted, [sigma, tau], [self.sigma, self.tau])
        self._step_size *= np.exp(adaptation * (accepted - _TARGET_ACCEPTANCE))
        current = current.where(accepted, proposed)
        self.v = current.phi / self.tau[:, None] ** 2
        return current

    def _rescale_small(self, phi: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scale the variances that the data can't see with tau, and hold the others nearly still.

        The map shifts log(expm1(phi · squares)), so the opposite step undoes it. The second result
        is the change in the local variances' log density, Jacobian included.
        """
        squares = self._squares.max() * PIN or 1.0
        old, growth = phi * squares, np.exp(2 * step)[:, None]
        new = old + np.log1p((1 - growth) * np.expm1(-old))
        unit = squares * self.tau[:, None] ** 2
        density = self._slopes.local_density
        ratio = density(new / (unit * growth)) / density(old / unit)
        jacobian = (np.expm1(-new) / new) / (np.expm1(-old) / old)
        return new / squares, np.log(ratio * jacobian).sum(axis=1)

    def _log_density(self, factored: Factored, sigma: np.ndarray, tau: np.ndarray) -> np.ndarray:
        density = self._prior.log_sigma_density(sigma) - self._data.df * np.log(sigma)
        density -= 0.5 * (factored.sse / sigma**2 + factored.log_determinant)
        return density + self._slopes.log_tau_density(tau) if self._lam is None else density


PIN = 0.3
