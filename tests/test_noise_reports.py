"""Explanations, comparisons, plots and reports of fits that model the noise, or a quantile."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr
from probreg.comparison.answers import Answers
from probreg.reporting.bearing import NEITHER, bearing
from probreg.reporting.content import Content

Quantile = pr.families.Quantile


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    g, t, x = np.arange(12).repeat(15), np.tile(np.arange(15.0), 12), rng.uniform(0, 4, 180)
    noise = rng.normal(size=(12, 15))
    for at in range(1, 15):
        noise[:, at] = 0.7 * noise[:, at - 1] + 0.7 * noise[:, at]
    return pd.DataFrame(
        {
            "g": [f"g{each}" for each in g],
            "t": t,
            "x": x,
            "arm": rng.choice(["a", "b"], 180, p=[0.7, 0.3]),
            "y": 30 + x + np.exp(0.4 * x) * rng.normal(size=180),
            "z": 0.2 * t + noise.ravel() + rng.normal(size=12)[g],
        }
    )


def quantiles(formula, data, qs=(0.1, 0.5, 0.9)):
    return {f"q{q}": pr.Model(formula, data, family=Quantile(q)).mle() for q in qs}


def serial(data, formula="z ~ t"):
    return pr.Model(formula, data, correlation=pr.AR1("t", by="g"))


def text_of(result):
    return " ".join(str(result).split())


def band(axes, at=0):
    """A filled band's x, and its lower and upper edges."""
    edges = pd.DataFrame(axes.collections[at].get_paths()[0].vertices).groupby(0)[1]
    return edges.min().index.to_numpy(), np.column_stack([edges.min(), edges.max()])


@pytest.mark.parametrize(
    ("outcome", "q"),
    [("y", 0.9), ("log(y)", 0.9), ("sqrt(y)", 0.9), ("I(1 / y)", 0.1), ("I(-log(y))", 0.1)],
)
def test_an_explanation_names_the_quantile_of_the_original_outcome(data, outcome, q):
    fit = pr.Model(f"{outcome} ~ x", data, family=Quantile(0.9)).mle()
    below = (data["y"] < fit.predict(scale="original")["estimate"]).mean()
    assert below == pytest.approx(q, abs=0.02)
    found = pr.explain(fit)
    assert f"in the {q} quantile of y" in found.sentences[0]
    assert not re.search("mean|typical", str(found))


def test_an_explanation_gives_the_ratio_of_two_rows_sigmas(data):
    fit = pr.Model("y ~ x", data, sigma="~ x + arm").mle()
    pattern = r"is (\S+) times as large \(95% interval (\S+) to (\S+)\) at x = (\S+) as at (\S+) "
    *said, high, low = map(float, re.search(pattern, pr.explain(fit).noise[0]).groups())
    sigmas = fit.sigmas(pd.DataFrame({"x": [low, high], "arm": "a"}))["estimate"]
    assert said[0] == pytest.approx(sigmas[1] / sigmas[0], abs=0.01)
    assert said[1] < np.exp(0.4 * (high - low)) < said[2]
    assert "at arm = " in pr.explain(fit).noise[1]


def test_an_explanation_gives_the_correlation_and_the_clusters(data):
    fit = serial(data).mle()
    said = re.search(r"within each g, .* correlation of (\S+)", pr.explain(fit).noise[0])
    assert float(said[1]) == pytest.approx(fit.parameters["rho"], abs=0.001)
    assert "clustered by g" in pr.explain(pr.Model("z ~ t", data).mle(cluster="g")).caveat


def test_what_one_cluster_decides_has_no_interval_no_draws_and_no_verdict(data):
    fit = pr.Model("z ~ t * own", data.assign(own=data["g"] == "g0")).mle(cluster="g")
    said = text_of(pr.explain(fit, focus="t", by="own"))
    assert "no interval, since it rests on a single cluster" in said
    assert "more than chance" not in said
    for scale in ("model", "original"):
        draws = pr.slope(fit, "t", at={"own": [False, True]}, draws=True, scale=scale)
        assert draws.isna().all(axis=1).tolist() == [False, True]


def test_a_posterior_is_matched_to_the_mle_with_its_own_noise(data):
    model = serial(data)
    fits = {"OLS": pr.Model("z ~ t", data).mle(), "Bayes": model.sample(seed=0)}
    assert pr.compare(fits).gaps.empty
    found = pr.compare(fits | {"REML": model.mle()})
    assert set(found.gaps["mle"]) == {"REML"}
    assert "prior" not in set(found.gaps["cause"])
    assert (found.coefficient_text().loc["rho"] != "").tolist() == [False, True, True]
    for words in ("correlated by AR1('t', by='g')", "one step ahead", "both its neighbours"):
        assert words in text_of(found)


def test_a_comparison_shows_sigmas_coefficients_and_not_their_average(data):
    fits = {"one": pr.Model("y ~ x", data).mle(), "own": pr.Model("y ~ x", data, sigma="~x").mle()}
    found = pr.compare(fits)
    table = found.coefficient_text()
    assert table.loc["sigma", "own"] == table.loc["sigma:x", "one"] == ""
    assert float(table.loc["sigma:x", "own"].split()[0]) == pytest.approx(0.4, abs=0.1)
    assert "has log(sigma) ~" in found.model_differences()[0]


def test_clusters_are_left_out_whole_and_their_errors_lead(data):
    model = pr.Model("z ~ t", data)
    fits = {"Bayes": model.sample(seed=0), "CR2": model.mle(cluster="g")}
    found = pr.compare(fits)
    assert found.predictive.loc["CR2", "elpd"] == pytest.approx(pr.loo(model.mle(), by="g").elpd)
    assert 'The intervals of "Bayes" assume unrelated rows' in text_of(found)
    content = Content(found, "t")
    assert content.lead == Answers.of(fits, "t", None).lead == "CR2"
    assert not content.verdict()["disagreement"]
    assert bearing("constant_variance", content.answers).on == NEITHER


def test_influence_is_judged_with_the_fits_own_errors(data):
    spoilt = data.assign(y=data["y"].mask(data.index == data["x"].idxmax(), 120))
    fit = pr.Model("y ~ x", spoilt).mle(cov="HC3")
    reason = bearing("influence", Answers.of({"": fit}, "x", None)).reason
    rest = pr.Model("y ~ x", spoilt.drop(index=pr.diagnose(fit).flagged.index[:1])).mle(cov="HC3")
    said = re.search(r"\) to \S+ \((\S+) to (\S+)\)", reason).groups()
    assert_allclose([*map(float, said)], rest.summary().loc["x", ["lower", "upper"]], atol=0.006)


def test_a_quantile_is_ranked_only_against_the_same_one(data):
    fits = quantiles("y ~ x", data, (0.5, 0.9)) | {"OLS": pr.Model("y ~ x", data).mle()}
    with pytest.raises(pr.ProbregError, match="different questions"):
        _ = pr.compare(fits).predictive
    for name, formula in (("flat", "y ~ 1"), ("log", "log(y) ~ x")):
        fits[name] = pr.Model(formula, data, family=Quantile(0.9)).mle()
    assert list(pr.compare(fits).predictive.index) == ["q0.9", "flat"]
    assert Content(pr.compare(fits), "x").lead == "OLS"


def test_a_simpler_bar_is_no_addition(data):
    fits = [pr.Model(f"z ~ t + ({terms} | g)", data).mle() for terms in ("t", "1")]
    (line,) = pr.compare(fits).model_differences()
    assert line.endswith("has (1 | g) in place of (1 + t | g).")


def test_the_band_for_new_rows_follows_their_own_sigma(data):
    fit = pr.Model("y ~ x", data, sigma="~ x + arm").mle()
    (axes,) = pr.plot.line(fit).axes
    x, edges = band(axes)
    expected = fit.predict(pd.DataFrame({"x": x, "arm": "a"}), kind="observation")
    assert_allclose(edges, expected[["lower", "upper"]])
    assert axes.get_title("right") == "light band at arm = a"


def test_the_forest_has_each_coefficients_own_degrees_of_freedom(data):
    fit = pr.Model("z ~ t", data).mle(cluster="g")
    (axes,) = pr.plot.forest(fit, standardize=False).axes
    assert_allclose(axes.lines[0].get_xdata(), fit.summary().loc["t", ["lower", "upper"]])


def test_a_quantile_has_no_band_or_check_of_new_outcomes(data):
    (fit,) = quantiles("y ~ x", data, [0.9]).values()
    assert len(pr.plot.line(fit).axes[0].collections) == 1
    trend = pr.plot.residuals(fit).axes[0].lines[-1].get_ydata()
    assert abs(np.nanmean(trend)) < 0.2 * abs(fit.residuals.mean())
    for draw in (pr.plot.qq, pr.plot.posterior_predictive, pr.plot.loo_pit, pr.plot.binned_means):
        with pytest.raises(pr.ProbregError, match=r"0\.9 quantile"):
            draw(fit)


def test_a_fan_draws_each_quantile_and_a_report_shows_it(data):
    fits = quantiles("y ~ x", data)
    lines = pr.plot.fan(fits, "x").axes[0].lines[1:]
    for line, fit in zip(lines, fits.values(), strict=True):
        assert_allclose(line.get_ydata(), fit.coef["Intercept"] + fit.coef["x"] * line.get_xdata())
    page = html.unescape(re.sub(r'src="[^"]*"', "", pr.report(fits, repairs=False).html))
    for words in ("The quantiles along x", 'From the fit "q0.5": <code>', "0.9 quantile of y"):
        assert words in page
    assert not re.search(
        "R²|QQ|new row|predictive check|quantile noise", page.split("What to try")[0]
    )
    with pytest.raises(pr.ProbregError, match="isn't of a quantile"):
        pr.plot.fan([pr.Model("y ~ x", data).mle()])


def test_crossing_quantiles_are_located():
    x = np.linspace(0, 10, 101)
    table = pd.DataFrame({"x": x, "y": np.exp(x / 2) * np.random.default_rng(0).normal(size=101)})
    fits = quantiles("y ~ x", table, (0.2, 0.8))
    crossed = x[fits["q0.2"].fitted > fits["q0.8"].fitted + 1e-6]
    where = f"in {len(crossed)} of 101 rows, where x is {crossed[0]:g} to {crossed[-1]:g}"
    with pytest.warns(pr.ProbregWarning, match=where):
        pr.plot.fan(fits)
    assert where in text_of(pr.compare(fits))
    assert where in pr.report(fits, repairs=False).html


@pytest.mark.filterwarnings("ignore:Extrapolating")
@pytest.mark.parametrize("formula", ["z ~ t", "z ~ t + (1 | g)", "z ~ x"])
def test_a_forecast_is_the_prediction_of_new_outcomes(data, formula):
    fit = serial(data.sample(frac=1, random_state=0), formula).mle()
    new = pd.DataFrame({"t": [15.0, 16, 17], "x": 1.0})
    if "x" in formula:
        with pytest.raises(pr.ProbregError, match="future values of x"):
            pr.plot.forecast(fit)
    axes = pr.plot.forecast(fit, 3, new.assign(g="g3") if "x" in formula else None).axes[-1]
    expected = fit.predict(new.assign(g=axes.get_title("left")[4:]), kind="observation")
    x, edges = band(axes)
    assert_allclose(x, [14, 15, 16, 17])
    assert_allclose(edges[1:], expected[["lower", "upper"]])


def test_a_monthly_forecast_keeps_to_the_calendar(data):
    table = data[:48].assign(month=pd.date_range("2020-03-31", periods=48, freq="ME"))
    fit = pr.Model("z ~ 1", table, correlation=pr.AR1("month")).mle()
    drawn = pr.plot.forecast(fit, 2).axes[0].lines[-1].get_xdata()
    assert [str(each)[:10] for each in drawn] == ["2024-02-29", "2024-03-31", "2024-04-30"]


@pytest.fixture(scope="module")
def trials():
    rng = np.random.default_rng(0)
    se, x = np.geomspace(0.05, 0.8, 14), rng.normal(size=14)
    return pd.DataFrame({"trial": range(14), "x": x, "se": se, "y": x + rng.normal(0, se + 0.4)})


def meta(terms, trials):
    return pr.Model(f"y ~ {terms} + (1 | trial)", trials, sigma="~ 0 + offset(log(se))").mle()


def test_a_meta_analysis_gives_i_squared_as_the_share_between_trials(trials):
    w, X = trials["se"].to_numpy() ** -2, np.column_stack([np.ones(14), trials["x"]])
    P = np.diag(w) - (X.T * w).T @ np.linalg.solve(X.T * w @ X, X.T * w)
    typical = {"1": 13 * w.sum() / (w.sum() ** 2 - w @ w), "x": 12 / np.trace(P)}
    for terms, within in typical.items():
        fit = meta(terms, trials)
        between = fit.parameters["sd(Intercept|trial)"] ** 2
        assert between > 0
        assert_allclose(fit.variance_shares()["estimate"]["trial"], between / (between + within))


def test_a_meta_analysis_is_pooled_against_its_standard_errors(trials):
    (axes,) = pr.plot.pooling(meta("x", trials)).axes
    assert axes.get_xlabel() == "standard error of each trial"
    joins = axes.collections[0].get_segments()
    assert_allclose(sorted(each[0, 0] for each in joins), trials["se"])


def test_groups_and_errors_are_not_other_inputs_to_hold_alike(trials, data):
    assert "other inputs" not in pr.explain(meta("x", trials)).caveat
    assert "other inputs" in pr.explain(pr.Model("z ~ t + x + (1 | g)", data).mle()).caveat


def test_flagged_rows_that_lie_together_share_one_label(data):
    far = data.assign(y=data["x"] + np.random.default_rng(0).normal(size=180))
    far.loc[[3, 4, 5], ["x", "y"]] = [[2, 14], [2.01, 14.1], [2, -10]]
    (axes,) = pr.plot.residuals(pr.Model("y ~ x", far).mle()).axes
    labels = [sorted(each.get_text().split(", ")) for each in axes.texts]
    assert ["3", "4"] in labels
    assert ["5"] in labels
