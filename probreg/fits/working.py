"""Near its estimate, a fit with a link is weighted least squares on a working response."""

from typing import NamedTuple

import numpy as np

from probreg.design.block import Block
from probreg.fits import Fit
from probreg.fits.uncertainty import Inputs

_LEAST_WEIGHT = 1e-12


class Working(NamedTuple):
    """By row: the linear predictor, and its log density's slope and expected curvature there."""

    linear: np.ndarray
    score: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, fit: Fit, block: Block, observed: bool = False) -> "Working":
        """With `observed`, the curvature is that at the outcome."""
        linear = fit.point.at(Inputs.of(block, fit.kept))[0]
        slopes = fit.point.outcomes.slopes(block.y[:, None], linear)  # type: ignore[attr-defined]
        score, curvature, information = (each[:, 0] * block.weights for each in slopes)
        weights = curvature if observed else information
        return cls(linear[:, 0], score, weights.clip(_LEAST_WEIGHT))

    @property
    def pearson(self) -> np.ndarray:
        return self.score / np.sqrt(self.weights)

    def left_out(self, leverage: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each linear predictor given the other rows, by a Newton step."""
        variance = leverage / (self.weights * (1 - leverage).clip(1e-8))
        return self.linear - variance * self.score, variance


def working_block(fit: Fit, block: Block, observed: bool = False) -> Block:
    """With the working response and weights. In other families it is the block itself."""
    if not fit.family.is_linked:
        return block
    linear, score, weights = Working.of(fit, block, observed)
    return block._replace(y=linear + score / weights, weights=weights)


def is_yes_or_no(fit: Fit) -> bool:
    """Whether each row is one trial, so that its mean settles its whole distribution."""
    return fit.family.predicts == "probability" and fit.design.reduction.weight < fit.nobs + 0.5


def normal_nodes(leverage: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Normal scores and their shares, to average over left-out linear predictors.

    The more leverage a row has, the more abruptly its cdf changes along them.
    """
    if leverage.max(initial=0) < 0.2:
        scores, shares = np.polynomial.hermite_e.hermegauss(7)
    else:
        scores = np.linspace(-6, 6, 61 if leverage.max() > 0.7 else 25)
        shares = np.exp(-(scores**2) / 2)
    return scores, shares / shares.sum()
