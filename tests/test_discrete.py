"""The families with a link, on data that are hard for them, against independent calculations."""

import pickle

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import linalg, optimize, special, stats
from support import assert_same_distribution, ignoring_warnings, parameters, stock_nuts

import probreg as pr
from probreg.families import Bernoulli, Binomial

TRIALS = "cbind(s, w - s)"
MEANS = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda linear: -np.expm1(-np.exp(linear.clip(max=50))),
}


def _data(n=240):
    rng = np.random.default_rng(1)
    x, g, h, w = (
        rng.normal(size=n),
        np.arange(n) % 20,
        rng.integers(7, size=n),
        1 + np.arange(n) % 9,
    )
    effects = rng.normal(0, 0.6, (3, 20))
    linear = 0.3 + (0.5 + effects[0, g]) * x + effects[1, g] + effects[2, h]
    return pd.DataFrame({"x": x, "g": g, "h": h, "w": w, "row": range(n)}).assign(
        z=rng.uniform(0, 5, n),
        yes=rng.binomial(1, special.expit(linear)),
        s=rng.binomial(w, special.expit(linear)),
        count=rng.poisson(np.exp(linear + 1) * rng.gamma(2, 0.5, n)),
        huge=rng.poisson(np.exp(linear + 21)),
        amount=np.exp(linear) * rng.gamma(3, 1 / 3, n),
        exact=np.exp(linear) * rng.gamma(1e5, 1e-5, n),
    )


DATA = _data()


def is_separated(X, y, is_count):
    """Whether some direction moves rows only towards their outcomes, by one linear programme."""
    X = X / np.linalg.norm(X, axis=1, keepdims=True)
    held = (y > 0) & is_count
    outward = (X * np.where(y > 0, 1, -1)[:, None])[~held]
    zeros = np.zeros(len(outward)), X[held], np.zeros(held.sum())
    return optimize.linprog(-outward.sum(axis=0), -outward, *zeros, bounds=(-1, 1)).fun < -1e-7


@pytest.mark.parametrize("family", [*map(Bernoulli, MEANS), "poisson"], ids=str)
def test_a_fit_is_at_its_peak_unless_the_outcome_is_separated(family):
    rng, seen = np.random.default_rng(0), set()
    for n in [12, 30, 100, 300] * 8:
        X = np.exp(3 * rng.normal(size=(n, 2))) * (rng.random((n, 2)) < rng.choice([0.2, 1]))
        linear = X @ rng.normal(size=2) * rng.choice([1, 30])
        is_count = family == "poisson"
        y = rng.poisson(np.exp(linear.clip(-30, 4)))
        y = y if is_count else rng.binomial(1, special.expit(linear))
        if not (np.ptp(y) and X.any(axis=0).all()):
            continue
        model = pr.Model("y ~ .", pd.DataFrame(X, columns=["a", "b"]).assign(y=y), family=family)
        X = np.column_stack([np.ones(n), X])
        seen.add(separated := is_separated(X, y, is_count))
        if separated:
            with pytest.raises(pr.ProbregError, match="separated"):
                model.mle()
        else:
            fit = model.mle()
            score = fit.point.outcomes.slopes(1.0 * y, X @ fit.beta).score @ X
            assert score @ fit.cov.to_numpy() @ score < 1e-8
    assert seen == {False, True}


@pytest.mark.parametrize("family", [*map(Bernoulli, MEANS), "poisson"], ids=str)
@pytest.mark.parametrize("far", [1e4, 1e9])
def test_a_far_row_that_agrees_with_the_rest_changes_nothing(family, far):
    added = pd.concat([DATA, DATA[:1].assign(x=-far, yes=0)])
    with ignoring_warnings():
        a, b = (pr.Model("yes ~ x", each, family=family).mle().summary() for each in (DATA, added))
    np.testing.assert_allclose(a[["estimate", "sd"]], b[["estimate", "sd"]], rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("I(count * (h != 3)) ~ x + factor(h)", "poisson", "rows where h is 3"),
        ("I(count * (h != 3)) ~ factor(h) + (1 | g)", "negative_binomial", "rows where h is 3"),
        ("I(x + z > 2) ~ x + w + z", "bernoulli", "x, z together predict"),
        ("I(g > 9) ~ x + (1 | g)", Bernoulli("probit"), "never varies within a level of g"),
    ],
)
def test_separation_is_named(formula, family, message):
    with pytest.raises(pr.ProbregError, match=message):
        pr.Model(formula, DATA, family=family).mle()


# From glmmTMB: the estimates, their standard errors and the log likelihood. That of the crossed
# huge counts, where glmmTMB loses digits, is from a dense QR of the whole curvature.
GLMMTMB = [
    ("yes ~ x + (1 | g)", Bernoulli("probit"), [0.01368, 0.14388], [0.08901, 0.08988], -164.9280),
    (
        f"{TRIALS} ~ x + (x | g) + (1 | h)",
        Binomial("cloglog"),
        [-0.20427, 0.38673],
        [0.14563, 0.08660],
        -325.3768,
    ),
    (
        "count ~ x + (x || g) + (1 | h)",
        "negative_binomial",
        [1.12623, 0.76643],
        [0.29411, 0.18481],
        -582.9866,
    ),
    (
        "count ~ x + (1 | g) + (1 | row)",
        "poisson",
        [0.78697, 0.62385],
        [0.15946, 0.11048],
        -632.5546,
    ),
    ("huge ~ x + (1 | row)", "poisson", [21.17642, 0.56408], [0.06585, 0.07136], -5413.0428),
    (
        "huge ~ x + (x | g) + (1 | h)",
        "poisson",
        [21.17593, 0.59350],
        [0.28659, 0.13492],
        -3413.9721,
    ),
    ("amount ~ x + (x | g)", "gamma", [0.45029, 0.67289], [0.11718, 0.18255], -353.8448),
    ("exact ~ x + (x | g) + (1 | h)", "gamma", [0.17375, 0.59337], [0.28645, 0.13491], 711.4517),
]


@pytest.mark.parametrize(("formula", "family", "estimates", "errors", "loglik"), GLMMTMB)
def test_groups_match_glmmtmb(formula, family, estimates, errors, loglik):
    fit = pr.Model(formula, DATA, family=family).mle()
    assert np.abs((fit.beta - estimates) / errors).max() < 0.01
    np.testing.assert_allclose(fit.summary()["sd"], errors, rtol=0.005)
    assert fit.loglik == pytest.approx(loglik, abs=0.002)


@pytest.mark.parametrize("terms", ["x + z", "x + (1 | g)"])
def test_counts_of_successes_are_as_their_trials(terms):
    rows = DATA.loc[DATA.index.repeat(DATA["w"])]
    rows = rows.assign(yes=rows.groupby(level=0).cumcount() < rows["s"])
    errors = {} if "|" in terms else {"cluster": "g"}
    counted = pr.Model(f"{TRIALS} ~ {terms}", DATA, family=Binomial("probit")).mle(**errors)
    single = pr.Model(f"yes ~ {terms}", rows, family=Bernoulli("probit")).mle(**errors)
    np.testing.assert_allclose(
        counted.summary()[["estimate", "sd"]], single.summary()[["estimate", "sd"]], rtol=1e-4
    )


def test_clustered_errors_are_cr2_on_the_working_response():
    fit = pr.Model("count ~ x", DATA, family="poisson").mle(cluster="g")
    root = np.sqrt(fit.fitted.to_numpy())
    X, residuals = (
        np.column_stack([root, root * DATA["x"]]),
        (DATA["count"] / root - root).to_numpy(),
    )
    bread, scores = np.linalg.inv(X.T @ X), []
    for at in DATA.groupby("g").indices.values():
        left = linalg.sqrtm(np.eye(len(at)) - X[at] @ bread @ X[at].T)
        scores.append(bread @ X[at].T @ np.linalg.solve(left, residuals[at]))
    np.testing.assert_allclose(fit.summary()["sd"], np.linalg.norm(scores, axis=0), rtol=1e-7)


def on_a_grid(draws, log_density):
    """The exact means and sds of two parameters. The draws only say where to lay the grid."""
    flat, steps = draws.reshape(-1, 2), np.linspace(-12, 12, 161)
    scores = np.reshape(np.meshgrid(steps, steps), (2, -1))
    points = flat.mean(axis=0)[:, None] + np.linalg.cholesky(np.cov(flat.T)) @ scores
    with np.errstate(all="ignore"):
        shares = special.softmax(np.nan_to_num(log_density(*points), nan=-np.inf))
    mean = points @ shares
    return {"mean": mean, "sd": np.sqrt((points - mean[:, None]) ** 2 @ shares)}


@pytest.mark.parametrize("link", MEANS)
@pytest.mark.parametrize("successes", [(40, 0), (1, 0), (0, 4)])
def test_a_rare_levels_posterior_is_exact(link, successes):
    table = pd.DataFrame({"x": [0.0, 1.0], "s": successes, "w": [100, 4]})
    model = pr.Model(
        f"{TRIALS} ~ x",
        table,
        family=Binomial(link),
        prior={"Intercept": dist.Normal(0, 5), "x": dist.Normal(0, 10)},
    )
    with ignoring_warnings():
        fit = model.sample(seed=0)

    def log_density(a, b):
        chances = MEANS[link](np.array([a, a + b]).T)
        prior = stats.norm.logpdf(a, 0, 5) + stats.norm.logpdf(b, 0, 10)
        return prior + stats.binom.logpmf(successes, [100, 4], chances).sum(axis=1)

    assert fit.method == "independence"
    draws = parameters(fit.draws, ["beta"])
    assert_same_distribution(draws, **on_a_grid(draws, log_density))


@pytest.mark.parametrize(
    ("family", "y"),
    [
        ("negative_binomial", [4, 5, 4, 3, 4, 4, 5, 4]),
        ("negative_binomial", [0] * 19 + [500]),
        ("gamma", [1e-30, 1e-8, 0.3, 1e-15, 2.0]),
        ("gamma", [1.0001, 0.9998, 1.0, 1.0003, 0.9999]),
    ],
)
def test_an_extreme_dispersions_posterior_is_exact(family, y):
    prior = {"Intercept": dist.Normal(0, 3)}
    fit = pr.Model("y ~ 1", pd.DataFrame({"y": y}), family=family, prior=prior).sample(seed=0)

    def log_density(a, b):
        mean, size = np.exp([a, b])[..., None]
        if family == "gamma":
            rows = stats.gamma.logpdf(y, size, scale=mean / size)
        else:
            rows = stats.nbinom.logpmf(y, size, size / (size + mean))
        return rows.sum(axis=1) + stats.norm.logpdf(a, 0, 3) + stats.norm.logpdf(b, 1, 3)

    draws = parameters(fit.draws, ["beta", *fit.family.parameters])
    assert_same_distribution(draws, **on_a_grid(draws, log_density))


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("mean", [0.3, 300, 1e10])
def test_a_counts_interval_is_that_of_the_whole_mixture(family, mean):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"y": rng.poisson(mean * rng.exponential(size=60))})
    fit = pr.Model("y ~ 1", table, family=family).sample(seed=0)
    means, theta = np.exp(fit.plausible.beta[:, 0]), fit.plausible.parameters.get("theta")
    each = stats.poisson(means) if theta is None else stats.nbinom(theta, theta / (theta + means))
    ends = fit.predict(table[:1], "observation").iloc[0]
    for end, tail in [(ends["lower"], 0.025), (ends["upper"], 0.975)]:
        assert end == round(end)
        assert each.cdf(end - 1).mean() - 0.001 < tail < each.cdf(end).mean() + 0.001


@pytest.mark.parametrize("link", MEANS)
def test_a_new_groups_mean_is_averaged_over_groups(link):
    fit = pr.Model(f"{TRIALS} ~ x + (1 | g)", DATA, family=Binomial(link)).mle()
    linear = stats.norm(fit.beta @ [1, 2], fit.parameters["sd(Intercept|g)"])
    with pytest.warns(UserWarning, match="never saw g = 99"):
        unseen = fit.predict(pd.DataFrame({"x": [2.0], "g": [99]}))["estimate"].item()
    assert unseen == pytest.approx(linear.expect(lambda at: MEANS[link](np.array(at))), rel=1e-5)


def test_a_new_row_with_no_trials_has_no_successes():
    fit, new = pr.Model(f"{TRIALS} ~ x", DATA, family="binomial").mle(), DATA[:1].assign(s=0, w=0)
    assert (fit.predict(new, "observation") == 0).all(axis=None)
    assert (fit.predictive_draws(new, seed=0) == 0).all(axis=None)
    with np.errstate(all="ignore"):
        assert [fit.probability_above(each, new).item() for each in (-1, 0, 1)] == [1, 0, 0]


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        (f"{TRIALS} ~ x + (x | g)", Binomial("cloglog")),
        ("count ~ s(x) + offset(log(w)) + (1 | g)", "negative_binomial"),
    ],
)
@pytest.mark.filterwarnings("ignore:The fit never saw")
def test_a_grouped_fit_survives_a_pickle_and_a_file_without_rows(formula, family, tmp_path):
    fit, new = pr.Model(formula, DATA, family=family).mle(), DATA[:2].assign(g=[0, 99])
    pr.save_fit(fit, tmp_path / "fit.nc", rows=False)
    for again in (pr.load_fit(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert str(again) == str(fit)
        for kind in ("mean", "observation"):
            np.testing.assert_allclose(again.predict(new, kind), fit.predict(new, kind))


@pytest.mark.long
def test_small_clusters_match_stock_nuts():
    table = DATA[:60].assign(pair=np.arange(60) // 2)
    names = ["beta", "sd(Intercept|pair)"]
    priors = {names[1]: dist.LogNormal(0, 0.4)}  # stock NUTS sticks near an sd of zero
    model = pr.Model("yes ~ x + (1 | pair)", table, family="bernoulli", parameter_priors=priors)
    ours = parameters(model.sample(seed=0).draws, names)
    assert_same_distribution(ours, stock_nuts(model.plain_program, names=names))


def test_the_peak_is_found_among_counts_of_every_size():
    rng = np.random.default_rng(0)
    for _ in range(20):
        X = np.column_stack([np.ones(20), rng.normal(size=(20, 4))])
        y = rng.poisson(np.exp((X @ rng.normal(0, 15, 5)).clip(-30, 30)))
        table = pd.DataFrame(X[:, 1:]).add_prefix("x").assign(y=y)
        if not is_separated(X, y, True):
            means = np.exp(X @ pr.Model("y ~ .", table, family="poisson").mle().beta)
            assert np.abs((y - means) @ X).max() < 1e-9 * y.sum()


@pytest.mark.parametrize(("rows", "spread"), [(5, 1), (64, 3), (100, 10), (100, 300)])
def test_the_logits_total_is_the_sum_of_its_rows(rows, spread):
    rng = np.random.default_rng(0)
    y, linear = rng.integers(2, size=rows) * 1.0, rng.normal(0, spread, (rows, 7))
    expected = (y[:, None] * linear - np.logaddexp(0, linear)).sum(axis=0)
    found = pr.families.Bernoulli().outcomes({}).total(y, linear, np.ones(rows))
    np.testing.assert_allclose(found, expected, rtol=1e-12)
