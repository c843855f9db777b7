"""A formula for sigma, AR(1), quantiles and clustered errors, against dense algebra on the rows."""

import pickle
from typing import NamedTuple

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.signal import lfilter

import probreg as pr

pytestmark = pytest.mark.filterwarnings("ignore:(Extrapolating|Dropped)")


def panel(count=6, length=12, rho=0.6, kept=0.8, seed=0):
    """Shuffled series with gaps. `u` is a time with uneven steps."""
    rng, n = np.random.default_rng(seed), count * length
    g, t, x = np.arange(count).repeat(length), np.tile(np.arange(length), count), rng.normal(size=n)
    e = lfilter([1], [1, -rho], rng.normal(size=(count, length))).ravel()
    y = 10 + x + 0.1 * t + 1.5 * rng.normal(size=count)[g] + e * np.exp(0.3 * x)
    table = pd.DataFrame({"y": y, "x": x, "t": t, "g": g, "f": rng.choice(list("abc"), n)})
    table = table.assign(u=t + rng.uniform(0, 0.8, n), w=rng.uniform(0.5, 2, n))
    return table.sample(frac=kept, random_state=seed).reset_index(drop=True)


def same(values):
    return np.equal.outer(*[np.asarray(values)] * 2)


def columns(table, *names):
    return np.column_stack([np.ones(len(table)), table[list(names)]])


def covariance(table, values, time=None, weights=None, known=None):
    """Of the rows, from a fit's parameters by name."""
    logs = (
        np.log(values.get("sigma", 1.0)) + values.get("sigma:Intercept", 0) + np.zeros(len(table))
    )
    logs += values.get("sigma:x", 0) * table["x"].to_numpy()
    for level in "abc":
        logs += (
            values.get(f"sigma:f[{level}]", values.get(f"sigma:f[T.{level}]", 0))
            * (table["f"] == level).to_numpy()
        )
    sd = np.exp(logs) / (np.sqrt(table[weights].to_numpy()) if weights else 1)
    sd = sd * (table[known].to_numpy() if known else 1)
    related = np.eye(len(table))
    if time:
        gaps = np.abs(np.subtract.outer(*[table[time].to_numpy()] * 2))
        related = values["rho"] ** gaps * same(table["g"])
    group = next((each for name, each in values.items() if name.startswith("sd(")), 0)
    return np.outer(sd, sd) * related + group**2 * same(table["g"])


class Dense(NamedTuple):
    beta: np.ndarray
    cov: np.ndarray
    restricted: float

    @classmethod
    def of(cls, X, y, V):
        inverse = np.linalg.inv(V)
        cov = np.linalg.inv(X.T @ inverse @ X)
        beta = cov @ X.T @ inverse @ y
        logs = np.linalg.slogdet(V)[1] - np.linalg.slogdet(cov)[1]
        return cls(beta, cov, -(logs + (y - X @ beta) @ inverse @ (y - X @ beta)) / 2)


BY_T, BY_U = pr.AR1("t", by="g"), pr.AR1("u", by="g")
#: The table, the terms beyond x and t, and the model's options.
GLS = {
    "gaps": (panel(), "", {"correlation": BY_T}),
    "uneven steps": (panel(), "", {"correlation": BY_U, "weights": "w"}),
    "negative": (panel(1, 90, -0.7), "", {"correlation": BY_T}),
    "random walk": (panel(1, 90, 1.0), "", {"correlation": BY_T}),
    "short series": (panel(50, 3), "", {"correlation": BY_T, "sigma": "~ x"}),
    "factor": (panel(), "", {"sigma": "~ f", "weights": "w"}),
    "no intercept": (panel(), "", {"sigma": "~ 0 + f"}),
    "no constant": (panel(), "", {"sigma": "~ 0 + x", "correlation": BY_T}),
    "known errors": (panel(), "+ (1 | g)", {"sigma": "~ 0 + offset(log(w))"}),
    "everything": (panel(12), "+ (1 | g)", {"sigma": "~ x", "correlation": BY_U, "weights": "w"}),
    "many groups": (panel(170, 4, 0.3, 0.9), "+ (1 | g)", {"sigma": "~ x", "correlation": BY_T}),
    "aliased": (panel(), "+ I(x + t)", {"sigma": "~ x", "correlation": BY_T}),
}


def dense_covariance(table, options, values):
    time = options["correlation"].time if "correlation" in options else None
    known = "w" if "offset" in options.get("sigma", "") else None
    return covariance(table, dict(values), time, options.get("weights"), known)


@pytest.mark.filterwarnings("ignore:Collinear")
@pytest.mark.parametrize("case", GLS)
def test_the_fit_is_the_restricted_maximum_of_the_dense_likelihood(case):
    table, terms, options = GLS[case]
    fit = pr.Model(f"y ~ x + t {terms}", table, **options).mle()

    def at(values):
        V = dense_covariance(table, options, values)
        return Dense.of(columns(table, "x", "t"), table["y"].to_numpy(), V)

    best = at(fit.parameters)
    np.testing.assert_allclose(fit.coef[:3], best.beta, rtol=1e-6)
    np.testing.assert_allclose(fit.moments()["sd"][:3], np.diag(best.cov) ** 0.5, rtol=1e-5)
    for name, value in fit.parameters.items():
        for moved in (value - 1e-3, value + 1e-3):
            if name != "rho" or abs(moved) < 1:
                assert at(dict(fit.parameters) | {name: moved}).restricted < best.restricted, name


START = pd.Timestamp("2019-01-31")
CLOCKS = {
    "months' ends": lambda t: [START + pd.offsets.MonthEnd(each) for each in t],
    "quarters": lambda t: [START + pd.offsets.QuarterBegin(each + 1) for each in t],
    "years": lambda t: pd.to_datetime((1950 + t).astype(str)),
    "weeks": lambda t: START + pd.to_timedelta(7 * t, "D"),
    "30 days": lambda t: START + pd.to_timedelta(30 * t, "D"),
    "seconds": lambda t: START + pd.to_timedelta(t, "s"),
    "milliseconds": lambda t: START + pd.to_timedelta(10 * t, "ms"),
    "hours as the clocks change": lambda t: (
        pd.Timestamp("2021-10-30", tz="Europe/London") + pd.to_timedelta(t, "h")
    ),
    "local midnights": lambda t: (START + pd.to_timedelta(t + 20, "D")).dt.tz_localize("CET"),
    "durations": lambda t: pd.to_timedelta(15 * t, "min"),
    "periods": lambda t: [pd.Period("2019-01", "M") + each for each in t],
    "epoch seconds": lambda t: 1.6e9 + 86400 * t,
    "fractions of a year": lambda t: 1990 + t / 12,
    "rounded fractions": lambda t: (1990 + t / 12).round(3),
    "tiny units": lambda t: t * 1e-4,
}


@pytest.mark.parametrize("rho", [0.7, -0.6])
@pytest.mark.parametrize("clock", CLOCKS)
def test_regular_steps_give_one_fit_however_time_is_written(clock, rho):
    table = panel(1, 80, rho).sort_values("t")
    table["when"] = CLOCKS[clock](table["t"])
    plain, fit = (
        pr.Model("y ~ x", table[:-2], correlation=pr.AR1(time)).mle() for time in ("t", "when")
    )
    assert fit.loglik == pytest.approx(plain.loglik, abs=1e-5)
    ahead = (each.predict(table[-2:], "observation") for each in (fit, plain))
    np.testing.assert_allclose(*ahead, rtol=1e-5)


def kriged(table, new, options, values):
    """The mean and covariance of new outcomes, with the coefficients' error."""
    both, n = pd.concat([table, new]), len(table)
    V, X, y = dense_covariance(both, options, values), columns(both, "x", "t"), table["y"]
    fit, carry = Dense.of(X[:n], y.to_numpy(), V[:n, :n]), np.linalg.solve(V[:n, :n], V[:n, n:]).T
    left = X[n:] - carry @ X[:n]
    return left @ fit.beta + carry @ y, V[n:, n:] - carry @ V[:n, n:] + left @ fit.cov @ left.T


@pytest.mark.parametrize("terms", ["", "+ (1 | g)"])
@pytest.mark.parametrize("rho", [0.7, -0.6])
def test_forecasts_and_their_paths_are_the_conditional_normal(terms, rho):
    table, options = panel(25, 16, rho), {"sigma": "~ x", "correlation": BY_T, "weights": "w"}
    new = pd.DataFrame({"t": [17, 16, 20, 16, 18], "g": [0, 0, 0, 1, 1], "x": [1, 0, -1, 0.5, 0]})
    new = new.assign(f="a", w=[1, 2, 1, 0.5, 1])
    fit = pr.Model(f"y ~ x + t {terms}", table, **options).mle()
    mean, cov = kriged(table, new, options, fit.parameters)
    sd, found = np.diag(cov) ** 0.5, fit.predict(new, "observation")
    np.testing.assert_allclose(found["estimate"], mean, atol=0.02)
    np.testing.assert_allclose(found["upper"] - found["lower"], 2 * 1.96 * sd, rtol=0.04)
    draws = np.asarray(fit.predictive_draws(new, seed=0))
    draws = draws.T if len(draws) > len(new) else draws
    error = 4.5 / draws.shape[1] ** 0.5
    np.testing.assert_allclose((draws.mean(axis=1) - mean) / sd, 0, atol=error)
    np.testing.assert_allclose((np.cov(draws) - cov) / np.outer(sd, sd), 0, atol=2**0.5 * error)


@pytest.mark.parametrize("method", ["mle", "sample"])
def test_the_original_scale_follows_each_rows_sigma(method):
    table = panel(40, 25, 0).assign(y=lambda t: np.exp(t["y"] / 4))
    model = pr.Model("log(y) ~ x", table, sigma="~ x + f")
    fit, new = model.mle() if method == "mle" else model.sample(seed=0), table[:6]
    line, sigma = fit.predict(new)["estimate"], fit.sigmas(new)["estimate"]
    found = fit.predict(new, scale="original")["estimate"]
    np.testing.assert_allclose(found, np.exp(line + sigma**2 / 2), rtol=0.004)
    bounds = fit.predict(new, "observation", scale="original")["upper"]
    np.testing.assert_allclose(np.log(bounds), fit.predict(new, "observation")["upper"], rtol=0.004)


@pytest.mark.long
def test_loo_with_a_sigma_formula_is_near_refitting_without_each_row():
    table, refitted = panel(6, 8, 0, 1), []
    for at in table.index:
        rest = table.drop(at)
        fit = pr.Model("y ~ x + t", rest, sigma="~ x").mle()
        ((mean, low, high),) = fit.predict(table.loc[[at]], "observation", level=0.8).to_numpy()
        scale = (high - low) / 2 / stats.t.ppf(0.9, len(rest) - 3)
        refitted.append(stats.t.logpdf(table["y"][at], len(rest) - 3, mean, scale))
    found = pr.loo(pr.Model("y ~ x + t", table, sigma="~ x").mle()).pointwise
    # The row that moves the tilt most moves it further than the one step that `loo` takes.
    np.testing.assert_allclose(
        found.drop(found.idxmin()), np.delete(refitted, found.argmin()), atol=0.2
    )
    assert found.argmin() == np.argmin(refitted)


@pytest.mark.parametrize("flaw", ["one row", "one outcome"])
def test_a_sigma_that_nothing_determines_is_refused(flaw):
    table = panel()
    table.loc[: 0 if flaw == "one row" else 4, ["f", "y"]] = "d", 3.0
    model = pr.Model("y ~ f", table, sigma="~ f")
    for method in (model.mle, model.sample):
        with pytest.raises(pr.ProbregError, match=r"gives row 0 .* nothing determines it"):
            method()


def walks(seed, n=400):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 9)).cumsum(axis=0), columns=[*"abcdefgh", "y"])
    return table.assign(t=np.arange(n))


@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
@pytest.mark.parametrize("correlation", [pr.AR1("t"), None])
def test_the_paths_error_on_random_walks_is_that_of_a_later_stretch(correlation):
    claimed, real = [], []
    for seed in range(25):
        table = walks(seed, 220)
        past, later = table[:200], table[200:]
        model = pr.Model("y ~ . - t", past, prior=pr.Ridge(), correlation=correlation)
        path = model.path(lams=[1.0, 100.0], folds=5)
        errors = later["y"].to_numpy() - path.coef.to_numpy() @ columns(later, *"abcdefgh").T
        claimed.append(path.cv["error"])
        real.append((errors**2).mean(axis=1))
    np.testing.assert_allclose(
        np.log(np.mean(claimed, axis=0) / np.mean(real, axis=0)), 0, atol=0.4
    )


@pytest.mark.filterwarnings("ignore:(Only about|.*many ties)")
@pytest.mark.parametrize("q", [0.001, 0.03, 0.5, 0.8, 0.995])
@pytest.mark.parametrize("ties", [False, True])
def test_a_quantile_is_the_whole_linear_programmes_optimum(q, ties):
    table = panel(20, 20)
    table = table.round({"y": 0, "x": 0}) if ties else table
    fit = pr.Model("y ~ x + t", table, family=pr.families.Quantile(q), weights="w").mle()
    root = table["w"].to_numpy() ** 0.5
    X, y = columns(table, "x", "t") * root[:, None], table["y"].to_numpy() * root
    best = -optimize.linprog(-y, A_eq=X.T, b_eq=np.zeros(3), bounds=(q - 1, q)).fun
    errors = y - X @ fit.coef.to_numpy()
    assert errors @ (q - (errors < 0)) == pytest.approx(best, rel=1e-7)
    assert np.isfinite(fit.moments()).all(axis=None)


def bell_mccaffrey(X, y, g):
    """CR2's standard errors and degrees of freedom, from the whole hat matrix."""
    bread = np.linalg.inv(X.T @ X)
    left, parts = np.eye(len(X)) - X @ bread @ X.T, []
    for level in np.unique(g):
        sizes, axes = np.linalg.eigh(left[np.ix_(g == level, g == level)])
        adjust = axes * np.where(sizes > 1e-9, sizes, np.inf) ** -0.5 @ axes.T
        parts.append(left[:, g == level] @ adjust @ X[g == level] @ bread)
    G = np.transpose(parts, (2, 1, 0))
    gram = G.swapaxes(1, 2) @ G
    return np.linalg.norm(y @ G, axis=1), np.trace(gram, 0, 1, 2) ** 2 / (gram**2).sum(axis=(1, 2))


def lopsided():
    table = panel(10, 10, kept=1)
    return table.assign(g=np.arange(9).repeat([1, 1, 1, 2, 3, 5, 9, 18, 60]), secret="classified")


@pytest.mark.filterwarnings("ignore:.*alone")
@pytest.mark.parametrize("store", ["memory", "Dask", "file"])
@pytest.mark.parametrize("fixed", [False, True])
def test_clustered_errors_are_bell_and_mccaffreys(store, fixed, tmp_path):
    table = lopsided()
    given = dd.from_pandas(table.sample(frac=1, random_state=0), 3) if store == "Dask" else table
    with dask.config.set(scheduler="synchronous"):
        fit = pr.Model("y ~ x + t" + " + factor(g)" * fixed, given, weights="w").mle(cluster="g")
    if store == "file":
        pr.save_fit(fit, tmp_path / "fit.nc", rows=False)
        fit = pr.load_fit(tmp_path / "fit.nc")
    X, root = columns(table, "x", "t"), table["w"].to_numpy() ** 0.5
    X = np.column_stack([X, pd.get_dummies(table["g"], drop_first=True)]) if fixed else X
    se, df = bell_mccaffrey(X * root[:, None], table["y"].to_numpy() * root, table["g"].to_numpy())
    found = fit.moments().loc[["x", "t"]]
    half = (found["upper"] - found["lower"]) / 2
    np.testing.assert_allclose(half, se[1:3] * stats.t.ppf(0.975, df[1:3]), rtol=1e-6)


def test_a_row_without_a_cluster_is_named():
    table = lopsided().astype({"g": float})
    table.loc[7, "g"] = np.nan
    with pytest.raises(pr.ProbregError, match="g has no value in row 7"):
        pr.Model("y ~ x", table).mle(cluster="g")


@pytest.mark.parametrize("options", [{}, {"sigma": "~ x", "correlation": BY_U}])
def test_the_tables_other_columns_are_never_pickled_or_saved(options, tmp_path):
    model = pr.Model("y ~ x", lopsided(), **options)
    for fit in (model.mle(**{} if options else {"cluster": "g"}), model.sample(seed=0)):
        pr.loo(fit, by="f") if not options else None
        pr.save_fit(fit, tmp_path / "fit.nc")
        again = pr.load_fit(tmp_path / "fit.nc")
        for held in (*map(pickle.dumps, (model, fit, again)), (tmp_path / "fit.nc").read_bytes()):
            assert b"secret" not in held
            assert b"classified" not in held


def test_a_forecast_of_a_random_walk_is_as_wide_as_its_steps():
    t = np.arange(400)
    walk = {"t": t, "y": np.random.default_rng(3).normal(size=400).cumsum()}
    fit = pr.Model("y ~ 1", walk, correlation=pr.AR1("t")).mle()
    ahead = fit.predict({"t": [400, 403]}, kind="observation")
    assert fit.parameters["rho"] > 0.97
    np.testing.assert_allclose(ahead["upper"] - ahead["lower"], [3.92, 7.84], rtol=0.08)


def test_a_tail_quantiles_errors_do_not_hang_on_one_row():
    rng = np.random.default_rng(0)
    x = np.append(rng.lognormal(0, 0.4, 230), 5.5)
    table = pd.DataFrame({"x": x, "y": x * (1 + 0.15 * np.append(rng.normal(size=230), -2.5))})
    fits = (
        pr.Model("y ~ x", each, family=pr.families.Quantile(0.9)) for each in (table, table[:-1])
    )
    with_it, without = (each.mle().summary().loc["x", "sd"] for each in fits)
    assert 1 / 1.5 < with_it / without < 1.5


def test_a_tail_quantiles_posterior_scores_as_its_point_fit_does():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 4))
    rows = pd.DataFrame(X).add_prefix("x").assign(y=X[:, 0] + rng.lognormal(size=len(X)))
    model = pr.Model("y ~ .", rows, family=pr.families.Quantile(0.9))
    fit = model.sample(seed=0)
    # Each of the five coefficients costs `widening`. Full weights would charge its square.
    widening = fit.run.statistics["widening"].mean()
    overcharge = 5 * (widening**2 - widening)
    assert overcharge > 10
    assert abs(pr.loo(fit).elpd - pr.loo(model.mle()).elpd) < overcharge / 3
