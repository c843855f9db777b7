"""Refuse variances, or a shape of the noise, that the data can't determine."""

import numpy as np

from probreg.engines.mixed import newton
from probreg.engines.mixed.profile import Profile
from probreg.engines.mixed.shaped import ShapedMarginal, no_noise_at, require_noise_everywhere
from probreg.priors.variances import blocks_of
from probreg.support.errors import ProbregError, listing


def require_identified(profile: Profile) -> None:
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


def require_known_shape(marginal: ShapedMarginal, profile: Profile, found: newton.Minimum) -> None:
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
