"""The functions and operators that a formula may use. Nothing else can be called."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from probreg.data.columns import Kind, Values, as_categories, convert, label
from probreg.formula import bases, factors, smooths
from probreg.formula.surveys import MOMENTS, Learner, State, quantiles
from probreg.support.errors import ProbregError


@dataclass(frozen=True)
class Function:
    """One callable name.

    With `learn`, the function depends on the training data: `learn(*options)` finds a state that
    JSON can hold, and `apply(x, **state)` uses it on any rows. `returns=None` keeps the kind
    that the last two arguments share.
    """

    apply: Callable[..., Values]
    learn: Callable[..., Learner[State]] | None = None
    returns: Kind | None = "number"
    takes_text: bool = False


def _unary(ufunc: np.ufunc) -> Function:
    # A ufunc's own second argument is its output array.
    return Function(lambda x: ufunc(x))


def _binary(ufunc: np.ufunc) -> Function:
    return Function(lambda x, y: ufunc(x, y))


def _is_text(value: object) -> bool:
    return isinstance(value, str | pd.Categorical)


def _as_text(value: Values) -> Values:
    return label(value) if np.ndim(value) == 0 else np.asarray(as_categories(value))


def _spellings(constant: str | float) -> list[str]:
    """The text that equals a constant. R writes TRUE where Python writes True."""
    name = label(constant)
    return [name, name.upper()] if isinstance(constant, bool) else [name]


def _comparison(test: Callable[[Values, Values], Values], takes_text: bool = False) -> Function:
    """A test as 0 or 1, undefined where either side is."""

    def apply(x: Values, y: Values) -> Values:
        if _is_text(x) or _is_text(y):
            if any(isinstance(side, np.ndarray) for side in (x, y)):
                raise ProbregError("it compares numbers with text. For a date, use as.Date(...)")
            if isinstance(x, bool) or isinstance(y, bool):
                text, flag = (y, x) if isinstance(x, bool) else (x, y)
                return test(np.isin(_as_text(text), _spellings(flag)), True) * 1.0
            return test(_as_text(x), _as_text(y)) * 1.0
        return np.where(np.isnan(x) | np.isnan(y), np.nan, test(x, y))

    return Function(apply, returns="logical", takes_text=takes_text)


def _logic(decisive: bool) -> Function:
    """R's & and |: one `decisive` side settles the answer, even if the other is undefined."""

    def apply(x: Values, y: Values) -> Values:
        settled = (np.sign(abs(x)) == decisive) | (np.sign(abs(y)) == decisive)
        unsettled = np.where(np.isnan(x) | np.isnan(y), np.nan, not decisive)
        return np.where(settled, decisive, unsettled)

    return Function(apply, returns="logical")


def _is_in(x: Values, choices: str | float | tuple) -> np.ndarray:
    choices = factors.as_tuple(choices)
    if _is_text(x):
        found = np.isin(_as_text(x), [name for each in choices for name in _spellings(each)])
    else:
        found = np.isin(x, [_as_number(each) for each in choices])
    return np.where(pd.isna(x), np.nan, found)


def _as_number(choice: float | str) -> float:
    try:
        return float(choice)
    except ValueError:
        raise ProbregError(
            f"it looks for the text {choice!r} among numbers. Write TRUE and FALSE without quotes, "
            "and a date as as.Date(...)"
        ) from None


def _round(x: Values, digits: float = 0) -> Values:
    """R's rule: the nearer neighbour as stored, or the even one. NumPy rounds 0.15 up to 0.2."""
    unit = 10.0 ** np.floor(digits + 0.5)
    below = np.floor(x * unit)
    down, up = below / unit, np.ceil(x * unit) / unit
    return np.where((x - down < up - x) | ((x - down == up - x) & (below % 2 == 0)), down, up)


def _ifelse(test: Values, yes: Values, no: Values) -> Values:
    if _is_text(yes) != _is_text(no):
        raise ProbregError("its two results must both be numbers or both be text")
    if _is_text(no):
        return as_categories(np.where(np.isnan(test), "", np.where(test, yes, no)))
    return np.where(np.isnan(test), np.nan, np.where(test, yes, no))


def _as_numeric(x: Values) -> Values:
    if not _is_text(x):
        return x
    numbers = pd.to_numeric(np.asarray(x), errors="coerce")
    if np.isnan(numbers).any():
        word = np.ravel(x)[np.isnan(numbers).argmax()]
        raise ProbregError(
            f"{str(word)!r} isn't a number. Correct it, or number the levels with "
            "as.numeric(factor(...))"
        )
    return numbers.astype(np.float64)


def _as_date(x: Values) -> Values:
    if not _is_text(x):
        return x
    days = convert(pd.Series(x, name="as.Date"), "date")
    return days[0] if isinstance(x, str) else days


def _relabel(change: Callable[[str], str]) -> Function:
    def apply(x: Values) -> pd.Categorical:
        found = as_categories(x)
        return as_categories(found.categories.map(change)[found.codes])

    return Function(apply, returns="text", takes_text=True)


def _log(x: Values, base: Values = None) -> Values:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _learn_scale(center: float = True, scale: float = True) -> Learner[State]:
    found = yield MOMENTS
    shift = found.mean if center is True else float(center)
    if scale is True:
        squares = found.sd**2 + (found.mean - shift) ** 2 * found.n / max(found.n - 1, 1)
        if found.low == found.high and center is True:
            raise ProbregError(f"its input is always {found.low:g}. Remove the term")
        scale = squares**0.5
    return {"shift": shift, "unit": 1.0 if scale is False else float(scale)}


def _standardise(x: np.ndarray, shift: float, unit: float) -> np.ndarray:
    return (x - shift) / unit


def _constant(x: np.ndarray, value: float) -> np.ndarray:
    return np.full(len(x), value)


def _statistic(name: str) -> Function:
    def learn() -> Learner[State]:
        return {"value": getattr((yield MOMENTS), name)}

    return Function(_constant, learn)


def _learn_median() -> Learner[State]:
    return {"value": (yield from quantiles([0.5]))[0]}


_ELEMENTWISE = ["log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "sign", "floor"]
_TRIGONOMETRIC = ["sin", "cos", "tan", "tanh"]

FUNCTIONS: dict[str, Function] = {
    "I": Function(lambda x: x, returns=None, takes_text=True),
    "log": Function(_log),
    **{name: _unary(getattr(np, name)) for name in _ELEMENTWISE + _TRIGONOMETRIC},
    "ceiling": _unary(np.ceil),
    "round": Function(_round),
    "pmin": _binary(np.minimum),
    "pmax": _binary(np.maximum),
    "ifelse": Function(_ifelse, returns=None, takes_text=True),
    "as.numeric": Function(_as_numeric, takes_text=True),
    "as.Date": Function(_as_date, takes_text=True),
    "tolower": _relabel(str.lower),
    "trimws": _relabel(str.strip),
    "center": Function(_standardise, lambda: _learn_scale(scale=False)),
    "scale": Function(_standardise, _learn_scale),
    "mean": _statistic("mean"),
    "sd": _statistic("sd"),
    "min": _statistic("low"),
    "max": _statistic("high"),
    "median": Function(_constant, _learn_median),
    "poly": Function(bases.poly, bases.learn_poly),
    "bs": Function(bases.bs, bases.learn_bs),
    "ns": Function(bases.ns, bases.learn_ns),
    "s": Function(smooths.basis, smooths.learn),
    "factor": Function(factors.factor, factors.learn_factor, "category", takes_text=True),
}
BASES = ("poly", "bs", "ns", "s")
STEPS = ("sign", "floor", "ceiling", "round")
STATISTICS = ("mean", "sd", "min", "max", "median")

SYNONYMS = {
    **dict.fromkeys(("C", "as.factor", "relevel"), "factor"),
    **{f"np.{name}": name for name in ["log", "mean", *_ELEMENTWISE, *_TRIGONOMETRIC]},
    "np.power": "^",
    "standardize": "scale",
    "std": "sd",
}

OPERATORS: dict[str, Function] = {
    "+": _binary(np.add),
    "-": _binary(np.subtract),
    "*": _binary(np.multiply),
    "/": _binary(np.divide),
    "^": _binary(np.power),
    "==": _comparison(operator.eq, takes_text=True),
    "!=": _comparison(operator.ne, takes_text=True),
    "<": _comparison(np.less),
    "<=": _comparison(np.less_equal),
    ">": _comparison(np.greater),
    ">=": _comparison(np.greater_equal),
    "&": _logic(decisive=False),
    "|": _logic(decisive=True),
    "!": Function(lambda x: np.where(np.isnan(x), np.nan, x == 0), returns="logical"),
    "%in%": Function(_is_in, returns="logical", takes_text=True),
    "cbind": Function(lambda successes, failures: successes / (successes + failures)),
    "second level": Function(lambda factor: 1.0 * (factor.codes == 1), takes_text=True),
    "level number": Function(lambda factor: factor.codes + 1.0, takes_text=True),
}
CALLABLE = FUNCTIONS | OPERATORS
