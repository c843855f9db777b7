"""Formulas against R 4.5's `lm`, and the places where probreg chooses to differ."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose

import probreg as pr

# Written by r_formulas.R, beside it.
IN_R = json.loads((Path(__file__).parent / "fixtures" / "r_formulas.json").read_text())


@pytest.fixture
def table(cars):
    word = np.where(cars.am == 1, "TRUE", "no")
    return cars.assign(manual=cars.am == 1, straight=cars.vs == 1, word=word)


@pytest.mark.parametrize("terms", IN_R)
def test_the_coefficients_are_rs(terms, table):
    assert_allclose(pr.Model(f"mpg ~ {terms}", table).mle().coef, IN_R[terms], rtol=1e-8)


def test_knots_on_dask_pass_over_partitions_outside_the_boundary(cars):
    terms = "ns(hp, df = 3, Boundary.knots = c(100, 250))"
    parts = dd.from_pandas(cars.sort_values("hp").reset_index(drop=True), npartitions=8)
    assert_allclose(pr.Model(f"mpg ~ {terms}", parts).mle().coef, IN_R[terms], rtol=1e-8)


@pytest.mark.parametrize("reference", [4, 6, 8])
def test_every_level_has_a_slope_where_r_would_fix_the_references_at_zero(reference, cars):
    fit = pr.Model(f"mpg ~ wt:hp + wt:factor(cyl, ref = {reference})", cars).mle()
    slopes = [cars.wt * (cars.cyl == each) for each in (4, 6, 8)]
    X = np.column_stack([np.ones(len(cars)), cars.wt * cars.hp, *slopes])
    assert_allclose(fit.fitted, X @ np.linalg.lstsq(X, cars.mpg)[0])


def test_a_reference_is_a_level_where_r_would_take_a_position(cars):
    names = pr.Model("mpg ~ relevel(factor(gear), ref = 3)", cars).design.slope_names
    assert [name[-5:] for name in names] == ["[T.4]", "[T.5]"]
