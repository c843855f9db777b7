"""Where Gibbs chains start, and which modes they must be able to leap between."""

import numpy as np
from tqdm import tqdm

from probreg.engines.gaussian.gibbs_kernel import Chains
from probreg.engines.gaussian.hidden_effects import RidgeProfile, hidden_effects
from probreg.engines.gaussian.leaps import GlobalLeap, nearest_mode
from probreg.priors.base import JointPrior
from probreg.priors.mixture import Mixture

_PILOTS, _PILOT_WARMUP, _PILOT_DRAWS = 4, 50, 150
_AGREEING = 5  # iterations in a row


def start(
    prior: JointPrior, chains: int, batches: int, rng: np.random.Generator, bar: tqdm
) -> list[Chains]:
    """Batches of chains, ready to leap between whatever modes the scales may have."""
    slopes = prior.slopes
    assert isinstance(slopes, Mixture)
    data = slopes.coded
    hidden = hidden_effects(data, lambda: bar.update(0)) if slopes.heavy_tailed else []
    modes = RidgeProfile.of(slopes).modes if slopes.lam is None else np.empty(0)
    signal = max(data.noise_scale / data.rough_sigma, 1)
    tau = np.clip(signal * slopes.tau_scale * rng.lognormal(0, 1, chains), *slopes.tau.interior)
    leap = None
    if len(modes) > 1:
        leap, tau = _explore(prior, modes, chains, rng, bar)
    batched = [each for each in np.array_split(tau, batches) if len(each)]
    return [Chains(prior, each, rng.spawn(1)[0], hidden, leap) for each in batched]


def _explore(
    prior: JointPrior, modes: np.ndarray, chains: int, rng: np.random.Generator, bar: tqdm
) -> tuple[GlobalLeap | None, np.ndarray]:
    """Run pilot chains from each mode of tau, for a leap between them and for places to start."""
    pilot = Chains(prior, np.repeat(modes, _PILOTS), rng)
    pilot.collapses, states, agreeing = True, [], 0
    with np.errstate(all="ignore"):
        for at in range(_PILOT_WARMUP + _PILOT_DRAWS):
            pilot.step((at + 4) ** -0.5)
            bar.update(0)
            states.append(np.log(np.column_stack([pilot.tau, pilot.v])))
            agreeing = agreeing + 1 if np.ptp(nearest_mode(modes, states[-1])) == 0 else 0
            if agreeing == _AGREEING and at < _PILOT_WARMUP:
                break  # ordinary moves led every pilot out of the other modes
    starts = np.quantile(pilot.tau, np.linspace(1, 0, chains), method="nearest")
    settled = states[_PILOT_WARMUP:]
    return GlobalLeap.between(modes, np.vstack(settled)) if settled else None, starts
