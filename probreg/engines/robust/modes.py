"""Where a Student-t likelihood has its modes, as the search reports them to the other engines."""

from typing import NamedTuple

import numpy as np

_RIVAL_GAP = 5.0  # in log likelihood
_RIVAL_DISTANCE = 3.0  # in standard errors
_PROPOSAL_DF = 4.0  # of the Student-t distribution about each mode


class ModeSet(NamedTuple):
    """The modes in one subspace of x = (b, log sigma, log(df − 1)), the best first.

    Attributes
    ----------
    label
        The level whose rows the subspace moves. Empty for the whole space.
    basis : (k + 2, d)
        Orthonormal columns. The rest is in the coordinates ``x @ basis``.
    centres, roots, gaps : (modes, d), (modes, d, d), (modes,)
        Each mode, the symmetric root of its covariance, and its log likelihood below the best.
    """

    label: str
    basis: np.ndarray
    centres: np.ndarray
    roots: np.ndarray
    gaps: np.ndarray

    def take(self, kept: np.ndarray) -> "ModeSet":
        return self._replace(
            centres=self.centres[kept], roots=self.roots[kept], gaps=self.gaps[kept]
        )

    @property
    def has_rival(self) -> bool:
        away = np.linalg.solve(self.roots[0], (self.centres - self.centres[0]).T)
        moved = np.linalg.norm(away[self.basis[:-2].any(axis=0)], axis=0)
        return bool(np.any((self.gaps < _RIVAL_GAP) & (moved > _RIVAL_DISTANCE)))


class Modes(NamedTuple):
    """Sets whose modes combine freely, and the matrix that turns the program's beta into b."""

    to_b: np.ndarray
    mixtures: tuple[ModeSet, ...]


class Proposal:
    """Moves that are reversible for a Student-t distribution about each mode of a mixture."""

    def __init__(self, mixture: ModeSet) -> None:
        self.mixture, self._inverses = mixture, np.linalg.inv(mixture.roots)
        # The prior and the modes' widths may overturn the likelihood's ranking.
        shares = np.exp(-mixture.gaps.clip(0, 2))
        self._shares = shares / shares.sum()
        self._log_peaks = np.log(self._shares) - np.linalg.slogdet(mixture.roots)[1]

    def _locate(self, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The point as each component standardises it, and its log density there."""
        u = np.einsum("mij,mj->mi", self._inverses, at - self.mixture.centres)
        return u, self._log_peaks - (_PROPOSAL_DF + len(at)) / 2 * np.log1p(
            (u * u).sum(axis=1) / _PROPOSAL_DF
        )

    def draw(self, x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """A step from x, and the log of its Hastings ratio. The step may be zero."""
        _, basis, centres, roots, _ = self.mixture
        at = x @ basis
        standardised, before = self._locate(at)
        noise = rng.gumbel(size=(2, len(centres)))
        source, target = np.argmax(noise + np.array([before, np.log(self._shares)]), axis=1)
        # Keeping the standardised position is accepted more often in many dimensions; drawing a
        # new one is, when the prior has shifted the modes in different directions.
        if rng.random() < 0.25:
            u = rng.standard_normal(len(at)) * (_PROPOSAL_DF / rng.chisquare(_PROPOSAL_DF)) ** 0.5
        elif source == target:
            return np.zeros(len(x)), 0.0
        else:
            u = standardised[source]
        new = centres[target] + roots[target] @ u
        ratio = np.logaddexp.reduce(before) - np.logaddexp.reduce(self._locate(new)[1])
        return basis @ (new - at), float(ratio)
