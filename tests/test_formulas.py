"""Formulas as an R user types them, and the silent faults that they must not have."""

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import probreg as pr


def matrix(formula, data):
    design = pr.Model(formula, data).design
    return pd.DataFrame(design.block(design.rows).X, columns=design.names)


@pytest.mark.parametrize(
    "terms",
    [
        "1 + wt",
        "0 + wt",
        "wt - 1",
        "wt * hp * qsec",
        "(wt + hp + qsec)^2 - wt:hp",
        "C(cyl) * C(am)",
        "0 + C(cyl) * wt",
        "C(cyl) / wt",
        "wt + wt:C(cyl)",
        "hp:wt + hp:C(cyl)",
        "log(hp) + center(wt) + scale(qsec)",
        "poly(hp, 3)",
        "bs(hp, df=5)",
        "bs(wt, knots=[2.5, 3.5], degree=2):C(am)",
        "C(cyl, Treatment(8))",
    ],
)
def test_the_matrix_is_formulaics_where_that_is_right(terms, cars):
    expected = formulaic.model_matrix(terms, cars)
    ours = matrix(f"mpg ~ {terms}", cars)
    assert list(ours.columns) == list(expected.columns)
    assert_allclose(ours, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(hp^2)", lambda d: d.hp**2.0),
        ("I(-hp^2 + 2 * wt^3 / 4)", lambda d: -(d.hp**2.0) + d.wt**3 / 2),
        ("I(hp > 100 & wt < 3 | !am)", lambda d: ((d.hp > 100) & (d.wt < 3)) | (d.am == 0)),
        ("I(cyl %in% c(4, 8))", lambda d: d.cyl != 6),
        ("log(hp, 2)", lambda d: np.log2(d.hp)),
        ("np.log(hp)", lambda d: np.log(d.hp)),
        ("sqrt(pmax(hp - 100, 0))", lambda d: np.sqrt((d.hp - 100).clip(0))),
        ("ifelse(am > 0, log(am), -1)", lambda d: d.am - 1),
        ("I((wt - median(wt)) / sd(wt))", lambda d: (d.wt - d.wt.median()) / d.wt.std()),
        (
            "scale(log(hp), center = FALSE)",
            lambda d: np.log(d.hp) / np.sqrt((np.log(d.hp) ** 2).sum() / 31),
        ),
        ("relevel(factor(am), ref = 1)", lambda d: d.am == 0),
        ("factor(am, levels = c(1, 0))", lambda d: d.am == 0),
    ],
)
def test_an_expression_means_what_it_does_in_r(term, expected, cars):
    ours = matrix(f"mpg ~ {term}", cars)
    assert ours.columns[1].startswith(term)
    assert_allclose(ours.iloc[:, 1], expected(cars).astype(float))


def test_natural_splines_span_formulaics_and_go_on_straight(cars):
    knots = np.quantile(cars.hp, [1 / 3, 2 / 3]).tolist()
    expected = formulaic.model_matrix(f"0 + cr(hp, knots={knots})", cars).to_numpy()
    fit = pr.Model("mpg ~ ns(hp, 3)", cars).mle()
    assert_allclose(fit.fitted, expected @ np.linalg.lstsq(expected, cars.mpg)[0])
    with pytest.warns(pr.ProbregWarning, match="Extrapolating.*hp"):
        beyond = fit.predict({"hp": [400, 500, 600]})["estimate"]
    assert_allclose(np.diff(beyond, 2), 0, atol=1e-10)


def test_a_very_long_sum_is_read(cars):
    assert pr.Model("mpg ~ " + "hp + " * 9000 + "wt", cars).design.slope_names == ["hp", "wt"]


def test_the_dot_leaves_out_the_outcome_weights_and_offsets(cars):
    model = pr.Model(
        "scale(mpg) ~ . - hp + offset(log(qsec))",
        cars[["mpg", "hp", "wt", "qsec", "carb"]],
        weights="carb",
    )
    assert model.design.names == ["Intercept", "wt"]


def test_awkward_column_names(cars):
    names = {"wt": "Intercept", "hp": "log", "qsec": "a.b", "drat": "rear $axle ^ ratio", "disp": 7}
    fit = pr.Model(
        "mpg ~ Intercept + log(log) + I(a.b^2) + `rear $axle ^ ratio` + `7`",
        cars.rename(columns=names),
    ).mle()
    assert_allclose(
        fit.coef, pr.Model("mpg ~ wt + log(hp) + I(qsec^2) + drat + disp", cars).mle().coef
    )
    assert fit.coef.index.is_unique


@pytest.mark.parametrize("dtype", ["int16", "Int64", "float32", "object", "int64[pyarrow]"])
def test_the_storage_of_numbers_does_not_matter(dtype, cars):
    formula = "mpg ~ hp * carb + I(hp^3)"
    assert_allclose(
        matrix(formula, cars.astype({"hp": dtype, "carb": dtype})), matrix(formula, cars)
    )


@pytest.mark.parametrize(
    "dtype", ["str", "string", "object", "category", pd.CategoricalDtype(list("abcz"))]
)
def test_the_storage_of_text_does_not_matter(dtype, cars):
    data = cars.assign(g=cars.cyl.map({4: "a", 6: "b", 8: "c"}).astype(dtype))
    assert_allclose(matrix("mpg ~ g", data), matrix("mpg ~ factor(cyl)", cars))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, dict])
def test_other_tables_work_wherever_pandas_does(convert):
    data = pr.datasets.load("electricity").assign(
        kind=lambda d: np.where(d.workday, "work", "rest")
    )
    expected, fit = (pr.Model("demand ~ date + kind", each).mle() for each in (data, convert(data)))
    assert_allclose(fit.predict(convert(data[:9])), expected.predict(data[:9]))
    assert_allclose(
        pr.Model.from_arrays(convert(data[["date", "kind"]]), data.demand).mle().coef, fit.coef
    )


def test_dates_count_days():
    data = pd.DataFrame(
        {
            "day": pd.date_range("2020-01-01", periods=9, freq="12h"),
            "y": np.arange(9) + np.resize([0.1, -0.1], 9),
        }
    )
    model = pr.Model("y ~ day", data)
    assert model.mle().coef["day"] == pytest.approx(2)
    assert "day is measured in days since 1970-01-01" in str(model)
    assert_allclose(model.mle().predict({"day": "2020-01-02"})["estimate"], model.mle().fitted[2])


def test_incomplete_rows_are_counted_by_column_and_dropped_first(cars):
    data = cars.set_axis([0] * 32).assign(unused=np.nan, w=[1.0] * 31 + [0])
    data.iloc[[0, 1], 3], data.iloc[1, 5] = np.nan, np.nan
    with pytest.warns(
        pr.ProbregWarning, match="3 of 32 rows: 2 with missing hp, 1 with missing wt, 1 with zero w"
    ):
        fit = pr.Model("mpg ~ scale(hp) + I(wt > 3)", data, weights="w").mle()
    assert_allclose(fit.coef, pr.Model("mpg ~ scale(hp) + I(wt > 3)", cars[2:31]).mle().coef)


def test_prediction_uses_the_training_state(cars):
    fit = pr.Model("mpg ~ I(wt - wt.mean()) + poly(hp, 2) + factor(cyl) + bs(qsec, 4)", cars).mle()
    assert_allclose(fit.predict(cars[3:5])["estimate"], fit.fitted[3:5])


def test_a_large_factor_gives_the_plain_least_squares_answer():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "g": rng.integers(60, size=40_000),
            "x": rng.normal(size=40_000),
            "w": rng.uniform(1, 3, 40_000),
        }
    )
    data["y"] = data.g / 9 + data.x + rng.normal(size=len(data))
    for formula in ("y ~ x + factor(g) + I(x^2)", "y ~ 0 + factor(g) + x"):
        root = np.sqrt(data.w.to_numpy())
        expected = np.linalg.lstsq(matrix(formula, data).mul(root, axis=0), data.y * root)[0]
        assert_allclose(pr.Model(formula, data, weights="w").mle().coef, expected, atol=1e-11)


def test_changing_the_table_afterwards_does_not_change_the_model(cars):
    X, y = cars[["wt"]].to_numpy(copy=True), cars.mpg.to_numpy(copy=True)
    models = [pr.Model("mpg ~ wt", cars), pr.Model.from_arrays(X, y)]
    expected = cars.mpg.to_numpy(copy=True)
    cars.iloc[:, [0, 5]], X[:], y[:] = 0.0, 0, 0
    for model in models:
        fit = model.mle()
        assert_allclose(fit.fitted + fit.residuals, expected)
        assert abs(fit.residuals.mean()) < 1e-12


@pytest.mark.parametrize(
    ("formula", "named"),
    [
        ("mpg ~ hpp", "Did you mean 'hp'"),
        ("mpg ~ hp - typo", "typo"),
        ("mpg ~ exp10(hp)", r"exp10\(\) isn't available"),
        ("mpg ~ log(am)", r"log\(am\).*row Hornet 4 Drive.*am = 0"),
        ("mpg ~ I(log(am - 1) > 0)", "isn't finite"),
        ("mpg ~ sqrt(hp, wt)", "too many"),
        ("mpg ~ mpg + hp", "also a predictor"),
        ("mpg ~ hp + 1 | cyl", "in parentheses of its own"),
        ("mpg ~ 2 * hp", r"I\("),
        ("mpg ~ hp +", "missing"),
        ("mpg ~ (hp", "parentheses"),
        ("mpg", "~"),
        ("mpg ~ 0", "no coefficients"),
        ("mpg ~ poly(am, 2)", "distinct"),
        ("mpg ~ C(cyl, ref = 5)", "no level '5'"),
        ("mpg ~ hp:offset(wt)", "offset"),
        ("mpg ~ hp %in% c(1, 2)", r"A test goes in I\("),
        ("mpg ~ I(hp %in% am)", "constants on its right"),
        ("mpg ~ I(hp %in% c('2020-01-01'))", "'2020-01-01' among numbers"),
        ("mpg ~ I(!name)", "needs numbers"),
        ("mpg ~ I(100 < hp < 200)", "Join them with &"),
        ("mpg ~ wt + hp:1", "one side of : has no variable"),
        ("mpg ~ 1 * hp", r"one side of \* has no variable"),
        ("mpg ~ (hp + wt)^0.5", "whole number"),
        ("mpg ~ ns(hp, 3, Boundary.knots = c(1, 2))", "no value is from 1 to 2"),
        ("mpg ~ ns(hp, 3, Boundary.knots = 100)", "two numbers"),
        ("mpg ~ " + "- " * 2000 + "hp", "nested"),
        ("mpg ~ splines::ns(hp, 3)", "without their package"),
        ("mpg ~ C(cyl, Sum)", "treatment contrasts"),
        ("name ~ hp", "outcome 'name'"),
        ("mpg ~ stray", "'pending'"),
        ("mpg ~ digits", "numbers as text"),
        ("mpg ~ cased", "'A' and 'a'"),
        ("mpg ~ endless", "inf"),
        ("mpg ~ I(hp^40)", "magnitudes"),
        ("mpg ~ I(__import__('os').getpid() * hp)", "Can't use.*__import__"),
        ("mpg ~ I(open('written', 'w'))", r"open\(\) isn't available"),
        ("mpg ~ I(hp.__class__)", "no column"),
        ("mpg ~ " + "(" * 40 + "hp" + ")" * 40, "nested"),
        ("mpg ~ " + "hp + " * 20_000 + "wt", "characters"),
        ("mpg ~ .^30", "products"),
    ],
    ids=lambda each: each[:30],
)
def test_bad_input_names_its_cause(formula, named, cars):
    digits = cars.wt.astype(str)
    extra = {"name": cars.index, "digits": digits, "stray": digits.mask(cars.hp == 335, "pending")}
    data = cars.assign(**extra, cased=list("aAbb") * 8, endless=cars.wt / cars.am)
    with pytest.raises(pr.ProbregError, match=named):
        pr.Model(formula, data)


def test_an_id_column_is_refused():
    data = pd.DataFrame({"id": [f"row{at}" for at in range(30_000)], "y": np.arange(30_000.0)})
    with pytest.raises(pr.ProbregError, match=r"'id'.*Too many levels.*ID"):
        pr.Model("y ~ .", data)


def test_an_unseen_level_is_refused_and_a_missing_value_keeps_its_row(cars):
    fit = pr.Model("mpg ~ factor(cyl) + wt", cars).mle()
    with pytest.raises(pr.ProbregError, match=r"'5'.*Known values: 4, 6, 8"):
        fit.predict({"cyl": 5, "wt": 3})
    with pytest.warns(pr.ProbregWarning, match="1 with missing wt"):
        predicted = fit.predict(pd.DataFrame({"cyl": 4.0, "wt": [np.nan, 3]}, index=["a", "b"]))
    assert predicted["estimate"].isna().to_dict() == {"a": True, "b": False}


@pytest.mark.parametrize(
    ("formula", "weights"),
    [("wt ~ hp", None), ("mpg ~ log(wt)", None), ("mpg ~ offset(wt)", None), ("mpg ~ hp", "wt")],
)
def test_a_stray_word_where_numbers_are_needed_is_named(formula, weights, cars):
    cars["wt"] = cars["wt"].astype(str).mask(cars.index == "Valiant", "tons")
    with pytest.raises(pr.ProbregError, match="'wt', which has 'tons' in row Valiant"):
        pr.Model(formula, cars, weights=weights)


def test_as_numeric_numbers_a_factors_levels_as_r_does(cars):
    fit = pr.Model("mpg ~ as.numeric(factor(cyl))", cars).mle()
    expected = pr.Model("mpg ~ I(cyl / 2 - 1)", cars).mle()
    np.testing.assert_allclose(fit.coef, expected.coef)
