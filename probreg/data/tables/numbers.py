"""Numbers as people write them: decimal commas, thousands, signs and units."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import pandas as pd

from probreg.data.columns import EXACT_INTEGERS
from probreg.data.tables.options import Options, option
from probreg.support.errors import ProbregError, warn

_PLAIN_SIGNS = str.maketrans("−–－＋．，％’０１２３４５６７８９", "---+.,%'0123456789")
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽]|(?:USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY)(?![a-zA-Z]))"
_WRITTEN = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])? ?(?P<before>{_CURRENCY})? ?(?P<inner_sign>-)?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?(?:[eE][-+]?[0-9]+)?)(?P<last_sign>-)?"
    rf"(?P<gap> ?)(?:(?P<after>{_CURRENCY})|(?P<unit>[%‰]|(?:°|[^\W\d_])[^\s\d()]{{0,9}}))?"
    r"(?(open)\))"
)
_WHOLE = re.compile(r"-?[0-9]+")
_SAMPLED_COLUMNS = 200
_INFINITE = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)


def _grammar(decimal: str, thousands: str) -> re.Pattern[str]:
    # Groups of two before the last three are India's.
    grouped = (
        rf"[1-9]\d{{0,2}}(?P<gap>[{thousands}' ])(?:(?:\d{{3}}(?P=gap))*|(?:\d\d(?P=gap))+)\d{{3}}"
    )
    return re.compile(rf"(?:\d*|{grouped})(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?")


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


class _Number(NamedTuple):
    """A cell's value under each decimal mark that it allows, and what was written around it."""

    readings: dict[str, float]
    currency: str = ""
    unit: str = ""
    could_be_code: bool = False


def _parse(cell: object) -> _Number | None:
    if not isinstance(cell, str) or _INFINITE.fullmatch(cell):
        return _Number(dict.fromkeys(_GRAMMARS, float(str(cell))))
    match = _WRITTEN.fullmatch(cell.translate(_PLAIN_SIGNS).strip())
    if not match:
        return None
    minuses = [match["open"], match["sign"] == "-", match["inner_sign"], match["last_sign"]]
    sign = "-" * sum(map(bool, minuses))
    digits = match["digits"]
    unit = match["unit"] or ""
    readings = {
        mark: float(sign + re.sub(rf"[^-+eE\d{mark}]", "", digits).replace(",", "."))
        for mark, grammar in _GRAMMARS.items()
        if len(sign) < 2 and grammar.fullmatch(digits)
    }
    could_be_code = digits.isdigit() and not match["gap"] and (not unit or unit.isalpha())
    currency = match["before"] or match["after"] or ""
    return _Number(readings, currency, unit, could_be_code) if readings else None


def too_long_for_floats(table: pd.DataFrame) -> pd.Index:
    """The float columns that may have been 64-bit IDs with gaps, and lost their last digits."""
    largest = table.select_dtypes("float64").max()
    return largest.index[largest.between(EXACT_INTEGERS, 2.0**63)]


def proven_decimal(columns: Iterable[Iterable[object]]) -> str | None:
    """The decimal mark that cells need, in columns of numbers. None if neither or both."""
    proven = set()
    for column in islice(columns, _SAMPLED_COLUMNS):
        cells = [_parse(cell) for cell in set(column) if isinstance(cell, str) and cell.strip()]
        numbers = [number for number in cells if number]
        if 2 * len(numbers) > len(cells):
            proven |= {next(iter(each.readings)) for each in numbers if len(each.readings) == 1}
    return proven.pop() if len(proven) == 1 else None


def as_numbers(
    name: str, cells: pd.Series, file_decimal: str | None, options: Options
) -> pd.Series | None:
    """Distinct cells as numbers, or None if most of them are not.

    With a stray word among them the result is text, in which the numbers are written plainly, so
    that whatever uses the column can tell the word from the numbers.
    """
    if cells.empty or not any(map(_parse, cells.iloc[:: len(cells) // 100 + 1])):
        return None
    if pd.api.types.infer_dtype(cells) in ("integer", "floating", "mixed-integer-float"):
        return cells.astype(float)
    numbers = {cell: number for cell in cells if (number := _parse(cell))}
    if 2 * len(numbers) <= len(cells) or _are_codes(numbers.values()):
        return None
    unit = _shared_unit(name, numbers, options)
    mark = options.decimal or _decimal_mark(name, numbers, file_decimal)
    for cell, number in numbers.items():
        if mark not in number.readings:
            raise ProbregError(
                f"Column {name!r} has {cell!r}, which is not a number with "
                f"{option('decimal', mark)}. Correct the value or the option."
            )
    values = {cell: number.readings[mark] for cell, number in numbers.items()}
    if len(numbers) == len(cells):
        found = cells.map(values).astype(float)
        if found.abs().max() >= EXACT_INTEGERS and all(map(_WHOLE.fullmatch, map(str, cells))):
            if found.abs().max() < 2.0**63:
                return cells.map(int).astype("Int64")
            if not found.is_unique:  # These are IDs, which no type of number tells apart.
                return None
        found.attrs["unit"] = unit
        return found
    plain = {cell: repr(value).removesuffix(".0") for cell, value in values.items()}
    return cells.map(lambda cell: plain.get(cell, cell)).astype(str)


def _are_codes(numbers: Iterable[_Number]) -> bool:
    """Whether these are labels such as 1st and 2nd, or 12 and 12A."""
    endings = {(number.unit, number.could_be_code) for number in numbers}
    return len(endings) > 1 and all(could_be_code for _, could_be_code in endings)


def _shared_unit(name: str, numbers: dict[object, _Number], options: Options) -> str:
    by_unit = {number.unit: cell for cell, number in numbers.items()}
    by_currency = {number.currency: cell for cell, number in numbers.items() if number.currency}
    as_labels = f"pass {option('text', [name])} if they are labels"
    for examples in (by_unit, by_currency):
        if len(examples) > 1:
            first, second, *_ = examples.values()
            raise ProbregError(
                f"Column {name!r} mixes units, as in {first!r} and {second!r}. "
                f"Write plain numbers in one unit, or {as_labels}."
            )
    [(unit, cell)] = by_unit.items()
    if unit and options.uses(name):
        warn(
            f"Column {name!r} has values such as {cell!r}, read as numbers in units of {unit!r}; "
            f"{as_labels}."
        )
    return "".join(by_currency) + unit


def _decimal_mark(name: str, numbers: dict[object, _Number], file_decimal: str | None) -> str:
    needs = {next(iter(n.readings)): cell for cell, n in numbers.items() if len(n.readings) == 1}
    if len(needs) > 1:
        raise ProbregError(
            f"Column {name!r} mixes decimal points and decimal commas, as in {needs['.']!r} and "
            f"{needs[',']!r}. Write them one way."
        )
    if mark := next(iter(needs), file_decimal):
        return mark
    for cell, number in numbers.items():
        point, comma = number.readings["."], number.readings[","]
        if point != comma:
            raise ProbregError(
                f"Column {name!r} has {cell!r}, which could be {point:g} or {comma:g}. Pass "
                f"{option('decimal', '.')} for the first "
                f"or {option('decimal', ',')} for the second."
            )
    return "."
