"""What a family must define, and what follows from that."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from probreg.families import distributions
from probreg.families.links import LINKS
from probreg.support.quantiles import bounds

if TYPE_CHECKING:
    from jax import Array
    from jax.typing import ArrayLike
    from numpyro.distributions import Distribution

Parameters = Mapping[str, np.ndarray]  # each of shape (draws,)
_MULTIPLIED = 16  # rows that share a logarithm in `sum_of_logs`


class Family(ABC):
    """A NumPyro distribution of the outcome, and priors for its parameters. Must be hashable."""

    name = "custom"
    label = "custom"
    link = "identity"
    #: What its choice does to a fit, and what its sigma measures, for sentences.
    effect = sigma_meaning = ""
    mle_title = "Maximum likelihood"
    #: The outcome is the linear predictor plus sigma / √weight times noise with a mean of zero.
    is_additive = False
    #: It is one of the built-in families with a link, whose `outcomes` also give their slopes.
    is_linked = False
    #: What its mean is of: a "probability", a "count", or just a "mean".
    predicts = "mean"
    #: The rows matter only through their QR reduction.
    reduces = False
    #: The MLE passes exactly through as many rows as it has coefficients.
    interpolates = False
    #: False if its likelihood is only a means to an estimate, and says nothing of new outcomes.
    describes_outcomes = True
    #: The quantile of the outcome that it is defined to predict, in place of the mean.
    quantile: float | None = None

    @property
    @abstractmethod
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters that are learned, besides the coefficients."""

    @property
    def fixed(self) -> dict[str, float]:
        """The values of those that are given."""
        return {}

    @property
    def is_exact_in_scale(self) -> bool:
        """Whether no scale is estimated, so that its tests are normal and not Student's."""
        return self.predicts != "mean" or not self.parameters

    @property
    def weighs_by_trials(self) -> bool:
        return self.predicts == "probability"

    def counted(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Outcomes as the NumPyro distribution has them, where a mean is of a share."""
        return y

    def moved(self, name: str, value: float, steps: np.ndarray) -> np.ndarray:
        """A parameter's value after each of these steps along its unconstrained scale."""
        return distributions.moved(self.default_prior(name), value, steps)

    @abstractmethod
    def default_prior(self, name: str) -> Distribution | None:
        """None for a noise scale, whose default comes with the coefficients' prior."""

    @abstractmethod
    def distribution(
        self, location: Array, weights: ArrayLike, **parameters: ArrayLike
    ) -> Distribution:
        """The outcome's distribution, element by element."""

    def at(self, linear: Array, weights: ArrayLike, **parameters: ArrayLike) -> Distribution:
        """The same, from the linear predictor."""
        return self.distribution(LINKS[self.link].inverse(linear), weights, **parameters)

    def describe(self, linear: str, weights: str | None) -> str:
        location = LINKS[self.link].written.format(linear)
        return f"{self.label}({', '.join([location, *self.parameters])})"

    def require_outcomes(self, what: str) -> None:  # noqa: B027
        """Refuse `what` unless it `describes_outcomes`."""

    def describe_prior(self, name: str) -> str:
        return distributions.show(self.default_prior(name))

    def outcomes(self, parameters: Parameters) -> Outcomes:
        """The distribution in NumPy, at these draws. A family may override it, for speed."""
        from probreg.families.through_jax import ThroughJax

        return ThroughJax(self, parameters)


class Outcomes(ABC):
    """A family at some draws of its parameters.

    `linear` and the results are (rows, draws); `y` and `weights` are (rows, 1).
    """

    @abstractmethod
    def mean(self, linear: np.ndarray, weights: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def log_density(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def above(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The probability of an outcome greater than `y`."""

    @abstractmethod
    def place(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The cdf at `y`; where that value has a probability of its own, a random point within."""

    @abstractmethod
    def simulate(
        self, rng: np.random.Generator, linear: np.ndarray, weights: np.ndarray
    ) -> np.ndarray: ...

    @abstractmethod
    def spread(self, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Outcomes whose quantiles are the predictive's, from the same random numbers in each row.

        It may overwrite `linear`.
        """

    @abstractmethod
    def standardised(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Residuals `z` that have one distribution in all rows if the family is right."""

    def interval(self, linear: np.ndarray, weights: np.ndarray, level: float) -> np.ndarray:
        """(2, rows): the bounds of a new outcome. It may overwrite `linear`."""
        values = self.spread(linear, weights)
        are_counts = (values[:, :64] % 1 == 0).all(axis=1)
        found = bounds(values, level)
        return np.where(are_counts, found.round(), found)

    def sd(self, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(rows,): that of a new outcome."""
        return self.spread(linear, weights).std(axis=1)

    def is_atom(self, y: np.ndarray, linear: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Whether `y` has a probability of its own, which `log_density` then gives."""
        return np.zeros(linear.shape, bool)

    def normal_scores(self, z: np.ndarray) -> np.ndarray:
        """Those residuals, mapped to be standard normal."""
        return z

    def row_weight(self, z: np.ndarray) -> np.ndarray:
        """How much the fit heeds a row, from 0 to 1, compared with one that it fits well."""
        return np.ones_like(z)

    def pull(self, z: np.ndarray) -> np.ndarray:
        """The row's pull on the coefficients, scaled to have variance 1."""
        return z


def within_step(
    y: np.ndarray, linear: np.ndarray, before: np.ndarray, after: np.ndarray
) -> np.ndarray:
    """A random point of each row's step in the cdf, whatever the rows' order."""
    key = linear[:, 0].astype(np.float32)
    # Each block of rows has its own shuffle, or all would favour the same ranks.
    seed = round(float(np.abs(np.nan_to_num(linear[:, 0])).clip(max=100).sum() * 7.3 + 0.137))
    share = np.empty(len(y))
    share[np.lexsort([key, y[:, 0]])] = np.random.default_rng(seed).permutation(len(y)) + 0.5
    return before + share[:, None] / len(y) * (after - before)


def strata(count: int) -> np.ndarray:
    """Evenly spaced probabilities, in a fixed random order."""
    return (np.random.default_rng(0).permutation(count) + 0.5) / count


def sum_of_logs(factors: np.ndarray) -> np.ndarray:
    """Over the rows, of numbers not far below 1. Logarithms are slow, so several rows share one."""
    whole = len(factors) - len(factors) % _MULTIPLIED
    with np.errstate(over="ignore"):
        products = factors[:whole].reshape(_MULTIPLIED, -1, factors.shape[1]).prod(axis=0)
    if not np.isfinite(products).all():
        return np.log(factors).sum(axis=0)
    return np.log(products).sum(axis=0) + np.log(factors[whole:]).sum(axis=0)
