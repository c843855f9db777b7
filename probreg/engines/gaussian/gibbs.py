"""Gibbs sampling for Gaussian noise under any Gaussian scale mixture prior.

An iteration costs nothing per row. Chains that haven't converged run twice as long, keeping every
second draw, until they have or the bound on work is reached.
"""

import threading
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from probreg.engines import convergence
from probreg.engines.gaussian.gibbs_kernel import Chains
from probreg.engines.gaussian.hidden_effects import global_modes, hidden_effects
from probreg.engines.gaussian.leaps import GlobalLeap
from probreg.engines.run import Request, Run
from probreg.priors.base import JointPrior
from probreg.priors.mixture import Mixture
from probreg.support.parallel import one_blas_thread, thread_map
from probreg.support.progress import progress_bar

MOST_THINNING = 64
MOST_WORK = 8e12  # floating-point operations, roughly
_WORK_PER_SLOPE = 20_000  # the equivalent of all that isn't a factorisation
_THREADED_WORK = 2e7  # per iteration, past which two threads beat one batch
_SLOW_AUTOCORRELATION = 0.7
_MOST_WARMUP = 2000
_DRIFT = 4.0  # standard deviations
_PILOTS, _PILOT_WARMUP, _PILOT_DRAWS = 4, 50, 150


def sample(prior: JointPrior, names: list[str], request: Request) -> Run:
    slopes = prior.slopes
    assert isinstance(slopes, Mixture)
    data = slopes.coded
    work = min(len(data.R), data.p) ** 2 * data.p
    rng = np.random.default_rng(request.seed)
    with one_blas_thread():
        groups = _start(prior, request.chains, 1 + (work > _THREADED_WORK), rng)
    warmup = request.warmup
    if warmup is None:
        warmup = 200 if groups[0].collapses else 50

    with one_blas_thread(), progress_bar("Gibbs", (warmup + request.draws) * request.chains) as bar:
        runner = _Runner(groups, bar)
        length = warmup
        while not runner.warm_up(length) and request.warmup is None and warmup < _MOST_WARMUP:
            warmup += length
            bar.total += length * request.chains
        kept, thin = runner.collect(request.draws, 1), 1
        while True:
            theta, sigma, tau, local = kept
            sites = prior.sites(theta, sigma, rng)
            sites |= {"tau": tau, **slopes.implied(sigma, tau)} if slopes.lam is None else {}
            run = Run("gibbs", sites | ({"_local": local} if local.size else {}), {}, warmup, thin)
            if not request.until_converged:
                return run
            labels, values = convergence.by_parameter(run.draws, names)
            worst = convergence.worst(values)
            enough = worst.r_hat <= convergence.MOST_R_HAT and worst.ess >= sigma.size / 10
            spent = (work + _WORK_PER_SLOPE * data.p) * thin * sigma.size
            if enough or np.isnan(worst.ess) or thin == MOST_THINNING or 2 * spent > MOST_WORK:
                break
            del sites, run, values
            runner.try_harder()
            bar.total += thin * sigma.size
            thin *= 2
            older = [each[:, request.draws % 2 + 1 :: 2] for each in kept]
            newer = runner.collect(request.draws - older[0].shape[1], thin)
            kept = [np.concatenate(pair, axis=1) for pair in zip(older, newer, strict=True)]
    advice = "Ask for more `draws`, or remove nearly duplicate predictors."
    return replace(run, troubles=worst.troubles(labels, advice))


def _start(prior: JointPrior, chains: int, batches: int, rng: np.random.Generator) -> list[Chains]:
    """Batches of chains, ready to leap between whatever modes the scales may have."""
    slopes = prior.slopes
    assert isinstance(slopes, Mixture)
    data = slopes.coded
    hidden = hidden_effects(data) if slopes.heavy_tailed else []
    modes = global_modes(slopes) if slopes.lam is None else np.empty(0)
    signal = max(data.noise_scale / data.rough_sigma, 1)
    tau = np.clip(signal * slopes.tau_scale * rng.lognormal(0, 1, chains), *slopes.tau.interior)
    leap = None
    if len(modes) > 1:
        leap, tau = _explore(prior, modes, chains, rng)
    batched = [each for each in np.array_split(tau, batches) if len(each)]
    return [Chains(prior, each, rng.spawn(1)[0], hidden, leap) for each in batched]


def _explore(
    prior: JointPrior, modes: np.ndarray, chains: int, rng: np.random.Generator
) -> tuple[GlobalLeap | None, np.ndarray]:
    """Run pilot chains from each mode of tau, for a leap between them and for places to start."""
    pilot = Chains(prior, np.repeat(modes, _PILOTS), rng)
    pilot.collapses, states = True, []
    with np.errstate(all="ignore"):
        for at in range(_PILOT_WARMUP + _PILOT_DRAWS):
            pilot.step((at + 4) ** -0.5)
            states.append(np.log(np.column_stack([pilot.tau, pilot.v])))
    starts = np.quantile(pilot.tau, np.linspace(1, 0, chains), method="nearest")
    return GlobalLeap.between(modes, np.vstack(states[_PILOT_WARMUP:])), starts


class _Runner:
    """Runs groups of chains side by side, and stops them all if one is interrupted."""

    def __init__(self, groups: list[Chains], bar: tqdm) -> None:
        self._groups, self._bar, self._stop = groups, bar, threading.Event()

    def try_harder(self) -> None:
        for chains in self._groups:
            chains.try_harder()

    def warm_up(self, iterations: int) -> bool:
        """Run and adapt. The result says whether sigma has stopped drifting."""
        _, sigma, tau, _ = self.collect(iterations, 1, adapting=True)
        if iterations < 20:
            return True
        log_tau = np.log(tau[:, iterations // 4 :])
        log_tau -= log_tau.mean()
        slow = (log_tau[:, 1:] * log_tau[:, :-1]).mean() > _SLOW_AUTOCORRELATION * log_tau.var()
        if slow and not self._groups[0].collapses:
            self.try_harder()
        *_, before, last = np.array_split(np.log(sigma), 4, axis=1)
        return bool(
            np.abs(before.mean(axis=1) - last.mean()).max() < _DRIFT * last.std(axis=1).min()
        )

    def collect(self, draws: int, thin: int, adapting: bool = False) -> list[np.ndarray]:
        """theta, sigma, tau and any local scales of the program, each (chains, draws, ...)."""

        def run(chains: Chains) -> list[np.ndarray]:
            count, p = chains.theta.shape
            theta, local = (
                np.empty((count, draws, p)),
                np.empty((count, draws, p * chains.has_local)),
            )
            sigma, tau = np.empty((2, count, draws))
            # A proposal that overflows is simply rejected.
            with np.errstate(all="ignore"):
                for draw in range(draws):
                    for _ in range(thin):
                        if self._stop.is_set():
                            return []
                        chains.step(adapting * (draw + 4) ** -0.5)
                    theta[:, draw] = chains.theta
                    if chains.has_local:
                        local[:, draw] = np.sqrt(chains.v)
                    sigma[:, draw], tau[:, draw] = chains.sigma, chains.tau
                    self._bar.update(count * thin)
            return [theta, sigma, tau, local]

        pieces = list(thread_map(run, self._groups, self._stop))
        return [np.concatenate(each) for each in zip(*pieces, strict=True)]
