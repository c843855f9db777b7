"""Slopes, contrasts, inverse prediction, log outcomes, explanations and resampling."""

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from support import assert_rate, ignoring_warnings, simulated

import probreg as pr
from probreg.fits.predictive import ClosedForm, Predictive
from probreg.fits.uncertainty import Inputs

INTERVAL = ["estimate", "lower", "upper"]


@pytest.fixture
def marginaleffects():
    """It turns on JAX's float64 for the whole process, which would hide our own leaks."""
    import marginaleffects

    yield marginaleffects
    jax.config.update("jax_enable_x64", False)


@pytest.mark.parametrize(
    "formula", ["mpg ~ hp * wt + C(cyl)", "mpg ~ hp + I(hp**2) + np.log(wt) * C(cyl)"]
)
def test_slopes_and_contrasts_agree_with_marginaleffects(formula, cars, marginaleffects):
    cars = cars.reset_index(drop=True).astype({"cyl": str}).astype({"cyl": "category"})
    fit, theirs = pr.Model(formula, cars).mle(), smf.ols(formula, cars).fit()
    # Their default step in hp is so small that rounding moves the standard error by 1.5%.
    pairs = [
        (pr.slope(fit, "hp"), marginaleffects.avg_slopes(theirs, variables="hp", eps=1.0)),
        (pr.slope(fit, "wt"), marginaleffects.avg_slopes(theirs, variables="wt")),
        (pr.slope(fit, "cyl"), marginaleffects.avg_comparisons(theirs, variables="cyl")),
        (
            pr.contrast(fit, {"wt": 2}, {"wt": 4}),
            marginaleffects.avg_comparisons(theirs, variables={"wt": [2, 4]}),
        ),
    ]
    for ours, expected in pairs:
        se = (ours["upper"] - ours["estimate"]) / stats.t.ppf(0.975, fit.residual_df)
        # Theirs are finite differences of finite differences.
        assert_allclose(
            [ours["estimate"], se], [expected["estimate"], expected["std_error"]], rtol=2e-3
        )


@pytest.mark.parametrize("method", ["mle", "map", "sample"])
def test_a_slope_counts_every_term_and_the_offset(method, cars):
    fit = getattr(
        pr.Model("mpg ~ hp * am + I(hp^2) + offset(hp / 50)", cars, prior=pr.Ridge(lam=1)), method
    )()
    found, b = pr.slope(fit, "hp", at={"hp": [100, 200], "am": [0, 1]}), fit.coef
    expected = [b["hp"] + 2 * hp * b["I(hp^2)"] + am * b["hp:am"] + 0.02 for hp, am in found.index]
    assert_allclose(found["estimate"], expected, rtol=1e-7)
    assert found["lower"].isna().all() == (method == "map")


def test_a_slope_ignores_a_step_that_rows_sit_on(cars):
    fit = pr.Model("mpg ~ hp + I(hp > 110)", cars).mle()
    assert pr.slope(fit, "hp")["estimate"].item() == pytest.approx(fit.coef["hp"])


@pytest.mark.parametrize(
    ("formula", "var", "before", "after"),
    [
        ("mpg ~ wt + am + I(am == 1):wt", "am", 0, 1),
        ("mpg ~ as.numeric(cyl == 8)", "cyl", 4, 8),
        ("mpg ~ wt + cyl + factor(cyl):wt", "cyl", 4, 8),
    ],
)
def test_a_number_that_is_read_as_levels_has_contrasts(formula, var, before, after, cars):
    fit = pr.Model(formula, cars).mle()
    expected = pr.contrast(fit, {var: before}, {var: after})
    assert_allclose(pr.slope(fit, var).loc[[after]], expected)


@pytest.mark.parametrize("formula", ["mpg ~ ifelse(hp > 150, 1, 0)", "mpg ~ sqrt(hp - 52)"])
def test_a_slope_that_does_not_exist_points_to_contrast(formula, cars):
    with pytest.raises(pr.ProbregError, match="`contrast`"):
        pr.slope(pr.Model(formula, cars).mle(), "hp")


@pytest.mark.parametrize("formula", ["mpg ~ I(wt - 3)", "mpg ~ wt * center(hp)"])
def test_a_straight_line_is_not_called_a_curve(formula, cars):
    assert "curve" not in str(pr.explain(pr.Model(formula, cars).mle()))


def test_a_posterior_contrast_is_that_of_its_draws(kids):
    fit = pr.Model("kid_score ~ mom_hs * mom_iq", kids, prior=pr.Lasso()).sample(seed=0)
    draws = fit.plausible.beta @ [0, 1, 0, kids.mom_iq.mean()]
    assert_allclose(
        pr.contrast(fit, {"mom_hs": 0}, {"mom_hs": 1}),
        [[draws.mean(), *np.quantile(draws, [0.025, 0.975])]],
    )


def test_a_contrast_of_whole_rows_is_the_change_in_their_predictions(cars):
    fit = pr.Model("mpg ~ hp * wt", cars).mle()
    changed = cars[:3].assign(hp=120)
    expected = fit.predict(changed)["estimate"] - fit.predict(cars[:3])["estimate"]
    np.testing.assert_allclose(pr.contrast(fit, cars[:3], changed)["estimate"], expected)
    with pytest.raises(pr.ProbregError, match="Did you mean 'wt'"):
        pr.contrast(fit, cars[:3], changed[["hp"]].assign(wtt=3))


def test_solve_gives_fiellers_interval(cars):
    fit = pr.Model("mpg ~ wt", cars).mle()
    (a, b), V, t = fit.coef - [20, 0], fit.cov.to_numpy(), stats.t.ppf(0.975, 30)
    expected = np.roots(
        [b * b - t * t * V[1, 1], 2 * (a * b - t * t * V[0, 1]), a * a - t * t * V[0, 0]]
    )
    assert_allclose(pr.solve(fit, "wt", 20), [[-a / b, *np.sort(expected)]])


def test_solve_finds_every_solution_none_or_an_unbounded_one(cars):
    fit = pr.Model("mpg ~ hp + I(hp^2)", cars).mle()
    a, b, c = fit.coef
    for target in (15, a - b * b / 4 / c + 1e-6):
        assert_allclose(
            pr.solve(fit, "hp", target)["estimate"],
            np.sort(np.roots([c, b, a - target])),
            rtol=1e-7,
        )
    with pytest.warns(pr.ProbregWarning, match=r"No value of hp.*nearest is 13\.38"):
        assert pr.solve(fit, "hp", 5).empty
    flat = pr.Model("qsec ~ drat", cars).mle()
    assert pr.solve(flat, "drat", 17.9)[["lower", "upper"]].to_numpy().tolist() == [
        [-np.inf, np.inf]
    ]


def test_logs_read_as_percentages_and_elasticities(cars):
    fit = pr.Model("log10(mpg) ~ log2(hp) + wt", cars).mle()
    assert pr.slope(fit, "hp")["elasticity"].item() == pytest.approx(
        fit.coef["log2(hp)"] * np.log2(10)
    )
    assert pr.slope(fit, "wt")["percent"].item() == pytest.approx(100 * (10 ** fit.coef["wt"] - 1))
    hp = pr.solve(fit, "hp", 20, at={"wt": 3}, scale="original")["estimate"].item()
    assert fit.predict({"hp": hp, "wt": 3}, scale="original")["median"].item() == pytest.approx(20)


@pytest.mark.parametrize(
    ("family", "noise", "factor"),
    [("gaussian", stats.norm(0, 0.5), np.exp(0.125)), ("laplace", stats.laplace(0, 0.4), 1 / 0.84)],
)
def test_the_original_scale_has_a_mean_and_a_median(family, noise, factor):
    data = simulated(20_000, 1, noise=lambda rng, n: noise.rvs(n, random_state=rng)).assign(
        y=lambda d: np.expm1(d.y)
    )
    fit = pr.Model("log(y + 1) ~ x0", data, family=family).mle()
    found = fit.predict({"x0": 0}, scale="original").iloc[0]
    assert_allclose(
        found[["estimate", "median"]] + 1, [np.e * factor, np.e], rtol=4 * 0.7 / 20_000**0.5
    )
    assert found["lower"] < found["estimate"] < found["upper"]


@pytest.mark.parametrize("prior", [None, pr.Lasso()], ids=repr)
@pytest.mark.parametrize("kind", ["mean", "observation"])
def test_a_row_predicts_the_same_alone_in_a_batch_and_again(prior, kind, kids):
    fit = pr.Model("kid_score ~ scale(mom_iq) + mom_hs", kids, prior=prior).sample(seed=0)
    assert_allclose(fit.predict(kids[77:78], kind), fit.predict(kids, kind)[77:78], rtol=1e-12)


def test_the_student_t_shortcut_matches_the_draws(kids):
    fit = pr.Model("kid_score ~ mom_iq", kids).sample(25_000, seed=0)
    X = np.array([[1, 75.0], [1, 135]])
    error = 2.7 / 100_000**0.5
    rows = Inputs(X, np.zeros(2), np.ones(2))
    shortcut = ClosedForm(fit, rows, fit.elliptical)
    for observation in (False, True):
        expected = Predictive(fit, rows).interval(0.95, observation)
        assert (
            np.abs(shortcut.interval(0.95, observation) - expected)
            < 4 * error * np.ptp(expected, axis=0) / 3.92
        ).all()


@pytest.mark.parametrize("method", ["mle", "sample"])
def test_predictive_draws_and_probabilities_match_the_intervals(method, cars):
    fit = getattr(pr.Model("log(mpg) ~ wt", cars, weights="carb"), method)()
    new = {"wt": 3, "carb": 4}
    lower = fit.predict(new, "observation", level=0.8, scale="original")["lower"].item()
    assert_rate(4000 * fit.probability_above(lower, new, scale="original").item(), 4000, 0.9)
    assert_rate(
        (fit.predictive_draws(new, scale="original", seed=0) > lower).sum().sum(), 4000, 0.9
    )


def test_simulated_outcomes_have_the_given_parameters():
    data = simulated(20_000, 2).assign(w=np.linspace(1, 9, 20_000))
    model = pr.Model("y ~ x0 + offset(x1)", data, weights="w")
    y = model.simulate({"x0": 3, "Intercept": -1}, sigma=2, seed=0)
    assert (
        stats.kstest((y + 1 - 3 * data.x0 - data.x1) * np.sqrt(data.w) / 2, "norm").pvalue > 0.001
    )


@pytest.mark.parametrize("method", ["mle", "map"])
def test_a_resample_is_a_refit_to_resampled_rows(method, cars):
    options = {"prior": pr.Lasso(lam=30), "weights": "carb"}
    found = pr.bootstrap(getattr(pr.Model("mpg ~ wt + hp", cars, **options), method)(), n=5, seed=4)
    for number, coef in found.iterrows():
        rows = cars.iloc[np.random.default_rng([4, number]).integers(32, size=32)]
        assert_allclose(coef, getattr(pr.Model("mpg ~ wt + hp", rows, **options), method)().coef)


def test_a_resample_that_lacks_a_level_gives_nan():
    data = simulated(40, 1).assign(g=["a"] + ["b"] * 39)
    for family in ("gaussian", "laplace"):
        with pytest.warns(pr.ProbregWarning, match="can't identify"):
            found = pr.bootstrap(pr.Model("y ~ x0 + g", data, family=family).mle(), n=60, seed=0)
        assert found["x0"].notna().all()
        assert found["Intercept"].isna().equals(found["g[T.b]"].isna())
        assert_rate(found["Intercept"].isna().sum(), 60, (39 / 40) ** 40)


def test_a_posterior_is_bootstrapped_by_its_mean(cars):
    fit = pr.Model("mpg ~ wt + hp", cars, prior=pr.Ridge()).sample(seed=0)
    with ignoring_warnings():
        found = pr.bootstrap(fit, n=20, seed=0)
    assert ((found.mean() - fit.coef).abs() < found.std()).all()


@pytest.mark.parametrize(
    "question",
    [
        lambda fit: pr.slope(fit, "weight"),
        lambda fit: pr.slope(fit, "wt", at={"cyl": 5}),
        lambda fit: pr.slope(fit, "wt", at={"wt": "heavy"}),
        lambda fit: pr.contrast(fit, {"wt": [2, 3]}, {"wt": [2, 3, 4]}),
        lambda fit: pr.solve(fit, "cyl", 20),
        lambda fit: fit.predict(pd.DataFrame({"wt": [3]})),
        lambda fit: fit.predict(level=95),
    ],
)
def test_a_bad_question_is_refused(question, cars):
    with ignoring_warnings(), pytest.raises(pr.ProbregError):
        question(pr.Model("mpg ~ wt * factor(cyl)", cars).mle())
