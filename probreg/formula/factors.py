"""The levels of a factor: learned from the data, checked, and applied to new rows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.columns import Kind, Values, as_categories, convert, label, labelled, level_name
from probreg.data.levels import agreed_order, name_of_days, value_of
from probreg.formula.surveys import Learner, State, Survey
from probreg.support import limits
from probreg.support.errors import ProbregError, listing

_Given = str | float  # a level, as a formula writes it
_NUMBER_AS_TEXT = re.compile(r"\s*[-+−]?[$€£]?\s?\d*[\d.,][\d.,' ]*([eE][-+]?\d+)?\s?[%€]?\s*")
_DATE_AS_TEXT = re.compile(r"\s*\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ T].*)?")
_CAPPED_COUNT = re.compile(r"\d+(\+| or more)?")  # as in 0, 1, 2, 3+, which are categories
_MOST_CODES = 20
_FLAGS = {"0": "False", "1": "True", "false": "False", "true": "True"}


class FactorInput(NamedTuple):
    """The kind of a factor's values, and whether the formula itself calls `factor` on them."""

    kind: Kind
    explicit: bool


class _Seen(NamedTuple):
    """The rows of each level, and each order in which a partition lists its levels."""

    counts: Counter[str]
    orders: frozenset[tuple[str, ...]]


def _named_by_kind(values: Values, kind: Kind) -> pd.Categorical:
    found = labelled(values)
    if isinstance(values, pd.Categorical) or kind not in ("logical", "date", "duration"):
        return found
    if kind == "logical":
        names = found.categories.map(lambda name: _FLAGS.get(name, name))
    else:
        names = found.categories.map(lambda name: name_of_days(float(name), kind))
    if names.has_duplicates:
        return as_categories(names[found.codes])
    return found.rename_categories(names)


def _see(kind: Kind, values: Values) -> _Seen:
    found = _named_by_kind(values, kind)
    counts = np.bincount(found.codes, minlength=len(found.categories))
    _require_few(int(np.count_nonzero(counts)))
    used = found.categories[counts > 0]
    counted = Counter(dict(zip(used, counts[counts > 0].tolist(), strict=True)))
    return _Seen(counted, frozenset([tuple(found.categories)] if kind == "category" else []))


def _merge_seen(a: _Seen, b: _Seen) -> _Seen:
    counts = a.counts + b.counts
    _require_few(len(counts))
    return _Seen(counts, a.orders | b.orders)


def _require_few(levels: int) -> None:
    way_out = "If it is an ID, leave it out; if it holds numbers, convert it with `pd.to_numeric`"
    limits.require(levels, limits.FACTOR_LEVELS, "levels", way_out)


def learn_factor(
    levels: _Given | tuple | None = None, ref: _Given | None = None, *, source: FactorInput
) -> Learner[State]:
    kind = source.kind
    if kind == "logical":
        found = ["False", "True"]
    else:
        counts, orders = yield Survey(partial(_see, kind), _merge_seen)
        if kind == "category":
            found = agreed_order(counts, orders)
        else:
            found = sorted(counts, key=partial(value_of, kind=kind))
        if kind == "text" and levels is None:
            _refuse_near_twins(found)
            if not source.explicit:
                _refuse_disguised_numbers(counts)
    if levels is not None:
        found = _in_given_order(found, levels, kind)
    if len(found) < 2:
        raise ProbregError(f"it has only the value {found[0]!r} in the rows used. Remove the term")
    if ref is not None:
        first = _level_meant(ref, found, kind)
        if first not in found:
            raise ProbregError(f"it has no level {first!r}. Choose from: {listing(found)}")
        found = sorted(found, key=lambda level: level != first)
    return {"levels": found, "kind": kind}


def _level_meant(given: _Given, found: list[str], kind: Kind) -> str:
    """The name of the level that a constant in the formula stands for."""
    name = label(given)
    if kind == "logical":
        return _FLAGS.get(name.lower(), name)
    if kind not in ("date", "duration"):
        return name
    if isinstance(given, str):
        value = value_of(given, kind)
        # A time with no zone is on the levels' own clock.
        meant = [
            each for each in found if value_of(each, kind) == value or each.startswith(str(value))
        ]
    else:
        value = name_of_days(given, kind)
        days = convert(pd.Series(found), kind)
        meant = [
            each for each, at in zip(found, days, strict=True) if name_of_days(at, kind) == value
        ]
    return meant[0] if len(meant) == 1 else level_name(value)


def as_tuple(constant: _Given | tuple) -> tuple:
    """As in R, a single constant is a list of one."""
    return constant if isinstance(constant, tuple) else (constant,)


def _in_given_order(found: list[str], levels: _Given | tuple, kind: Kind) -> list[str]:
    given = dict.fromkeys(_level_meant(each, found, kind) for each in as_tuple(levels))
    if unlisted := [level for level in found if level not in given]:
        raise ProbregError(f"`levels` leaves out {listing(map(repr, unlisted))}. List every level")
    return [level for level in given if level in found]


def _refuse_near_twins(levels: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for level in levels:
        bare = unicodedata.normalize("NFKC", level).strip().rstrip(".").lower()
        if (twin := seen.setdefault(bare, level)) != level:
            raise ProbregError(
                f"its levels {twin!r} and {level!r} differ only in case, spacing or punctuation. "
                "Correct them, merge them with tolower(...) or trimws(...), or keep both with "
                "factor(..., levels=c(...))"
            )


def _refuse_disguised_numbers(counts: Counter[str]) -> None:
    """Text that is mostly numbers or dates would silently become one dummy per value."""
    as_factor = "or write factor(...) if these are categories"
    if all(map(_DATE_AS_TEXT.fullmatch, counts)):
        raise ProbregError(
            f"it holds dates as text, such as {next(iter(counts))!r}. "
            f"Convert it with `pd.to_datetime`, {as_factor}"
        )
    words = [level for level in counts if not _NUMBER_AS_TEXT.fullmatch(level)]
    if 2 * len(words) >= len(counts):
        return
    is_few = len(counts) <= min(_MOST_CODES, counts.total() / 2)
    if is_few and len(words) == 1 and all(map(_CAPPED_COUNT.fullmatch, counts)):
        return
    if words:
        raise ProbregError(
            f"it holds numbers, but also {listing(map(repr, words), 4)}. "
            f"Correct those or mark them as missing, {as_factor}"
        )
    if not (is_few and all(map(str.isdigit, counts))):
        raise ProbregError(
            f"it holds numbers as text, such as {next(iter(counts))!r}. "
            f"Remove any row of units or notes, write as.numeric(...) for one slope, {as_factor}"
        )


@lru_cache(maxsize=16)
def _type_of(levels: tuple[str, ...]) -> pd.CategoricalDtype:
    """Indexing thousands of levels would otherwise cost more than coding a block of rows."""
    return pd.CategoricalDtype(pd.Index(levels, object))


def factor(values: Values, levels: list[str], kind: Kind) -> pd.Categorical:
    found = _named_by_kind(values, kind)
    known = _type_of(tuple(levels))
    codes = known.categories.get_indexer(found.categories)[found.codes]
    if (codes < 0).any():
        raise ProbregError(
            f"it has the value {found[codes.argmin()]!r}, which the fit never saw. Known values: "
            f"{listing(levels, 20)}. Recode it, or refit with such rows included"
        )
    return pd.Categorical.from_codes(codes, dtype=known)
