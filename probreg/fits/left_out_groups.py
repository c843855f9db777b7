"""The joint density of a left-out group's rows, for each of some draws.

The effects that belong to the group alone are integrated out. Under Gaussian noise, so are the
coefficients and other effects where they are normal and few enough. What remains of a draw then
moves little when a group is left out, which importance weights can follow.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from probreg.data.columns import Rows
from probreg.design.block import Block, Earlier
from probreg.design.group_sums import Frame, GroupSums
from probreg.design.held_out import HeldOut
from probreg.design.series import Links
from probreg.engines.gaussian.exact import global_scale
from probreg.engines.mixed.marginal import Marginal
from probreg.engines.mixed.posterior import prior_rows
from probreg.fits import Fit, Posterior
from probreg.fits.left_out import Conjugate
from probreg.fits.leverage import ALONE
from probreg.fits.mixed_mle import MixedMLE
from probreg.fits.uncertainty import Draws, Inputs
from probreg.formula.groups import Loading
from probreg.linalg.reduction import row_blocks
from probreg.priors.function import FunctionPrior
from probreg.priors.variances import blocks_of
from probreg.support import limits

_MOST_CELLS, _MOST_WORK, _DRAWS = 5e7, 1e9, (25, 2000)
_MOST_OTHER_EFFECTS = 150
_INNER_DRAWS, _MOST_SIMULATED_EFFECTS, _INNER_DF = 32, 20, 6
_NEGLIGIBLE = 1e-4


class Densities(NamedTuple):
    """`log_density` is (levels, draws). `squares` takes the draws' weights, in that shape too, and
    gives each level's weighted sum of squared errors.
    """

    log_density: np.ndarray
    squares: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class LeftOutGroups(ABC):
    fit: Fit
    held: HeldOut

    @staticmethod
    def of(fit: Fit, held: HeldOut) -> "LeftOutGroups":
        is_even = not fit.design.formula.models_noise
        return (_Gaussian if fit.family.reduces and is_even else _Simulated)(fit, held)

    @abstractmethod
    def densities(self, source: Fit, wanted: np.ndarray) -> Densities:
        """Of the `wanted` levels, at the draws of `source`: the fit, or a refit without them."""

    @property
    def is_exact(self) -> bool:
        """Whether there is one density for each level, and nothing to reweight."""
        return False

    @property
    def needs_coefficients(self) -> bool:
        return True

    @cached_property
    def _nesting(self) -> tuple[list[int], list[np.ndarray]]:
        """Groupings that each nest in the next, and the last in the left-out groups; and the level
        of the next that each of their levels is in.
        """
        coders, codes = self.fit.design.groups, self.held.codes
        if not coders:
            return [], []
        cells = self.held.design.reduce(
            lambda rows: [
                pd.DataFrame(
                    np.column_stack([*(each.codes(rows) for each in coders), codes(rows)])
                ).drop_duplicates()
            ],
            list.__add__,
            len(coders),
        )
        table = pd.concat(cells).to_numpy().T

        def parents(inner: int, outer: int) -> np.ndarray | None:
            found = np.zeros(len(coders[inner].levels), dtype=int)
            found[table[inner]] = table[outer]
            return found if (found[table[inner]] == table[outer]).all() else None

        chain: list[int] = []
        for at in sorted(range(len(coders)), key=lambda at: -len(coders[at].levels)):
            if parents(at, -1) is not None and (not chain or parents(chain[-1], at) is not None):
                chain.append(at)
        return chain, list(map(parents, chain, [*chain[1:], -1]))  # type: ignore[arg-type]

    @cached_property
    def alone(self) -> np.ndarray:
        """The levels with a coefficient to themselves, which only a vague prior could predict."""
        fit, codes, count = self.fit, self.held.codes, len(self.held.levels)
        found, rank = np.zeros(count, dtype=bool), fit.design.fixed.rank
        if (isinstance(fit, Posterior) and fit.prior.shrinks) or not len(rank.kept_coefficients):
            return found
        bare, width = fit.design.without_rows(), len(fit.design.names)
        kept, root = rank.kept_coefficients, rank.inverse_with_intercept

        def Q(rows: Rows) -> np.ndarray:
            return (
                bare.encoder.matrix(rows)[:, kept]
                @ root
                * bare.encoder.weights(rows)[:, None] ** 0.5
            )

        # Only a level whose leverages sum to 1 can be, and they sum to the rank over all levels.
        trace: np.ndarray = self.held.design.reduce(
            lambda rows: np.bincount(codes(rows), (Q(rows) ** 2).sum(axis=1), count), np.add, width
        )
        if len(suspects := np.flatnonzero(trace >= ALONE)):
            for at in row_blocks(len(suspects), len(kept) ** 2, int(_MOST_CELLS)):
                grams: np.ndarray = self.held.design.reduce(
                    partial(_grams, Q, codes, suspects[at]), np.add, width
                )
                found[suspects[at]] = np.linalg.eigvalsh(grams)[:, -1] >= ALONE
        return found


def _grams(
    Q: Callable[[Rows], np.ndarray], codes: Callable[[Rows], np.ndarray], at: np.ndarray, rows: Rows
) -> np.ndarray:
    A, level = Q(rows), codes(rows)
    return np.array([(own := A[level == each]).T @ own for each in at])


def _without(block: Block, groupings: list[int]) -> tuple[Loading, ...]:
    return tuple(
        each._replace(known=sparse.csr_array(each.known.shape)) if at in groupings else each
        for at, each in enumerate(block.groups)
    )


def _leaving(block: Block, groupings: list[int]) -> Block:
    """Without these groupings' effects, in the rows before too."""
    earlier = block.earlier and block.earlier._replace(
        block=_leaving(block.earlier.block, groupings)
    )
    return block._replace(groups=_without(block, groupings), earlier=earlier)


def _times_effects(
    draws: Draws, block: Block, kept: np.ndarray, Z: np.ndarray, part: slice, chain: list[int]
) -> Callable[[np.ndarray], np.ndarray]:
    """What a group's own effects, on the columns Z, add to the means of some of its rows."""
    rows = Inputs.of(block.take(part), kept)
    if rows.before is None or not chain:
        return lambda effects: Z[part] @ effects
    columns = (np.unique(block.groups[at].known.indices) for at in chain)
    own = (rows.before.rows.groups[at].known for at in chain)
    earlier = sparse.hstack([a[:, b] for a, b in zip(own, columns, strict=True)]).toarray()
    ratio = np.sqrt(draws.weights(rows.before.rows) / draws.weights(rows))
    carry = draws.carried(rows.before) * ratio
    return lambda effects: Z[part] @ effects - carry * (earlier @ effects)


def _summing(codes: np.ndarray, count: int, weights: np.ndarray | None = None) -> sparse.csr_array:
    values = np.ones(len(codes)) if weights is None else weights
    return sparse.csr_array((values, (codes, np.arange(len(codes)))), (count, len(codes)))


def _step(fit: Fit, most: float) -> tuple[slice, Draws]:
    draws, most = fit.require_draws("predictions"), int(np.clip(most, *_DRAWS))
    return slice(None, None, max(len(draws) // most, 1)), draws.thinned(most)


class _Columns(NamedTuple):
    """What is integrated out: `chain`, then the `others`' effects, and the design's `columns`."""

    chain: list[int]
    others: list[int]
    columns: np.ndarray
    frame: Frame

    def of(
        self, block: Block, kept: np.ndarray, draws: Draws | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Those columns, and the outcome less all else, as (rows, draws)."""
        n, y = len(block.y), block.y - block.offset
        own = [block.groups[at].known.data.reshape(n, -1) for at in self.chain]
        own += [block.groups[at].known.toarray() for at in self.others]
        loadings = _without(block, self.chain + self.others)
        if not len(self.columns):
            inputs = Inputs.of(block._replace(groups=loadings), kept)
            left = block.y[:, None] - draws.at(inputs)[0] if draws else y[:, None]
            return np.hstack([np.empty((n, 0)), *own]), left
        W = self.frame.columns(block.X, y)
        left = W[:, -1:] - (draws.effects.linear(loadings) if draws and draws.effects else 0)
        return np.hstack([*own, W[:, self.columns]]), left


@dataclass(frozen=True, eq=False)
class _Gaussian(LeftOutGroups):
    """From the cross-products in each *cell*: a level of the innermost nested grouping."""

    @cached_property
    def _is_flat(self) -> bool:
        fit = self.fit
        return not isinstance(fit, Posterior) or (not fit.prior.shrinks and bool(Conjugate.of(fit)))

    @cached_property
    def _cells(self) -> int:
        chain = self._nesting[0]
        return len(self.fit.design.groups[chain[0]].levels if chain else self.held.levels)

    def _work(self, dense: int) -> float:
        """Roughly, the operations for one draw."""
        own = sum(len(self.fit.design.groups[at].names) for at in self._nesting[0])
        return (self._cells + len(self.held.levels) * dense / 30) * (own + dense + 2) ** 2 * 4

    @cached_property
    def _columns(self) -> _Columns:
        fit, design, chain = self.fit, self.fit.design, self._nesting[0]
        frame = Frame.of(design.reduction, design.fixed.rank)
        is_normal = not isinstance(fit, Posterior) or (
            not isinstance(fit.prior, FunctionPrior) and fit.problem.bound.slopes.is_normal
        )
        if not is_normal or self._work(len(fit.kept)) > _MOST_WORK:
            return _Columns(chain, [], np.arange(0), frame)
        others: list[int] = []
        size = 0
        for at in design.largest_first[::-1]:
            grown = size + design.groups[at].size
            if at in chain or grown > _MOST_OTHER_EFFECTS:
                continue
            if self._work(len(fit.kept) + grown) <= _MOST_WORK / (20 if fit.is_posterior else 5):
                others, size = [*others, at], grown
        return _Columns(chain, others, np.append(fit.kept[len(fit.fixed) :], fit.fixed), frame)

    @property
    def needs_coefficients(self) -> bool:
        return not len(self._columns.columns) and bool(len(self.fit.kept))

    @property
    def _conditions(self) -> bool:
        """Whether the residuals differ from draw to draw."""
        chain, others, *_ = self._columns
        return self.needs_coefficients or len(chain + others) < len(self.fit.design.groups)

    @property
    def is_exact(self) -> bool:
        return self._is_flat and not self._conditions

    def _roots(self, source: Fit, at: slice, sigma: np.ndarray) -> list[np.ndarray]:
        """As in `Marginal`."""
        design = source.design
        if isinstance(source, MixedMLE):
            return [each.repeat(len(sigma), axis=0) for each in source.variances.roots]
        if not isinstance(source, Posterior):
            return []
        roots = list(source.grouped.draws.roots) if design.groups else []
        smooths = (each for each in blocks_of(design) if each.root >= len(design.groups))
        roots += [source.reported[each.sds[0]].reshape(-1, 1, 1) for each in smooths]
        return [each[at] / sigma[:, None, None] for each in roots]

    def _prior(self, source: Fit, at: slice, sigma: np.ndarray) -> Callable[[slice], np.ndarray]:
        """For some of the draws, what it adds to the cross-products of the last columns."""
        fit, nothing = self.fit, np.empty((0, 0))
        if self._is_flat or not len(self._columns.columns):
            return lambda _: np.zeros((1, 1, 1))
        joint, sites = fit.problem.bound, source.run.sites  # type: ignore[attr-defined]
        sums = GroupSums(self._columns.frame, sparse.csr_array(nothing), nothing, nothing)
        rows = prior_rows(joint, Marginal(fit.design, fit.fixed, sums))
        slopes, centre = (each.T @ each for each in np.split(rows, [joint.slopes.coding.size]))
        gamma = (
            sigma * sites["tau"].ravel()[at]
            if "tau" in sites
            else global_scale(joint.slopes, sigma)
        )
        scales = np.array([sigma / gamma, sigma])[..., None, None] ** 2
        return lambda part: scales[0, part] * slopes + scales[1, part] * centre

    def densities(self, source: Fit, wanted: np.ndarray) -> Densities:
        columns, design, codes = self._columns, self.fit.design, self.held.codes
        bare, count, cells, kept = (
            design.without_rows(),
            len(self.held.levels),
            self._cells,
            source.kept,
        )
        dense = len(columns.columns) + sum(design.groups[at].size for at in columns.others)
        width = dense + sum(len(design.groups[at].names) for at in columns.chain)
        at, draws, sigma = slice(None), None, np.ones(1)
        if not self.is_exact:
            most = min(_MOST_WORK / self._work(dense), _MOST_CELLS / 5 / cells / (width + 1))
            at, draws = _step(
                source, min(most, _MOST_WORK / design.n) if self._conditions else most
            )
            sigma = draws.parameters["sigma"]
        given = draws if self._conditions else None

        def cross_products(rows: Rows) -> list[np.ndarray]:
            block, level = bare.block(rows), codes(rows)
            A, left = columns.of(block, kept, given)
            cell = bare.groups[columns.chain[0]].codes(rows) if columns.chain else level
            add = _summing(cell, cells, block.weights)
            AA, Ay = np.empty((width, cells, width)), np.empty((width, cells, left.shape[1]))
            for i, column in enumerate(A.T):
                scaled = sparse.csr_array(add * column)
                AA[i], Ay[i] = scaled @ A, scaled @ left
            sizes = [np.bincount(level, each, count) for each in (None, np.log(block.weights))]
            return [AA, Ay, add @ left**2, *sizes]

        span = (
            width + len(given or ())
        ) // 8 + 1  # long blocks, since each one's sums span every cell
        AA, Ay, yy, n, log_weight = self.held.design.reduce(
            cross_products, lambda a, b: list(map(np.add, a, b)), span
        )
        roots, prior = self._roots(source, at, sigma), self._prior(source, at, sigma)
        parts = []
        for part in row_blocks(len(sigma), cells * (width + 1) ** 2, 2**20):
            own = part if given else slice(None)
            S = np.empty((width + 1, width + 1, len(sigma[part]), cells))
            S[:-1, :-1], S[-1, -1] = AA.transpose(0, 2, 1)[:, :, None], yy.T[own]
            S[:-1, -1] = S[-1, :-1] = Ay.transpose(0, 2, 1)[:, own]
            parts.append(self._integrate(S, [each[part] for each in roots], prior(part), wanted))
        logs, sse, rest, fitted = map(np.concatenate, zip(*parts, strict=True))
        n, found = n[wanted], (log_weight[wanted] - logs - n[wanted] * np.log(np.pi)) / 2
        with np.errstate(all="ignore"):
            if self.is_exact:  # sigma is integrated out too
                df = design.n - len(self.fit.fixed) - n
                found += special.gammaln((df + n) / 2) - special.gammaln(df / 2)
                found += df / 2 * np.log(rest / sse) - n / 2 * np.log(sse)
                found = np.where((df > 0) & (rest > 1e-12 * sse), found, np.nan)
            else:
                twice = 2 * sigma[:, None] ** 2
                found -= n / 2 * np.log(twice) + (sse - rest) / twice

        def squares(weights: np.ndarray) -> np.ndarray:
            means, places = np.einsum("gs,sgi->gi", weights, fitted), np.full(count, -1)
            places[wanted] = np.arange(len(wanted))

            def of_rows(rows: Rows) -> np.ndarray:
                place = places[codes(rows)]
                if not len(rows := rows.take(place >= 0)):
                    return np.zeros(len(means))
                block, place = bare.block(rows), place[place >= 0]
                A, left = columns.of(block, kept, given)
                errors = (left * weights[place]).sum(axis=1) if given else left[:, 0]
                errors = errors - (A[:, width - dense :] * means[place]).sum(axis=1)
                return np.bincount(place, block.weights * errors**2, len(means))

            return self.held.design.reduce(of_rows, np.add, span)

        return Densities(found.T, squares)

    def _integrate(
        self, S: np.ndarray, roots: list[np.ndarray], prior: np.ndarray, wanted: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """From cross-products as (columns, columns, draws, cells). By draw and level: the log
        determinant of the rows' relative covariance, the penalised sum of squares with and without
        them, and the dense unknowns' means without them.
        """
        design, (chain, parents), logs = self.fit.design, self._nesting, np.zeros(S.shape[2:])
        for at, parent in zip(chain, parents, strict=True):
            k = roots[at].shape[1]
            S[:k] = np.einsum("sij,icsg->jcsg", roots[at], S[:k])
            S[:, :k] = np.einsum("sij,cisg->cjsg", roots[at], S[:, :k])
            for _ in range(k):
                pivot = 1 + S[0, 0].clip(0)
                S, logs = S[1:, 1:] - S[1:, :1] * (S[:1, 1:] / pivot), logs + np.log(pivot)
            add = _summing(parent, parent.max() + 1)
            S = (add @ S.reshape(-1, len(parent)).T).T.reshape(*S.shape[:3], -1)
            logs = (add @ logs.T).T
        S, size = S.transpose(2, 3, 0, 1), len(S)
        scaling, start = np.tile(np.eye(size), (len(S), 1, 1)), 0
        penalised = [(at, len(design.groups[at].levels)) for at in self._columns.others]
        if len(self._columns.columns):
            smooths = enumerate(design.encoder.smooths, len(design.groups))
            penalised += [(at, each.width) for at, each in smooths]
        for at, repeats in penalised:
            for _ in range(repeats):
                place = slice(start, start := start + roots[at].shape[1])
                scaling[:, place, place] = roots[at]
        whole, S = S.sum(axis=1, keepdims=True), S[:, wanted]
        if start:
            whole, S = (
                scaling.transpose(0, 2, 1)[:, None] @ each @ scaling[:, None] for each in (whole, S)
            )
        whole[:, 0, -prior.shape[1] :, -prior.shape[1] :] += prior
        diagonal = np.einsum("sgii->sgi", whole)
        # The last term keeps what subtraction leaves positive definite.
        diagonal += (np.arange(size) < start) + 1e-13 * diagonal + 1e-300
        L, whole = np.linalg.cholesky(whole - S), np.linalg.cholesky(whole)
        ours, all_rows = (np.einsum("sgii->sgi", each) for each in (L, whole))
        logs = logs[:, wanted] + 2 * np.log(all_rows[..., :-1] / ours[..., :-1]).sum(axis=2)
        means = np.linalg.solve(L[..., :-1, :-1].swapaxes(2, 3), L[..., -1, :-1, None])
        means = (scaling[:, None, :-1, :-1] @ means)[..., 0]
        return logs, all_rows[..., -1] ** 2, ours[..., -1] ** 2, means


@dataclass(frozen=True, eq=False)
class _Simulated(LeftOutGroups):
    """Under other noise, a group's own effects are integrated out by importance sampling."""

    def densities(self, source: Fit, wanted: np.ndarray) -> Densities:
        design, (chain, _) = self.held.design, self._nesting
        level, given = self.held.codes(design.rows), design.encoder.weights(design.rows)
        whole = replace(design, shape=source.design.shape).dense("Leaving out groups")
        if whole.earlier:  # a series that runs on from another group starts afresh
            joined = level[Links.of(design.rows).previous] == level
            block, gap, correlation = whole.earlier
            gap = np.where(joined, gap, np.inf)
            whole = whole._replace(earlier=Earlier(block, gap, correlation * joined))
        inner, rng = _INNER_DRAWS if chain else 1, np.random.default_rng(0)
        at, draws = _step(source, max(_MOST_CELLS * 4 / inner / design.n, 250))
        members = np.split(np.argsort(level, kind="stable"), np.bincount(level).cumsum()[:-1])

        def linear(block: Block) -> tuple[np.ndarray, np.ndarray]:
            return draws.at(Inputs.of(_leaving(block, chain), source.kept))

        found = np.empty((len(wanted), len(draws)))
        for place, each in enumerate(wanted):
            block = whole.take(members[each])
            Z, effects, logs = self._own_effects(block, source, at, len(draws), rng)
            for part in row_blocks(len(block.y), len(draws), 2**20):
                rest, weights = linear(block.take(part))
                own_part = _times_effects(draws, block, source.kept, Z, part, chain)
                for log, own in zip(logs, effects, strict=True):
                    at_rows = block.y[part, None], rest + own_part(own), weights
                    log += draws.outcomes.log_density(*at_rows).sum(axis=0)
            found[place] = special.logsumexp(logs, axis=0) - np.log(len(logs))

        def squares(weights: np.ndarray) -> np.ndarray:
            errors = np.zeros(len(wanted))
            for place, each in enumerate(wanted):
                for part in draws.blocks(len(members[each])):
                    block = whole.take(members[each][part])
                    loadings = list(_without(block, chain))
                    for own in () if self.fit.family.is_additive else chain:
                        new = block.groups[own].known.data.reshape(len(block.y), -1)
                        loadings[own] = loadings[own]._replace(new=new)
                    block = block._replace(groups=tuple(loadings), earlier=None)
                    inputs = Inputs.of(block, source.kept)
                    means = draws.outcomes.mean(*draws.at(inputs)) @ weights[place]
                    errors[place] += given[members[each][part]] @ (block.y - means) ** 2
            return errors

        return Densities(found, squares)

    def _own_effects(
        self, block: Block, source: Fit, at: slice, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The group's own columns; values of their effects, as (inner, effects, draws); and the log
        ratios of the prior to the proposal, which is half that and half a fit to their posterior.
        """
        Zs, posterior, roots = [], [], []
        for own in self._nesting[0]:
            known, root = block.groups[own].known, source.grouped.draws.roots[own][at]
            columns, k = np.unique(known.indices), root.shape[1]
            Zs.append(known[:, columns])
            posterior.append(np.concatenate(self.fit.grouped.draws.known[own][columns[::k] // k]))
            roots += [root] * (len(columns) // k)
        if not Zs:
            return np.empty((len(block.y), 0)), np.empty((1, 0, count)), np.zeros((1, count))
        seen, start = np.vstack(posterior), 0
        q, half = len(seen), _INNER_DRAWS // 2
        limits.require(
            q,
            _MOST_SIMULATED_EFFECTS,
            f"effects in one level of {self.held.name} to integrate out by simulation",
            "Leave out the innermost groups, or use the Gaussian family.",
        )
        prior = np.zeros((count, q, q))
        for root in roots:
            place = slice(start, start := start + root.shape[1])
            prior[:, place, place] = root
        if isinstance(source, MixedMLE) and (source.boundary or self.fit.boundary):  # type: ignore[attr-defined]
            # A variance of zero has no density, so it is given a negligible one.
            least = _NEGLIGIBLE * (source.working_sigma or 1)
            prior[:] = np.linalg.cholesky(prior @ prior.swapaxes(1, 2) + least**2 * np.eye(q))
            seen = seen + least * rng.standard_normal(seen.shape)
        mean, spread = seen.mean(axis=1)[:, None], np.linalg.cholesky(np.atleast_2d(np.cov(seen)))
        noise = rng.standard_normal((2, half, q, count))
        noise[1] /= np.sqrt(rng.chisquare(_INNER_DF, (half, 1, count)) / _INNER_DF)
        effects = np.vstack([np.einsum("sij,mjs->mis", prior, noise[0]), mean + spread @ noise[1]])
        if source is self.fit:
            # With the posterior's own draw among them, the estimate's reciprocal has no bias.
            effects[rng.integers(2 * half, size=count), :, np.arange(count)] = seen[:, at].T
        white = np.einsum("sij,mjs->mis", np.linalg.inv(prior), effects)
        of_prior = (
            -((white**2).sum(axis=1) + q * np.log(2 * np.pi)) / 2 - np.linalg.slogdet(prior)[1]
        )
        far, df = ((np.linalg.inv(spread) @ (effects - mean)) ** 2).sum(axis=1), _INNER_DF
        of_fit = (
            special.gammaln((df + q) / 2) - special.gammaln(df / 2) - q / 2 * np.log(df * np.pi)
        )
        of_fit = of_fit - np.log(spread.diagonal()).sum() - (df + q) / 2 * np.log1p(far / df)
        return (
            sparse.hstack(Zs).toarray(),
            effects,
            of_prior - np.logaddexp(of_prior, of_fit) + np.log(2),
        )
