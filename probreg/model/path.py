"""Ridge or lasso coefficients along lam, with their cross-validated error."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probreg.design.absorbing import separable_factor
from probreg.design.block import Block
from probreg.design.design import Design
from probreg.design.folds import Split, forward_splits, random_splits, squared_errors
from probreg.design.held_out import By
from probreg.design.scan import finish
from probreg.design.sources import Partitioned
from probreg.engines.gaussian import lasso
from probreg.engines.problem import Problem
from probreg.formula.encoding import CodedTerm, Encoder
from probreg.linalg.absorption import ridge_path, without_levels
from probreg.linalg.conditional import Conditional
from probreg.linalg.reduction import Partial, Reduction
from probreg.model.fitting import learned_lam
from probreg.priors.base import Slopes
from probreg.priors.coding import SYMMETRIC, Standardize, recode
from probreg.priors.penalties import Lasso, Penalty, Ridge
from probreg.support import arguments
from probreg.support.errors import ProbregError, warn
from probreg.support.formatting import Readable, number
from probreg.support.parallel import thread_map

_POINTS = 60
_LEAST_CORRELATION, _STANDARD_ERRORS = 0.25, 3.5  # of neighbours, past which folds are not random


@dataclass(frozen=True, eq=False, repr=False)
class PenaltyPath(Readable):
    """The result of `Model.path`.

    Attributes
    ----------
    coef
        One row per lam, from the largest down, and one column per coefficient.
    cv
        By lam: `error`, the held-out mean squared error, and `se`, its standard error.
    learned_lam
        The posterior median of lam, when the same penalty is learned.
    sd
        The standard deviation of each slope's column.
    predicts
        What the held-out error is that of.
    nonzero
        By lam, how many of the penalised effects aren't zero.
    """

    penalty: Penalty
    coef: pd.DataFrame
    cv: pd.DataFrame
    learned_lam: float
    sd: pd.Series
    predicts: str
    nonzero: pd.Series

    @property
    def best_lam(self) -> float:
        """The lam with the least cross-validated error."""
        return float(self.cv["error"].idxmin())

    def parts(self) -> Sequence[str | pd.DataFrame]:
        shown = self.cv.assign(nonzero=self.nonzero)
        shown = shown.iloc[:: max(len(shown) // 10, 1)].reset_index()
        return [
            f"{type(self.penalty).__name__} path over {len(self.cv)} values of lam",
            shown.set_index(shown.pop("lam").map(number))
            .rename_axis(columns="lam")
            .map("{:.4g}".format),
            f"the error is of predicting {self.predicts}",
            f"least cross-validated error: {self.penalty.at(self.best_lam)!r}",
            f"learned, at its posterior median: {self.penalty.at(self.learned_lam)!r}",
        ]


def penalty_path(
    problem: Problem, lams: ArrayLike | None, folds: int, seed: int, by: By | None
) -> PenaltyPath:
    penalty, design = problem.prior, problem.design
    if design.formula.is_mixed or design.sigma:
        raise ProbregError(
            "`path()` penalises the sum of squared errors, which a model with groups, smooths or "
            "`sigma` doesn't minimise. Use `sample()`, which learns the penalty; or drop those "
            "terms, and keep each group within one fold with `by`."
        )
    if not isinstance(penalty, Penalty) or not problem.family.reduces:
        raise ProbregError("`path()` needs Gaussian noise, with prior=Ridge() or prior=Lasso().")
    folds = arguments.whole_number("folds", folds, least=2)
    if design.series:  # the penalised sum of squares takes no account of it
        formula = replace(design.formula, correlation=None)
        plain = replace(design, encoder=Encoder(formula, design.encoder.states), sums=None)
        problem = replace(problem, design=plain, parameter_priors={})
    design.require_every_row("Cross-validation")
    learning = replace(problem, prior=penalty.at(None))
    learned, slopes = learned_lam(learning), learning.bound.slopes
    if lams is None:
        lams = _default_lams(slopes.coded, penalty, [learned, penalty.lam or learned])
    lams = np.unique([arguments.positive("lams", each) for each in np.ravel(lams)])[::-1]
    if not len(lams):
        raise ProbregError("`lams` is empty. Give at least one value, or leave it out.")

    is_forward = by is None and (bool(design.series) or _follows_order(design, slopes, learned))
    splits = forward_splits(design, folds) if is_forward else random_splits(design, folds, seed, by)

    def held_out_error(split: Split) -> np.ndarray:
        beta = _path_of_fold(split.train, design.encoder, penalty, lams)
        return squared_errors(design.encoder, split.test, beta)

    weights = np.array([each.test.weights.sum() for each in splits])
    sums = np.array(list(thread_map(held_out_error, splits)))
    errors, error = sums / weights[:, None], sums.sum(axis=0) / weights.sum()
    index = pd.Index(lams, name="lam")
    theta = _theta(slopes, lams, exact=True)
    coef = problem.data.coefficients(slopes.coding.to_slopes(theta))
    return PenaltyPath(
        penalty.on(design.encoder),
        pd.DataFrame(coef, index, design.names),
        pd.DataFrame(
            {"error": error, "se": errors.std(axis=0, ddof=1) / len(errors) ** 0.5}, index
        ),
        learned,
        pd.Series(problem.data.sd[:-1], design.slope_names, copy=True),
        _predicted(design, by, len(splits), is_forward),
        pd.Series(np.count_nonzero(theta, axis=1), index),
    )


def _follows_order(design: Design, slopes: Slopes, lam: float) -> bool:
    """Whether the residuals follow the table's order, which is then taken for time."""
    theta = _theta(slopes, np.array([lam]), exact=False)
    (beta,) = design.reduction.coefficients(slopes.coding.to_slopes(theta))
    products, squares, rises, falls = design.reduce_blocks(partial(_lagged, beta), operator.add)
    limit = max(_LEAST_CORRELATION, _STANDARD_ERRORS / design.n**0.5)
    if products <= limit * squares or not (rises and falls):  # sorting by the outcome is no time
        return False
    way_out = "Say which it is: `correlation=AR1(time)` for a series, or `by` for groups."
    if isinstance(design.source, Partitioned):
        way_out = "If the rows come in groups instead, name them with `by`."
    warn(
        f"Neighbouring rows' residuals are correlated, at about {products / squares:.2f}, so "
        "random folds would understate the error, and the table's order is taken for time. "
        f"{way_out}"
    )
    return True


def _lagged(beta: np.ndarray, block: Block) -> np.ndarray:
    errors = (block.y - block.offset - block.X @ beta) * np.sqrt(block.weights)
    steps = np.diff(block.y)
    return np.array(
        [errors[1:] @ errors[:-1], errors @ errors, (steps > 0).any(), (steps < 0).any()]
    )


def _predicted(design: Design, by: By | None, folds: int, is_forward: bool) -> str:
    if by is not None:
        return f"each of {folds} folds of whole groups, from the other folds"
    if is_forward:
        time = "time" if design.series else "the table"
        return (
            f"each of {folds} stretches of {time}, by the line fitted to all that comes before it"
        )
    return f"each of {folds} random folds of rows, from the other folds"


def _default_lams(data: Reduction, penalty: Penalty, to_include: list[float]) -> np.ndarray:
    """From where every slope vanishes down to where the penalty hardly matters."""
    if isinstance(penalty, Lasso):
        high = lasso.largest_useful_lam(data.X, data.y) or 1.0
        low = high * (1e-4 if data.total_df > data.p else 1e-2)
    else:
        squares = data.length[:-1] ** 2
        high = 100 * squares.sum() or 1.0
        low = 1e-4 * squares[squares > 0].min(initial=np.inf)
    return np.geomspace(max(high, 2 * max(to_include)), min(low, min(to_include) / 2), _POINTS)


def _path_of_fold(
    rows: Partial, encoder: Encoder, penalty: Penalty, lams: np.ndarray
) -> np.ndarray:
    """The coefficients, as (lams, coefficients), accurately enough to score."""
    factor = separable_factor(encoder)
    if factor and isinstance(penalty, Ridge):
        return _absorbed_ridge(rows, encoder, factor, penalty.standardizes, lams)
    data = finish(encoder, rows)
    coded, coding = recode(data, encoder, penalty.standardizes)
    if isinstance(penalty, Ridge):
        theta = _ridge(Conditional.of(coded, np.zeros(coded.p), np.ones(coded.p)), lams)
    else:
        theta = lasso.approximate_path(coded.X, coded.y, lams)
    return data.coefficients(coding.to_slopes(theta))


def _absorbed_ridge(
    rows: Partial, encoder: Encoder, factor: CodedTerm, standardize: Standardize, lams: np.ndarray
) -> np.ndarray:
    """The same penalty as `recode` gives, without forming the factor's columns."""
    formula = encoder.formula
    terms = tuple(each for each in formula.terms if each != factor.variables)
    others = Encoder(replace(formula, terms=terms), encoder.states)
    data = finish(others, without_levels(rows))
    coding = recode(data, others, standardize)[1].matrix.toarray()
    shares = rows.weights / data.weight
    squared_units = shares * (1 - shares) * data.n / max(data.total_df, 1)  # each dummy's variance
    if standardize == SYMMETRIC:
        squared_units[:] = squared_units.mean()
    is_scaled = (squared_units > 0) & bool(standardize)
    variances = 1 / np.where(is_scaled, squared_units, 1)
    variances[0] *= standardize == SYMMETRIC  # otherwise the reference has no effect of its own
    heights, slopes = ridge_path(rows, coding, variances, lams)
    before, after = np.split(slopes, [factor.columns.start - 1], axis=1)
    return np.hstack([heights[:, :1], before, heights[:, 1:] - heights[:, :1], after])


def _ridge(conditional: Conditional, lams: np.ndarray) -> np.ndarray:
    whitening = conditional.whitening(1.0, lams[:, None] ** -0.5)
    return whitening.forward(np.zeros((len(lams), len(conditional.order))))


def _theta(slopes: Slopes, lams: np.ndarray, exact: bool) -> np.ndarray:
    """On all the rows. Ridge's share the SVD from which lam was learned."""
    coded, coding = slopes.coded, slopes.coding
    if slopes.is_normal:
        return _ridge(slopes.conditional, lams)
    theta = lasso.approximate_path(coded.X, coded.y, lams)
    for at, lam in enumerate(lams) if exact else ():
        theta[at] = lasso.solve(coded.X, coded.y, lam, theta[at])
        if coding.mixes and theta[at].any():
            theta[at] = lasso.shortest(coded.X, coded.y, lam, theta[at])[0]
    return theta
