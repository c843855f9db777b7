"""Group-level terms and smooths, against dense algebra on the rows' whole covariance matrix."""

import dask.dataframe as dd
import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro.infer.util import log_density
from pandas.testing import assert_frame_equal
from scipy import stats
from studies.groups import simulate
from support import assert_same_distribution

import probreg as pr
from probreg.engines.mixed import collapsed, marginal
from probreg.support import limits


def _data(n=150):
    rng = np.random.default_rng(0)
    g = np.append(np.arange(12), rng.choice(10, n - 12, p=np.arange(1, 11) / 55))  # two singletons
    h, x, w = rng.integers(5, size=n), rng.uniform(0, 4, n), rng.choice([0.5, 1, 3], n)
    effects = rng.normal(size=12)[g] + 0.5 * rng.normal(size=12)[g] * x + rng.normal(size=5)[h]
    y = 2 + x + np.sin(2 * x) + effects + rng.normal(0, 0.5, n) / w**0.5
    return pd.DataFrame({"g": 100 + g, "h": np.array(list("abcde"))[h], "x": x, "w": w, "y": y})


DATA = _data()
CROSSED = "y ~ x + (x | g) + (1 | h)"


def dense(parameters):
    """For `CROSSED`: X, Z, the effects' covariance, and the rows'."""
    X = np.column_stack([np.ones(len(DATA)), DATA.x])
    by_g, by_h = (pd.get_dummies(DATA[name]).to_numpy(float) for name in "gh")
    Z = np.hstack([(by_g[:, :, None] * X[:, None]).reshape(len(X), -1), by_h])
    sigma, a, b, r, c = parameters
    G = np.diag(np.full(29, c**2))
    G[:24, :24] = np.kron(np.eye(12), [[a * a, a * b * r], [a * b * r, b * b]])
    return X, Z, G, Z @ G @ Z.T + np.diag(sigma**2 / DATA.w)


def gls(parameters):
    X, _, _, V = dense(parameters)
    cov = np.linalg.inv(X.T @ np.linalg.solve(V, X))
    beta = cov @ X.T @ np.linalg.solve(V, DATA.y)
    return beta, cov, stats.multivariate_normal(X @ beta, V).logpdf(DATA.y)


@pytest.fixture(scope="module")
def model():
    return pr.Model(CROSSED, DATA, weights="w")


@pytest.mark.parametrize("cheap", [marginal._CHEAP, 0], ids=["differences", "gradient"])
@pytest.mark.parametrize("reml", [True, False])
def test_the_fit_maximises_the_dense_likelihood(reml, cheap, model, monkeypatch):
    monkeypatch.setattr(marginal, "_CHEAP", cheap)
    fit = model.mle(reml=reml)
    best = fit.parameters.to_numpy()
    beta, cov, loglik = gls(best)
    assert_allclose(fit.coef, beta, rtol=1e-8)
    assert_allclose(fit.cov, cov, rtol=1e-8)
    assert fit.loglik == pytest.approx(loglik) if not reml else fit.loglik > loglik

    def objective(parameters):
        _, cov, loglik = gls(parameters)
        return loglik + reml * np.linalg.slogdet(cov)[1] / 2

    for step in 1e-3 * np.vstack([np.eye(5), -np.eye(5)]):
        assert objective(best + step) < objective(best)


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize(
    "terms",
    [
        "x + (x | g) + (1 | h)",
        "x + (1 | g) + (x | h)",  # perfectly correlated
        "x + (x || g)",
        "s(x) + (1 | g)",
        "s(x)",
    ],
)
def test_the_analytic_gradient_gives_the_same_fit_as_differences(terms, reml, monkeypatch):
    model = pr.Model(f"y ~ {terms}", DATA, weights="w")
    plain = model.mle(reml=reml)
    monkeypatch.setattr(marginal, "_CHEAP", 0)
    found = pr.Model(f"y ~ {terms}", DATA, weights="w").mle(reml=reml)
    assert found.boundary == plain.boundary
    assert found.loglik == pytest.approx(plain.loglik, abs=1e-4)
    assert_allclose(found.parameters, plain.parameters, rtol=2e-4)
    assert_allclose(found.summary()["sd"], plain.summary()["sd"], rtol=2e-4)
    # Differences of the loss leave an error of about 1% in its Hessian.
    assert_allclose(found.summary()["df"], plain.summary()["df"], rtol=0.02)


@pytest.mark.parametrize("terms", ["(1 | g) + (1 | same)", "h + (1 | g) + (1 | h)"])
def test_the_analytic_gradient_notices_what_cannot_be_identified(terms, monkeypatch):
    monkeypatch.setattr(marginal, "_CHEAP", 0)
    with pytest.raises(pr.ProbregError, match="can't determine"):
        pr.Model(f"y ~ {terms}", DATA.assign(same=DATA.g + 1)).mle()


def test_intervals_on_the_boundary_are_kenward_and_rogers():
    rng = np.random.default_rng(0)
    data = [(simulate(rng, 6, 0.5), simulate(rng, 1, 0.5))[0] for _ in range(2)][-1]
    fit = pr.Model("y ~ x + treated + (x | g)", data).mle()
    table = fit.summary()
    assert "perfectly correlated" in fit.boundary[0]
    # From lmerTest's summary(lmer(...)), and then with ddf = "Kenward-Roger".
    assert_allclose(table["sd"], [0.4989707, 0.2516682, 0.6322603], rtol=1e-4)
    sd, df = [0.5778478, 0.2739512, 0.8445534], [4.450276, 4.102959, 3.244015]
    assert_allclose(table["upper"] - table["estimate"], stats.t.ppf(0.975, df) * sd, rtol=2e-3)
    at_zero = fit.predict({"x": [0], "treated": [0]}, groups="typical").iloc[0]
    assert_allclose(at_zero[["lower", "upper"]], table.iloc[0][["lower", "upper"]], rtol=1e-5)


def test_effects_and_predictions_solve_hendersons_equations(model):
    fit = model.mle()
    X, Z, G, _ = dense(fit.parameters.to_numpy())
    A, precision = np.hstack([X, Z]), DATA.w.to_numpy() / fit.sigma**2
    C = np.linalg.inv(A.T * precision @ A + np.pad(np.linalg.inv(G), (2, 0)))
    mean = C @ (A.T * precision @ DATA.y)
    effects = pd.concat([fit.group_effects(name) for name in "gh"])
    assert_allclose(effects.estimate, mean[2:], atol=1e-8)
    assert_allclose(effects.sd, np.diag(C)[2:] ** 0.5)
    assert_allclose(fit.fitted, A @ mean)
    spread = fit.predictive_draws(DATA[:20], kind="mean")
    assert_allclose(spread.mean(axis=1), fit.fitted[:20], atol=4 * 0.5 / 2000**0.5)
    own = pr.slope(fit, "x", by="g")["estimate"]
    assert_allclose(own, mean[1] + mean[3:26:2])
    assert_allclose(
        pr.slope(fit, "x", groups="typical").iloc[0],
        fit.summary().loc["x", ["estimate", "lower", "upper"]],
        rtol=1e-5,
    )


def test_balanced_groups_have_the_textbook_degrees_of_freedom():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(8), 5)
    data = pd.DataFrame({"g": g, "within": np.tile(np.arange(5), 8) - 2, "between": g % 2})
    data["y"] = 2 * rng.normal(size=8)[g] + rng.normal(size=40)
    fit = pr.Model("y ~ within + between + (1 | g)", data).mle()
    assert_allclose(fit.summary()["df"], [6, 31, 6], rtol=2e-3)
    means = data.groupby("g", as_index=False).mean()
    plain = pr.Model("y ~ between", means).mle()
    assert_allclose(
        fit.summary().loc["between", "p_value"],
        plain.summary().loc["between", "p_value"],
        rtol=2e-3,
    )
    share = fit.parameters.iloc[1] ** 2 / (fit.parameters**2).sum()
    assert_allclose(fit.variance_shares()["estimate"], [share, 1 - share])


@pytest.mark.parametrize("ratio", [1e3, 1e7])
def test_groups_far_apart_cost_no_accuracy(ratio):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(10), 4)
    data = pd.DataFrame({"g": g, "y": ratio * rng.normal(size=10)[g] + rng.normal(size=40)})
    fit, groups = pr.Model("y ~ (1 | g)", data).mle(), data.groupby("g").y
    within = groups.var().mean()
    assert_allclose(fit.parameters**2, [within, groups.mean().var() - within / 4], rtol=1e-4)


def test_a_variance_on_the_boundary_is_a_result():
    data = {
        "g": np.repeat(np.arange(6), 4),
        "y": np.tile([-3.0, -1, 1, 3], 6) + np.arange(24) / 100,
    }
    model = pr.Model("y ~ (1 | g)", data)
    assert model.mle().parameters["sd(Intercept|g)"] == 0
    assert "sd(Intercept|g) is estimated as zero" in " ".join(str(model.mle()).split())
    assert model.sample(seed=0).summary().loc["sd(Intercept|g)", "upper"] > 1
    assert model.mle().summary().loc["Intercept", "df"] == pytest.approx(5, rel=0.01)


def test_large_nested_groupings_give_the_nested_analysis_of_variance():
    rng, inner = np.random.default_rng(0), np.repeat(np.arange(1200), 2)
    y = 2 * rng.normal(size=400)[inner // 3] + rng.normal(size=1200)[inner] + rng.normal(size=2400)
    model = pr.Model("y ~ (1 | a / b)", {"a": inner // 3, "b": inner % 3, "y": y})
    cube = y.reshape(400, 3, 2)
    noise, middle = cube.var(axis=2, ddof=1).mean(), cube.mean(axis=2).var(axis=1, ddof=1).mean()
    expected = [noise, cube.mean(axis=(1, 2)).var(ddof=1) - middle / 3, middle - noise / 2]
    fit = model.mle()
    assert_allclose(fit.parameters**2, expected, rtol=1e-3)
    with pytest.warns(pr.ProbregWarning, match="a:b = 7:9"):
        subgroup = fit.predict({"a": [7], "b": [9]})
    assert_allclose(subgroup.estimate, fit.coef.item() + fit.group_effects("a").loc[7, "estimate"])
    table = model.sample(300, seed=0).summary()[1:]
    assert (abs(table.estimate - fit.parameters) < table.sd / 2).all()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ h + (1 | h)", r"determine sd\(Intercept\|h\)"),
        ("y ~ (1 | g) + (1 | copy)", r"sd\(Intercept\|g\), sd\(Intercept\|copy\)"),
        ("y ~ (odd | g)", "can't determine"),
        ("y ~ (1 | x)", "every row"),
        ("y ~ (1 | g) + (x | g)", "twice"),
        ("y ~ (x + I(2 * x) | g)", "combination"),
        ("y ~ x:(1 | g)", "interaction"),
        ("y ~ s(x):h", "interaction"),
        ("y ~ x + 1 | g", "parentheses"),
        ("y ~ (0 | g)", "terms on its left"),
        ("y ~ s(odd)", "3 distinct values"),
    ],
)
def test_what_cannot_be_identified_or_read_is_refused(formula, message):
    with pytest.raises(pr.ProbregError, match=message):
        pr.Model(formula, DATA.assign(copy=-DATA.g, odd=DATA.g % 2)).mle()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("(x || g)", "(1 | g) + (0 + x | g)"),
        ("(1 | g / h)", "(1 | g) + (1 | h:g)"),
        ("(x | g)", "(1 + I(1e6 + 1e3 * x) | factor(g))"),
        ("s(x)", "s(I(5 - 2 * x))"),
    ],
)
def test_spellings_of_one_model_agree(first, second):
    a, b = (pr.Model(f"y ~ {each}", DATA) for each in (first, second))
    assert_allclose(a.mle().fitted, b.mle().fitted, atol=1e-4)


def test_a_draw_is_a_point_of_the_plain_program():
    priors = {"sd(x|g)": dist.Uniform(0.1, 3), "cor*": 3}
    for model in (
        pr.Model(CROSSED, DATA, weights="w", parameter_priors=each) for each in ({}, priors)
    ):
        fit = model.sample(200, seed=0)
        draws = {name: each.to_numpy()[0, 0] for name, each in fit.draws.items()}
        with jax.enable_x64(True):
            density, trace = log_density(model.plain_program, (), {}, draws)
        assert np.isfinite(density)
        assert_allclose(trace["y"]["fn"].mean, fit.predictive_draws(kind="mean")[0], rtol=1e-8)
        assert trace["cor(Intercept,x|g)"]["value"] == pytest.approx(draws["cor(Intercept,x|g)"])


@pytest.mark.parametrize(
    ("terms", "priors"),
    [
        ("x + (1 | g)", {}),
        pytest.param("s(x, k=6) + (x | g)", {}, marks=pytest.mark.long),
        pytest.param(
            "x + (x | g)", {"sd(x|g)": dist.Uniform(0.1, 3), "cor*": 1}, marks=pytest.mark.long
        ),
    ],
)
def test_the_fast_engines_agree_with_nuts_on_the_program(terms, priors):
    model = pr.Model(f"y ~ {terms} + (1 | h)", DATA, weights="w", parameter_priors=priors)

    def draws(method):
        fit = model.sample(1000, 2, seed=0, method=method)
        names, values = fit.by_parameter()
        values = [
            np.log(each) if name.startswith(("sd(", "sigma")) else each
            for name, each in zip(names, values, strict=True)
        ]
        effects = [fit.sites[f"_effects({name})"][:, :, -1, -1] for name in "gh"]
        return np.stack([*values, *effects], axis=-1)

    expected = draws("nuts")
    for method in ("marginal", "collapsed"):
        assert_same_distribution(draws(method), expected)


def test_three_groupings_that_each_take_a_turn_give_the_marginal_posterior(monkeypatch):
    monkeypatch.setattr(collapsed, "_SMALL", 0)
    model = pr.Model("y ~ x + (1 | g) + (1 | h) + (1 | c)", DATA.assign(c=np.arange(150) % 7))

    def draws(method):
        names, values = model.sample(500, 4, seed=0, method=method).by_parameter()
        return np.stack([*values[:2], *np.log(values[2 : len(names)])], axis=-1)

    assert_same_distribution(draws("collapsed"), draws("marginal"))


def test_a_smooth_is_straight_beyond_the_data_and_where_the_data_are():
    fit = pr.Model("y ~ s(x) + (x | g) + (1 | h)", DATA, weights="w").mle()
    x = np.linspace(0.2, 3.8, 50)
    curve = fit.predict({"x": x}, groups="typical")["estimate"] - np.sin(2 * x)
    assert pr.Model("y ~ x", {"x": x, "y": curve}).mle().sigma < 0.1
    with pytest.warns(pr.ProbregWarning, match="Extrapolating"):
        beyond = fit.predict({"x": [5, 6, 7]}, groups="typical")["estimate"]
    assert np.diff(beyond, 2) == pytest.approx(0, abs=1e-9)
    line = pr.Model("y ~ s(x)", {"x": x, "y": x + np.tile([-1, 1], 25)}).mle()
    assert line.boundary == ["s(x) is estimated to be a straight line"]


def test_a_new_groups_mean_on_the_original_scale_averages_over_groups():
    fit = pr.Model("log(y) ~ x + (1 | h)", DATA.assign(y=np.exp(DATA.y / 3))).mle()
    new, typical = (
        fit.predict({"x": [2]}, scale="original", groups=each) for each in ("new", "typical")
    )
    assert_allclose(new.estimate / typical.estimate, np.exp(fit.parameters.iloc[1] ** 2 / 2))


def test_rows_of_one_new_group_share_its_effect(model):
    fit, new = model.sample(seed=0), {"x": [0, 0, 0], "g": [1, 1, 2], "h": "a", "w": 1}
    with pytest.warns(pr.ProbregWarning):
        a, same, other = fit.predictive_draws(new, kind="mean", seed=0).to_numpy()
    assert_allclose(a, same)
    assert np.var(a - other) == pytest.approx(
        2 * np.mean(fit.draws["sd(Intercept|g)"].to_numpy() ** 2), rel=0.15
    )


def test_many_levels_are_drawn_on_demand(model, monkeypatch):
    held = model.sample(seed=0)
    expected = held.predict(DATA, "observation"), held.group_effects("g")
    monkeypatch.setattr(limits, "IDATA_CELLS", 50_000)
    lazy = model.sample(seed=0)
    assert "_effects(g)" not in lazy.draws
    assert_allclose(lazy.predict(DATA, "observation")[2:], expected[0][2:], atol=0.25)
    draws = lazy.predictive_draws(DATA[:12], kind="mean")
    assert_frame_equal(lazy.predictive_draws(DATA[5:7], kind="mean"), draws[5:7])
    assert_allclose(
        draws.std(axis=1), held.predictive_draws(DATA[:12], kind="mean").std(axis=1), rtol=0.07
    )


@pytest.mark.parametrize("rows", [True, False])
@pytest.mark.parametrize("method", ["mle", "sample"])
def test_a_fit_on_dask_is_saved_whole(method, rows, tmp_path):
    formula, table = "y ~ s(x) + (I(x / 2) | g) + (1 | h)", dd.from_pandas(DATA, npartitions=3)
    fit = getattr(pr.Model(formula, table, parameter_priors={"cor*": 4}), method)()
    pr.save_fit(fit, tmp_path / "fit.nc", rows)
    again = pr.load_fit(tmp_path / "fit.nc")
    assert_frame_equal(again.summary(), fit.summary())
    assert_frame_equal(again.group_effects("g"), fit.group_effects("g"))
    assert_frame_equal(again.predict(DATA, "observation"), fit.predict(DATA, "observation"))


def test_an_explanation_gives_the_populations_slope_and_its_spread(model):
    fit = model.mle()
    told = pr.explain(fit, focus="x", by="g").to_frame().set_index("subgroup")
    for subgroup, groups in [("", "typical"), ("a new g", "new")]:
        assert_allclose(
            told.loc[subgroup, "estimate":"upper"].astype(float),
            pr.slope(fit, "x", groups=groups).iloc[0],
        )
    assert told.loc["g = 105", "estimate"] == pytest.approx(
        pr.slope(fit, "x", by="g").loc[105, "estimate"]
    )


def test_simulated_groups_have_the_given_spread():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"g": np.arange(20_000) // 10, "x": rng.normal(size=20_000), "y": rng.normal(size=20_000)}
    )
    given = {"sigma": 1, "sd(Intercept|g)": 2, "sd(x|g)": 1, "cor(Intercept,x|g)": -0.5}
    y = pr.Model("y ~ (x | g)", data).simulate([3], seed=0, **given)
    found = pr.Model("y ~ (x | g)", data.assign(y=y)).mle().parameters
    assert_allclose(found, list(given.values()), atol=4 * 2 / 4000**0.5)


def test_solving_follows_a_known_groups_own_line(model):
    fit = model.mle()
    found = pr.solve(fit, "x", 5, at={"g": 107, "h": "b"}).iloc[0]
    for end, bound in [("estimate", "estimate"), ("lower", "upper")]:
        assert fit.predict({"x": [found[end]], "g": 107, "h": "b"})[bound].item() == pytest.approx(
            5, rel=1e-6
        )


@pytest.mark.parametrize("unit", [1, 10])
def test_slopes_that_vary_far_more_than_intercepts_count_the_groups(unit):
    rng, g = np.random.default_rng(1), np.repeat(np.arange(6), 15)
    x = rng.normal(size=90)
    y = x + 10 * rng.normal(size=6)[g] * x + rng.normal(size=90)
    fit = pr.Model("y ~ x + (x | g)", {"g": g, "x": unit * x, "y": y}).mle()
    assert fit.summary().loc["x", "df"] == pytest.approx(5, abs=0.05)
    assert "perfectly correlated" in fit.boundary[0]


@pytest.mark.parametrize("others", [400, 25_000])
def test_a_heavy_tie_leaves_a_smooth_its_knots(others):
    x = np.append(np.zeros(30 * others), np.linspace(0, 10, others))
    fit = pr.Model("y ~ s(x)", {"x": x, "y": np.sin(x) + np.resize([-0.3, 0.3], len(x))}).mle()
    assert_allclose(
        fit.predict({"x": [1.5, 4.7, 7.9]}).estimate, np.sin([1.5, 4.7, 7.9]), atol=0.05
    )


@pytest.mark.parametrize("method", ["mle", "sample"])
def test_an_outcome_with_no_noise_within_groups_is_refused(method):
    data = DATA.assign(y=DATA.groupby("g").y.transform("mean"))
    with pytest.raises(pr.ProbregError, match="one row per group"):
        getattr(pr.Model("y ~ x + (1 | g)", data), method)()


@pytest.mark.filterwarnings("ignore:The fit never saw")
def test_two_new_groups_are_not_taken_for_one(model):
    with pytest.raises(pr.ProbregError, match="two new groups"):
        pr.contrast(model.mle(), {"g": 1}, {"g": 2})
    assert pr.contrast(model.mle(), {"g": 1, "x": 1}, {"g": 1, "x": 2}).estimate.item() > 0


def test_a_prior_on_a_correlation_is_on_the_one_that_is_named():
    model = pr.Model("y ~ x + (x | g)", DATA, parameter_priors={"cor*": 200})
    assert model.sample(seed=0).summary()["sd"].iloc[-1] == pytest.approx(401**-0.5, rel=0.1)


def test_a_new_groups_slope_has_the_groups_degrees_of_freedom():
    rng, g, x = np.random.default_rng(0), np.repeat(np.arange(30), 4), np.tile(np.arange(4), 30)
    y = rng.normal(size=30)[g] + 0.2 * rng.normal(size=30)[g] * x + rng.normal(size=120)
    fit = pr.Model("y ~ x + (x | g)", {"g": g, "x": x, "y": y}).mle()
    found = pr.slope(fit, "x", groups="new").iloc[0]
    sd = np.hypot(fit.parameters["sd(x|g)"], fit.summary().loc["x", "sd"])
    assert 1.96 < (found.upper - found.estimate) / sd < 2.1


def test_a_column_cannot_be_both_the_weights_and_the_groups():
    rows = {"y": [1, 3, 2, 5, 4, 7], "w": [1, 1, 2, 2, 3, 3]}
    with pytest.raises(pr.ProbregError, match="'w' is both the weights and a set of labels"):
        pr.Model("y ~ (1 | w)", rows, weights="w")


def test_an_input_that_only_varies_is_assumed_to_have_no_typical_association():
    fit = pr.Model("Reaction ~ 1 + (Days | Subject)", pr.datasets.load("sleepstudy")).mle()
    text = " ".join(str(pr.explain(fit, focus="Days")).split())
    assert "the model assumes that it has no association in a typical group" in text
    assert "is associated with no difference" not in text
