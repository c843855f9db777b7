"""The built-in families' shortcuts, families of one's own, and what goes with what."""

import re
import runpy
from contextlib import nullcontext
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.othermod.betareg import BetaModel
from support import assert_rate, ignoring_warnings, simulated

import probreg as pr
from probreg.cli import main
from probreg.families import FAMILIES, Custom, Gaussian, Laplace, Quantile, StudentT
from probreg.families.through_jax import ThroughJax

ROOT = Path(__file__).parents[1]
OWN = runpy.run_path(str(ROOT / "models" / "families.py"))
PROPORTION = "I(stack.loss / 1000) ~ Air.Flow + Water.Temp"
GUMBEL = Custom(dist.Gumbel, scale=dist.HalfNormal(5))


LINKED = [kind(link) for kind in FAMILIES.values() if kind.is_linked for link in kind.links]


@pytest.mark.parametrize(
    "family", [Gaussian(), Laplace(), StudentT(), StudentT(3), Quantile(0.3)], ids=repr
)
def test_each_shortcut_is_the_numpyro_distribution(family):
    rng, count = np.random.default_rng(0), 500
    draws = {name: rng.uniform(2.5, 6, count) for name in family.parameters}
    fast, slow = family.outcomes(draws), ThroughJax(family, draws)
    y, at = (
        np.array([[-9.0], [0.3], [14]]),
        (rng.normal(size=(3, count)), np.array([[1], [4], [0.2]])),
    )
    line = slow.mean(*at) if family.describes_outcomes else at[0]
    assert_allclose(fast.mean(*at), line)
    for method in ("log_density", "above", "place"):
        assert_allclose(getattr(fast, method)(y, *at), getattr(slow, method)(y, *at), atol=1e-9)
    places = slow.place(fast.spread(at[0].copy(), at[1]), *at)
    assert_allclose(np.sort(places), np.tile((np.arange(count) + 0.5) / count, (3, 1)), atol=1e-7)
    simulated_places = slow.place(fast.simulate(rng, *at), *at)
    assert stats.kstest(simulated_places.ravel(), "uniform").pvalue > 0.001
    assert_allclose(
        fast.normal_scores(fast.standardised(y, *at)), slow.standardised(y, *at), atol=1e-5
    )


@pytest.mark.parametrize("family", LINKED, ids=repr)
def test_each_linked_shortcut_is_the_numpyro_distribution(family):
    rng, count = np.random.default_rng(0), 400
    draws = {name: rng.uniform(2.5, 6, count) for name in family.parameters}
    fast, slow = family.outcomes(draws), ThroughJax(family, draws)
    weights = np.array([[1.0], [4], [9]]) ** (not family.without_weights)
    linear, is_share = rng.uniform(-2, 1, (3, count)), family.predicts == "probability"
    trials = weights if is_share else 1.0
    counts = np.minimum([[0.0], [3], [7]], weights if is_share else np.inf)
    y = (counts + 0.3 * (family.name == "gamma")) / trials

    def log_density(linear):
        return slow.log_density(family.counted(y, weights), linear, weights)

    mean, density = fast.mean(linear, weights), log_density(linear)
    assert_allclose(mean * trials, slow.mean(linear, weights))
    # JAX's own log beta function is off by about 1e-6, which SciPy's shows below.
    error = 2e-6 if family.name == "negative_binomial" else 1e-9
    assert_allclose(fast.log_density(y, linear, weights), density, atol=error)
    if (theta := draws.get("theta")) is not None:
        exact = stats.nbinom.logpmf(y, theta, theta / (theta + mean))
        assert_allclose(fast.log_density(y, linear, weights), exact, atol=1e-9)
    step, slopes = 1e-3, fast.slopes(y, linear)
    up, down = log_density(linear + step), log_density(linear - step)
    assert_allclose(weights * slopes.score, (up - down) / (2 * step), step**2, 1e-4)
    assert_allclose(weights * slopes.curvature, (2 * density - up - down) / step**2, step**2, 1e-4)
    slope = (fast.mean(linear + step) - fast.mean(linear - step)) / (2 * step)
    assert_allclose(slopes.information * fast.variance(mean), slope**2, rtol=1e-5)

    if family.name == "gamma":
        above = slow.above(y, linear, weights)
    else:
        masses = (np.exp(slow.log_density(k, linear, weights)) * (k <= counts) for k in range(8))
        above = 1 - sum(masses)
    assert_allclose(fast.above(y, linear, weights), above, atol=error)
    drawn = fast.simulate(rng, linear, weights)
    low, high = (fast.cdf(drawn - gap, linear, weights) for gap in (1e-5, 0))
    assert stats.kstest(rng.uniform(low, high).ravel(), "uniform").pvalue > 0.001


def test_beta_regression_is_statsmodels():
    plant = pr.datasets.load("stackloss")
    fit = pr.Model(PROPORTION, plant, family=OWN["beta"]).mle()
    X = sm.add_constant(plant[["Air.Flow", "Water.Temp"]])
    theirs = BetaModel(plant["stack.loss"] / 1000, X).fit(method="newton", disp=False)
    assert_allclose([*fit.coef, np.log(fit.parameters["concentration"])], theirs.params, rtol=1e-6)
    assert_allclose(fit.summary()["sd"][:3], theirs.bse[:3], rtol=1e-5)
    assert_allclose([fit.loglik, fit.aic], [theirs.llf, theirs.aic], rtol=1e-8)
    assert_allclose(fit.fitted, theirs.fittedvalues, rtol=1e-6)


def test_a_censored_outcome():
    heights = pr.datasets.load("galton")[::4]
    y, X = heights["height"].clip(upper=70), sm.add_constant(heights["father"] - 69)

    def loss(v):
        noise = stats.norm(X @ v[:2], v[2])
        return -np.where(y < 70, noise.logpdf(y), noise.logsf(70)).sum()

    best = optimize.minimize(loss, [67, 0.4, 3.5])
    formula = "pmin(height, 70) ~ I(father - 69)"
    fit = pr.Model(formula, heights, family=OWN["tobit"]).mle()
    assert_allclose([*fit.coef, *fit.parameters, -fit.loglik], [*best.x, best.fun], rtol=1e-4)
    mean = stats.norm(*best.x[[0, 2]]).expect(lambda each: min(each, 70), lb=30, ub=110)
    predicted = fit.predict({"father": 69}, "observation").iloc[0]
    assert_allclose(predicted[["estimate", "upper"]], [mean, 70], rtol=1e-5)
    with pytest.raises(pr.ProbregError, match='"Tobit" gives some outcomes a probability'):
        pr.compare({"Tobit": fit, "OLS": pr.Model(formula, heights).mle()}).predictive  # noqa: B018


@pytest.mark.parametrize("link", ["Logit", "Probit", "CLogLog"])
def test_each_link_is_statsmodels(link):
    data = simulated(200, 2).assign(y=lambda frame: 1.0 * (frame["y"] > 1))
    family = sm.families.Binomial(getattr(sm.families.links, link)())
    theirs = smf.glm("y ~ x0 + x1", data, family=family).fit(method="newton")
    fit = pr.Model("y ~ .", data, family=Custom(dist.BernoulliProbs, link.lower())).mle()
    assert_allclose(fit.summary()[["estimate", "sd"]].T, [theirs.params, theirs.bse], rtol=1e-5)


def test_counts_with_an_offset_have_statsmodels_average_slope():
    data = simulated(150, 1).assign(t=np.resize([1.0, 3.0], 150))
    data["y"] = np.random.default_rng(0).poisson(data["t"] * np.exp(0.5 * data["x0"]))
    theirs = smf.poisson("y ~ x0", data, exposure=data["t"]).fit(disp=False)
    fit = pr.Model("y ~ x0 + offset(log(t))", data, family=Custom(dist.Poisson, "log")).mle()
    assert_allclose(fit.coef, theirs.params, rtol=1e-6)
    slope = theirs.params["x0"] * theirs.predict().mean()
    assert_allclose(pr.slope(fit, "x0")["estimate"], slope, rtol=1e-6)


def test_skewed_noise_has_skewed_intervals_and_passes_its_own_checks():
    data = simulated(2000, 1, noise=lambda rng, n: rng.gumbel(0, 1, n))
    fit = pr.Model("y ~ x0", data[:400], family=GUMBEL).mle()
    noise = stats.gumbel_r(fit.coef["Intercept"], fit.parameters["scale"])
    at_zero = fit.predict({"x0": 0}, "observation").iloc[0]
    assert_allclose(at_zero, [noise.mean(), *noise.interval(0.95)], atol=0.1)
    new = data[400:].query("abs(x0) < 3")
    assert_rate((new["y"] < fit.predict(new, "observation")["lower"]).sum(), len(new), 0.025)
    assert not pr.diagnose(fit).warnings
    flipped = pr.Model("I(-y) ~ x0", data[:400], family=GUMBEL).mle()
    assert "normality" in pr.diagnose(flipped).warnings


def test_an_impossible_outcome_is_named():
    plant = pr.datasets.load("stackloss")
    with pytest.raises(pr.ProbregError, match=r"the value 1\.05 in row 0.*impossible"):
        pr.Model("I(stack.loss / 40) ~ Air.Flow", plant, family=OWN["beta"]).mle()


def test_a_family_of_ones_own_code_is_saved_by_name(tmp_path, capsys):
    heights, path = pr.datasets.load("galton")[::4], tmp_path / "fit.nc"
    fit = pr.Model("pmin(height, 70) ~ father", heights, family=OWN["tobit"]).mle()
    pr.save_fit(fit, path)
    assert pr.load_fit(path).summary().equals(fit.summary())
    with pytest.raises(pr.ProbregError, match=r"load_fit\(path, family="):
        pr.load_fit(path).predict()
    with pytest.raises(pr.ProbregError, match="the one that it was fitted with"):
        pr.load_fit(path, OWN["beta"])
    heights.to_csv(new := tmp_path / "new.csv", index=False)
    family, output = f"{ROOT / 'models' / 'families.py'}:tobit", tmp_path / "out.csv"
    assert main(["predict", str(path), str(new), "--family", family, "--output", str(output)]) == 0
    assert_allclose(pd.read_csv(output)["estimate"], fit.fitted)


def documented_combinations():
    section = (ROOT / "docs" / "families.md").read_text("utf-8").split("## What goes with what")[1]
    rows = re.findall(r"^\| (.+?) \| ((?:(?:yes|no) \| ?)+)$", section, re.MULTILINE)
    return {label: re.findall("yes|no", cells) for label, cells in rows}


def _mode(*priors):
    return [({"prior": prior}, "map") for prior in priors]


GROUPED = {"formula": "y ~ x0 + s(x1) + (1 | I(round(x0)))"}
ON_DASK = {"data": lambda table: dd.from_pandas(table, npartitions=2)}
NOISES = [{"sigma": "~ x0"}, {"correlation": pr.AR1()}]
SANDWICHES = [{"cov": "HC3"}, {"cluster": pd.Series(np.arange(40) // 4)}]
TRIALS = {
    "`mle()`, `sample()`, offsets": [({"formula": "y ~ x0 + offset(x1)"}, "mle")],
    "`weights`": [({"weights": np.resize([1, 2, 3], 40)}, "mle")],
    "Dask": [(ON_DASK, "mle")],
    "A given λ": _mode(pr.Ridge(1), pr.Lasso(1)),
    "Groups or smooths: `sample()`": [(GROUPED, "sample")],
    "Groups or smooths: `mle()`": [(GROUPED, "mle")],
    "Groups or smooths: `map()`, a given λ": [
        (GROUPED, "map"),
        (GROUPED | {"prior": pr.Ridge(1)}, "mle"),
    ],
    "`sigma`": [(NOISES[0], "mle")],
    "`correlation`": [(NOISES[1], "mle")],
    "`sigma` or `correlation`: `map()`, a given λ, Dask": [
        (noise | more, method)
        for noise in NOISES
        for more, method in (({}, "map"), ({"prior": pr.Ridge(1)}, "mle"), (ON_DASK, "mle"))
    ],
    "Known standard errors on Dask": [(ON_DASK | {"sigma": "~ 0 + offset(x1 / 10)"}, "mle")],
    "`cov`, `cluster`": [({}, "mle", errors) for errors in SANDWICHES],
    "`cov`, `cluster`: with groups, smooths, `sigma` or `correlation`": [
        (options, "mle", errors) for options in (GROUPED, *NOISES) for errors in SANDWICHES
    ],
    "`map()`: `Flat()`": _mode(pr.Flat()),
    "`map()`: the default, or a smooth, unbounded prior": _mode(None),
    "`map()`: a Laplace prior, `Ridge()`, `Lasso()`": _mode(dist.Laplace(), pr.Ridge(), pr.Lasso()),
    "`map()`: `Horseshoe()`, a function, a bounded prior": _mode(
        pr.Horseshoe(), lambda names: np.zeros(len(names)), dist.Uniform(-5, 5)
    ),
}


@pytest.mark.parametrize(
    ("column", "family"),
    [
        *enumerate(
            ["gaussian", "laplace", "student_t", GUMBEL, Quantile(0.8), "bernoulli", "gamma"]
        ),
        *(
            pytest.param(*each, marks=pytest.mark.long)
            for each in ((5, "poisson"), (5, "negative_binomial"), (6, "binomial"))
        ),
    ],
    ids=str,
)
@pytest.mark.parametrize("sampling", [False, pytest.param(True, marks=pytest.mark.long)])
def test_the_manuals_table_of_combinations_is_true(column, family, sampling):
    table = documented_combinations()
    assert table.keys() == TRIALS.keys()
    data = simulated(40, 2)
    if family in {each.name for each in LINKED}:
        data["y"] = np.resize([0, 1, 1, 0, 1], 40) + (family == "gamma")
    for label, trials in TRIALS.items():
        for options, method, *errors in (
            each for each in trials if (each[1] == "sample") == sampling
        ):
            arguments = {"formula": "y ~ x0 + x1", "family": family} | options
            arguments["data"] = data.pipe(options.get("data", pd.DataFrame))
            try:
                # These runs have no seed, and on 40 rows R-hat may stray just past its limit.
                with ignoring_warnings() if sampling else nullcontext():
                    fit = getattr(pr.Model(**arguments), method)(**dict(*errors))
            except pr.ProbregError:
                assert table[label][column] == "no", (label, options)
            else:
                assert table[label][column] == "yes", (label, options)
                assert np.isfinite(fit.coef).all()


def test_counts_that_vary_too_much_for_a_poisson_are_found():
    data, rng = simulated(300, 1), np.random.default_rng(0)
    mean, poisson = np.exp(4.5 + 0.1 * data["x0"]), Custom(dist.Poisson, "log")

    def finding(y):
        fit = pr.Model("y ~ x0", data.assign(y=y), family=poisson).mle()
        return pr.diagnose(fit).findings["normality"]

    assert finding(rng.poisson(mean)).status == "ok"
    wide = finding(rng.negative_binomial(110, 110 / (110 + mean)))
    assert wide.value == pytest.approx((1 + mean.mean() / 110) ** 0.5, rel=0.12)
    assert "the intervals are too narrow" in wide.message


def test_a_yes_or_no_outcome_in_logits_and_in_words(tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.lognormal(size=200), "smokes": rng.integers(2, size=200)})
    data["y"] = 1.0 * (rng.logistic(size=200) < data["smokes"] + np.log(data["x"]) - 2)
    formula = "y ~ log(x) + smokes"
    theirs = smf.logit("y ~ np.log(x) + smokes", data).fit(disp=False)
    assert_allclose(
        pr.Model(formula, data, family=Custom(dist.BernoulliLogits)).mle().coef,
        theirs.params,
        rtol=1e-6,
    )
    pr.save_fit(
        pr.Model(formula, data, family=Custom(dist.Bernoulli, "logit")).mle(), tmp_path / "fit.nc"
    )
    smoking = theirs.get_margeff(dummy=True).margeff[1]
    stepped = theirs.predict(theirs.model.exog + np.array([0, np.log(1.1), 0]), transform=False)
    text = " ".join(pr.explain(pr.load_fit(tmp_path / "fit.nc")).sentences)
    assert f"10% more x is associated with {(stepped - theirs.predict()).mean():.4f} higher" in text
    assert f"Having smokes = 1 rather than 0 is associated with {smoking:.3f}" in text


def test_a_saved_fit_refuses_another_function_with_the_same_parameters(cars, tmp_path):
    def family(function):
        return Custom(function, "log", shape=dist.LogNormal(0, 3))

    gamma = family(lambda mu, shape: dist.Gamma(shape, shape / mu))
    fit = pr.Model("mpg ~ wt", cars, family=gamma).mle()
    assert "custom Gamma(exp(X beta), shape)" in str(fit)
    pr.save_fit(fit, path := tmp_path / "fit.nc")
    assert pr.load_fit(path, gamma).predict().equals(fit.predict())
    with pytest.raises(pr.ProbregError, match="the one that it was fitted with"):
        pr.load_fit(path, family(lambda mu, shape: dist.Gamma(shape, 1 / mu)))


LINE = pd.DataFrame({"x": np.arange(12.0), "y": [1, 0, 2, 1, 3, 5, 4, 6, 5, 9, 7, 10]})


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_distribution_with_a_link_of_its_own_ignores_the_outcomes_units(unit):
    family, data = Custom(dist.LogNormal, scale=dist.HalfNormal(2)), LINE.assign(y=LINE["y"] + 1)
    plain, scaled = (
        pr.Model("y ~ x", data.assign(y=data["y"] * each), family=family) for each in (1, unit)
    )
    shift = [np.log(unit), 0]
    assert_allclose(scaled.mle().coef - shift, np.polyfit(data["x"], np.log(data["y"]), 1)[::-1])
    assert_allclose(scaled.map().coef - shift, plain.map().coef, rtol=1e-5)


def test_a_rate_is_never_negative_under_the_identity_link():
    fit = pr.Model("y ~ x", LINE, family=Custom(dist.Poisson)).mle()
    best = optimize.minimize(
        lambda v: -stats.poisson(v[0] + v[1] * LINE["x"]).logpmf(LINE["y"]).sum(),
        [1, 0.7],
        bounds=[(0.01, None)] * 2,
    )
    assert_allclose(fit.coef, best.x, rtol=1e-4)
    assert fit.predict({"x": 0}, "observation")["lower"].item() == 0
    assert fit.predictive_draws({"x": 0}, seed=0).min(axis=None) == 0
    assert 0 < fit.predict({"x": 0})["lower"].item() < fit.probability_above(0, {"x": 0}).item() < 1
    table = fit.summary()
    assert_allclose(table["p_value"], 2 * stats.norm.sf(table["t"]), rtol=1e-6)


def test_a_mean_that_is_infinite_is_not_made_up():
    def log_logistic(location, spread):
        return dist.TransformedDistribution(
            dist.Logistic(location, spread), dist.transforms.ExpTransform()
        )

    family, z = (
        Custom(log_logistic, spread=dist.HalfNormal(5)),
        stats.logistic.ppf(np.arange(0.5, 60) / 60),
    )
    light, heavy = (
        pr.Model("y ~ 1", {"y": np.exp(each * z)}, family=family).mle() for each in (0.5, 1.3)
    )
    angle = np.pi * light.parameters["spread"]
    assert_allclose(light.fitted, angle / np.sin(angle), rtol=1e-4)
    with pytest.warns(pr.ProbregWarning, match="no finite mean"):
        assert heavy.fitted.isna().all()
