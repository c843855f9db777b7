"""Runs batches of Gibbs chains side by side: their warm-up, and then their draws."""

import threading

import numpy as np
from tqdm import tqdm

from probreg.engines.gaussian import savings
from probreg.engines.gaussian.gibbs_kernel import Chains
from probreg.engines.gaussian.kept import Kept
from probreg.priors.mixture import Mixture
from probreg.support.parallel import thread_map

_SLOW_AUTOCORRELATION = 0.7
_MOST_WARMUP, _LEAST_TO_JUDGE = 2000, 20
_DRIFT = 4.0  # standard deviations
_SURVEY = 30  # iterations from which to plan savings


class Runner:
    """If one batch is interrupted, it stops them all."""

    def __init__(self, slopes: Mixture, batches: list[Chains], bar: tqdm) -> None:
        self._slopes, self._batches, self._bar = slopes, batches, bar
        self._savings: savings.Savings | None = None
        self._stop = threading.Event()

    def warm_up(self, asked: int | None) -> int:
        """Adapt for as long as was asked, or else until sigma settles. Returns the iterations."""
        length = (200 if self._batches[0].collapses else 50) if asked is None else asked
        total, kept = length, self.collect(length - self._survey(length), adapting=True)
        while kept.tau.shape[1] >= _LEAST_TO_JUDGE:
            if _is_slow(kept.tau) and not self._batches[0].collapses:
                self.try_harder(kept)
            if _has_settled(kept.sigma) or asked is not None or total >= _MOST_WARMUP:
                break
            total, kept = total + length, self.collect(length, adapting=True)
        self._rank_again(kept)
        return total

    def _survey(self, warmup: int) -> int:
        """Run plainly for a while, and then make what savings the posterior allows."""
        may_save = savings.may_sweep(self._slopes) or savings.may_rotate(self._slopes)
        if not may_save or self._batches[0].leap is not None or warmup < 2 * _SURVEY:
            return 0
        later = self.collect(_SURVEY, adapting=True).take(slice(_SURVEY // 2, None))
        if found := savings.plan(self._slopes, later):
            self._economise(found)
        return _SURVEY

    def _economise(self, found: savings.Savings) -> None:
        self._savings = found
        for chains in self._batches:
            chains.economise(found)

    def _rank_again(self, kept: Kept) -> None:
        if self._savings and not self._savings.rotates:
            self._economise(self._savings._replace(ranked=savings.ranking(self._slopes, kept)))

    def try_harder(self, kept: Kept) -> None:
        if self._savings:
            self._savings = self._savings._replace(period=max(self._savings.period // 2, 1))
        self._rank_again(kept)
        for chains in self._batches:
            chains.try_harder(kept.local)

    def collect(self, draws: int, thin: int = 1, adapting: bool = False) -> Kept:
        if adapting or thin > 1:  # the bar starts with the plain run's iterations alone
            self._bar.total += draws * thin * sum(len(each.tau) for each in self._batches)

        def run(chains: Chains) -> Kept:
            count, p = chains.theta.shape
            theta, (sigma, tau) = np.empty((count, draws, p)), np.empty((2, count, draws))
            local = np.empty((count, draws, p * chains.has_local))
            with np.errstate(all="ignore"):  # a proposal that overflows is simply rejected
                for draw in range(draws):
                    for _ in range(thin):
                        if self._stop.is_set():
                            return Kept(theta, sigma, tau, local)
                        chains.step(adapting * (draw + 4) ** -0.5)
                        self._bar.update(count)
                    theta[:, draw] = chains.theta
                    if chains.has_local:
                        local[:, draw] = np.sqrt(chains.v)
                    sigma[:, draw], tau[:, draw] = chains.sigma, chains.tau
            return Kept(theta, sigma, tau, local)

        return Kept.joined(thread_map(run, self._batches, self._stop), axis=0)


def _is_slow(tau: np.ndarray) -> bool:
    logs = np.log(tau[:, tau.shape[1] // 4 :])
    logs -= logs.mean()
    return bool((logs[:, 1:] * logs[:, :-1]).mean() > _SLOW_AUTOCORRELATION * logs.var())


def _has_settled(sigma: np.ndarray) -> bool:
    *_, before, last = np.array_split(np.log(sigma), 4, axis=1)
    drift = np.abs(before.mean(axis=1) - last.mean()).max()
    return bool(drift < _DRIFT * last.std(axis=1).min())
