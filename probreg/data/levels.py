"""The names of a factor's levels, and the values that they stand for."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import TypeAlias

import pandas as pd

from probreg.data.columns import Kind, level_name

Level: TypeAlias = str | int | float | pd.Timestamp | pd.Timedelta


def value_of(name: str, kind: Kind | None) -> Level:
    """Undo `level_name`."""
    if kind == "number":
        return int(name) if name.lstrip("-").isdigit() else float(name)
    if kind == "date":
        return pd.Timestamp(name)
    return pd.Timedelta(name) if kind == "duration" else name


def name_of_days(days: float, kind: Kind) -> str:
    """The level of a date or duration that a formula computed. Floats hold it to a microsecond."""
    span = pd.Timedelta(int(days // 1) * 86_400, "s") + pd.Timedelta(
        round(days % 1 * 86_400e6), "us"
    )
    return level_name(pd.Timestamp(0, unit="us") + span if kind == "date" else span)


def agreed_order(used: Collection[str], orders: Collection[Sequence[str]]) -> list[str]:
    """The order that every partition's categories keep. If there is none, the sorted one."""
    pairs = {pair for order in orders for pair in pairwise(filter(used.__contains__, order))}
    candidates = [sorted(used)]
    with suppress(InvalidOperation):
        candidates.insert(0, sorted(candidates[0], key=Decimal))
    graph = TopologicalSorter(dict.fromkeys(candidates[0], ()))
    for earlier, later in sorted(pairs):
        graph.add(later, earlier)
    with suppress(CycleError):
        candidates.append(list(graph.static_order()))
    for candidate in candidates:
        place = {level: at for at, level in enumerate(candidate)}
        if all(place[earlier] < place[later] for earlier, later in pairs):
            return candidate
    return candidates[0]
