"""The likelihood of the variances, with sigma and the coefficients profiled out; and its peak."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from probreg.engines.mixed import newton
from probreg.engines.mixed.batches import in_batches
from probreg.engines.mixed.information import Sensitivity
from probreg.engines.mixed.marginal import Factored, Marginal
from probreg.engines.mixed.roots import free_entries, unpacked
from probreg.engines.mixed.shaped import ShapedMarginal

_STARTS, _MOST_TURNS, _NEGLIGIBLE = 200, 4, 1e-7
_LEAST_DIAGONAL = 1e-6  # as x: the analytic gradient needs roots that have an inverse


@dataclass(frozen=True, eq=False)
class Profile:
    """Over x: each root's diagonal is a unit times sinh(x), so that zero is an ordinary point.

    The roots are triangular on `axes`, if there are any. The noise's shape, if it is modelled,
    comes last in x and among the roots.
    """

    marginal: Marginal
    axes: list[np.ndarray] | None = None
    _last: dict[bytes, Factored] = field(default_factory=dict, init=False)

    @cached_property
    def _layout(self) -> list[tuple[np.ndarray, float]]:
        """For each root: its free entries, and the size at which a level is shrunk by half."""
        design = self.marginal.design
        counts = [len(each.levels) for each in design.groups] + [1] * len(design.encoder.smooths)
        units = [(count / design.reduction.weight) ** 0.5 for count in counts]
        return list(zip(free_entries(design), units, strict=True))

    @cached_property
    def on_diagonal(self) -> np.ndarray:
        own = (np.eye(len(free), dtype=bool)[free] for free, _ in self._layout)
        return np.concatenate([*own, np.zeros(self.shapes, dtype=bool)])

    @cached_property
    def shapes(self) -> int:
        """How many of x are the shape's."""
        marginal = self.marginal
        if not isinstance(marginal, ShapedMarginal):
            return 0
        return marginal.tilts + bool(marginal.design.series)

    @cached_property
    def of_roots(self) -> np.ndarray:
        return np.arange(len(self.on_diagonal))[::-1] >= self.shapes

    @cached_property
    def off_diagonal(self) -> np.ndarray:
        return self.of_roots & ~self.on_diagonal

    def roots(self, x: np.ndarray) -> list[np.ndarray]:
        found = unpacked([free for free, _ in self._layout], x)
        for root, (_, unit) in zip(found, self._layout, strict=True):
            own = np.einsum("sii->si", root).clip(-30, 30)
            root *= np.cosh(own)[..., None]
            np.einsum("sii->si", root)[:] = np.sinh(own)
            root *= unit
        found = found if self.axes is None else list(map(np.matmul, self.axes, found))
        if not isinstance(self.marginal, ShapedMarginal):
            return found
        series, tilt = self.marginal.design.series, x[:, ~self.of_roots][:, : self.marginal.tilts]
        rho = series.rho_at(x[:, -1]) if series else np.zeros(len(x))
        return [*found, np.column_stack([tilt, rho])]

    def turned(self, x: np.ndarray) -> tuple["Profile", np.ndarray]:
        """On the principal axes of the covariances at x, and that point there.

        A triangular root is badly curved where an early variance is far smaller than a later one.
        """
        axes, sizes = [], []
        for (free, unit), (root,) in zip(self._layout, self.roots(x[None]), strict=False):
            own, size = np.zeros_like(root), np.zeros_like(root)
            for first in np.unique(free.argmax(axis=1)):
                at = np.ix_(*[free[:, first]] * 2)
                own[at], lengths, _ = np.linalg.svd(root[at])
                size[at] = np.diag(np.arcsinh(lengths / unit))
            axes.append(own)
            sizes.append(size[free])
        return Profile(self.marginal, axes), np.concatenate([*sizes, x[~self.of_roots]])

    def polished(self, reml: bool, found: newton.Minimum) -> tuple["Profile", newton.Minimum]:
        profile = self
        for _ in range(_MOST_TURNS * int(self.off_diagonal.any())):
            profile, x = profile.turned(found.x)
            found = profile._minimise(reml, x)
            if np.abs(found.x[self.off_diagonal]).max() < 0.1:
                break
        return profile, found

    @cached_property
    def has_gradient(self) -> bool:
        """Whether to use the analytic gradient. On small models, differences are quicker."""
        marginal = self.marginal
        return not (marginal.is_cheap or marginal.is_sparse or isinstance(marginal, ShapedMarginal))

    @property
    def _within(self) -> float:
        """The gain at which a search ends. With the gradient, `refined` goes on from there."""
        return 1e-9 if self.marginal.is_cheap else 1e-4 if self.has_gradient else 1e-6

    def df(self, reml: bool) -> int:
        return self.marginal.design.n - reml * len(self.marginal.fixed)

    def factor(self, x: np.ndarray) -> Factored:
        """For one point. The last is kept, since a line search ends where a gradient is wanted."""
        if (key := x.tobytes()) not in self._last:
            self._last.clear()
            self._last[key] = self.marginal.factor(self.roots(x[None]))
        return self._last[key]

    def loss(self, reml: bool, x: np.ndarray) -> np.ndarray:
        """Minus the log likelihood; for REML, up to a constant."""
        df, log_weight = self.df(reml), self.marginal.design.reduction.log_weight

        def evaluate(part: np.ndarray) -> tuple[np.ndarray]:
            found = self.factor(x[0]) if len(x) == 1 else self.marginal.factor(self.roots(part))
            logs = found.log_random + reml * found.log_fixed - log_weight
            if not self.marginal.design.has_scale:
                return ((logs + found.sse + df * np.log(2 * np.pi)) / 2,)
            return ((logs + df * (1 + np.log(2 * np.pi * found.sse / df))) / 2,)

        return np.nan_to_num(in_batches(self.marginal, evaluate, x)[0], nan=np.inf)

    def informed(self, reml: bool, x: np.ndarray, root: np.ndarray) -> newton.Derivatives:
        """The gradient of `loss` along the columns of `root`, and an approximate Hessian."""
        x = np.where(self.on_diagonal & (np.abs(x) < _LEAST_DIAGONAL), _LEAST_DIAGONAL, x)
        roots, factored = self.roots(x[None]), self.factor(x)
        if not np.isfinite(factored.sse[0]):
            return np.full(len(x), np.nan), np.full_like(root, np.nan)
        here = Sensitivity(self.marginal, roots, factored, self.df(reml))
        slopes, inverses = here.gradient(reml), [np.linalg.inv(each) for each in roots]

        def changes(points: np.ndarray) -> list[np.ndarray]:
            relative = map(np.matmul, inverses, self.roots(points))
            return [each @ each.transpose(0, 2, 1) - np.eye(each.shape[1]) for each in relative]

        def to_first_order(points: np.ndarray) -> np.ndarray:
            parts = [np.tensordot(*pair) for pair in zip(changes(points), slopes, strict=True)]
            return np.sum(parts, axis=0)

        # These differences are of the map from x to the covariances, which needs no data.
        axes, nudge = np.eye(len(x)), newton.STEP**2
        gradient, bend = newton.derivatives(to_first_order, x, 0.0, newton.STEP * axes)
        pairs = zip(changes(x + nudge * axes), changes(x - nudge * axes), strict=True)
        information = here.information([(a - b) / (2 * nudge) for a, b in pairs])
        values, vectors = np.linalg.eigh(root.T @ bend @ root / nudge)
        # In full, the negative part would make the step overshoot from a variance far too small.
        bend = vectors * np.maximum(values, values / 2) @ vectors.T
        return gradient @ root / newton.STEP, root.T @ information @ root + bend

    def _observed(self, reml: bool, x: np.ndarray, root: np.ndarray) -> newton.Derivatives:
        """With the true Hessian, from differences of the gradient."""
        step = newton.STEP / 10
        here, *ahead = (self.informed(reml, each, root)[0] for each in [x, *(x + step * root.T)])
        hessian = (np.array(ahead) - here) / step
        return here, (hessian + hessian.T) / 2

    def _minimise(
        self, reml: bool, x: np.ndarray, root: np.ndarray | None = None, within: float = 0.0
    ) -> newton.Minimum:
        slopes = partial(self.informed, reml) if self.has_gradient else None
        within = within or self._within
        return newton.minimise(partial(self.loss, reml), x, root, within, slopes)

    def _by_moments(self) -> np.ndarray:
        """A start: uncorrelated effects, as large as regressions on each column by level show."""
        marginal, x = self.marginal, 1.5 * self.on_diagonal
        sums, design, ratios = marginal.sums, marginal.design, []
        squares, products = sums.ZZ.diagonal(), sums.ZW[:, -1]
        for coder, rows in zip(design.groups, design.group_rows, strict=True):
            own = squares[rows].reshape(-1, len(coder.names))
            explained = products[rows].reshape(own.shape) ** 2 / np.where(own > 0, own, 1)
            ratios += list(explained.mean(axis=0) / marginal.rough_sigma**2 - 1)
        x[np.flatnonzero(self.on_diagonal)[: len(ratios)]] = np.arcsinh(
            np.maximum(ratios, 0.25) ** 0.5
        )
        return x

    def best(self, reml: bool, near: newton.Minimum | None = None) -> newton.Minimum:
        loss, rng = partial(self.loss, reml), np.random.default_rng(0)
        shape = _STARTS, len(self.on_diagonal)
        starts = np.where(self.on_diagonal, rng.uniform(0.1, 8, shape), rng.normal(size=shape))
        starts[:, ~self.of_roots] *= 0.7
        starts[0] = 1.5 * self.on_diagonal if near is None else near.x + 0.05 * self.on_diagonal
        if self.marginal.design.series and near is None:
            starts[0, -1] = 0.4  # off the corner that uneven steps make at a rho of zero
        if self.marginal.is_cheap:
            return newton.distinct_minima(loss, starts, most=3)[0]
        if near is None:
            return self._minimise(reml, self._by_moments() if self.has_gradient else starts[0])
        return self._minimise(reml, near.x, near.root, within=1e-4)

    def refined(self, reml: bool, found: newton.Minimum) -> newton.Minimum:
        """With a Hessian that is accurate enough for degrees of freedom."""
        loss, (x, value, root) = partial(self.loss, reml), found
        if self.has_gradient:
            return newton.minimise(loss, x, root, 1e-6, partial(self._observed, reml))
        if not self.shapes or not self.marginal.is_cheap:
            return found
        # Extrapolated, since the bias of plain differences would depend on how sigma is coded.
        found_at = [newton.derivatives(loss, x, value, k * root) for k in (1, -1, 2, -2)]
        gradient = (8 * found_at[0][0] - found_at[2][0]) / 6
        hessian = np.tensordot([16, 16, -1, -1], [each for _, each in found_at], 1) / 24
        if not np.linalg.norm(gradient) + np.linalg.norm(hessian - np.eye(len(x))) < 0.1:
            return found  # on a boundary or a flat
        root = root @ (back := np.linalg.inv(np.linalg.cholesky(hessian))).T
        return newton.Minimum(x - root @ back @ gradient, value, root)

    def settled(self, reml: bool, found: newton.Minimum) -> np.ndarray:
        """With exact zeros where the likelihood can't tell a variance from zero."""
        x = found.x
        is_small = self.of_roots & (np.abs(x) < np.where(self.on_diagonal, 0.03, 1e-4))
        for at in np.argsort(~self.on_diagonal, kind="stable"):
            # Off the diagonal, a zero matters only beside a variance of zero.
            if is_small[at] and (self.on_diagonal[at] or not x[self.on_diagonal].all()):
                trial = np.where(np.arange(len(x)) == at, 0, x)
                x = trial if self.loss(reml, trial[None])[0] < found.value + _NEGLIGIBLE else x
        return x
