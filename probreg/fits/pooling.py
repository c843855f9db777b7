"""The hat matrix of a fit with groups or smooths, with their variances held at the estimates.

H is not a projection. Still, over the groups' effects and the noise together, the residuals have
covariance σ² (I - H), so they are standardised as in least squares.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import sparse

from probreg.design.block import Block
from probreg.design.design import sums_of
from probreg.design.group_sums import GroupSums
from probreg.design.passes import lacks_rows
from probreg.engines.mixed.marginal import Marginal
from probreg.fits import Fit, Posterior
from probreg.fits.base import once_per_fit
from probreg.fits.grouped import Estimated
from probreg.fits.mixed_mle import MixedMLE
from probreg.fits.uncertainty import Inputs
from probreg.fits.working import working_block
from probreg.priors.variances import blocks_of
from probreg.support.errors import ProbregError

Part: TypeAlias = np.ndarray | sparse.csr_array
_FEW_EFFECTS, _MOST_CELLS = 30, 3e7


def squares_by_row(part: Part) -> np.ndarray:
    return (part * part).sum(axis=1)


def _scaled(part: Part, by_row: np.ndarray) -> Part:
    return sparse.diags_array(by_row) @ part


def score_and_information(fit: Fit, block: Block) -> tuple[np.ndarray, np.ndarray]:
    """The slope and curvature of each row's log density, in its linear predictor."""
    linear, weights = fit.point.at(Inputs.of(block, fit.kept))
    # A wide step, since Laplace noise has all its curvature at one point.
    step = fit.sigma / 2 / weights**0.5 if fit.family.is_additive else 1e-3 * (linear.std() or 1)
    low, middle, high = (
        fit.point.outcomes.log_density(block.y[:, None], linear + side * step, weights)
        for side in (-1, 0, 1)
    )
    return ((high - low) / (2 * step))[:, 0], ((2 * middle - high - low) / step**2)[:, 0]


@dataclass(frozen=True, eq=False)
class Pooling:
    """`roots` are as in `Marginal`, relative to `sigma`: that of Gaussian noise as informative.

    `joint` has every grouping unless many levels are crossed. Then the others are taken `apart`.
    """

    roots: list[np.ndarray]
    sigma: float
    joint: Estimated
    apart: list[Estimated]

    @property
    def columns(self) -> np.ndarray:
        return np.sort(self.joint.marginal.columns)

    @property
    def width(self) -> int:
        """About how many numbers `parts` holds per row."""
        marginal = self.joint.marginal
        return len(self.columns) + (16 if marginal.is_sparse else marginal.effects)

    @property
    def coefficients(self) -> float:
        """The effective number of them: the population's, with what the smooths use of theirs."""
        marginal, root = self.joint.marginal, self.joint.normal.root
        count = float(len(marginal.fixed))
        for at in range(len(marginal.design.groups), len(self.roots)):
            if prior := (self.sigma * self.roots[at].item()) ** 2:
                count += np.sum(1 - squares_by_row(root[marginal.places[at]]) / prior)
        return count

    def parts(self, block: Block) -> list[Part]:
        """Side by side they are Q, with H = Q Qᵀ. Under a link, pass the working block."""
        block = block.innovations()
        rows, scale = Inputs.of(block, self.columns), np.sqrt(block.weights) / self.sigma
        found = [_scaled(each, scale) for each in self.joint.normal.parts(rows)]
        for other in self.apart:
            left = 1 - sum(map(squares_by_row, found), np.zeros(len(scale)))
            found.append(_scaled(other.normal.parts(rows)[-1], scale * np.sqrt(left.clip(0))))
        return found

    def leverages(self, parts: list[Part]) -> tuple[np.ndarray, np.ndarray]:
        """Each row's; and the part of it that goes through the population's coefficients."""
        whole = np.sum([squares_by_row(each) for each in parts], axis=0)
        return whole.clip(max=1), squares_by_row(parts[0][:, -len(self.columns) :])


def neighbours(parts: list[Part]) -> float:
    """The sum of the hat matrix's entries for each row and the next."""
    return float(sum((each[1:] * each[:-1]).sum() for each in parts))


def redundancy(parts: list[Part], left: np.ndarray) -> float:
    """The mean over these rows of the sum of a residual's squared correlations with them all.

    `left` is 1 less the leverage. So many squared residuals say as much as one independent one.
    """
    usable = ~np.isnan(left)
    parts = [_scaled(each, np.nan_to_num(left**-0.5)) for each in parts]
    products = (a.T @ b for a in parts for b in parts)
    whole = sum((each * each).sum() for each in products)
    shared = float(whole - np.sum((1 / left[usable] - 1) ** 2))
    return 1 + max(shared, 0) / max(int(usable.sum()), 1)


def _noise(fit: Fit) -> float:
    if isinstance(fit, MixedMLE):
        return fit.working_sigma
    if fit.family.is_linked:
        return 1.0
    if fit.family.reduces or fit.design.source is None:
        return fit.sigma
    rows = fit.design.rows
    block = fit.design.block(rows.take(slice(None, None, len(rows) // 20_000 + 1)))
    return float(np.mean(score_and_information(fit, block)[1] / block.weights)) ** -0.5


def _working_sums(fit: Fit) -> GroupSums | None:
    if not fit.family.is_linked or fit.design.source is None or lacks_rows(fit.design):
        return None
    sent, frame = fit.portable(), fit.design.group_sums.frame
    return fit.design.reduce_blocks(
        lambda block: sums_of(frame, working_block(sent, block)), GroupSums.merge
    )


def _median_roots(fit: Posterior) -> list[np.ndarray]:
    """At the median size, since with few groups a variance's mean is far out in its tail."""
    found = []
    for at in range(len(fit.design.groups)):
        sizes = (fit.grouped.draws.roots[at] ** 2).sum(axis=(1, 2))
        mean = np.linalg.cholesky(fit.grouped.covariances[at])
        found.append(mean[None] * (np.median(sizes) / sizes.mean()) ** 0.5)
    curves = (each for each in blocks_of(fit.design) if each.root >= len(fit.design.groups))
    return found + [np.full((1, 1, 1), np.median(fit.run.draws[each.sds[0]])) for each in curves]


@once_per_fit
def pooling_of(fit: Fit) -> Pooling:
    design, sigma = fit.design.without_rows(), _noise(fit)
    if isinstance(fit, MixedMLE):
        roots = fit.variances.roots
    elif isinstance(fit, Posterior):
        roots = [each / sigma for each in _median_roots(fit)]
    else:
        raise ProbregError(f"{fit.title} has no groups or smooths.")
    fixed, order = fit.design.fixed.rank.kept_coefficients, design.largest_first
    sums = _working_sums(fit)

    def estimated(kept: list[int]) -> Estimated:
        marginal = Marginal(design, fixed, sums, leaving=[at for at in order if at not in kept])
        return Estimated(marginal, roots, sigma, np.zeros(0), np.zeros(0))

    joint = estimated(order)
    others = joint.marginal.effects
    if others <= _FEW_EFFECTS or others * design.n <= _MOST_CELLS or joint.marginal.is_sparse:
        return Pooling(roots, sigma, joint, [])
    return Pooling(roots, sigma, estimated(order[:1]), [estimated([at]) for at in order[1:]])
