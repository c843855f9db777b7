"""Where a formula jumps along one input, and the periods with which it cycles."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from probreg.data.columns import Rows
from probreg.design.design import Design
from probreg.effects.inputs import readers
from probreg.formula.chain import NotInvertible, chain_of
from probreg.formula.encoding import CodedTerm
from probreg.formula.expressions import Call, Variable, is_call, walk
from probreg.formula.functions import STEPS
from probreg.support.errors import ProbregError

SIDE = 1e-8  # of an input's range: just to one side of a jump
_CELLS, _HALVINGS = 509, 32


def _calls(design: Design, name: str) -> Iterator[Call]:
    parts = (part for each in readers(design, name) for part in walk(each.expression))
    return (part for part in parts if isinstance(part, Call))


def periods(design: Design, name: str) -> list[float]:
    """Of the sines and cosines of a multiple of the input."""
    found = []
    for call in _calls(design, name):
        if is_call(call, "sin", "cos") and Variable("", call).columns == (name,):
            with suppress(NotInvertible):
                span = partial(np.array, design.ranges[name])
                chain = chain_of(call.arguments[0], design.encoder.states, span)
                found += [2 * math.pi / abs(chain.scale)] * chain.is_linear
    return found


def jumps(design: Design, name: str) -> np.ndarray:
    """The values within the data's range at which some column is discontinuous, by bisection."""
    calls = _calls(design, name)
    if not any(each.kind != "number" or each.function in STEPS for each in calls):
        return np.empty(0)
    low, high = design.ranges[name]
    side, found = SIDE * (high - low), set()
    for term in design.encoder.terms:
        own = [at for at, each in enumerate(term.variables) if each.columns == (name,)]
        if not own:
            continue
        variables = tuple(term.variables[at] for at in own)
        contrasted = tuple(term.contrasted[at] for at in own)
        width = math.prod(map(len, map(design.encoder.column_names, variables, contrasted)))
        encode = partial(_encode, design, name, CodedTerm(variables, contrasted, slice(0, width)))
        with suppress(ProbregError):  # a level between the data's own
            edges = np.linspace(low - side, high + side, _CELLS + 1)
            left, right, unit = edges[:-1], edges[1:], np.ptp(encode(edges), axis=0) + 1e-300
            for _ in range(_HALVINGS):
                middle = (left + right) / 2
                a, b, c = (encode(each) / unit for each in (left, middle, right))
                in_left = np.abs(b - a).max(axis=1) > np.abs(c - b).max(axis=1)
                left, right = np.where(in_left, left, middle), np.where(in_left, middle, right)
            size = (np.abs(encode(left + side) - encode(left - side)) / unit).max(axis=1)
            digits = -math.floor(math.log10(side / 10))
            found.update(np.round(left[size > 1e-4], digits) + 0.0)
    return np.array(sorted(found))


def _encode(design: Design, name: str, term: CodedTerm, x: np.ndarray) -> np.ndarray:
    out = np.empty((len(x), term.width))
    design.encoder.fill(out, Rows({name: x}, pd.RangeIndex(len(x))), (term,))
    return out
