"""Undoing a transformed outcome: chains of functions, and Duan's smearing."""

from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from support import assert_rate, ignoring_warnings

import probreg as pr

FIXTURES = Path(__file__).parent / "fixtures"
MEDIAN = ["median", "median_lower", "median_upper"]
MPG = pr.datasets.load("mtcars")["mpg"]
NEW = pd.DataFrame({"wt": [2.5, 3.2, 4.0]})
INVERSES = {
    "log(mpg - 5)": lambda z: np.exp(z) + 5,
    "log(50 - mpg)": lambda z: 50 - np.exp(z),
    "log10(2*mpg + 1)": lambda z: (10**z - 1) / 2,
    "log(mpg, 0.5)": lambda z: 0.5**z,
    "log(log1p(mpg))": lambda z: np.expm1(np.exp(z)),
    "sqrt(mpg)": np.square,
    "I(100/mpg)": lambda z: 100 / z,
    "I(-1/sqrt(mpg))": lambda z: z**-2.0,
    "I((mpg - 90)^2)": lambda z: 90 - np.sqrt(z),
    "I((mpg - 20)^3)": lambda z: 20 + np.cbrt(z),
    "I((mpg^0.3 - 1)/0.3)": lambda z: (0.3 * z + 1) ** (1 / 0.3),
    "exp(mpg/50)": lambda z: 50 * np.log(z),
    "I(2^(-mpg/50))": lambda z: -50 * np.log2(z),
    "scale(log(mpg))": lambda z: np.exp(z * np.log(MPG).std() + np.log(MPG).mean()),
    "center(mpg)": lambda z: z + MPG.mean(),
    "log(mpg/mean(hp))": lambda z: np.exp(z) * 146.6875,
    "log(mpg/(40 - mpg))": lambda z: 40 * special.expit(z),
    "I(log(40 - mpg) - log(mpg - 4))": lambda z: 4 + 36 * special.expit(-z),
}


@pytest.mark.parametrize("outcome", INVERSES)
def test_every_call_undoes_a_chain(outcome, cars):
    fit, undo = pr.Model(f"{outcome} ~ wt", cars).mle(), INVERSES[outcome]
    model, found = fit.predict(NEW).to_numpy(), fit.predict(NEW, scale="original")
    assert list(found) == ["estimate", "lower", "upper", *MEDIAN]
    assert_allclose(found["median"], undo(model[:, 0]))
    assert_allclose(found[MEDIAN[1:]], np.sort(undo(model[:, 1:])))
    smeared = undo(model[:, :1] + fit.residuals.to_numpy()).mean(axis=1)
    # A cube root has no derivative at zero, so there the residuals' moments say less.
    assert_allclose(found["estimate"], smeared, rtol=0.03 if "^3" in outcome else 1e-7)
    assert ((found["lower"] < found["estimate"]) & (found["estimate"] < found["upper"])).all()

    row = NEW[1:2]
    one = fit.predict(row, "observation", level=0.8, scale="original").iloc[0]
    above = [fit.probability_above(one[each], row, "original").item() for each in one.index[1:3]]
    assert_allclose(above, [0.9, 0.1])
    assert_rate((fit.predictive_draws(row, "original", 0) > one["lower"]).sum().sum(), 4000, 0.9)
    solved = pr.solve(fit, "wt", one["median"], scale="original")
    assert_allclose(solved["estimate"], 3.2)


@pytest.mark.parametrize(
    "outcome",
    [
        "log(mpg/hp)",
        "I((mpg - 20)^2)",
        "I(1/(mpg - 20))",
        "abs(mpg - 20)",
        "round(mpg)",
        "sin(mpg)",
        "pmin(mpg, 30)",
        "I(mpg + log(mpg))",
        "log(mpg - 5 + am)",
    ],
)
def test_anything_else_is_refused(outcome, cars, tmp_path):
    pr.save_fit(pr.Model(f"{outcome} ~ wt", cars).mle(), tmp_path / "fit.nc", rows=False)
    fit = pr.load_fit(tmp_path / "fit.nc")
    for call in (
        lambda: fit.predict(NEW, scale="original"),
        lambda: fit.predictive_draws(NEW, "original"),
        lambda: fit.probability_above(20, NEW, "original"),
        lambda: pr.solve(fit, "wt", 20, scale="original"),
    ):
        with pytest.raises(pr.ProbregError, match="invertible function of one column"):
            call()


def test_values_beyond_the_outcomes_reach(cars):
    fit = pr.Model("log(50 - mpg) ~ wt", cars).sample(seed=0)
    assert (fit.probability_above(50, NEW, "original") == 0).all()
    with pytest.raises(pr.ProbregError, match="between -inf and 50"):
        pr.solve(fit, "wt", 60, scale="original")
    assert (
        pr.Model("sqrt(mpg) ~ wt", cars).mle().probability_above(-1, NEW, "original") == 1
    ).all()
    with pytest.warns(pr.ProbregWarning) as caught:
        found = pr.Model("I(1/mpg) ~ wt", cars).mle().predict({"wt": [0, 3]}, scale="original")
    assert "infinite, and given as NaN, in 1 of 2 rows" in str(caught[-1].message)
    assert list(found["estimate"].isna()) == [True, False]
    assert found["median_upper"][0] == np.inf


def skewed(n, seed=0, weighted=False):
    """The mean of y is exp(1 + x) Γ(1 + s), with s = 0.5 / √w."""
    rng = np.random.default_rng(seed)
    x, w = rng.normal(size=n), rng.choice([1.0, 4.0], n) if weighted else np.ones(n)
    return pd.DataFrame(
        {"x": x, "w": w, "y": np.exp(1 + x) * rng.exponential(size=n) ** (0.5 / w**0.5)}
    )


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("mle", {"family": "laplace"}),
        ("mle", {"family": "student_t"}),
        ("map", {"prior": pr.Ridge(3)}),
        ("sample", {}),
    ],
)
def test_every_fit_smears_its_weighted_residuals_even_when_saved(method, options, tmp_path):
    data = skewed(400, weighted=True).assign(o=0.3)
    fit = getattr(pr.Model("log(y) ~ x + offset(o)", data, weights="w", **options), method)()
    new = pd.DataFrame({"x": [0.0, 1.0], "w": [0.5, 4.0], "o": [0.3, 0.3]})
    noise = np.outer(new.w**-0.5, fit.residuals * data.w**0.5)
    found = fit.predict(new, scale="original")
    assert_allclose(found["estimate"], found["median"] * np.exp(noise).mean(axis=1))
    pr.save_fit(fit, tmp_path / "fit.nc", rows=False)
    assert_allclose(pr.load_fit(tmp_path / "fit.nc").predict(new, scale="original"), found)


@pytest.mark.parametrize("family", ["gaussian", "laplace"])
def test_the_means_interval_covers_it(family):
    covered, new = np.zeros(2), pd.DataFrame({"x": [0.0, 1.5]})
    truth = np.exp(1 + new.x) * special.gamma(1.5)
    for seed in range(200):
        fit = pr.Model("log(y) ~ x", skewed(300, seed), family=family).mle()
        found = fit.predict(new, level=0.8, scale="original")
        covered += ((found["lower"] < truth) & (truth < found["upper"])).to_numpy()
    for each in covered:
        assert_rate(each, 200, 0.8)


def test_the_means_interval_covers_it_under_weights():
    covered, new = np.zeros(2), pd.DataFrame({"x": [0.0, 0.0], "w": [1.0, 25.0]})
    truth = np.exp(0.5 * 0.64 / new.w)
    for seed in range(200):
        data = skewed(300, seed, weighted=True)
        data["y"] = np.exp(data.x + np.random.default_rng([seed, 1]).normal(0, 0.8 / data.w**0.5))
        found = (
            pr.Model("log(y) ~ x", data, weights="w").mle().predict(new, "mean", 0.8, "original")
        )
        covered += ((found["lower"] < truth) & (truth < found["upper"])).to_numpy()
    for each in covered:
        assert_rate(each, 200, 0.8)


def test_dask_smears_every_row(tmp_path):
    data = skewed(45_000, weighted=True)
    data.loc[7, "y"] *= 1e4
    frame = dd.from_pandas(data, npartitions=7)
    whole, split = (pr.Model("log(y) ~ x", each, weights="w").mle() for each in (data, frame))
    expected = whole.predict(data[:5], scale="original")
    assert_allclose(split.predict(scale="original").head(), expected, rtol=1e-7)
    pr.save_fit(split, tmp_path / "fit.nc")
    saved = pr.load_fit(tmp_path / "fit.nc")
    assert_allclose(saved.predict(data[:5], scale="original"), expected, rtol=1e-7)


def test_format_1_predicts_on_the_original_scale(cars):
    fit = pr.load_fit(FIXTURES / "format1_posterior.nc")
    with ignoring_warnings():
        found = fit.predict(cars, scale="original")
    noise = np.outer(cars.carb**-0.5, fit.residuals * cars.carb**0.5)
    assert_allclose(found["estimate"], np.exp(fit.fitted) * np.exp(noise).mean(axis=1))

    fit = pr.load_fit(FIXTURES / "format1_log_no_rows.nc")
    found = fit.predict(NEW, scale="original")
    assert_allclose(found["estimate"], np.exp(fit.predict(NEW)["estimate"] + fit.sigma**2 / 2))
    assert ((found["lower"] < found["estimate"]) & (found["estimate"] < found["upper"])).all()


@pytest.mark.parametrize(
    "outcome", ["log(mpg - 5)", "log(50 - mpg)", "log(2*mpg + 1)", "log1p(mpg)", "log(3/mpg)"]
)
def test_a_percent_is_a_change_in_the_column_itself(outcome, cars):
    fit = pr.Model(f"{outcome} ~ log(hp)", cars).mle()
    at, further, nearby = fit.predict({"hp": [100, 150, 100.001]}, scale="original")["median"]
    change = pr.contrast(fit, {"hp": 100}, {"hp": 150}).iloc[0]
    assert change["percent"] == pytest.approx(100 * (further / at - 1))
    assert change["percent_lower"] < change["percent"] < change["percent_upper"] < 0
    slope = pr.slope(fit, "hp", at={"hp": 100}).iloc[0]
    assert slope["elasticity"] == pytest.approx((nearby / at - 1) / 1e-5, rel=1e-4)
    assert slope["elasticity_lower"] < slope["elasticity"] < slope["elasticity_upper"] < 0
    told = pr.explain(fit, focus="hp").to_frame().iloc[0]
    public = pr.slope(fit, "hp", step="10%", scale="model" if told.unit else "original")
    assert told.outcome == "mpg"
    assert told.estimate == pytest.approx(public["percent" if told.unit else "estimate"].item())


def test_with_groups_the_mean_allows_for_shrunken_residuals_and_for_their_own_error():
    """With two rows to a group, the residuals hold little more than half of the noise."""
    rng, g = np.random.default_rng(0), np.arange(2000) // 2
    y = np.exp(rng.normal(size=1000)[g] + 1.2 * rng.normal(size=2000))
    fit = pr.Model("log(y) ~ 1 + (1 | g)", {"y": y, "g": g}).mle()
    new = {"g": [0]}
    found = fit.predict(new, scale="original", groups="typical").iloc[0]
    assert np.log(found["estimate"] / found["median"]) == pytest.approx(fit.sigma**2 / 2, abs=0.05)

    residuals = fit.residuals * fit.sigma / fit.residuals.std(ddof=0)
    factors = np.exp(residuals) / np.exp(residuals).mean()
    own = np.sqrt(factors.var() * (1 - factors.corr(residuals) ** 2) / len(y))
    width = np.log(found["upper"] / found["lower"])
    of_median = np.log(found["median_upper"] / found["median_lower"])
    assert width == pytest.approx(np.hypot(of_median, 3.92 * own), rel=2e-3)
    draws = fit.predictive_draws(new, "original", kind="mean", groups="typical")
    assert 3.92 * np.log(draws.iloc[0]).std() == pytest.approx(width, rel=0.04)
