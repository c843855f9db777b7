"""Numbers and tables for people: the digits that the uncertainty supports, and no more."""

import codecs
import html
import math
import re
import sys
import textwrap
from collections.abc import Callable, Sequence

import pandas as pd

from probreg.support.errors import printable

MISSING = "–"
SPELT_OUT = "probreg.spelt_out"  # a value for `errors`, wherever text is encoded
_IN_ASCII = {
    "√": "sqrt",
    "∝": "proportional to",
    "Σ": "sum ",
    "∞": "inf",
    "²": "^2",
    "°": "deg ",
    "−": "-",
    "–": "-",
    "×": "x",
    "·": "*",
    "±": "+/-",
    "≤": "<=",
    "≥": ">=",
    "≈": "~",
    "′": "'",
    "…": "...",
    "β": "beta",
    "λ": "lambda",
    "μ": "mu",
    "σ": "sigma",
    "τ": "tau",
}
_ROOT = re.compile(r"√((?:\w|\.\w|(?<=\de)[-+])+)", re.ASCII)


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    if root := _ROOT.match(error.object, error.start):
        return f"sqrt({root[1]})", root.end()
    symbol = error.object[error.start]
    return _IN_ASCII.get(symbol, ascii(symbol)[1:-1]), error.start + 1


codecs.register_error(SPELT_OUT, _spell_out)


def for_stdout(text: str) -> str:
    """Text with ASCII in place of what stdout can't encode, as when Windows redirects it."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, SPELT_OUT).decode(encoding)


def number(value: float, sd: float | None = None, digits: int = 4) -> str:
    """`value` to the second digit of `sd`, or else to `digits` significant digits."""
    if math.isnan(value):
        return MISSING
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if value == 0:
        return "0"
    magnitude = math.floor(math.log10(abs(value)))
    if sd is not None and 0 < sd < math.inf:
        digits = min(magnitude - math.floor(math.log10(sd)) + 2, 10)
    decimals = digits - 1 - magnitude
    if not -5 <= magnitude < 9:
        return f"{value:.{max(digits - 1, 0)}e}" if digits > 0 else "0"
    return f"{round(value, decimals) + 0.0:,.{max(decimals, 0)}f}"


def plain(value: float, digits: int = 3) -> str:
    """A number for a sentence: no trailing zeros."""
    text = number(value, digits=digits)
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text


def percent(share: float) -> str:
    """A share for a sentence, which rounding never turns into none or all."""
    return "over 99%" if share > 0.99 else "under 1%" if 0 < share < 0.01 else f"{share:.0%}"


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else MISSING if math.isnan(p) else f"{p:.3f}"


def rounded_summary(summary: pd.DataFrame) -> pd.DataFrame:
    """A table with `estimate` and `sd` columns, as text."""
    fixed = {
        "t": "{:.2f}",
        "z": "{:.2f}",
        "df": "{:,.1f}",
        "r_hat": "{:.3f}",
        "ess_bulk": "{:,.0f}",
        "ess_tail": "{:,.0f}",
    }
    shown = {}
    for name, column in summary.items():
        if name in fixed:
            shown[name] = [
                MISSING if math.isnan(each) else fixed[name].format(each) for each in column
            ]
        elif name == "p_value":
            shown[name] = list(map(p_value, column))
        elif name == "mcse":
            shown[name] = [number(each, digits=1) for each in column]
        else:
            shown[name] = list(map(number, column, summary["sd"]))
    return pd.DataFrame(shown, index=summary.index)


def _lines(text: str) -> list[str]:
    """Text that comes wrapped has a hanging indent. Any other line break is the data's."""
    return re.split(r"\n(?= )", text)


def _wrapped(text: str) -> str:
    lines = _lines(text := for_stdout(text))
    if len(lines) == 1:
        lines = textwrap.wrap(text, 100, break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(printable, lines))


def _printable_table(table: pd.DataFrame, spell: Callable[[str], str] = str) -> pd.DataFrame:
    """Escaped before it is laid out, so that the columns line up."""

    def shown(value: object) -> object:
        return spell(printable(value)) if isinstance(value, str) else value

    return table.map(shown).rename(index=shown, columns=shown)


class Readable:
    """Shows `parts()`, which are lines and tables of text, in terminals and notebooks."""

    MOST_ROWS = 60

    def parts(self) -> Sequence[str | pd.DataFrame]:
        raise NotImplementedError

    def __repr__(self) -> str:
        parts = (
            _wrapped(part) if isinstance(part, str) else f"\n{self._text(part)}\n"
            for part in self.parts()
        )
        return re.sub("\n{3,}", "\n\n", "\n".join(parts)).strip()

    def _text(self, table: pd.DataFrame) -> str:
        shown = _printable_table(table, for_stdout)
        return shown.to_string(max_rows=self.MOST_ROWS, index_names=False)

    def _repr_html_(self) -> str:
        def line(text: str) -> str:
            return html.escape("\n".join(map(printable, _lines(text))))

        return "\n".join(
            f'<div style="white-space: pre-wrap">{line(part)}</div>'
            if isinstance(part, str)
            else _printable_table(part).to_html(
                max_rows=self.MOST_ROWS, index_names=False, border=0
            )
            for part in self.parts()
        ).join(('<div class="tex2jax_ignore mathjax_ignore">', "</div>"))
