"""Near its estimate, a fit with a link is weighted least squares on a working response."""

from functools import partial
from typing import NamedTuple

import numpy as np

from probreg.design.block import Block
from probreg.fits import Fit
from probreg.fits.uncertainty import Inputs

_LEAST_WEIGHT, _PROBE = 1e-12, 1e-3


class Working(NamedTuple):
    """By row: the linear predictor, and its log density's slope and expected curvature there.

    Where group effects are at their peaks, `skew` is the slope of the log of that curvature, and
    `among` is their variance among groups.
    """

    linear: np.ndarray
    score: np.ndarray
    weights: np.ndarray
    skew: np.ndarray | float = 0.0
    among: np.ndarray | float = 1.0

    @classmethod
    def of(cls, fit: Fit, block: Block, observed: bool = False) -> "Working":
        """With `observed`, the curvature is that at the outcome."""
        linear = fit.point.at(Inputs.of(block, fit.kept))[0]
        slopes = partial(fit.point.outcomes.slopes, block.y[:, None])  # type: ignore[attr-defined]
        score, curvature, information = (each[:, 0] * block.weights for each in slopes(linear))
        weights = curvature if observed else information
        found = cls(linear[:, 0], score, weights.clip(_LEAST_WEIGHT))
        if not block.groups or fit.is_posterior:
            return found
        ahead, behind = (
            np.log(slopes(linear + step).information[:, 0].clip(1e-300))
            for step in (_PROBE, -_PROBE)
        )
        loadings = (each.known.data.reshape(len(score), -1) for each in block.groups)
        pairs = zip(loadings, fit.grouped.covariances, strict=True)
        among = np.sum([((Z @ covariance) * Z).sum(axis=1) for Z, covariance in pairs], axis=0)
        return found._replace(skew=(ahead - behind) / (2 * _PROBE), among=among.clip(1e-300))

    @property
    def pearson(self) -> np.ndarray:
        return self.score / np.sqrt(self.weights)

    def left_out(self, leverage: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each linear predictor given the other rows, by a Newton step."""
        variance = leverage / (self.weights * (1 - leverage).clip(1e-8))
        # The other rows skew the group's effect, so that its mean isn't its peak.
        theirs = 1 - np.minimum(variance, self.among) / self.among
        return self.linear - variance * (self.score + theirs * self.skew / 2), variance


def working_block(fit: Fit, block: Block, observed: bool = False) -> Block:
    """With the working response and weights. In other families it is the block itself."""
    if not fit.family.is_linked:
        return block
    linear, score, weights, *_ = Working.of(fit, block, observed)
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
