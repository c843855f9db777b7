"""Effects by subgroup and by draw, calibration, and scenarios far from the data."""

import warnings

import dask.dataframe as dd
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import probreg as pr

FORMULA = "score ~ factor(grade) * treated * pre"


@pytest.fixture(scope="module")
def school():
    rng = np.random.default_rng(1)
    grade, treated = np.repeat([1, 2, 3], 80), np.tile([0, 1], 120)
    pre = rng.normal(np.array([20, 80, 84])[grade - 1], 4)
    score = 50 + 0.3 * pre + treated * (12 - 3 * grade) + rng.normal(0, 2, 240)
    town = rng.choice(["east", "west"], 240)
    return pd.DataFrame(
        {"grade": grade, "treated": treated, "pre": pre, "score": score, "town": town}
    )


def treatment_effects(fit, rows, **options):
    before, after = (fit.predict(rows.assign(treated=each), **options) for each in (0, 1))
    column = "median" if options else "estimate"
    return after[column] - before[column]


@pytest.mark.parametrize("outcome", ["score", "sqrt(score)"])
def test_each_kind_of_subgroup_is_averaged_over_its_own_rows(outcome, school):
    fit = pr.Model(FORMULA.replace("score", outcome), school).mle()
    by_row = treatment_effects(fit, school, scale="original")
    cut = pd.cut(school.pre, [-np.inf, 50, 82, np.inf])
    for by, keys in [
        ("grade", school.grade),
        (school.town, school.town),
        (["grade", school.town], [school.grade, school.town]),
        ({"pre": [82, 50]}, cut),
        (["grade", cut], [school.grade, cut]),
    ]:
        found = pr.contrast(fit, {"treated": 0}, {"treated": 1}, by=by, scale="original")
        expected = by_row.groupby(keys, observed=True).mean()
        assert list(found.index) == list(expected.index)
        assert_allclose(found["estimate"], expected)


def test_subgroups_come_before_settings_and_are_the_same_on_dask(school):
    tables = school, dd.from_pandas(school.sample(frac=1, random_state=0), 4, sort=False)
    whole, split = (pr.Model("log(score) ~ factor(grade) * pre * treated", t).mle() for t in tables)
    for scale in ("model", "original"):
        found, again = (
            pr.slope(fit, "pre", at={"treated": [0, 1]}, by="grade", scale=scale)
            for fit in (whole, split)
        )
        assert_frame_equal(found, again, rtol=1e-6)
    own = pr.Model("log(score) ~ pre", school.query("grade == 2 and treated == 1")).mle()
    found = pr.slope(whole, "pre", at={"treated": [0, 1]}, by="grade")
    assert_allclose(found.loc[(2, 1), "estimate"], own.coef["pre"])


@pytest.mark.parametrize("method", ["mle", "sample"])
def test_draws_agree_with_intervals_and_with_draws_of_the_mean(method, school):
    fit = getattr(pr.Model(FORMULA, school), method)()
    draws, table = (pr.slope(fit, "treated", by="grade", draws=each) for each in (True, False))
    first = school[school.grade == 1]
    before, after = (fit.predictive_draws(first.assign(treated=k), kind="mean") for k in (0, 1))
    assert_allclose(draws.loc[1], (after - before).mean())
    assert_allclose(draws.mean(axis=1), table["estimate"])
    # The sd of 4,000 draws has a relative error of 1.1%, or 1.6% in opposite pairs.
    assert_allclose(3.94 * draws.std(axis=1), table["upper"] - table["lower"], rtol=0.08)


def test_draws_of_a_transformed_mean_have_its_interval(cars):
    fit = pr.Model("log(mpg) ~ wt", cars).mle()
    new = {"wt": [2, 3.2, 5]}
    draws = fit.predictive_draws(new, scale="original", kind="mean")
    table = fit.predict(new, scale="original")
    assert_allclose(draws.median(axis=1), table["estimate"], rtol=2e-3)
    assert_allclose(4.2 * draws.std(axis=1), table["upper"] - table["lower"], rtol=0.08)


def test_the_delta_method_gives_the_t_interval_of_a_linear_mean(cars):
    family = pr.families.Custom(dist.Normal, scale=dist.HalfNormal(10))
    fit = pr.Model("mpg ~ wt + hp", cars, family=family).mle()
    assert_allclose(
        pr.slope(fit, "wt").iloc[0], fit.summary().loc["wt", ["estimate", "lower", "upper"]]
    )


def test_a_step_is_a_real_change(cars):
    fit = pr.Model("mpg ~ log(hp) + I(hp > 150)", cars).mle()
    for step, after in [(25, cars.hp + 25), ("-10%", 0.9 * cars.hp)]:
        with warnings.catch_warnings(action="ignore"):
            expected = (fit.predict({"hp": after})["estimate"] - fit.fitted).mean()
        assert_allclose(pr.slope(fit, "hp", step=step)["estimate"], expected)


def test_calibration_inverts_the_prediction_interval(cars):
    fit = pr.Model("mpg ~ wt + am", cars).mle()
    found = pr.solve(fit, "wt", [18, 22], at={"am": 1}, kind="observation")
    assert list(found.index) == [(1, 18), (1, 22)]
    for end, bound in [("lower", "lower"), ("upper", "upper")]:
        with warnings.catch_warnings(action="ignore"):
            again = fit.predict({"wt": found[end].to_numpy(), "am": 1}, kind="observation")
        assert_allclose(again[bound], [18, 22])
    with pytest.raises(pr.ProbregError, match="its own am"):
        pr.solve(fit, "wt", 20, kind="observation")


@pytest.mark.parametrize("formula", [FORMULA, "score ~ treated * (factor(grade) + pre)"])
def test_a_scenario_far_from_the_rows_is_named(formula, school):
    fit = pr.Model(formula, school).mle()
    with pytest.warns(pr.ProbregWarning, match=r"grade = 1 have pre from .*`by=`"):
        pr.slope(fit, "treated", at={"grade": 1})
    with pytest.warns(pr.ProbregWarning, match="far from the data"):
        pr.slope(fit, "treated", at={"pre": 20})
    with warnings.catch_warnings(action="error"):
        pr.slope(fit, "treated", by="grade")
        pr.slope(fit, "treated", at={"grade": 1, "pre": 20})


def test_collinear_numbers_can_be_far_together():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(2, 300))
    data = {"x": x, "z": x + rng.normal(0, 0.1, 300), "t": t, "y": rng.normal(size=300)}
    with pytest.warns(pr.ProbregWarning, match="x near 1 together with z near -1"):
        pr.slope(pr.Model("y ~ t * (x + z)", data).mle(), "t", at={"x": 1, "z": -1})


def test_an_explanation_compares_only_levels_that_have_like_rows(school):
    effects = pr.explain(pr.Model(FORMULA, school).mle(), focus="grade").to_frame()
    grade = effects.query("variable == 'grade'")
    assert grade.query("subgroup == ''")["estimate"].isna().all()
    stated = grade.dropna(subset="estimate")
    assert set(stated.change) == {"grade = 3 rather than 2"}
    assert not stated.subgroup.str.startswith("pre ≤").any()


def test_bad_questions_are_refused(school):
    fit = pr.Model(FORMULA, school).mle()
    for options, match in [
        ({"by": "town"}, "pass the column itself"),
        ({"by": school.town[:5]}, "index"),
        ({"by": {"grade": [2]}}, "numeric input"),
        ({"step": "-100%"}, "above -100%"),
    ]:
        with pytest.raises(pr.ProbregError, match=match):
            pr.slope(fit, "pre", **options)
    with pytest.raises(pr.ProbregError, match="focus"):
        pr.explain(fit, by="grade")
    with pytest.raises(pr.ProbregError, match="mode"):
        pr.slope(pr.Model(FORMULA, school).map(), "pre", draws=True)


def test_every_solution_along_a_cycle_is_found():
    t = np.arange(240) / 12
    y = 10 * np.sin(2 * np.pi * t) + np.tile([-0.1, 0.1], 120)
    found = pr.solve(pr.Model("y ~ sin(2*pi*t)", {"t": t, "y": y}).mle(), "t", 5)
    assert_allclose(found["estimate"], np.add.outer(np.arange(20), [1 / 12, 5 / 12]).ravel())


def test_a_solution_under_a_link_is_that_of_the_linear_predictor():
    x = np.linspace(1, 10, 100)
    data = {"x": x, "y": np.random.default_rng(0).poisson(np.exp(0.2 * x))}
    fit = pr.Model("y ~ x", data, family=pr.families.Custom(dist.Poisson, link="log")).mle()
    for end in pr.solve(fit, "x", 4).iloc[0, 1:]:
        z = (fit.coef @ [1, end] - np.log(4)) / np.linalg.norm([1, end] @ fit.root)
        assert abs(z) == pytest.approx(1.96, abs=4 * 2.7 / 2000**0.5)
