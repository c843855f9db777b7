"""One-dimensional densities on grids: their mass, modes and inverse CDFs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

LogDensity = Callable[[np.ndarray], np.ndarray]

NEGLIGIBLE = 25.0  # in log density below the peak
_SCAN_POINTS = 1024
_ZOOM_POINTS = 64
_MOST_MODES = 3


@dataclass(frozen=True, eq=False)
class Grid:
    """Densities, one per row, each on evenly spaced points `x` that cover its mass."""

    x: np.ndarray
    log_density: np.ndarray

    @classmethod
    def around_mass(cls, f: LogDensity, low: np.ndarray, high: np.ndarray, points: int) -> "Grid":
        """Narrow each row's interval until its mass fills it."""
        rows = np.arange(len(low))
        while True:
            x = np.linspace(low, high, _ZOOM_POINTS, axis=1)
            values = f(x)
            matters = values >= values.max(axis=1, keepdims=True) - NEGLIGIBLE
            first = matters.argmax(axis=1)
            after = _ZOOM_POINTS - matters[:, ::-1].argmax(axis=1)
            low = x[rows, (first - 1).clip(0)]
            high = x[rows, after.clip(max=_ZOOM_POINTS - 1)]
            if ((after - first > _ZOOM_POINTS / 3) | (high - low < 1e-11)).all():
                x = np.linspace(low, high, points, axis=1)
                return cls(x, f(x))

    @classmethod
    def of_modes(cls, f: LogDensity, low: float, high: float, points: int = 1024) -> "Grid":
        """One density, with a row for each of its highest modes, found by scanning the range."""
        x = np.linspace(low, high, _SCAN_POINTS)
        values = f(x[None])[0]
        dips = np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] <= values[2:])) + 1
        edges = np.concatenate([[0], dips, [len(x) - 1]])
        highest = np.argsort(-np.maximum.reduceat(values, edges[:-1]))[:_MOST_MODES]
        return cls.around_mass(f, x[edges[highest]], x[edges[highest + 1]], points)

    @property
    def log_mass(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return logsumexp(self.log_density, axis=1) + np.log(self.x[:, 1] - self.x[:, 0])

    def choose_rows(self, rng: np.random.Generator, size: int) -> np.ndarray:
        mass = np.exp(self.log_mass - self.log_mass.max())
        return rng.choice(len(mass), size, p=mass / mass.sum())

    def quantile(self, rows: np.ndarray, probability: np.ndarray) -> np.ndarray:
        """Each probability's quantile in its row."""
        peak = self.log_density.max(axis=1, keepdims=True)
        density = np.exp(self.log_density - np.where(np.isfinite(peak), peak, 0)) + 1e-300
        cdf = np.pad((density[:, 1:] + density[:, :-1]).cumsum(axis=1), ((0, 0), (1, 0)))
        # Stacking the rows two apart lets one interpolation serve them all.
        stacked = cdf / cdf[:, -1:] + 2 * np.arange(len(cdf))[:, None]
        return np.interp(2 * rows + probability, stacked.ravel(), self.x.ravel())

    def draw(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """Draws from the density whose modes are the rows."""
        return self.quantile(self.choose_rows(rng, size), rng.random(size))


def maximise(f: LogDensity, low: float, high: float) -> float:
    """Where f is highest, to the precision that its values allow."""
    points = _SCAN_POINTS
    while high - low > 1e-9:
        x = np.linspace(low, high, points)
        best = int(f(x).argmax())
        low, high, points = x[max(best - 1, 0)], x[min(best + 1, points - 1)], _ZOOM_POINTS
    return (low + high) / 2
