"""Left-out densities under a link, by quadrature along the row's own linear predictor."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from probreg.design.block import Block
from probreg.fits import MLE, Fit
from probreg.fits.leverage import leverage_of, working_hat
from probreg.fits.uncertainty import Draws, Evaluated, Inputs
from probreg.fits.working import Working, normal_nodes

_SCORES, _SHARES = np.polynomial.hermite_e.hermegauss(15)
_NEWTON_STEPS, _PROBE = 60, 1e-3
_MOST_LEVERAGE, _MOST_STEP = 0.3, 0.5


class _Line(NamedTuple):
    """Rows whose linear predictors are `linear + along * u`, where u is Normal(0, `variance`).

    All broadcast to (rows, cases), and each case has its own u.
    """

    draws: Draws
    y: np.ndarray
    weights: np.ndarray
    linear: np.ndarray
    along: np.ndarray
    variance: np.ndarray

    def nodes(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Adaptive Gauss-Hermite from a start at `u`: values of it, as (nodes, cases), and the logs
        of terms that sum to the rows' joint density.
        """
        outcomes, (_, y, weights, linear, along, variance) = self.draws.outcomes, self
        for _ in range(_NEWTON_STEPS):
            score, curvature, _ = outcomes.slopes(y, linear + along * u)  # type: ignore[attr-defined]
            precision = (weights * curvature * along**2).sum(axis=0) + 1 / variance
            step = ((weights * score * along).sum(axis=0) - u / variance) / precision
            u = u + step.clip(-1, 1)
            if (step**2 * precision).max(initial=0) < 1e-4:
                break
        values = u + _SCORES[:, None] / np.sqrt(precision)
        logs = [outcomes.log_density(y, linear + along * at, weights).sum(axis=0) for at in values]
        rule = (np.log(_SHARES) + _SCORES**2 / 2)[:, None]
        prior = -(values**2 / variance + np.log(2 * np.pi * variance * precision)) / 2
        return values, np.array(logs) + rule + prior


def one_step(fit: MLE, block: Block, with_pit: bool) -> np.ndarray:
    """The first three `Scores`, with each row's pull on its linear predictor taken back by a Newton
    step (Vehtari et al., 2016). NaN where that step is too long to trust.
    """
    working, outcomes = Working.of(fit, block, observed=True), fit.point.outcomes
    if fit.design.formula.is_mixed:
        variance = fit.grouped.normal.variance(Inputs.of(block, fit.kept))  # type: ignore[union-attr]
        leverage = (variance * working.weights).clip(max=1)
    else:
        hat = working_hat(fit, observed=True)
        leverage = leverage_of(hat.Q(block._replace(weights=working.weights)))
    centre, variance = working.left_out(leverage)
    y, weights, variance = block.y[None], block.weights[None], variance.clip(1e-20)
    line = _Line(fit.point, y, weights, centre[None], np.ones((1, 1)), variance)
    elpd = logsumexp(line.nodes(working.linear - centre)[1], axis=0)
    for name, value in fit.point.parameters.items():  # the row's pull on theta, or on the shape
        ahead, behind = (
            fit.family.outcomes({name: value * np.exp(step)}).log_density(y, centre, weights)[0]
            for step in (_PROBE, -_PROBE)
        )
        error = min(float(np.linalg.norm(fit.parameter_root)), 1)  # type: ignore[arg-type]
        elpd -= ((ahead - behind) / (2 * _PROBE) * error) ** 2
    scores, shares = normal_nodes(leverage)
    linear = centre[:, None] + np.outer(variance**0.5, scores)
    pit = outcomes.place(y.T, linear, weights.T) @ shares if with_pit else np.nan * elpd
    found = np.array([elpd, block.y - outcomes.mean(linear, weights.T) @ shares, pit])
    if not fit.design.groups:  # a group's effect is held by its prior, however few its rows
        step = np.abs(centre - working.linear)
        found[:, (leverage > _MOST_LEVERAGE) | (step > _MOST_STEP)] = np.nan
    return found


def without_own_effect(fit: Fit, row: Block, with_pit: bool) -> Evaluated:
    """One row's left-out prediction at each draw, with what its level of the largest grouping adds
    to it integrated out, given that level's other rows.
    """
    design, draws = fit.design, fit.require_draws("leave-one-out predictions")
    at = design.largest_first[0]
    coder, own = design.groups[at], row.groups[at].known
    k, level = len(coder.names), own.indices[0] // len(coder.names)
    group = design.block(design.rows.take(coder.codes(design.rows) == level))
    # Labels may repeat, and any row that is the same in all else will do.
    linear, weights = draws.at(Inputs.of(group, fit.kept))
    mine = draws.at(Inputs.of(row, fit.kept))[0]
    gaps = np.abs(linear - mine).max(axis=1) + np.abs(group.y - row.y)
    place = int(np.argmin(gaps + np.abs(group.weights - row.weights)))

    Z, roots = group.groups[at].known.data.reshape(-1, k), fit.grouped.draws.roots[at]
    loadings = np.einsum("ri,sij->rsj", Z, roots)
    covariance = (loadings * loadings[place]).sum(axis=2)
    variance = covariance[place].clip(1e-20)
    along, u = covariance / variance, Z[place] @ fit.grouped.draws.known[at][np.array([level])][0]
    linear, others = linear - along * u, np.arange(len(Z)) != place
    parts = group.y[:, None], weights, linear, along
    whole = logsumexp(_Line(draws, *parts, variance).nodes(u)[1], axis=0)
    y, trials, at_rows, slopes = (each[others] for each in parts)
    values, logs = _Line(draws, y, trials, at_rows, slopes, variance).nodes(u)
    rest = logsumexp(logs, axis=0)
    shares, at_nodes = np.exp(logs - rest), linear[place] + values
    y, trials = row.y[:, None], row.weights[:, None]
    mean = (shares * draws.outcomes.mean(at_nodes, trials)).sum(axis=0)
    pit = np.nan * mean
    if with_pit:  # the middle of its step in the cdf, since one row has no others to shuffle with
        pit = sum(
            share * draws.outcomes.place(y, each[None], trials)[0]
            for share, each in zip(shares, at_nodes, strict=True)
        )
    return Evaluated(y - mean, (whole - rest)[None], pit[None])
