"""Laplace or Student-t noise with a formula for log sigma: fit the line and the noise in turn."""

from dataclasses import replace

import numpy as np

from probreg.design.design import Design
from probreg.engines.likelihood import Likelihood, Maximum
from probreg.engines.mixed import newton
from probreg.engines.mixed.shaped import no_noise_at, require_noise_everywhere
from probreg.formula.noise import Shape
from probreg.linalg.reduction import reduce_arrays, row_blocks
from probreg.support.errors import ProbregError

_MOST_ROUNDS, _SETTLED, _TAMED = 100, 1e-7, 2.5


def maximum(even: Likelihood) -> tuple[Maximum, Likelihood]:
    """And the likelihood with the noise's shape as weights. `even` has no shape."""
    design, family, block = even.design, even.family, even.block
    coder, kept = design.sigma, design.rank.kept_coefficients
    assert coder is not None
    spread, first = coder.values(design.rows), int(coder.has_scale)
    columns = np.column_stack([np.ones((design.n, first)), spread])
    likelihood, x, root, before = even, np.zeros(columns.shape[1]), None, -np.inf
    for _ in range(_MOST_ROUNDS):
        found = likelihood.maximum()
        if not found.parameters["sigma"]:
            raise no_noise_at(design, 0)
        errors = (block.y - block.offset - block.X[:, kept] @ found.beta) * np.sqrt(block.weights)
        noise = family.outcomes(
            {name: np.array(each) for name, each in (found.parameters | {"sigma": 1.0}).items()}
        )

        def loss(x: np.ndarray, errors: np.ndarray = errors, noise=noise) -> np.ndarray:  # type: ignore[no-untyped-def]
            total = np.zeros(len(x))
            for at in row_blocks(design.n, len(x)):
                logs = (x @ columns[at].T).clip(-300, 300)
                with np.errstate(over="ignore"):
                    total += (logs - noise.standard_log_density(errors[at] / np.exp(logs))).sum(1)
            return total

        x[:first] = np.log(found.parameters["sigma"])
        x, value, root = newton.minimise(loss, x, root)
        require_noise_everywhere(design, columns @ x)
        if -value < before + _SETTLED:
            break
        likelihood = replace(even, design=_weighted(design, Shape(x[first:], 0.0)))
        before = -value
    sigma = float(np.exp(x[0])) if first else 1.0
    shape = Shape(x[first:], 0.0)
    return found._replace(
        parameters=found.parameters | {"sigma": sigma} | design.noise_parameters(sigma, shape),
        loglik=design.reduction.log_weight / 2 - value,
        shape=shape,
        noise_root=np.pad(np.asarray(root), ((1 - first, 1), (0, 0))),
    ), likelihood


def tamed(even: Likelihood) -> np.ndarray:
    """The outcome, kept within a few of its own sigmas of the fit."""
    try:
        found, weighted = maximum(even)
    except ProbregError:  # a prior may yet determine what the rows don't
        return even.block.y
    block = weighted.block
    fitted = block.X[:, even.design.rank.kept_coefficients] @ found.beta + block.offset
    reach = _TAMED * found.parameters["sigma"] / np.sqrt(block.weights)
    return block.y.clip(fitted - reach, fitted + reach)


def _weighted(design: Design, shape: Shape) -> Design:
    """The design whose blocks, and reduction too, have the shape's weights."""
    shaped = replace(design, shape=shape)
    block = shaped.block(design.rows)
    data = reduce_arrays(block.X, block.y - block.offset, block.weights, design.formula.intercept)
    return replace(shaped, reduction=data)
