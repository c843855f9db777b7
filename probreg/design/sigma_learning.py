"""Learn the basis in which a formula for log sigma is fitted."""

from functools import partial

import numpy as np

from probreg.data.columns import Rows
from probreg.design.sources import Source, over_rows
from probreg.formula.encoding import Encoder
from probreg.formula.surveys import State
from probreg.linalg.reduction import Partial
from probreg.support import limits
from probreg.support.errors import ProbregError, listing

_SPANNED = 1e-8


def _reduce(encoder: Encoder, rows: Rows) -> Partial:
    return Partial.of(encoder.matrix(rows), None)


def learn_sigma(encoder: Encoder, source: Source) -> State:
    """The state that `SigmaCoder` reads."""
    names = encoder.names
    if not names:
        return {"has_scale": False, "to_written": []}
    limits.require(len(names), limits.SIGMA_COLUMNS, "coefficients of `sigma`", "Use fewer terms.")
    data = over_rows(source, partial(_reduce, encoder), Partial.merge).finish(intercept=True)
    units = np.where(data.constant, np.abs(data.mean) + (data.mean == 0), data.length)
    R = np.vstack([data.R * ~data.constant, np.zeros((len(names), len(names)))]) / units
    _, d, Vt = np.linalg.svd(R, full_matrices=False)
    null, mean = Vt[d < _SPANNED], data.mean / units
    if not len(null):  # no constant is spanned, so the columns aren't centred
        _, d, Vt = np.linalg.svd(np.vstack([R, mean * data.n**0.5]), full_matrices=False)
        return {
            "has_scale": False,
            "to_written": (Vt.T / d * data.n**0.5 / units[:, None]).tolist(),
        }
    height = null @ mean
    if len(null) > 1 or abs(height[0]) <= _SPANNED * np.linalg.norm(mean):
        tied = np.linalg.svd(height[None])[2][-1] @ null
        raise ProbregError(
            f"In sigma={encoder.formula.text!r}, the rows can't tell apart "
            f"{listing(np.array(names)[np.abs(tied) > 1e-6].tolist())}, or have no such case. "
            "Remove a term."
        )
    constant, basis = null[0] / height[0], Vt[:-1].T / d[:-1] * data.n**0.5
    both = np.column_stack([constant, basis - np.outer(constant, mean @ basis)])
    return {"has_scale": True, "to_written": (both / units[:, None]).tolist()}
