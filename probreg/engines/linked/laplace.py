"""Maximum likelihood with the effects integrated out by Laplace's approximation, as in glmmTMB."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probreg.design.design import Design, sums_of
from probreg.design.group_sums import GroupSums
from probreg.engines.likelihood import Maximum
from probreg.engines.linked.effects import Curvature, Layout
from probreg.engines.linked.likelihood import LinkedLikelihood
from probreg.engines.linked.newton import Peak, Surface
from probreg.engines.mixed.marginal import Marginal
from probreg.engines.mixed.reml import Variances
from probreg.engines.mixed.roots import free_entries, unpacked
from probreg.engines.robust.lad import weighted_gram
from probreg.priors.variances import blocks_of
from probreg.support.errors import ProbregError

_NUDGE, _STEP, _MOST_STEPS = 1e-4, 0.01, 100
_LARGEST_SD = 40  # on the link's scale


class Found(NamedTuple):
    """At one value of the outer parameters: b, the logs of the family's, and the roots' entries."""

    loss: float
    gradient: np.ndarray
    linear: np.ndarray
    score: np.ndarray
    curvature: np.ndarray


@dataclass(frozen=True, eq=False)
class Approximation:
    """With `steadies`, weak priors keep each parameter off the ends of its range."""

    design: Design
    surface: Surface
    steadies: bool = False
    _last: list[np.ndarray] = field(default_factory=list)  # the effects, to start the next from

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.design, self.design.dense("The Laplace approximation"))

    @cached_property
    def _free(self) -> list[np.ndarray]:
        return free_entries(self.design)

    @cached_property
    def on_diagonal(self) -> np.ndarray:
        own = (np.eye(len(free), dtype=bool)[free] for free in self._free)
        return np.concatenate([np.zeros(self._counts[1], bool), *own])

    @property
    def _counts(self) -> tuple[int, int]:
        p = self.surface.basis.shape[1]
        return p, p + len(self.surface.family.parameters)

    def roots(self, x: np.ndarray) -> list[np.ndarray]:
        return [each[0] for each in unpacked(self._free, x[None, self._counts[1] :])]

    def _peak(self, A: np.ndarray, fixed: np.ndarray, free: np.ndarray) -> tuple:
        layout, surface = self.layout, self.surface
        starts = [*self._last, np.zeros(sum(layout.sizes))]
        lines = [fixed + layout.times(A, each) for each in starts]
        heights = [surface.kernel(a, free) - u @ u / 2 for a, u in zip(lines, starts, strict=True)]
        u, linear, height = (each[int(np.argmax(heights))] for each in (starts, lines, heights))
        for _ in range(_MOST_STEPS):
            score, curvature, _ = surface.slopes(linear, free)
            H, pull = Curvature(layout, A, curvature), layout.summed(A, score) - u
            moves = layout.times(A, step := H.solve(pull))
            if (reach := np.abs(moves).max()) < 1e-8:
                # With huge counts even this step matters to the score, which follows it exactly.
                u, linear, score = u + step, linear + moves, score - curvature * moves
                height += step @ pull / 2
                break
            for share in 0.5 ** np.arange(30) * min(1, 10 / reach):
                there = u + share * step
                new = surface.kernel(linear + share * moves, free) - there @ there / 2
                if new >= height - 1e-11 * (1 + abs(height)):
                    break
            u, linear, height = there, linear + share * moves, new
        self._last[:] = [u]
        return u, linear, height, score, curvature, H

    def at(self, x: np.ndarray) -> Found:
        layout, surface, (p, m) = self.layout, self.surface, self._counts
        A, free = layout.columns(self.roots(x)), x[p:m]
        u, linear, height, score, w, H = self._peak(A, surface.linear(x[:p]), free)
        # The determinant moves with each row's curvature, and so with the peak itself.
        own = H.by_row(A)
        leverage = np.einsum("ij,ij->i", own, A)
        ahead, behind = (
            surface.slopes(linear + each, free).curvature for each in (_NUDGE, -_NUDGE)
        )
        bend = leverage * (ahead - behind) / (4 * _NUDGE)
        follows = layout.times(A, v := H.solve(layout.summed(A, bend)))
        pull = score - bend + w * follows
        by_entry = pull[:, None] * u[layout.places] - score[:, None] * v[layout.places]
        by_entry -= w[:, None] * own

        def with_size(free: np.ndarray) -> float:
            moved = surface.slopes(linear, free)
            return (
                self._whole(linear, free) - moved.curvature @ leverage / 2 - moved.score @ follows
            )

        gradient = [pull @ surface.basis]
        if m > p:
            gradient.append([(with_size(free + _NUDGE) - with_size(free - _NUDGE)) / (2 * _NUDGE)])
            height = self._whole(linear, free) - u @ u / 2
        for at, (term, mask) in enumerate(zip(layout.terms, self._free, strict=True)):
            both = term.values.T @ by_entry[:, layout.entries[at]]
            gradient.append([np.trace(both)] if mask.size == 1 else both[mask])
        loss, slope = H.log_determinant / 2 - height, -np.concatenate(gradient)
        if self.steadies:
            loss, slope = (a + b for a, b in zip((loss, slope), self._penalty(x), strict=True))
        return Found(float(loss), slope, linear, score, w)

    def _whole(self, linear: np.ndarray, free: np.ndarray) -> float:
        """The log likelihood, with any prior of the family's parameter."""
        surface = self.surface
        logs, prior = surface.sizes(free[None])
        outcomes = surface.family.at_log_size(logs)
        return float(outcomes.log_density(surface.y, linear, surface.weights).sum() + prior[0])

    def _penalty(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        (p, m), rows = self._counts, self.surface.prior
        gaps = rows[:, :-1] @ x[:p] - rows[:, -1]  # type: ignore[index]
        sds = np.where(self.on_diagonal, x, 1.0)
        slope = np.concatenate([gaps @ rows[:, :-1], 0 * x[p:m], x[m:]]) - self.on_diagonal / sds  # type: ignore[index]
        return (gaps @ gaps + x[m:] @ x[m:]) / 2 - np.log(np.abs(sds)).sum(), slope

    def _axes(self, x: np.ndarray, here: Found, root: np.ndarray, both: bool) -> np.ndarray:
        """The Hessian along the columns of `root`."""
        peak, rows = list(self._last), []
        for axis in _STEP * root.T:
            self._last[:] = peak
            ahead = self.at(x + axis).gradient
            rows.append((ahead - self.at(x - axis).gradient) / 2 if both else ahead - here.gradient)
        self._last[:] = peak
        found = np.array(rows) @ root / _STEP
        return (found + found.T) / 2

    def _root_given_variances(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        """Of b's covariance, which the effects widen most where the rows say most."""
        layout, basis = self.layout, self.surface.basis
        H = Curvature(layout, A := layout.columns(self.roots(x)), w)
        effects = np.array([H.solve(layout.summed(A, w * column)) for column in basis.T])
        left = basis - np.transpose([layout.times(A, each) for each in effects])
        information = weighted_gram(left, w) + effects @ effects.T + np.eye(len(effects))
        return np.linalg.inv(np.linalg.cholesky(information)).T

    def minimum(self, start: Peak) -> tuple[np.ndarray, Found, np.ndarray]:
        """BFGS, started and confirmed by the Hessian. The last is the root of its inverse."""
        x = np.concatenate([start.b, start.logs, 0.6 * self.on_diagonal[self._counts[1] :]])
        here, p = self.at(x), len(start.b)
        root, within = 0.1 * np.eye(len(x)), 1e-2 if self.steadies else 1e-9
        root[:p, :p] = self._root_given_variances(x, here.curvature)
        for attempt in range(1 if self.steadies else 8):
            values, axes = np.linalg.eigh(self._axes(x, here, root, both=attempt > 0))
            root = root @ axes / np.sqrt(np.abs(values).clip(1e-4))
            U, lengths, _ = np.linalg.svd(root)
            if values[0] < -1e-3 and attempt:  # off a saddle, as at a variance of 0
                here = self.at(x := x + 0.1 * root[:, 0] / max(np.linalg.norm(root[:, 0]), 0.3))
            elif attempt and np.sum((here.gradient @ root) ** 2) < 1e-6:
                break
            root = U * lengths.clip(max=20)
            x, here, root = self._descend(x, here, root, within)
        return x, here, root

    def _descend(self, x: np.ndarray, here: Found, root: np.ndarray, within: float) -> tuple:
        inverse = root @ root.T
        for _ in range(2 * _MOST_STEPS):
            step = -inverse @ here.gradient
            if -step @ here.gradient < within or np.abs(x[self.on_diagonal]).max() > _LARGEST_SD:
                break
            step *= min(1, (1 + np.abs(x).max() / 2) / np.abs(step).max())
            for share in 0.4 ** np.arange(15):
                if (there := self.at(x + share * step)).loss <= here.loss + 1e-10:
                    break
            else:
                break
            s, change = share * step, there.gradient - here.gradient
            x, here = x + s, there
            if (curved := s @ change) > 1e-14:
                left = np.eye(len(x)) - np.outer(s, change) / curved
                inverse = left @ inverse @ left.T + np.outer(s, s) / curved
        values, axes = np.linalg.eigh(inverse)
        return x, here, axes * np.sqrt(values.clip(1e-14 * values[-1], 400))


def working_sums(
    design: Design, found: Found, stationary: bool, near: np.ndarray | float = 0.0
) -> GroupSums:
    """Of the Gaussian model, with a sigma of 1, that has this peak and curvature.

    If `stationary`, its coefficients are the approximation's own, which the determinant has moved.
    The sums are taken about the coefficients `near`, which saves digits under huge weights.
    """
    block, frame = design.dense("The Laplace approximation"), design.group_sums.frame
    fixed, origin = design.fixed.rank.kept_coefficients, np.zeros_like(frame.origin)
    origin[fixed] = near
    frame, weights = frame._replace(origin=origin), found.curvature.clip(1e-12)
    sums = sums_of(frame, block._replace(y=found.linear + found.score / weights, weights=weights))
    if stationary:
        sums.WW[-1, fixed] -= (found.score @ block.X @ frame.basis)[fixed]
        sums.WW[fixed, -1] = sums.WW[-1, fixed]
    return sums


def _require_mixed_levels(design: Design, approximation: Approximation) -> None:
    """The approximation can have a peak where the likelihood itself has none."""
    surface = approximation.surface
    if not np.isin(surface.y, surface.family.edges).all():
        return
    for coder, term in zip(design.groups, approximation.layout.terms, strict=False):
        levels, is_success = term.places[:, 0], surface.y > 0
        has_intercept = not np.ptp(term.values, axis=0).all()
        if has_intercept and not np.isin(levels[is_success], levels[~is_success]).any():
            raise ProbregError(
                f"The outcome {design.formula.outcome.label!r} is completely separated: it never "
                f"varies within a level of {coder.label}, so their variance has no finite "
                "estimate. Fit one row for each level, without the grouping; or use `sample()`."
            )


def maximum(design: Design, likelihood: LinkedLikelihood) -> tuple[Maximum, Variances, GroupSums]:
    surface, start = likelihood.surface, likelihood.peak
    approximation = Approximation(design, surface)
    approximation.layout.require_room()
    _require_mixed_levels(design, approximation)
    x, found, root = approximation.minimum(start._replace(logs=start.logs.clip(max=4)))
    p, m = len(start.b), len(start.b) + len(start.logs)
    if np.abs(x[m:]).max() > _LARGEST_SD or np.sum((found.gradient @ root) ** 2) > 1e-3:
        raise ProbregError(
            f"The groups or smooths all but separate {design.formula.outcome.label!r}, so their "
            "variance has no finite estimate. Use `sample()`."
        )
    if (small := (np.abs(x) < 1e-3) & (np.arange(len(x)) >= m)).any():
        found = approximation.at(x := np.where(small, 0, x))
    roots = [each[None] for each in approximation.roots(x)]
    sums = working_sums(design, found, True, likelihood.to_beta @ x[:p])
    sizes = np.exp(surface.sizes(x[None, p:m])[0][0]).tolist()
    parameters = dict(zip(surface.family.parameters, sizes, strict=True))
    loglik = -found.loss
    if m == p:  # the loss had no need of the constant
        outcomes = surface.family.outcomes({})
        loglik += outcomes.constant(surface.y, surface.weights).sum()
    own = np.linalg.norm(root[p:m], axis=1) * (not likelihood.is_poisson(parameters))
    for block in blocks_of(design):
        written = block.basis @ roots[block.root][:, block.columns, block.columns]
        parameters |= {name: float(each[0]) for name, each in block.reported(written).items()}

    marginal = Marginal(design, design.fixed.rank.kept_coefficients, sums)
    factored, basis = marginal.factor(roots), marginal.to_beta
    given = marginal.root_of_columns(roots, factored)
    # The coefficients' errors also hold those of the variances.
    outer = likelihood.to_beta @ np.linalg.cholesky(root[:p] @ root[:p].T)
    widening = np.linalg.solve(basis[:p] @ given[:, -p:], outer)
    given[:, -p:] = given[:, -p:] @ widening
    beta = marginal.coefficients(marginal.scaled(roots, factored.solve())[0])
    still = [np.zeros((1, *each.shape[1:])) for each in roots[: len(design.groups)]]
    variances = Variances(
        roots, np.zeros((1, *given.shape)), still, np.zeros(1), False, np.nan, widening
    )
    return (
        Maximum("laplace", beta, basis @ given, parameters, loglik, np.diag(own)),
        variances,
        sums,
    )
