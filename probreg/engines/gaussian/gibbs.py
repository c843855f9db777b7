"""Gibbs sampling for Gaussian noise under any Gaussian scale mixture prior.

An iteration costs nothing per row. Chains that haven't converged run twice as long, keeping every
second draw, until they have or the bound on work is reached.
"""

import threading
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from probreg.engines import convergence
from probreg.engines.gaussian import savings
from probreg.engines.gaussian.gibbs_kernel import Chains
from probreg.engines.gaussian.gibbs_start import start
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
_SURVEY = 40  # iterations from which to plan savings


def sample(prior: JointPrior, names: list[str], request: Request) -> Run:
    slopes = prior.slopes
    assert isinstance(slopes, Mixture)
    data, work = slopes.coded, savings.factoring_work(slopes)
    batches = 2 if work > _THREADED_WORK or savings.may_sweep(slopes) else 1
    rng = np.random.default_rng(request.seed)
    with one_blas_thread(), progress_bar("Gibbs", request.draws * request.chains) as bar:
        runner = _Runner(start(prior, request.chains, batches, rng, bar), bar)
        warmup = runner.warm_up(slopes, request.warmup)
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
            runner.try_harder(local)
            thin *= 2
            older = [each[:, request.draws % 2 + 1 :: 2] for each in kept]
            newer = runner.collect(request.draws - older[0].shape[1], thin)
            kept = [np.concatenate(pair, axis=1) for pair in zip(older, newer, strict=True)]
    advice = "Ask for more `draws`, or remove nearly duplicate predictors."
    return replace(run, troubles=worst.troubles(labels, advice))


class _Runner:
    """Runs groups of chains side by side, and stops them all if one is interrupted."""

    def __init__(self, groups: list[Chains], bar: tqdm) -> None:
        self._groups, self._bar, self._stop = groups, bar, threading.Event()

    def try_harder(self, local: np.ndarray) -> None:
        for chains in self._groups:
            chains.try_harder(local)

    def warm_up(self, slopes: Mixture, asked: int | None) -> int:
        """Adapt for as long as was asked, or else until sigma settles. Returns the iterations."""
        first = self._groups[0]
        length = (200 if first.collapses else 50) if asked is None else asked
        survey = min(length // 4, _SURVEY) if length >= _SURVEY else 0
        if (
            survey
            and first.leap is None
            and (savings.may_sweep(slopes) or savings.may_rotate(slopes))
        ):
            theta, _, tau, local = (
                each[:, survey // 2 :] for each in self.collect(survey, 1, True)
            )
            if found := savings.plan(slopes, theta, tau, local):
                for chains in self._groups:
                    chains.economise(found)
        else:
            survey = 0
        total, settled = length, self._adapt(length - survey)
        while not settled and asked is None and total < _MOST_WARMUP:
            total, settled = total + length, self._adapt(length)
        return total

    def _adapt(self, iterations: int) -> bool:
        """The result says whether sigma has stopped drifting."""
        _, sigma, tau, local = self.collect(iterations, 1, adapting=True)
        if iterations < 20:
            return True
        log_tau = np.log(tau[:, iterations // 4 :])
        log_tau -= log_tau.mean()
        slow = (log_tau[:, 1:] * log_tau[:, :-1]).mean() > _SLOW_AUTOCORRELATION * log_tau.var()
        if slow and not self._groups[0].collapses:
            self.try_harder(local)
        *_, before, last = np.array_split(np.log(sigma), 4, axis=1)
        drift = np.abs(before.mean(axis=1) - last.mean()).max()
        return bool(drift < _DRIFT * last.std(axis=1).min())

    def collect(self, draws: int, thin: int, adapting: bool = False) -> list[np.ndarray]:
        """theta, sigma, tau and any local scales of the program, each (chains, draws, ...)."""
        if adapting or thin > 1:  # the bar starts with the plain run's iterations alone
            self._bar.total += draws * thin * sum(len(each.tau) for each in self._groups)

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
