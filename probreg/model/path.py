"""Ridge or lasso coefficients along lam, with their cross-validated error."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probreg.data.columns import Rows
from probreg.design.block import Block
from probreg.design.design import Design
from probreg.design.held_out import By, HeldOut
from probreg.design.scan import finish, merge_partials, reduce_rows
from probreg.design.sources import Partitioned
from probreg.engines.gaussian import lasso
from probreg.engines.problem import Problem
from probreg.formula.encoding import Encoder
from probreg.linalg.conditional import Conditional
from probreg.linalg.reduction import Reduction
from probreg.model.fitting import learned_lam
from probreg.priors.coding import recode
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
    """

    penalty: Penalty
    coef: pd.DataFrame
    cv: pd.DataFrame
    learned_lam: float
    sd: pd.Series
    predicts: str

    @property
    def best_lam(self) -> float:
        """The lam with the least cross-validated error."""
        return float(self.cv["error"].idxmin())

    def parts(self) -> Sequence[str | pd.DataFrame]:
        shown = self.cv.assign(nonzero=(self.coef[self.sd.index] != 0).sum(axis=1))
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
    learned = learned_lam(replace(problem, prior=penalty.at(None)))
    if lams is None:
        lams = _default_lams(problem.bound.slopes.coded, penalty, [learned, penalty.lam or learned])
    lams = np.unique([arguments.positive("lams", each) for each in np.ravel(lams)])[::-1]
    if not len(lams):
        raise ProbregError("`lams` is empty. Give at least one value, or leave it out.")

    time = None if by is not None else _time(design, penalty, learned)
    splits = (
        _splits(design, folds, seed, by) if time is None else _forward_splits(design, folds, time)
    )

    def held_out_error(split: tuple[Reduction, Reduction]) -> np.ndarray:
        train, test = split[0], split[1].with_intercept_column()
        beta = train.coefficients(_slopes(train, design.encoder, penalty, lams, exact=False))
        return ((test.y - beta @ test.X.T) ** 2).sum(axis=1) / test.weight

    errors = np.array(list(thread_map(held_out_error, splits)))
    error = np.average(errors, axis=0, weights=[test.weight for _, test in splits])
    index = pd.Index(lams, name="lam")
    coef = problem.data.coefficients(
        _slopes(problem.data, design.encoder, penalty, lams, exact=True)
    )
    return PenaltyPath(
        penalty.on(design.encoder),
        pd.DataFrame(coef, index, design.names),
        pd.DataFrame(
            {"error": error, "se": errors.std(axis=0, ddof=1) / len(errors) ** 0.5}, index
        ),
        learned,
        pd.Series(problem.data.sd[:-1], design.slope_names, copy=True),
        _predicted(design, by, len(splits), time is not None),
    )


def _time(design: Design, penalty: Penalty, lam: float) -> np.ndarray | None:
    """Each row's time, if the model has one or the residuals follow the table's order."""
    if design.series:
        return design.series.times(design.rows)
    data = design.reduction
    (beta,) = data.coefficients(_slopes(data, design.encoder, penalty, np.array([lam]), False))
    products, squares, rises, falls = design.reduce_blocks(partial(_lagged, beta), operator.add)
    limit = max(_LEAST_CORRELATION, _STANDARD_ERRORS / design.n**0.5)
    if products <= limit * squares or not (rises and falls):  # sorting by the outcome is no time
        return None
    found = f"Neighbouring rows' residuals are correlated, at about {products / squares:.2f}, so "
    if isinstance(design.source, Partitioned):
        warn(f"{found}random folds understate the error. Name a column of periods with `by`.")
        return None
    warn(
        f"{found}random folds would understate the error, and the table's order is taken for "
        "time. Say which it is: `correlation=AR1(time)` for a series, or `by` for groups."
    )
    return np.arange(design.n)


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


def _forward_splits(
    design: Design, folds: int, time: np.ndarray
) -> list[tuple[Reduction, Reduction]]:
    """The later half of the time in stretches. A random fold's neighbours would give it away."""
    rows, encoder = design.rows, design.encoder
    cuts = np.unique(np.quantile(time, np.linspace(0.5, 1, folds + 1)[:-1], method="higher"))
    stretch = np.searchsorted(cuts[cuts > time.min()], time, side="right")
    parts = [reduce_rows(encoder, rows.take(stretch == at)) for at in range(stretch.max() + 1)]
    if len(parts) < 3:
        raise ProbregError("There are too few times to predict later ones from. Use `by`.")
    pasts = accumulate(parts[:-1], merge_partials)
    return [(finish(encoder, a), finish(encoder, b)) for a, b in zip(pasts, parts[1:], strict=True)]


def _splits(
    design: Design, folds: int, seed: int, by: By | None
) -> list[tuple[Reduction, Reduction]]:
    held = None if by is None else HeldOut.of(design, by)
    count = design.n if held is None else len(held.levels)
    folds, codes = min(folds, count), held and held.codes

    def fold_of(rows: Rows) -> np.ndarray:
        shuffled = np.random.default_rng(seed).permutation
        return (shuffled(count)[codes(rows)] if codes else shuffled(len(rows))) % folds

    return (held.design if held else design).splits(folds, fold_of)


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


def _slopes(
    data: Reduction, encoder: Encoder, penalty: Penalty, lams: np.ndarray, exact: bool
) -> np.ndarray:
    coded, coding = recode(data, encoder, penalty.standardizes)
    if isinstance(penalty, Ridge):
        conditional = Conditional.of(coded, np.zeros(coded.p), np.ones(coded.p))
        whitening = conditional.whitening(1.0, lams[:, None] ** -0.5)
        return coding.to_slopes(whitening.forward(np.zeros((len(lams), coded.p))))
    theta = lasso.approximate_path(coded.X, coded.y, lams)
    for at, lam in enumerate(lams) if exact else ():
        theta[at] = lasso.solve(coded.X, coded.y, lam, theta[at])
        if coding.mixes and theta[at].any():
            theta[at] = lasso.shortest(coded.X, coded.y, lam, theta[at])[0]
    return coding.to_slopes(theta)
