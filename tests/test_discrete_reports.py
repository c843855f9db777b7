"""Effects, explanations, comparisons, plots and reports of the families with a link."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import probreg as pr
from probreg import plot
from probreg.effects import through_link

BOUNDS = ["estimate", "lower", "upper"]


def simulated(n=400):
    rng = np.random.default_rng(0)
    x, z, g = rng.normal(size=n), rng.normal(size=n), rng.integers(20, size=n)
    time, linear = rng.uniform(1, 3, n), 0.8 * x + 1.2 * z + rng.normal(size=20)[g]
    yes = rng.random(n) < special.expit(linear - 1.5)
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "g": g.astype(str),
            "time": time,
            "y": yes.astype(int),
            "use": np.where(yes, "Y", "N"),
            "count": rng.poisson(time * np.exp(linear / 2)),
            "hits": rng.binomial(8, special.expit(linear)),
            "size": rng.gamma(5, np.exp(linear / 3) / 5),
        }
    )


DATA = simulated()


def mle(formula, family="bernoulli", data=DATA, **options):
    return pr.Model(formula, data, family=family, **options).mle()


def columns(name):
    return [name, f"{name}_lower", f"{name}_upper"]


@pytest.fixture(scope="module")
def logistic():
    return mle("use ~ x + z")


@pytest.fixture(scope="module")
def grouped():
    return mle("y ~ x + z + (1 | g)")


@pytest.fixture(scope="module")
def poisson():
    return mle("count ~ x + z + offset(log(time))", "poisson")


def test_a_slope_has_the_delta_methods_interval(logistic):
    X, beta, p = np.column_stack([np.ones(400), DATA.x, DATA.z]), logistic.beta, logistic.fitted
    w = (p * (1 - p)).to_numpy()
    gradient = beta[1] * (w * (1 - 2 * p.to_numpy())) @ X / 400 + [0, w.mean(), 0]
    half = stats.norm.ppf(0.975) * np.sqrt(gradient @ logistic.cov @ gradient)
    expected = beta[1] * w.mean() + np.array([0, -half, half])
    assert_allclose(pr.slope(logistic, "x")[BOUNDS].iloc[0], expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("outcome", "family", "name"),
    [
        ("y", "bernoulli", "odds_ratio"),
        ("cbind(hits, 8 - hits)", pr.families.Binomial("cloglog"), "hazard_ratio"),
        ("count", "negative_binomial", "rate_ratio"),
        ("size", "gamma", "ratio"),
        ("y", pr.families.Bernoulli("probit"), None),
    ],
)
def test_ratios_and_the_links_scale_follow_the_coefficient(outcome, family, name):
    fit = mle(f"{outcome} ~ x + z", family)
    coefficient = fit.summary().loc["x", BOUNDS].to_numpy(float)
    assert_allclose(pr.slope(fit, "x", scale="link")[BOUNDS].iloc[0], coefficient, rtol=1e-6)
    for table in (pr.slope(fit, "x", step=2), pr.contrast(fit, {"x": -1}, {"x": 1})):
        assert list(table) == BOUNDS + (columns(name) if name else [])
        if name:
            assert_allclose(table[columns(name)].iloc[0], np.exp(2 * coefficient), rtol=1e-6)


@pytest.mark.parametrize("groups", ["known", "new", "typical"])
def test_a_contrast_averages_what_predict_gives(grouped, groups):
    low, high = (grouped.predict(DATA.assign(x=x), groups=groups)["estimate"] for x in (0, 1))
    found = pr.contrast(grouped, {"x": 0}, {"x": 1}, groups=groups)
    assert_allclose(found["estimate"], (high - low).mean(), rtol=1e-6)


def test_a_known_groups_interval_holds_the_error_of_its_effect(grouped):
    before, after = ({"x": 0, "z": 1, "g": g} for g in ("1", "2"))
    rows = pd.DataFrame([before, after])
    p = grouped.predict(rows)["estimate"].to_numpy()
    draws = grouped.predictive_draws(rows, scale="link", kind="mean").to_numpy()
    expected = 2 * 1.96 * np.std(([-1, 1] * p * (1 - p)) @ draws)
    found = pr.contrast(grouped, before, after).iloc[0]
    assert_allclose(found["upper"] - found["lower"], expected, rtol=0.05)


def test_an_aliased_column_changes_no_other_effect(logistic):
    with pytest.warns(pr.ProbregWarning, match="Collinear"):
        fit = mle("use ~ x + z + w", data=DATA.assign(w=2 * DATA.x))
    assert_allclose(pr.slope(fit, "z"), pr.slope(logistic, "z"), rtol=1e-5)
    draws = pr.slope(fit, "z", draws=True).to_numpy()
    assert_allclose(
        np.quantile(draws, [0.5, 0.025, 0.975]), pr.slope(fit, "z")[BOUNDS].iloc[0], rtol=0.02
    )


def test_a_sample_of_the_rows_gives_the_draws_of_them_all(monkeypatch):
    fit = pr.Model("y ~ x + z", simulated(3000), family="bernoulli").sample(seed=0)
    found = []
    for most in (3000, 200):
        monkeypatch.setattr(through_link, "_MOST_ROWS", most)
        found.append(pr.slope(fit, "x", step=1, draws=True).to_numpy())
    assert np.abs(found[1] - found[0]).mean() < 0.01 * found[0].std()


def test_uncertain_large_means_give_a_skewed_interval_around_a_robust_estimate():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.exponential(size=120) ** 2, "t": np.arange(120) % 2})
    mean = np.exp(2 + 0.15 * data.x - 1.5 * data.t)
    data["y"] = rng.negative_binomial(0.4, 0.4 / (0.4 + mean))
    model = pr.Model("y ~ x + t", data, family="negative_binomial")
    for fit in (model.mle(), posterior := model.sample(seed=0)):
        found = pr.contrast(fit, {"t": 0}, {"t": 1}).iloc[0]
        assert found["rate_ratio_upper"] < 1
        assert found["lower"] < found["estimate"] < found["upper"] < 0
    draws = pr.contrast(posterior, {"t": 0}, {"t": 1}, draws=True)
    assert_allclose(found["estimate"], np.median(draws))


def test_solve_reaches_a_probability_or_a_linear_predictor(logistic):
    root = pr.solve(logistic, "x", 0.3, at={"z": 0})
    on_link = pr.solve(logistic, "x", special.logit(0.3), at={"z": 0}, scale="link")
    assert_allclose(root["estimate"], (special.logit(0.3) - logistic.beta[0]) / logistic.beta[1])
    assert_allclose(root, on_link, rtol=1e-6)
    with pytest.raises(pr.ProbregError, match="between 0 and 1"):
        pr.solve(logistic, "x", 30)


def test_the_bootstrap_agrees_with_the_standard_errors(logistic):
    assert_allclose(pr.bootstrap(logistic, 200, seed=0).std(), logistic.summary()["sd"], rtol=0.2)


def test_explain_speaks_in_points_and_finds_nothing_in_the_links_own_bend(logistic):
    found = pr.explain(logistic)
    assert len(found.sentences) == 2
    assert "percentage points higher probability that use is 'Y'" in found.sentences[0]
    assert "odds ratio" in found.sentences[0]
    row, expected = found.to_frame().iloc[0], pr.slope(logistic, "z", step=1).iloc[0]
    assert_allclose(row[BOUNDS].astype(float), 100 * expected[BOUNDS])
    assert_allclose(row["odds_ratio"], expected["odds_ratio"])
    by_subgroup = pr.explain(logistic, focus="x", by="z").answer[1]
    assert "one odds ratio" in by_subgroup
    assert "more than chance" not in by_subgroup
    assert "cbind" not in str(pr.explain(mle("cbind(hits, 8 - hits) ~ x", "binomial")))


def test_explain_averages_over_the_groups(grouped):
    found = pr.explain(grouped, focus="x")
    assert "over its levels of g" in found.caveat
    expected = 100 * pr.slope(grouped, "x", step=1)["estimate"]
    assert_allclose(found.to_frame()["estimate"][0], expected)


def test_an_exposure_is_no_effect(poisson):
    assert all("times the rate of count" in each for each in pr.explain(poisson).sentences)
    assert "only in the offset" in pr.explain(poisson, focus="time").answer[0]
    assert_allclose(pr.slope(poisson, "time")["rate_ratio"], 1)


@pytest.mark.parametrize("outcome", ['I(use == "Y")', 'I(use == "N")', "y", "cbind(y, 1 - y)"])
def test_the_same_events_rank_alike_however_they_are_written(logistic, outcome):
    other = mle(f"{outcome} ~ x + z", "binomial")
    assert_allclose(pr.compare([logistic, other]).predictive["elpd_diff"], 0, atol=1e-5)


def test_other_events_and_densities_are_not_ranked_against_probabilities(poisson):
    totals = DATA.groupby("g", as_index=False).agg(y=("y", "sum"), n=("y", "size"))
    pairs = {
        "different events": [poisson, mle("I(count > 0) ~ x")],
        "density": [poisson, mle("count ~ x", "gaussian")],
        "can't be ranked": [mle("y ~ 1"), mle("cbind(y, n - y) ~ 1", "binomial", totals)],
    }
    for message, fits in pairs.items():
        with pytest.raises(pr.ProbregError, match=message):
            pr.compare(fits).predictive  # noqa: B018


def test_a_gamma_ranks_against_a_lognormal_but_shares_no_row_of_coefficients():
    fits = {"gamma": mle("size ~ x + z", "gamma"), "log": mle("log(size) ~ x + z", "gaussian")}
    found = pr.compare(fits)
    expected = pr.loo(fits["log"]).elpd - np.log(DATA["size"]).sum()
    assert_allclose(found.predictive.loc["log", "elpd"], expected, rtol=1e-5)
    text = found.coefficient_text()
    assert "shape" in text.index
    assert ((text != "").sum(axis=1) == 1).all()
    with pytest.raises(pr.ProbregError, match="different links"):
        plot.forest(fits)


def test_a_calibration_plot_shows_overfitting():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(400, 40))).add_prefix("x").assign(y=DATA.y)
    predicted, observed = plot.calibration(mle("y ~ .", data=noise)).axes[0].lines[0].get_data()
    assert np.polyfit(predicted, observed, 1)[0] < 0.5


def test_a_rootogram_counts_every_row_once(poisson, logistic):
    axes = plot.rootogram(poisson).axes[0]
    observed, expected = [bar.get_height() for bar in axes.patches], axes.lines[0].get_ydata()
    assert_allclose([sum(observed), sum(expected)], 400)
    assert observed[0] == (DATA["count"] == 0).sum()
    assert_allclose(expected[0], np.exp(-poisson.fitted).sum())
    with pytest.raises(pr.ProbregError, match="Bernoulli"):
        plot.rootogram(logistic)


def test_the_line_is_the_average_probability(grouped):
    x, p = plot.line(grouped, "x").axes[0].lines[-1].get_data()
    assert_allclose(p[0], grouped.predict(DATA.assign(x=x[0]))["estimate"].mean())


@pytest.mark.parametrize(("name", "title"), [("logistic", "Calibration"), ("poisson", "Rootogram")])
def test_a_report_has_its_familys_picture_and_no_r2(request, tmp_path, name, title):
    pr.report(request.getfixturevalue(name), tmp_path / "report.html", focus="x")
    text = (tmp_path / "report.html").read_text()
    assert f"{title} of" in text
    assert "R²" not in text
    assert "Gaussian" not in text


def test_a_grouped_logistic_fits_effects_lie_in_the_middle_of_their_intervals():
    table = mle("y ~ x + (1 | g)").group_effects("g")
    half = stats.norm.ppf(0.975) * table["sd"]
    assert (table["sd"] > 0.1).all()
    assert_allclose(table["lower"], table["estimate"] - half, atol=1e-4)
    assert_allclose(table["upper"], table["estimate"] + half, atol=1e-4)


@pytest.mark.parametrize("terms", ["x * arm", "x * arm + (1 | g)"])
@pytest.mark.parametrize("outcome", ["cbind(k, n - k)", "share"])
def test_effects_are_the_same_whether_trials_are_tallied_or_listed(outcome, terms):
    rng = np.random.default_rng(0)
    tallied = DATA[["x", "g"]][:60].assign(arm=rng.choice(["a", "b"], 60))
    tallied["n"] = np.where(tallied["x"] > 0.5, 30, 3)
    linear = 1.5 * tallied["x"] + rng.normal(size=20)[tallied["g"].astype(int)]
    tallied["k"] = rng.binomial(tallied["n"], special.expit(linear))
    tallied["share"] = tallied["k"] / tallied["n"]
    listed = tallied.loc[tallied.index.repeat(tallied["n"])]
    listed = listed.assign(y=listed.groupby(level=0).cumcount() < listed["k"])
    weights = "n" if outcome == "share" else None
    few = mle(f"{outcome} ~ {terms}", "binomial", tallied, weights=weights)
    many = mle(f"y ~ {terms}", data=listed.reset_index(drop=True))
    for var, options in [("x", {}), ("arm", {}), ("x", {"by": "arm", "step": 0.5})]:
        found, expected = (pr.slope(each, var, **options) for each in (few, many))
        assert_allclose(found, expected, rtol=2e-3, atol=1e-4)
    assert "averaged over its trials" in pr.explain(few).caveat


def test_a_binomial_posteriors_average_from_a_sample_of_rows_counts_the_trials(monkeypatch):
    n = np.where(DATA["x"] > 1, 200, 2)
    data = DATA.assign(n=n, k=np.random.default_rng(0).binomial(n, special.expit(2 * DATA["x"])))
    fit = pr.Model("cbind(k, n - k) ~ x", data, family="binomial").sample(seed=0)
    low, high = fit.predictive_draws({"x": [0, 1]}, "link", kind="mean").to_numpy()
    before, after = (
        pd.Series(n @ special.expit(low + np.outer(data["x"] + step, high - low)) / n.sum())
        for step in (0, 1)
    )
    monkeypatch.setattr(through_link, "_MOST_ROWS", 100)
    found = pr.slope(fit, "x", step=1).iloc[0]
    change = after - before
    assert_allclose(found[BOUNDS], [change.mean(), *change.quantile([0.025, 0.975])], rtol=5e-3)
