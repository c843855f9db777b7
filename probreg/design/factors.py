"""The levels of a factor: learned from the data, checked, and applied to new rows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probreg import limits
from probreg.design.columns import Kind, Values, as_categories, label
from probreg.design.surveys import Learner, Survey
from probreg.errors import ProbregError, listing

_NUMBER_AS_TEXT = re.compile(r"\s*[-+−]?[$€£]?\s?\d*[\d.,][\d.,' ]*([eE][-+]?\d+)?\s?[%€]?\s*")
_DATE_AS_TEXT = re.compile(r"\s*\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ T].*)?")
_MOST_CODES = 20
_LOGICAL_LEVELS = ["False", "True"]


class Source(NamedTuple):
    """What a factor is made of, and whether the formula asked for a factor in so many words."""

    kind: Kind
    explicit: bool


def _count_levels(values: Values) -> Counter[str]:
    found = as_categories(values)
    counts = np.bincount(found.codes, minlength=len(found.categories))
    _require_few(int(np.count_nonzero(counts)))
    return Counter(dict(zip(found.categories, counts.tolist(), strict=True)))


def _merge_counts(a: Counter[str], b: Counter[str]) -> Counter[str]:
    # Adding Counters would drop the unused levels, and with them the declared order.
    merged = Counter({level: a[level] + b[level] for level in {**a, **b}})
    _require_few(len(+merged))
    return merged


def _require_few(levels: int) -> None:
    way_out = "If it is an ID, leave it out; if it holds numbers, convert it with `pd.to_numeric`"
    limits.require(levels, limits.FACTOR_LEVELS, "levels", way_out)


def learn_factor(levels: Any = None, ref: Any = None, *, source: Source) -> Learner[dict]:
    if source.kind == "logical":
        found = _LOGICAL_LEVELS
    else:
        counts = +(yield Survey(_count_levels, _merge_counts))
        if levels is not None:
            found = _in_given_order(counts, levels)
        elif source.kind == "category":
            found = list(counts)
        elif source.kind == "text":
            found = sorted(counts)
            _refuse_near_twins(found)
            if not source.explicit:
                _refuse_disguised_numbers(counts)
        else:
            found = sorted(counts, key=float)
    if len(found) < 2:
        raise ProbregError(f"it has only the value {found[0]!r} in the rows used. Remove the term")
    if ref is not None:
        if label(ref) not in found:
            raise ProbregError(f"it has no level {label(ref)!r}. Choose from: {listing(found)}")
        found = sorted(found, key=lambda level: level != label(ref))
    return {"levels": found, "logical": source.kind == "logical"}


def _in_given_order(counts: Counter[str], levels: Any) -> list[str]:
    given = dict.fromkeys(map(label, levels if isinstance(levels, tuple) else [levels]))
    if unlisted := [level for level in counts if level not in given]:
        raise ProbregError(f"`levels` leaves out {listing(map(repr, unlisted))}. List every level")
    return [level for level in given if level in counts]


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
    if words:
        raise ProbregError(
            f"it holds numbers, but also {listing(map(repr, words), 4)}. "
            f"Correct those or mark them as missing, {as_factor}"
        )
    repeated_codes = len(counts) <= min(_MOST_CODES, counts.total() / 2)
    if not (repeated_codes and all(map(str.isdigit, counts))):
        raise ProbregError(
            f"it holds numbers as text, such as {next(iter(counts))!r}. "
            f"Remove any row of units or notes, write as.numeric(...) for one slope, {as_factor}"
        )


def factor(values: Values, levels: list[str], logical: bool) -> pd.Categorical:
    found = as_categories(values)
    names = found.categories
    if logical:
        names = names.map(lambda name: {"0": "False", "1": "True"}.get(name, name))
    known = pd.Index(levels, object)
    codes = known.get_indexer(names)[found.codes]
    if (codes < 0).any():
        raise ProbregError(
            f"it has the value {found[codes.argmin()]!r}, which the fit never saw. Known values: "
            f"{listing(levels, 20)}. Recode it, or refit with such rows included"
        )
    return pd.Categorical.from_codes(codes, known)
