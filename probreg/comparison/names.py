"""Fits' names in sentences, where a bare name such as `t` or `better` would read as a word."""

from collections.abc import Iterable

from probreg.support.errors import listing


def quoted(name: object) -> str:
    return f'"{name}"'


def all_quoted(names: Iterable[object]) -> str:
    return listing(map(quoted, names))
