"""The design's average row with some inputs set, and its derivative, over every row.

A term is a product. Its variables whose inputs are all set are the same in every row, so only the
product of the others is averaged, and that average serves every setting. Many such averages are in
the reduction already; those that aren't share one pass. Results have a row for each setting and,
within it, for each subgroup.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probreg.data.columns import Rows, Values
from probreg.design.design import Design
from probreg.design.passes import lacks_rows, reduce_over
from probreg.effects.inputs import has_slope
from probreg.effects.subgroups import ALL_ROWS, Subgroups, Trials
from probreg.formula.chain import NotInvertible, chain_of
from probreg.formula.encoding import CodedTerm, Encoder
from probreg.formula.expressions import Variable
from probreg.formula.formula import is_factor
from probreg.support import limits
from probreg.support.errors import ProbregError, listing

Setting = dict[str, Any]  # a number, a level's label or a `Moved`, for some inputs
Pair = tuple[Setting, Setting]  # before and after
Total = np.ndarray | ProbregError  # one bad setting mustn't spoil a shared pass

MOST_OVERSHOOT = 0.2  # of its range, by which a step may carry a curve beyond the data


class Moved(NamedTuple):
    """In a setting: each row's own value, plus `by` or, if `relative`, times 1 + `by`."""

    by: float
    relative: bool = False

    def apply(self, x: np.ndarray) -> np.ndarray:
        return x * (1 + self.by) if self.relative else x + self.by


def set_inputs(setting: Setting) -> list[str]:
    """Those that have one value in every row."""
    return [name for name, value in setting.items() if not isinstance(value, Moved)]


class Slope(NamedTuple):
    name: str
    per_log: bool
    steps: tuple[float, float]  # the least and greatest size that a step is relative to


class _Factor(NamedTuple):
    """Some of a term's variables, whose product or its derivative is to be averaged."""

    variables: tuple[Variable, ...]
    contrasted: tuple[bool, ...]
    widths: tuple[int, ...]
    setting: tuple[tuple[str, Any], ...]
    slope: Slope | None = None
    by: Subgroups = ALL_ROWS

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.variables for name in each.columns))

    @property
    def free(self) -> list[str]:
        return [name for name in self.inputs if name not in set_inputs(dict(self.setting))]


class _Product(NamedTuple):
    """A part of an average row. `order` says where each factor's variables stand in the term."""

    fixed: _Factor
    averaged: _Factor
    order: tuple[int, ...]
    columns: slice
    times: float = 1.0


@dataclass(frozen=True, eq=False)
class Averager:
    """Average rows of the design, with the offset as a last entry. Averages are cached."""

    design: Design
    by: Subgroups = ALL_ROWS
    _found: dict[_Factor, Total] = field(default_factory=dict)

    @property
    def trials(self) -> Trials:
        return None

    def row(self, setting: Setting) -> np.ndarray:
        return self.rows([setting])[0]

    def rows(self, settings: Sequence[Setting], only: Collection[str] | None = None) -> np.ndarray:
        """`row` for each setting, in one pass. `only` keeps just the terms of these inputs."""
        terms = self._terms if only is None else self.reading(only)
        named = {name for each in settings for name in each}
        moving = [term for term in terms if not named.isdisjoint(term.inputs)]
        # The other terms are the same under every setting, and may number thousands.
        still = self._products([term for term in terms if named.isdisjoint(term.inputs)], {})
        plans = [still, *(self._products(moving, each) for each in settings)]
        shared, found = np.split(self._assemble(plans), [len(self.by)])
        shared[:, 0] += self.design.formula.intercept and only is None
        by_setting = found.reshape(len(settings), *shared.shape)
        by_setting += shared
        return found

    def changes(self, pairs: Sequence[Pair]) -> np.ndarray:
        """The average row after each change, less that before it."""
        return self._assemble([self._change(*each) for each in pairs])

    def prepare_changes(self, asked: Iterable[tuple[Pair, Subgroups]]) -> None:
        """Find in one pass what these changes will need, each over its own subgroups."""
        self._fetch([replace(self, by=by)._change(*pair) for pair, by in asked])

    def _change(self, before: Setting, after: Setting) -> list[_Product]:
        changed = [name for name in before | after if before.get(name) != after.get(name)]
        move = after.get(changed[0]) if len(changed) == 1 else None
        plan: list[_Product] = []
        for term in self.reading(changed):
            if isinstance(move, Moved) and self.is_straight(term, changed[0], move.relative):
                # The derivative needs no row, and loses no digit to the input's origin.
                size = np.log1p(move.by) if move.relative else move.by
                parts = self._product_rule(term, before, self.slope(changed[0], move.relative))
                plan += [each._replace(times=size) for each in parts]
            else:
                plan += [self._split(term, after), self._split(term, before)._replace(times=-1.0)]
        return plan

    @property
    def present(self) -> np.ndarray:
        """Which subgroups have rows."""
        ones = _Factor((), (), (), (), by=self.by)
        self._fetch([[_Product(ones, ones, (), slice(0))]])
        return np.isfinite(self._value(ones)[:, 0])

    def along(self, name: str, setting: Setting) -> Callable[[float], np.ndarray]:
        """`row` as a function of one input, which revisits only that input's terms."""
        others = [each for each in self._terms if name not in each.inputs]
        moving = self.reading([name])
        self.prepare([setting | {name: self.design.ranges[name][1]}])
        rest = self._assemble([self._products(others, setting)])[0]
        rest[0] += self.design.formula.intercept
        return lambda x: rest + self._assemble([self._products(moving, setting | {name: x})])[0]

    def derivatives(
        self, name: str, settings: Sequence[Setting], per_log: bool = False
    ) -> np.ndarray:
        """The average row's derivative in one input, or in its logarithm, in one pass."""
        slope, terms = self.slope(name, per_log), self.reading([name])
        return self._assemble([self._products(terms, each, slope) for each in settings])

    def prepare(
        self, settings: Sequence[Setting], name: str | None = None, per_log: bool = False
    ) -> None:
        """Find in one pass what these rows, or their derivatives in `name`, will need."""
        slope = None if name is None else self.slope(name, per_log)
        terms = self._terms if name is None else self.reading([name])
        self._fetch([self._products(terms, each, slope) for each in settings])

    def is_separable(self, name: str, setting: Setting) -> bool:
        """Whether the same averages serve every value of this input."""
        products = self._products(self.reading([name]), setting | {name: 0.0})
        return not any(name in each.averaged.inputs for each in products)

    @cached_property
    def _terms(self) -> list[CodedTerm]:
        last = slice(-1, None)
        offsets = (CodedTerm((each,), (False,), last) for each in self.design.formula.offsets)
        return [*self.design.encoder.terms, *offsets]

    def reading(self, names: Collection[str]) -> list[CodedTerm]:
        """The terms, offsets included, that read any of these inputs."""
        found = {at for name in names for at in self._positions.get(name, ())}
        return [self._terms[at] for at in sorted(found)]

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for at, term in enumerate(self._terms):
            for name in term.inputs:
                found.setdefault(name, []).append(at)
        return found

    @cached_property
    def _widths(self) -> dict[tuple[Variable, bool], int]:
        coded = {
            each
            for term in self._terms
            for each in zip(term.variables, term.contrasted, strict=True)
        }
        return {each: len(self.design.encoder.column_names(*each)) for each in coded}

    @cached_property
    def _means(self) -> dict[tuple, np.ndarray]:
        """Each term's plain average, where the reduction holds it."""
        design = self.design
        if design.formula.is_weighted or not design.formula.intercept:
            return {}
        mean = np.append(1, design.reduction.mean)
        return {term[:2]: mean[term.columns] for term in design.encoder.terms}

    def slope(self, name: str, per_log: bool) -> Slope:
        if not has_slope(self.design, name):
            raise ProbregError(
                f"The model reads {name!r} only in steps, so it has no slope. Use `contrast` "
                "between two of its values."
            )
        low, high = self.design.ranges[name]
        span = high - low or abs(high) or 1.0
        return Slope(name, per_log, (min(low, span) if low > 0 else 1e-3 * span, span))

    def _products(
        self, terms: Sequence[CodedTerm], setting: Setting, slope: Slope | None = None
    ) -> list[_Product]:
        if slope is None:
            return [self._split(term, setting) for term in terms]
        return [each for term in terms for each in self._product_rule(term, setting, slope)]

    def _product_rule(self, term: CodedTerm, setting: Setting, slope: Slope) -> Iterator[_Product]:
        if slope.name not in setting and self.is_straight(term, slope.name, slope.per_log):
            setting = setting | {slope.name: self.design.ranges[slope.name][1]}
        product = self._split(term, setting)
        if slope.name in product.fixed.inputs:
            yield product._replace(fixed=product.fixed._replace(slope=slope))
        if slope.name in product.averaged.inputs:
            yield product._replace(averaged=product.averaged._replace(slope=slope))

    def is_straight(self, term: CodedTerm, name: str, per_log: bool = False) -> bool:
        """Whether the term's derivative in the input, or in its log, is the same at every value."""
        readers = [each for each in term.variables if name in each.columns]
        if len(readers) == 1 and readers[0].columns == (name,) and not is_factor(readers[0]):
            span = partial(np.array, self.design.ranges[name])
            with suppress(NotInvertible):
                chain = chain_of(readers[0].expression, self.design.encoder.states, span)
                return chain.rate is not None if per_log else chain.is_linear
        return False

    def _split(self, term: CodedTerm, setting: Setting) -> _Product:
        def factor(positions: list[int]) -> _Factor:
            variables = tuple(term.variables[at] for at in positions)
            contrasted = tuple(term.contrasted[at] for at in positions)
            widths = tuple(self._widths[each] for each in zip(variables, contrasted, strict=True))
            inputs = dict.fromkeys(name for each in variables for name in each.columns)
            given = tuple((name, setting[name]) for name in inputs if name in setting)
            return _Factor(variables, contrasted, widths, given)

        constant = set_inputs({name: setting[name] for name in term.inputs if name in setting})
        is_set = [all(name in constant for name in each.columns) for each in term.variables]
        fixed, averaged = (
            [at for at, each in enumerate(is_set) if each == wanted] for wanted in (True, False)
        )
        over_rows = factor(averaged)._replace(by=self.by)
        return _Product(factor(fixed), over_rows, (*fixed, *averaged), term.columns)

    def _fetch(self, plans: list[list[_Product]]) -> None:
        design, wanted = self.design, []
        constants: dict[tuple, list[_Factor]] = {}
        for factor in dict.fromkeys(each for plan in plans for part in plan for each in part[:2]):
            if factor in self._found:
                continue
            whole = not factor.by.splits
            if whole and not factor.variables:
                self._found[factor] = np.ones((1, 1))
            elif whole and not factor.free:
                constants.setdefault((*factor[:2], factor.slope), []).append(factor)
            elif whole and not factor.setting and not factor.slope and factor[:2] in self._means:
                self._found[factor] = self._means[factor[:2]][None]
            elif lacks_rows(design):
                saved = "without its rows" if design.source is None else "with a sample of its rows"
                self._found[factor] = ProbregError(
                    f"This averages over {listing(factor.free) or 'subgroups'} in every row, and "
                    f"the fit was saved {saved}. Set those inputs too, or fit the model again."
                )
            else:
                wanted.append(factor)
        for alike in constants.values():
            self._found.update(zip(alike, _constants(design.encoder, alike), strict=True))
        if wanted:
            counts = {each.by: _Factor((), (), (), (), by=each.by) for each in wanted}
            wanted = list(dict.fromkeys([*wanted, *counts.values()]))
            work = partial(_totals, design.encoder, wanted, self.trials)
            width = max(prod(each.widths) for each in wanted)
            totals = dict(
                zip(wanted, reduce_over(design, "An average", work, _add, width), strict=True)
            )
            for factor, total in totals.items():
                if isinstance(total, np.ndarray):
                    with np.errstate(invalid="ignore"):  # an empty subgroup
                        total = total / np.asarray(totals[counts[factor.by]])
                self._found[factor] = total

    def _assemble(self, plans: list[list[_Product]]) -> np.ndarray:
        self._fetch(plans)
        count, width = len(self.by), len(self.design.names) + 1
        way_out = "Ask for fewer values or subgroups."
        limits.require(len(plans) * count * width, limits.DENSE_CELLS, "results × columns", way_out)
        found = np.zeros((len(plans), count, width))
        for rows, plan in zip(found, plans, strict=True):
            for fixed, averaged, order, columns, times in plan:
                both = self._value(averaged)[:, None] * self._value(fixed)[0, :, None]
                # In an interaction the first variable varies fastest.
                by_variable = both.reshape((count, *fixed.widths, *averaged.widths), order="F")
                in_order = by_variable.transpose(0, *(np.argsort(order) + 1))
                rows[:, columns] += times * in_order.reshape((count, -1), order="F")
        return found.reshape(-1, width)

    def _value(self, factor: _Factor) -> np.ndarray:
        if isinstance(found := self._found[factor], ProbregError):
            raise found
        return found


def _totals(encoder: Encoder, factors: list[_Factor], trials: Trials, rows: Rows) -> list[Total]:
    return [_total(encoder, factor, rows, trials) for factor in factors]


def _add(first: list[Total], second: list[Total]) -> list[Total]:
    return [
        a if isinstance(a, ProbregError) else b if isinstance(b, ProbregError) else a + b
        for a, b in zip(first, second, strict=True)
    ]


def _values(encoder: Encoder, factor: _Factor, rows: Rows) -> np.ndarray:
    term = CodedTerm(factor.variables, factor.contrasted, slice(0, prod(factor.widths)))

    def encode(rows: Rows) -> np.ndarray:
        out = np.ones((len(rows), term.width), order="F")
        encoder.fill(out, rows, (term,) if term.variables else ())
        return out

    return differentiate(factor.slope, encode, rows) if factor.slope else encode(rows)


def _total(encoder: Encoder, factor: _Factor, data: Rows, trials: Trials) -> Total:
    data = factor.by.members(data)
    rows = with_setting(data, factor.free, dict(factor.setting))
    try:
        return factor.by.summing(data, trials) @ _values(encoder, factor, rows)
    except ProbregError as error:
        return error.with_traceback(None)


def _constants(encoder: Encoder, alike: list[_Factor]) -> list[Total]:
    """Of factors that have every input set, and differ only in the values: one row for each."""
    settings = [dict(each.setting) for each in alike]
    columns = {name: _column([each[name] for each in settings]) for name in settings[0]}
    try:
        found = _values(encoder, alike[0], Rows(columns, pd.Index([None] * len(alike))))
    except ProbregError as error:
        if len(alike) == 1:
            return [error.with_traceback(None)]
        return [_constants(encoder, [each])[0] for each in alike]
    return list(found[:, None])


def _column(values: list[str | float]) -> Values:
    if isinstance(values[0], str):
        codes, labels = pd.factorize(np.array(values, dtype=object))
        return pd.Categorical.from_codes(codes, pd.Index(labels, object))
    return np.array(values, dtype=float)


def with_setting(data: Rows, free: Sequence[str], setting: Setting) -> Rows:
    given = {
        name: value.apply(data.columns[name])
        if isinstance(value, Moved)
        else _column([value]).repeat(len(data))
        for name, value in setting.items()
    }
    return Rows({name: data.columns[name] for name in free} | given, data.index)


def differentiate(slope: Slope, encode: Callable[[Rows], np.ndarray], rows: Rows) -> np.ndarray:
    name, per_log, sizes = slope
    x = rows.columns[name]
    step, here = 1e-5 * np.abs(x).clip(*sizes), encode(rows)
    try:
        ahead, behind = (
            (encode(Rows(rows.columns | {name: moved}, rows.index)) - here) / (moved - x)[:, None]
            for moved in (x + step, x - step)
        )
    except ProbregError:
        raise ProbregError(
            f"The slope of {name!r} isn't defined at the edge of a function's domain, such as 0 "
            f"under a root. Set {name!r} to other values with `at`, or use `contrast`."
        ) from None
    # Exactly at a jump or a corner the two sides disagree, and the gentler one is the slope.
    smooth = np.abs(ahead - behind) <= 0.5 * (np.abs(ahead) + np.abs(behind))
    gentler = np.where(np.abs(ahead) < np.abs(behind), ahead, behind) * (ahead * behind > 0)
    return np.where(smooth, (ahead + behind) / 2, gentler) * (x[:, None] if per_log else 1)
