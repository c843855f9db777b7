"""Newton's method for the coefficients of a family with a link, with its own parameter in turn."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probreg.engines.linked.escape import escaping
from probreg.engines.mixed import newton
from probreg.engines.robust.lad import weighted_gram
from probreg.families.linked import Linked, Slopes
from probreg.families.links import LINKS
from probreg.linalg.reduction import row_blocks, triangle
from probreg.priors.scalar import ScalarPrior
from probreg.support.errors import ProbregError

_MOST_STEPS, _MOST_ROUNDS, _CACHED_CELLS = 200, 50, 2**15
_FAR = 1e-2  # a step in some row's linear predictor, when the likelihood has stopped rising
_SETTLED = 1e-3  # a score so small that the row may be on its way to infinity
_NEAR = 0.05  # a change in every row's linear predictor that leaves its curvature much as it was
_STRIDE, _LEAST_ROWS, _ROWS_PER_COLUMN = 16, 1000, 50  # of a sample to start from
_MOST_EXTRAPOLATED = 5  # on the link's scale
#: Past this times the outcome's mean, a negative binomial is a Poisson.
LARGEST_SIZE = 1e7


class Peak(NamedTuple):
    """`logs` are of the family's parameters. `escape` is set if there is no peak: it says which
    rows' linear predictors can run off to infinity.
    """

    b: np.ndarray
    logs: np.ndarray
    escape: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Surface:
    """The log density of b and `logs`, where the linear predictor is ``basis @ b + offset``.

    `prior` has rows [A, m] such that A b ~ Normal(m, 1).
    """

    family: Linked
    basis: np.ndarray
    offset: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    prior: np.ndarray | None = None
    size_prior: ScalarPrior | None = None

    @cached_property
    def _rows(self) -> np.ndarray:
        return np.zeros((0, self.basis.shape[1] + 1)) if self.prior is None else self.prior

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The outcomes and weights on which the parameter's part of the constant depends."""
        y = self.y if self.family.predicts != "mean" else np.ones_like(self.y)
        pairs, counts = np.unique(y + 1j * self.weights, return_counts=True)
        return np.array([pairs.real, pairs.imag])[..., None], counts

    def sizes(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a stack of unconstrained values: the parameters' logs, and their prior density."""
        if self.size_prior is None or not free.size:
            largest = (
                LARGEST_SIZE * max(self.y.mean(), 1) if self.family.predicts == "count" else 1e24
            )
            return free.clip(-30, np.log(largest)), np.zeros(len(free))
        values, density = self.size_prior.at(free[:, 0])
        return np.log(values)[:, None], density

    def log_density(self, b: np.ndarray, free: np.ndarray) -> np.ndarray:
        """For stacks of values, up to a constant. `b` may be one value for all of `free`."""
        logs, found = self.sizes(free)
        outcomes, columns = self.family.at_log_size(logs), np.ascontiguousarray(b.T)
        has_offset = self.offset.any()
        for at in row_blocks(len(self.y), len(free), _CACHED_CELLS):
            linear = self.basis[at] @ columns
            if has_offset:
                linear += self.offset[at, None]
            found = found + outcomes.total(self.y[at], linear, self.weights[at])
        if self.family.size:
            pairs, counts = self._distinct
            for at in row_blocks(len(counts), len(free), _CACHED_CELLS):
                found += counts[at] @ outcomes.constant(*pairs[:, at])
        return found - ((self._rows[:, :-1] @ columns - self._rows[:, -1:]) ** 2).sum(axis=0) / 2

    def slopes(self, linear: np.ndarray, free: np.ndarray) -> Slopes:
        """Of each row's log density."""
        outcomes = self.family.at_log_size(self.sizes(free[None])[0])
        return Slopes(*(self.weights * each for each in outcomes.slopes(self.y, linear)))

    def linear(self, b: np.ndarray) -> np.ndarray:
        return self.basis @ b + self.offset

    def root(self, curvature: np.ndarray) -> np.ndarray:
        """Of b's covariance, given each row's curvature."""
        prior = self._rows[:, :-1]
        values, axes = np.linalg.eigh(weighted_gram(self.basis, curvature) + prior.T @ prior)
        if values.min(initial=np.inf) > 1e-7 * values.max(initial=0):
            return axes / np.sqrt(values)
        # Squaring has lost too many digits.
        rows = np.vstack([self.basis * np.sqrt(curvature.clip(0))[:, None], prior, 0 * axes])
        _, sizes, axes = np.linalg.svd(triangle(rows))
        return axes.T / sizes.clip(1e-14 * sizes[0] + 1e-100)

    def start(self) -> Peak:
        """A weighted least-squares fit to outcomes that are drawn in from their edges."""
        y, w, free = self.y, self.weights, np.zeros(len(self.family.parameters))
        inside = {"probability": (w * y + 0.5) / (w + 1), "count": y + 0.1}
        linear = LINKS[self.family.link].apply(inside.get(self.family.predicts, y))
        information, rows = self.slopes(linear, free).information, self._rows
        pull = (information * (linear - self.offset)) @ self.basis + rows[:, -1] @ rows[:, :-1]
        root = self.root(information)
        return Peak(root @ (pull @ root), free)

    def _start_from_sample(self) -> Peak | None:
        """The peak for a share of the rows, if they are many and it suits the others too."""
        at, p = slice(None, None, _STRIDE), self.basis.shape[1]
        if len(self.y[at]) < max(_LEAST_ROWS, _ROWS_PER_COLUMN * p):
            return None
        sample = Surface(
            self.family,
            np.asfortranarray(self.basis[at]),
            self.offset[at],
            self.y[at],
            self.weights[at] * _STRIDE,
            np.vstack([self._rows, np.eye(p, p + 1)]),  # so that it has a peak
        )
        try:
            found = sample._coefficients(sample.start())
        except ProbregError:
            return None
        linear = self.linear(found.b)
        return found if np.ptp(linear) < np.ptp(linear[at]) + _MOST_EXTRAPOLATED else None

    def climb(self, start: Peak | None = None) -> Peak:
        found = start or self._start_from_sample() or self.start()
        for _ in range(_MOST_ROUNDS):
            found = self._coefficients(found)
            if found.escape is not None or not len(found.logs):
                break
            before, found = found.logs, found._replace(logs=self.best_size(found).x)
            if np.abs(np.subtract(*self.sizes(np.array([before, found.logs]))[0])).max() < 1e-7:
                break
        return found

    def best_size(self, at: Peak) -> newton.Minimum:
        still = replace(self, basis=self.basis[:, :0], offset=self.linear(at.b), prior=None)
        vars(still)["_distinct"] = self._distinct
        return newton.minimise(lambda x: -still.log_density(np.empty((1, 0)), x), at.logs)

    def kernel(self, linear: np.ndarray, free: np.ndarray) -> float:
        """The part of the log likelihood that depends on the linear predictor."""
        outcomes = self.family.at_log_size(self.sizes(free[None])[0])
        return float(self.weights @ outcomes.kernel(self.y, linear))

    def _height(self, b: np.ndarray, linear: np.ndarray, free: np.ndarray) -> float:
        gaps = self._rows[:, :-1] @ b - self._rows[:, -1]
        return self.kernel(linear, free) - float(gaps @ gaps) / 2

    def _coefficients(self, start: Peak) -> Peak:
        b, free, rows, tried = start.b, start.logs, self._rows, 0
        linear, height, drift = self.linear(b), None, np.inf
        for number in range(_MOST_STEPS):
            score, curvature, _ = self.slopes(linear, free)
            gradient = score @ self.basis - (rows[:, :-1] @ b - rows[:, -1]) @ rows[:, :-1]
            if drift > _NEAR:
                root, drift = self.root(curvature), 0.0
            step = root @ (gradient @ root)
            gain, moves = step @ gradient, self.basis @ step
            sizes = np.abs(moves)
            # A row that is far out already may move in proportion.
            reach = (sizes / np.maximum(np.abs(linear) / 20, 1)).max(initial=0)
            if gain < 1e-7 and reach > _FAR:
                loose = np.isin(self.y, self.family.edges) & (np.abs(score) < _SETTLED)
                if (
                    tried != (tried := loose.sum())
                    and (found := self._escape(loose, b, step)).any()
                ):
                    return Peak(b, free, found)
            if gain < 1e-11 and (reach < 1e-5 or gain < 1e-26):
                return Peak(b + step * (reach < _FAR), free)
            if sizes.max() < _NEAR:
                share, height = 1.0, None
            else:
                # Far above its outcome, a log mean falls by only 1 at each of Newton's steps.
                longest = 16 if number > 20 and gain > 1e6 else 1
                least = self._height(b, linear, free) if height is None else height
                for share in 0.5 ** np.arange(40) * min(longest, 50 / reach):
                    height = self._height(b + share * step, linear + share * moves, free)
                    if height >= least - 1e-12 * (1 + abs(least)):
                        break
            b, linear, drift = b + share * step, linear + share * moves, drift + share * sizes.max()
            if reach < 1e-12:  # as close as rounding allows
                break
        if gain > 1e-3 and reach > 1e-6:
            raise ProbregError(
                f"The {self.family.label} likelihood's peak wasn't found. Look for extreme values "
                "in the predictors and any offset, and correct or transform them."
            )
        return Peak(b, free)

    def _escape(self, loose: np.ndarray, *guesses: np.ndarray) -> np.ndarray:
        """Which of the `loose` rows can move towards their outcomes, with nothing resisting."""
        prior, found = self._rows[:, :-1], loose.copy()
        prior = prior / (np.linalg.norm(prior, axis=1, keepdims=True) + 1e-300)
        outward = np.where(self.y[loose, None] == self.family.edges[0], -1, 1) * self.basis[loose]
        found[loose] = escaping(np.vstack([self.basis[~loose], prior]), outward, np.array(guesses))
        return found
