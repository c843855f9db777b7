"""A saved fit keeps the meaning that its formula had when it was fitted."""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr
from probreg.formula import syntax
from probreg.storage import formulas

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("name", ["terms", "calls"])
def test_a_format_1_fit_keeps_its_meaning_through_saving_again(name, cars, tmp_path):
    expected = json.loads((FIXTURES / "format1_grammar.json").read_text())[name]
    old = pr.load_fit(FIXTURES / f"format1_grammar_{name}.nc")
    pr.save_fit(old, tmp_path / "again.nc")
    for fit in (old, pr.load_fit(tmp_path / "again.nc")):
        assert_allclose(fit.predict(cars)["estimate"], expected["fitted"], rtol=1e-12)
        assert_allclose(fit.residuals, expected["residuals"], atol=1e-11)


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("a + (b - 1)", "a + b"),
        ("(0 + a + b)^2", "a * b"),
        ("(1 + a):b", "b + a:b"),
        ("a + b + -b", "a"),
        ("a - - b", "a + b"),
        ("a - 1 - 0", "a"),
        ("a - (1 + b):a", "a"),
        ("(-a * b + c) - 1", "0 + c"),
        (". - b", "a + c"),
        ("abs(a * b %in% c(1))", "abs((a * b) %in% c(1))"),
        ("abs(a %in% c(TRUE, '02', '3', 'x'))", "abs(a %in% c(3))"),
        ("abs(a %in% b)", "abs(a %in% c())"),
        ("round(a, -1)", "I(round(a / 10) * 10)"),
        ("round(a, 1) + I(round(a * 10) / 10)", "I(round(a * 10) / 10) + I(I(round(a * 10) / 10))"),
    ],
)
def test_format_1_text_is_read_by_its_own_grammar(then, now):
    columns = dict.fromkeys("yabc", "number")
    record = {"formula": f"y ~ {then}", "columns": columns, "weights": None, "states": {}}
    formulas.upgrade_format_1(record)
    table = {name: [1.0, 2.0, 3.0] for name in columns}
    expected = pr.Model(f"y ~ {now}", table)

    def meaning(formula):
        keys = [[each.expression.key for each in term] for term in formula.terms]
        return formula.intercept, repr(keys).replace("I(", "").replace(")", "")

    assert meaning(formulas.from_record(record)) == meaning(expected.design.formula)


def test_a_later_grammar_cannot_change_a_saved_fit(cars, tmp_path, monkeypatch):
    formula = (
        "log(mpg) ~ 0 + I(wt * cyl %in% c(4, 6)) + factor(gear, levels = c(5, 4, 3)) * I(wt + 1)"
        " + bs(hp, knots = c(150), degree = 1) + scale(qsec, FALSE) + offset(am / 10)"
    )
    fit = pr.Model(formula, cars, weights="carb").mle()
    pr.save_fit(fit, tmp_path / "fit.nc")
    monkeypatch.setitem(syntax.PRECEDENCE, "%in%", 0)
    assert pr.Model(formula, cars).design.names != fit.design.names
    loaded = pr.load_fit(tmp_path / "fit.nc")
    assert_array_equal(loaded.predict(cars), fit.predict(cars))
    assert formulas.to_record(loaded.design.formula) == formulas.to_record(fit.design.formula)
