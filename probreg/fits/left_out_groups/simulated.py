"""Under any family: integrate out a group's own effects by importance sampling."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special

from probreg.design.block import Block, Earlier
from probreg.design.series import Links
from probreg.fits import Fit
from probreg.fits.left_out_groups.base import (
    MOST_CELLS,
    Densities,
    LeftOutGroups,
    thinned,
    without_effects,
)
from probreg.fits.mixed_mle import MixedMLE
from probreg.fits.uncertainty import Draws, Inputs
from probreg.linalg.reduction import row_blocks
from probreg.support import limits

_INNER_DRAWS, _MOST_SIMULATED_EFFECTS, _INNER_DF = 32, 20, 6
_NEGLIGIBLE = 1e-4


def _leaving(block: Block, groupings: list[int]) -> Block:
    """Without these groupings' effects, in the rows before too."""
    earlier = block.earlier and block.earlier._replace(
        block=_leaving(block.earlier.block, groupings)
    )
    return block._replace(groups=without_effects(block, groupings), earlier=earlier)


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


@dataclass(frozen=True, eq=False)
class Simulated(LeftOutGroups):
    def densities(self, source: Fit, wanted: np.ndarray) -> Densities:
        design, (chain, _) = self.held.design, self.nesting
        level, given = self.held.codes(design.rows), design.encoder.weights(design.rows)
        whole = replace(design, shape=source.design.shape).dense("Leaving out groups")
        if whole.earlier:  # a series that runs on from another group starts afresh
            joined = level[Links.of(design.rows).previous] == level
            block, gap, correlation = whole.earlier
            gap = np.where(joined, gap, np.inf)
            whole = whole._replace(earlier=Earlier(block, gap, correlation * joined))
        inner, rng = _INNER_DRAWS if chain else 1, np.random.default_rng(0)
        at, draws = thinned(source, max(MOST_CELLS * 4 / inner / design.n, 250))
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
                    loadings = list(without_effects(block, chain))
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
        for own in self.nesting[0]:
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
