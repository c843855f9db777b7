"""What the caller has said about a file, and how messages name each option."""

import json
import shlex
from dataclasses import dataclass

from probreg.support.errors import ProbregError

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class Options:
    """The arguments of `read_table`, checked."""

    columns: tuple[str, ...]
    all_columns: bool
    encoding: str
    separator: str | None
    header: int | None
    skip_footer: int | None
    decimal: str | None
    dayfirst: bool | None
    sheet: str | int | None
    missing: tuple[str, ...]
    text: tuple[str, ...]

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ProbregError(f'`decimal` must be "." or ",", got {self.decimal!r}.')
        if self.dayfirst not in (None, True, False):
            raise ProbregError(f"`dayfirst` must be True or False, got {self.dayfirst!r}.")
        if self.separator is not None and not _can_separate(self.separator):
            raise ProbregError(
                f'`separator` must be one character such as ";", or "tab" or "space", '
                f"got {self.separator!r}."
            )
        for name, least in (("header", 1), ("skip_footer", 0)):
            value = getattr(self, name)
            if value is not None and (type(value) is not int or value < least):
                raise ProbregError(f"`{name}` must be a whole number from {least}, got {value!r}.")

    @property
    def names(self) -> tuple[str, ...]:
        """Every column name that the caller has spelt."""
        return tuple(dict.fromkeys(self.columns + self.text))

    def uses(self, column: str) -> bool:
        """Whether a fault in this column matters to the caller."""
        return self.all_columns or column in self.columns


def _can_separate(mark: object) -> bool:
    return isinstance(mark, str) and len(mark) == 1 and mark.isascii() and mark not in '"\r\n\0'


def option(name: str, value: str | int | list[str]) -> str:
    """An option as it is typed in Python and on the command line."""
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"{name}={value} (--{'' if value else 'no-'}{flag})"
    word = value[0] if isinstance(value, list) else str(value)
    return f"{name}={json.dumps(value, ensure_ascii=False)} (--{flag} {shlex.quote(word)})"
