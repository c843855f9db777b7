"""The Metropolis rule for proposals that don't depend on the chain."""

import numpy as np

MOST_WEIGHT = 25.0  # times the mean: a larger weight shows mass that the proposal seldom reaches


def walk(log_weight: np.ndarray, chains: int, rng: np.random.Generator) -> np.ndarray:
    """The proposal at which each chain stands after each step."""
    weights = log_weight.tolist()
    slack = rng.standard_exponential(len(log_weight)).tolist()
    length, states, current = len(weights) // chains, [], 0
    for proposal, weight in enumerate(weights):
        if proposal % length == 0 or weight + slack[proposal] > weights[current]:
            current = proposal
        states.append(current)
    return np.reshape(states, (chains, length))


def thinned_walk(
    log_weights: np.ndarray, chains: int, warmup: int, thin: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """As (chains, draws): which proposal each kept draw is, and the acceptance rate before it."""
    states = walk(log_weights, chains, rng)
    accepted = states == np.arange(len(log_weights)).reshape(states.shape)
    rate = accepted.reshape(chains, -1, thin).mean(axis=2)
    return states[:, thin - 1 :: thin][:, warmup:], rate[:, warmup:]
