"""Predictions of a transformed outcome, in its column's own units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from probreg.fits.smearing import POINTS, Smearing
from probreg.fits.uncertainty import Draws, Inputs, bounds, times
from probreg.formula.chain import Chain
from probreg.linalg.reduction import Reduction, row_blocks

COLUMNS = ["estimate", "lower", "upper", "median", "median_lower", "median_upper"]
_CACHED_CELLS, _GROUP_POINTS = 2**16, 15


def undo_bounds(chain: Chain, bounds: np.ndarray) -> np.ndarray:
    """(2, rows) on the column's scale, the lower first."""
    return chain.undo(bounds if chain.increases else bounds[::-1])


def _independent(count: int) -> np.ndarray:
    """Normal draws, from a stream that no seed of a fit's own draws gives."""
    return np.random.default_rng(np.random.SeedSequence(0, spawn_key=[2**31])).normal(size=count)


@dataclass(frozen=True, eq=False)
class Smearer:
    """The outcome's mean. The kept coefficients' covariance is ``root @ root.T``."""

    chain: Chain
    smearing: Smearing
    data: Reduction
    kept: np.ndarray
    root: np.ndarray | None
    level: float

    def mean(self, block: Inputs, location: np.ndarray, bounds: np.ndarray | None) -> np.ndarray:
        """(3, rows): the mean, and its interval if the location's `bounds` are given."""
        found = np.full((3, len(location)), np.nan)
        for at in row_blocks(len(location), POINTS, _CACHED_CELLS):
            here, noise = location[at], block.noise[at]
            noise = noise if np.ptp(noise) else noise[:1]
            found[0, at] = self._average(self._outcomes(here, noise))
            if bounds is not None and self.root is not None:
                own = self._own_error(here, noise, found[0, at])
                reach = self._reach(self.root, block.X[at], noise, own, bounds[:, at] - here)
                ends = [self._average(self._outcomes(here + each, noise)) for each in reach]
                found[1:, at] = ends if self.chain.increases else ends[::-1]
        return np.where(np.isfinite(found[0]), found, np.nan)

    def mean_draws(self, block: Inputs, locations: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """(draws, rows): means whose spread is that of `mean`'s interval.

        `locations` are draws on the model's scale, and `errors` the coefficients' behind them.
        """
        here, noise = locations.mean(axis=0), block.noise
        own = self._own_error(here, noise, self._average(self._outcomes(here, noise)))
        # As in `_reach`: the residuals move against the fit at the centre, and have an error too.
        at_centre = errors @ self.smearing.centre[self.kept]
        along = own[1] * self._coupling
        apart = np.sqrt((own[0] ** 2 - along**2 * at_centre.var()).clip(0))
        independent = _independent(len(errors))
        moved = locations + np.outer(at_centre, along - noise) + np.outer(independent, apart)
        return self.smeared(moved, noise)

    def among_groups(
        self, block: Inputs, location: np.ndarray, bounds: np.ndarray, variance: np.ndarray
    ) -> np.ndarray:
        """(3, rows): the mean over new groups of this variance, and its interval.

        `bounds` are the location's, and are widened by the error of the average over residuals.
        """
        points, shares = np.polynomial.hermite_e.hermegauss(_GROUP_POINTS if variance.any() else 1)
        means = self.smeared(location + np.outer(points, variance**0.5), block.noise)
        own = special.ndtri((1 + self.level) / 2) * self._shape_error(location, block.noise)
        wider = location + np.array([[-1], [1]]) * np.hypot(bounds - location, own)
        ends = self.smeared(wider if self.chain.increases else wider[::-1], block.noise)
        return np.vstack([shares @ means / shares.sum(), ends])

    def draws_among_groups(self, block: Inputs, locations: np.ndarray) -> np.ndarray:
        """(draws, rows): means whose spread is that of `among_groups`' interval."""
        own = self._shape_error(locations.mean(axis=0), block.noise)
        independent = _independent(len(locations))
        return self.smeared(locations + np.outer(independent, own), block.noise)

    def _shape_error(self, location: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """`_own_error`, less that of the residuals' mean, which the location's error holds."""
        whole, linear = self._own_error(location, noise, self.smeared(location, noise))
        return np.sqrt((whole**2 - linear**2).clip(0))

    def by_draws(
        self, draws: Draws, block: Inputs, sigma: float, linear: np.ndarray | None = None
    ) -> np.ndarray:
        """(rows, draws): the means, where each draw has its own noise for each row."""
        linear = draws.at(block)[0] if linear is None else linear
        return self.smeared(linear, draws.parameters["sigma"] / sigma / draws.weights(block) ** 0.5)

    def bounds_by_draws(self, draws: Draws, block: Inputs, sigma: float) -> np.ndarray:
        means = (self.by_draws(draws, block.take(at), sigma) for at in draws.blocks(len(block.X)))
        return np.hstack([bounds(each, self.level) for each in means])

    def smeared(self, locations: np.ndarray, noise: np.ndarray) -> np.ndarray:
        shares = self.smearing.counts / self.smearing.counts.sum()
        points = zip(self.smearing.points, shares, strict=True)
        found = sum(share * self.chain.undo(locations + point * noise) for point, share in points)
        return np.where(np.isfinite(found), found, np.nan)

    def _outcomes(self, location: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """(points, rows)."""
        return self.chain.undo(location + np.multiply.outer(self.smearing.points, noise))

    def _average(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore", over="ignore"):
            return (self.smearing.counts / self.smearing.counts.sum()) @ values

    def _own_error(self, location: np.ndarray, noise: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """(2, rows): the standard error of the average over residuals, as a shift on the model's
        scale, and the part of it that moves with the residuals' own mean.
        """
        points, rows = self.smearing.points, self.smearing.counts.sum()
        step, centred = 1e-6 * np.ptp(points) * noise, points - self._average(points)
        with np.errstate(all="ignore"):
            gaps = self._outcomes(location, noise) - mean
            linear = self._average(centred[:, None] * gaps) / self._average(centred**2) ** 0.5
            slope = np.abs(self._average(self._outcomes(location + step, noise)) - mean) / step
            errors = np.array([self._average(gaps**2) ** 0.5, np.abs(linear)]) / slope
        return (
            np.where(np.isfinite(errors), errors, 0) / max(rows - len(self.kept), rows / 2) ** 0.5
        )

    @cached_property
    def _coupling(self) -> float:
        """The correlation of the residuals' mean with the fit at the centre, over the latter's sd.

        A fit that is less precise than least squares follows that mean less closely.
        """
        points, root = self.smearing.points, self.root
        centre = self.smearing.centre[self.kept] @ root
        length, variance = (
            np.linalg.norm(centre),
            self._average((points - self._average(points)) ** 2),
        )
        if not length * variance:
            return 0.0
        # The fit's covariance, as a multiple of the inverse of XᵀWX.
        R = self.data.with_intercept_column().X[:, self.kept]
        multiple = np.sum((R @ (root @ centre / length)) ** 2)
        share = min(1, variance / multiple)
        return float(min(share * (self.smearing.counts.sum() / variance) ** 0.5, 1 / length))

    def _reach(
        self, root: np.ndarray, X: np.ndarray, noise: np.ndarray, own: np.ndarray, half: np.ndarray
    ) -> np.ndarray:
        """How far the location may be out, by the delta method, at the quantiles of `half`.

        An error in the coefficients moves the prediction one way and the residuals the other, so
        it acts through the row's distance from the centre. The linear part of the average's own
        error moves with the fit at the centre.
        """
        centre = self.smearing.centre[self.kept] @ root
        distance = times(X, root)
        plain = np.sqrt(np.einsum("ij,ij->i", distance, distance))
        distance -= noise[:, None] * centre
        with np.errstate(all="ignore"):
            shared = own[1] * self._coupling * (distance @ centre)
            variance = own[0] ** 2 + np.einsum("ij,ij->i", distance, distance) + 2 * shared
            normal = special.ndtri((1 + self.level) / 2) * np.array([[-1], [1]])
            return np.where(plain > 0, half / plain, normal) * np.sqrt(variance.clip(0))
