"""Restricted or plain maximum likelihood, with sigma and the coefficients profiled out."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from probreg.design.design import Design
from probreg.engines.likelihood import Maximum
from probreg.engines.mixed import newton
from probreg.engines.mixed.marginal import Factored, Marginal, in_batches
from probreg.engines.mixed.shaped import ShapedMarginal, no_noise_at, require_noise_everywhere
from probreg.formula.noise import Shape
from probreg.priors.variances import blocks_of
from probreg.support.errors import ProbregError, listing

_CHEAP = 1e5  # nanoseconds an evaluation, up to which several starts are tried
_STARTS, _MOST_TURNS, _NEGLIGIBLE = 200, 4, 1e-7
_NOISELESS = 26  # as x: an sd of about 1e11 times the noise


class Variances(NamedTuple):
    """The relative roots, and how what rests on them moves by one standard error.

    The moves have one entry for each independent direction of the estimates' error. They give
    Satterthwaite's degrees of freedom for any combination of coefficients, effects and noise.

    Attributes
    ----------
    of_coefficients : (directions, p, p)
        Of the coefficients' covariance, in coordinates in which that is the identity.
    of_groups, of_noise
        Of each grouping's covariance, and of σ².
    widening
        Multiplies the root of the unpenalised coefficients' covariance, given the variances.
    """

    roots: list[np.ndarray]
    of_coefficients: np.ndarray
    of_groups: list[np.ndarray]
    of_noise: np.ndarray
    reml: bool
    sigma_ml: float
    widening: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class _Profile:
    """Over x: each root's diagonal is a unit times sinh(x), so that zero is an ordinary point.

    The roots are triangular on `axes`, if there are any. The noise's shape, if it is modelled,
    comes last in x and among the roots.
    """

    marginal: Marginal
    axes: list[np.ndarray] | None = None

    @cached_property
    def _layout(self) -> list[tuple[np.ndarray, float]]:
        """For each root: its free entries, and the size at which a level is shrunk by half."""
        design = self.marginal.design
        weight, found = design.reduction.weight, []
        for coder in design.groups:
            free = linalg.block_diag(*(np.tri(each.stop - each.start) for each in coder.blocks))
            found.append((free > 0, (len(coder.levels) / weight) ** 0.5))
        return found + [(np.ones((1, 1), bool), weight**-0.5)] * len(design.encoder.smooths)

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
        found, start = [], 0
        for free, unit in self._layout:
            root = np.zeros((len(x), *free.shape))
            root[:, free] = x[:, start : (start := start + int(free.sum()))]
            own = np.einsum("sii->si", root).clip(-30, 30)
            root *= np.cosh(own)[..., None]
            np.einsum("sii->si", root)[:] = np.sinh(own)
            found.append(unit * root)
        found = found if self.axes is None else list(map(np.matmul, self.axes, found))
        if not isinstance(self.marginal, ShapedMarginal):
            return found
        series, tilt = self.marginal.design.series, x[:, start : start + self.marginal.tilts]
        return [
            *found,
            np.column_stack([tilt, series.rho_at(x[:, -1]) if series else 0 * x.sum(1)]),
        ]

    def turned(self, x: np.ndarray) -> tuple["_Profile", np.ndarray]:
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
        return _Profile(self.marginal, axes), np.concatenate([*sizes, x[~self.of_roots]])

    def polished(self, reml: bool, found: newton.Minimum) -> tuple["_Profile", newton.Minimum]:
        profile = self
        for _ in range(_MOST_TURNS * int(self.off_diagonal.any())):
            profile, x = profile.turned(found.x)
            found = newton.minimise(partial(profile.loss, reml), x, within=self._within)
            if np.abs(found.x[self.off_diagonal]).max() < 0.1:
                break
        return profile, found

    @property
    def _within(self) -> float:
        return 1e-9 if self.marginal.cost < _CHEAP else 1e-6

    def df(self, reml: bool) -> int:
        return self.marginal.design.n - reml * len(self.marginal.fixed)

    def loss(self, reml: bool, x: np.ndarray) -> np.ndarray:
        """Minus the log likelihood; for REML, up to a constant."""
        df, log_weight = self.df(reml), self.marginal.design.reduction.log_weight

        def evaluate(x: np.ndarray) -> tuple[np.ndarray]:
            found = self.marginal.factor(self.roots(x))
            logs = found.log_random + reml * found.log_fixed - log_weight
            if not self.marginal.design.has_scale:
                return ((logs + found.sse + df * np.log(2 * np.pi)) / 2,)
            return ((logs + df * (1 + np.log(2 * np.pi * found.sse / df))) / 2,)

        return np.nan_to_num(in_batches(self.marginal, evaluate, x)[0], nan=np.inf)

    def best(self, reml: bool, near: newton.Minimum | None = None) -> newton.Minimum:
        loss, rng = partial(self.loss, reml), np.random.default_rng(0)
        shape = _STARTS, len(self.on_diagonal)
        starts = np.where(self.on_diagonal, rng.uniform(0.1, 8, shape), rng.normal(size=shape))
        starts[:, ~self.of_roots] *= 0.7
        starts[0] = 1.5 * self.on_diagonal if near is None else near.x + 0.05 * self.on_diagonal
        if self.marginal.design.series and near is None:
            starts[0, -1] = 0.4  # off the corner that uneven steps make at a rho of zero
        if self.marginal.cost < _CHEAP:
            return newton.distinct_minima(loss, starts, most=3)[0]
        if near is None:
            return newton.minimise(loss, starts[0], within=self._within)
        return newton.minimise(loss, near.x, near.root, within=1e-4)

    def centred(self, reml: bool, found: newton.Minimum) -> newton.Minimum:
        """Without the bias of Newton's differences, which would depend on how sigma is coded."""
        if not self.shapes or self.marginal.cost >= _CHEAP:
            return found
        loss, (x, value, root) = partial(self.loss, reml), found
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
        for at in np.argsort(~self.on_diagonal, kind="stable"):
            trial = np.where(np.arange(len(x)) == at, 0, x)
            is_small = self.of_roots[at] and abs(x[at]) < 0.03
            if is_small and self.loss(reml, trial[None])[0] < found.value + _NEGLIGIBLE:
                x = trial if self.on_diagonal[at] or abs(x[at]) < 1e-4 else x
        return x


def maximum(design: Design, reml: bool) -> tuple[Maximum, Variances]:
    marginal = even = Marginal(design, design.fixed.rank.kept_coefficients)
    even.require_noise()
    if design.formula.models_noise:
        marginal = ShapedMarginal(design, even.fixed)
    profile = _Profile(marginal)
    profile, restricted = profile.polished(True, profile.best(True))
    if restricted.x[profile.on_diagonal].max(initial=0) > _NOISELESS:
        raise marginal.no_noise()
    is_flat = np.linalg.norm(restricted.root) > newton.WIDEST / 4
    if design.formula.is_mixed and (is_flat or marginal.cost < _CHEAP):
        _require_identified(_Profile(even))
    if isinstance(marginal, ShapedMarginal):
        _require_known_shape(marginal, profile, restricted)
    by_ml, plain = profile, profile.best(False, restricted)
    if not reml or marginal.cost < _CHEAP:
        by_ml, plain = profile.polished(False, plain)
    profile, found = (profile, restricted) if reml else (by_ml, plain)
    found = profile.centred(reml, found)
    x = profile.settled(reml, found)
    points = x + newton.STEP * np.vstack([0 * x, found.root.T, -found.root.T])
    moved = [_at(profile, reml, each) for each in points]
    roots, factored, sigma, root = moved[0]

    def moves(values: list[np.ndarray]) -> np.ndarray:
        ahead, behind = np.split(np.array(values)[1:], 2)
        with_sigma = values[0] * (2 / profile.df(reml)) ** 0.5 * design.has_scale
        return np.concatenate([(ahead - behind) / (2 * newton.STEP), [with_sigma]])

    whiten = np.linalg.pinv(root, 1e-14)
    variances = Variances(
        roots[: len(roots) - design.formula.models_noise],
        moves([(own := whiten @ each.root) @ own.T for each in moved]),
        [
            moves([each.sigma**2 * each.roots[at][0] @ each.roots[at][0].T for each in moved])
            for at in range(len(design.groups))
        ],
        moves([np.array(each.sigma**2) for each in moved]),
        reml,
        _at(by_ml, False, plain.x).sigma if reml else sigma,
    )
    parameters = {"sigma": sigma}
    for block in blocks_of(design):
        own = block.basis @ roots[block.root][:, block.columns, block.columns]
        parameters |= {name: float(each[0]) for name, each in block.reported(sigma * own).items()}
    beta = marginal.coefficients(marginal.scaled(roots, factored.solve())[0])
    to_beta = marginal.sums.frame.basis[np.ix_(np.sort(marginal.columns), marginal.columns)]
    best = Maximum("reml" if reml else "ml", beta, to_beta @ root, parameters, -plain.value)
    if not design.formula.models_noise:
        return best, variances
    shape = Shape(roots[-1][0, :-1], float(roots[-1][0, -1]))
    own = np.pad(found.root[~profile.of_roots], ((0, int(not design.series)), (0, 1)))
    return best._replace(
        parameters=parameters | design.noise_parameters(sigma, shape),
        shape=shape,
        noise_root=np.vstack([variances.of_noise / (2 * sigma**2), own]),
    ), variances


def _require_known_shape(
    marginal: ShapedMarginal, profile: _Profile, found: newton.Minimum
) -> None:
    design, at = marginal.design, np.flatnonzero(~profile.of_roots)
    tilts = at[: marginal.tilts]
    errors = np.linalg.norm(marginal.spread @ found.root[tilts], axis=1)
    if errors.max() > newton.WIDEST:
        raise no_noise_at(design, int(errors.argmax()))
    require_noise_everywhere(design, marginal.spread @ found.x[tilts])
    if (series := design.series) and design.groups:
        rho = series.rho_at(found.x[-1] + np.array([0, 1e-3]))
        if np.linalg.norm(found.root[-1]) * np.diff(rho)[0] / 1e-3 > newton.WIDEST / 8:
            raise ProbregError(
                "The data can't tell rho from the groups' own effects, as when each series has "
                "two rows. Remove `correlation`, or the group-level term."
            )


class _At(NamedTuple):
    """`root` is of the covariance of the design's columns' unknowns."""

    roots: list[np.ndarray]
    factored: Factored
    sigma: float
    root: np.ndarray


def _at(profile: _Profile, reml: bool, x: np.ndarray) -> _At:
    marginal, roots = profile.marginal, profile.roots(x[None])
    factored, q = marginal.factor(roots), marginal.effects
    sigma, last = float(factored.sse[0] / profile.df(reml)) ** 0.5, factored.L[0][q:, q:]
    sigma = sigma if marginal.design.has_scale else 1.0
    inverse = np.linalg.inv(last if isinstance(last, np.ndarray) else last.toarray())
    return _At(roots, factored, sigma, sigma * marginal.scaling(roots)[q:, q:] @ inverse.T)


def _require_identified(profile: _Profile) -> None:
    """Refuse variances that can change without changing the residuals' covariance.

    Along such a direction, the restricted likelihood's determinants are constant at every point.
    """
    marginal, rng = profile.marginal, np.random.default_rng(0)
    design, m = marginal.design, len(profile.on_diagonal) + 1
    units = [each[0, 0, 0] for each in profile.roots(np.arcsinh(1.0 * profile.on_diagonal)[None])]
    names, entries = ["sigma"], []
    for block in blocks_of(design):
        for i, j in np.transpose(np.tril_indices(len(block.sds))).tolist():
            entries.append((block.root, block.columns.start + i, block.columns.start + j))
            names.append(block.sds[i] if i == j else block.cors[j, i])

    def determinants(steps: np.ndarray, roots: list[np.ndarray]) -> np.ndarray:
        squares = [np.repeat(each @ each.transpose(0, 2, 1), len(steps), axis=0) for each in roots]
        for (at, i, j), step in zip(entries, steps[:, 1:].T, strict=True):
            squares[at][:, i, j] += step * units[at] ** 2  # Cholesky reads the lower triangle
        noise = 1 + steps[:, 0]
        found = marginal.factor(
            [np.linalg.cholesky(each / noise[:, None, None]) for each in squares]
        )
        return found.log_random + found.log_fixed + profile.df(True) * np.log(noise)

    gradients = []
    for _ in range(m + 3):
        x = np.where(profile.on_diagonal, rng.uniform(0.5, 2.5, m - 1), rng.normal(0, 0.3, m - 1))
        steps = 1e-5 * np.vstack([np.eye(m), -np.eye(m)])
        gradients.append(
            np.subtract(*np.split(determinants(steps, profile.roots(x[None])), 2)) / 2e-5
        )
    if not design.has_scale:
        names, gradients = names[1:], [each[1:] for each in gradients]
    sizes = np.linalg.norm(gradients, axis=0)
    unseen = sizes < 1e-9 * design.n
    _, d, Vt = np.linalg.svd(gradients / np.maximum(sizes, 1e-9 * design.n))
    if unseen.any() or d[-1] < 1e-8 * d[0]:
        involved = unseen if unseen.any() else np.abs(Vt[-1]) > 1e-3
        raise ProbregError(
            f"The data can't determine {listing(np.array(names)[involved].tolist())}. This happens "
            "if a grouping is also a fixed factor, two groupings are the same, a slope's column is "
            "constant within groups, or each group has only as many rows as effects. Remove such "
            "a term."
        )
