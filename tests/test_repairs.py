"""Repairs, and the checks of grouping and of the prior's pull."""

import pickle

import dask.dataframe as dd
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from studies import repairs as study

import probreg as pr
from probreg.checks.diagnosis import find
from probreg.checks.grouping import label_tests
from probreg.checks.question import misses_the_mean
from probreg.checks.sensitivity import sensitivities
from probreg.support.progress import OutOfTime, until


def parts(n=240, groups=20, seed=2):
    """`u` is shared by the rows of a site."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x", "w", "e"])
    g = rng.permutation(n) % groups
    return table.assign(u=rng.normal(size=groups)[g], site=[f"SECRET{at}" for at in g], g=g)


def grouped(**sizes):
    return parts(**sizes).eval("y = x + u + e")[["y", "x", "site"]]


def loaded(fit, folder):
    pr.save_fit(fit, folder / "fit.nc")
    return pr.load_fit(folder / "fit.nc")


@pytest.mark.parametrize("name", study.FAULTS)
def test_a_planted_fault_gets_the_right_model(name):
    (fit, table), right = (
        study.planted(name, 0),
        {"formula": "y ~ x + w"} | study.FAULTS[name].right,
    )
    chosen, right = study.best(pr.repairs(fit)), pr.Model(data=table, **right).mle()
    assert_allclose(chosen.fit.summary(), right.summary())
    gains = pr.loo(right).pointwise - pr.loo(fit).pointwise
    assert chosen.gain == pytest.approx(gains.sum())


@pytest.mark.parametrize("family", study.SOUND)
def test_a_sound_model_is_offered_none(family):
    assert not study.is_offered(family, 0)


def curved():
    t = parts()
    f = pd.Categorical(np.resize(list("abc"), len(t)), list("cab"))
    days = pd.date_range("2020-01-01", periods=len(t), tz="Europe/Paris")
    columns = {"y": t.x**2 + t.e, "x": t.x, "k": np.exp(t.w / 9), "f": f, "day": days}
    return pd.DataFrame(columns).assign(id=2**60 + t.g, flag=t.w > 0)


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize(
    ("formula", "options", "how"),
    [
        ("y ~ . - id - day", {"weights": "k"}, {}),
        ("y ~ x + f + flag + day + C(id)", {}, {}),
        ("y ~ x", {}, {"cluster": "id"}),
        ("y ~ x", {"prior": pr.Ridge(lam=2)}, {"seed": 3, "draws": 300}),
    ],
)
def test_the_printed_line_makes_the_same_fit(formula, options, how, is_saved, tmp_path):
    model = pr.Model(formula, data := curved(), **options)
    fit = model.sample(**how) if "seed" in how else model.mle(**how)
    fit = loaded(fit, tmp_path) if is_saved else fit
    repair = pr.repairs(fit).details["linearity"]
    again = eval(repair.code, {"pr": pr, "data": data, "fit": fit})
    assert set(again.coef.index) == {*fit.coef.index, "I(x^2)"}
    pd.testing.assert_frame_equal(again.summary(), repair.fit.summary())


def test_odd_names_are_quoted():
    data = grouped().rename(columns={"x": 'x "1"', "site": "site's id"})
    repair = pr.repairs(pr.Model('y ~ `x "1"`', data).mle()).details["grouping"]
    assert_allclose(eval(repair.code, {"pr": pr, "data": data}).summary(), repair.fit.summary())


def test_a_model_of_the_noise_takes_the_place_of_hc3():
    table = parts().eval("y = x + e * exp(x / 2)")[["y", "x"]]
    repair = pr.repairs(pr.Model("y ~ x", table).mle(cov="HC3")).details["constant_variance"]
    assert repair.code == 'pr.Model("y ~ x", data, sigma="~ x").mle()'


def test_skewed_earnings_keep_the_question():
    t = parts(600)
    table = pd.DataFrame({"t": t.g % 2, "y": np.exp(t.e * (0.7 + t.g % 2 / 2)) * (t.w > -0.7)})
    found = pr.repairs(fit := pr.Model("y ~ t", table).mle())
    assert "no longer estimates the mean" in found.unrepaired["normality"]
    assert all(each.coef["t"] == pytest.approx(fit.coef["t"]) for each in found.values())


def test_a_trend_stays_a_trend():
    year = np.arange(240)
    table = {"year": year, "y": np.exp(0.128 * year + study.serial(parts().e, 0.85) / 5)}
    found = pr.repairs(fit := pr.Model("log(y) ~ year", table).mle())
    assert set(found) == set(pr.diagnose(fit).warnings)
    assert_allclose([each.coef["year"] for each in found.values()], 0.128, rtol=0.02)


def test_grouping_is_the_analysis_of_variance():
    table = grouped().assign(y=lambda t: stats.rankdata(t.y))  # so that no row is far out
    (found,) = label_tests(pr.Model("y ~ 1", table).mle())
    F = stats.f_oneway(*(each for _, each in table.groupby("site").y)).statistic
    assert found.correlation == pytest.approx((F - 1) / (F - 1 + 12), rel=0.05)


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.sample(frac=1, random_state=0),
        lambda t: t.set_axis([0] * len(t)),
        lambda t: pl.DataFrame(t.to_dict("list")),
        lambda t: t.astype({"site": "category"}),
        lambda t: t.assign(y=1e6 - t.y / 1e3, lists=[[0]] * len(t)),
    ],
)
def test_grouping_ignores_how_the_table_is_laid_out(change):
    (a,), (b,) = (label_tests(pr.Model("y ~ x", t).mle()) for t in (grouped(), change(grouped())))
    assert (a.correlation, np.log(a.p)) == pytest.approx((b.correlation, np.log(b.p)), rel=1e-4)


@pytest.mark.parametrize("groups", [12, 6000])
def test_the_sample_for_grouping_ignores_the_order_of_the_rows(groups):
    table = grouped(n=30_000, groups=groups).round({"x": 0, "y": 0})  # so that rows repeat
    tables = table, table.sample(frac=1, random_state=0, ignore_index=True)
    (a,), (b,) = (label_tests(pr.Model("y ~ x", each).mle()) for each in tables)
    assert a.correlation == pytest.approx(b.correlation, rel=1e-9)


@pytest.mark.parametrize("groups", [12, 6000])
def test_grouping_is_checked_on_a_large_dask_table(groups, tmp_path):
    table = grouped(n=30_000, groups=groups).round({"x": 0, "y": 0})
    table["wave"] = pd.Series(np.arange(len(table)) % 7.0).mask(table.index < 3)
    fit = pr.Model("y ~ x", dd.from_pandas(table, npartitions=5)).mle()
    (site, wave), (expected, _) = map(label_tests, (fit, pr.Model("y ~ x", table).mle()))
    assert (site.name, site.levels, site.limit) == ("site", groups, expected.limit)
    assert site.correlation == pytest.approx(expected.correlation, abs=0.02)
    assert (wave.levels, wave.unlabelled) == (7, 3)
    assert wave.p > 0.007
    assert "(1 | site)" in find(loaded(fit, tmp_path), "grouping").repair


def test_a_few_missing_labels_do_not_hide_a_grouping():
    table = grouped()
    table.loc[:3, "site"] = None
    found = pr.repairs(pr.Model("y ~ x", table).mle())
    assert "grouping" not in found
    assert "no label (4)" in found.unrepaired["grouping"]


def test_an_id_is_found_after_many_other_columns():
    table, rng = grouped(), np.random.default_rng(0)
    answers = pd.DataFrame(rng.integers(7, size=(len(table), 60))).add_prefix("answer")
    table = table.assign(site=pd.factorize(table.site)[0]).join(answers)
    assert "(1 | site)" in find(pr.Model("y ~ x", table).mle(), "grouping").repair


def test_a_trend_along_whole_numbers_is_no_grouping():
    table = parts().eval("y = x + g / 5 + e")[["y", "x", "g"]]
    assert find(pr.Model("y ~ x", table).mle(), "grouping").status == "ok"


def test_a_slight_correlation_matters_in_large_groups():
    """At 0.01 in groups of 1,000, a mean's variance is 11 times what the fit says."""
    table = parts(30_000, 30).eval("y = x + u / 10 + e")
    found = find(pr.Model("y ~ x", table[["y", "x", "site"]]).mle(), "grouping")
    assert (found.status, found.threshold) == ("warning", pytest.approx(1 / 999))
    assert found.value == pytest.approx(table.u.var() / 100, rel=0.35)


def test_other_columns_values_are_never_kept(tmp_path):
    fit = pr.Model("y ~ x", grouped().eval("y = y + x**2")).mle()
    diagnosis, found = pr.diagnose(fit), pr.repairs(fit)
    copy = loaded(fit, tmp_path)
    assert b"SECRET" not in pickle.dumps([fit, diagnosis, found["linearity"], copy])
    assert b"SECRET" not in (tmp_path / "fit.nc").read_bytes()
    for each in (copy, pickle.loads(pickle.dumps(fit))):
        assert find(each, "grouping") == diagnosis.findings["grouping"]
        # Without the column, another repair mustn't seem to mend it.
        assert "grouping" in pr.repairs(each).details["linearity"].leaves


@pytest.mark.long
def test_sensitivity_is_arviz_psense():
    from arviz_stats import psense

    priors = {"prior": dist.Normal(0, 0.4), "parameter_priors": {"sigma": dist.HalfNormal(1)}}
    fit = pr.Model("y ~ x + w", parts(30).eval("y = 2 * x + e"), **priors).sample(seed=0)
    theirs = psense(fit.idata, var_names=["beta"])["beta"].to_numpy()[1:]
    assert_allclose([sensitivities(fit)[name] for name in "xw"], theirs, rtol=0.01)


def test_sensitivity_has_no_units():
    table = parts(12).eval("y = x + e")
    a, b = (
        find(pr.Model("y ~ x + w", each).sample(seed=0), "prior_sensitivity")
        for each in (table, table.assign(y=1e4 * table.y + 7, x=table.x / 1e3 + 5))
    )
    assert (a.status, a.value) == ("ok", pytest.approx(b.value, rel=0.01))


def test_deliberate_shrinkage_is_described_and_a_tight_prior_is_blamed():
    table = parts(30).eval("y = 2 * x + e")
    meant, tight = (
        find(pr.Model("y ~ x", table, prior=prior).sample(seed=0), "prior_sensitivity")
        for prior in (pr.Ridge(lam=10), dist.Normal(0, 0.3))
    )
    assert min(meant.value, tight.value) > meant.threshold
    assert (meant.status, tight.status) == ("ok", "warning")
    assert "as it is meant to" in meant.message


def test_the_default_prior_is_blamed_only_where_it_supplies_the_answer():
    t = parts(100)
    noise = np.random.default_rng(0).logistic(size=100)
    strong, separated = (
        find(
            pr.Model("y ~ x", t.assign(y=y), family="bernoulli").sample(seed=0), "prior_sensitivity"
        )
        for y in (noise < 3.5 * t.x, t.x > 0)
    )
    assert strong.value > 0.05
    assert (strong.status, separated.status) == ("ok", "warning")


def test_a_table_that_was_edited_since_is_not_refitted():
    fit = pr.Model("y ~ x", grouped()).mle()
    fit.design.table.frame["y"] *= 2  # as the user's own edit would, before pandas 3
    assert "'y' has changed" in pr.repairs(fit).unrepaired["grouping"]


def test_an_outlier_does_not_pass_a_groups_effect_to_its_parts():
    table = parts().eval("y = x + u + e + 150 * (index == 0)")
    table = table.assign(part=table.site + np.resize(["a", "b"], len(table)))
    fit = pr.Model("y ~ x + (1 | site)", table[["y", "x", "site", "part"]]).mle()
    assert find(fit, "grouping").status == "ok"


def panel(rng, series=30, length=12):
    noise = rng.normal(size=(series, length))
    for step in range(1, length):
        noise[:, step] += 0.6 * noise[:, step - 1]
    table = pd.DataFrame({"unit": np.repeat([f"u{each}" for each in range(series)], length)})
    table = table.assign(year=np.tile(np.arange(length), series), x=rng.normal(size=len(table)))
    return table.assign(y=table["x"] + noise.ravel())


def test_a_panel_is_correlated_within_its_series():
    found = pr.diagnose(pr.Model("y ~ x", panel(np.random.default_rng(0))).mle())
    assert found.warnings["independence"].changes[0].correlation == pr.AR1("year", "unit")


def test_a_repair_says_what_it_takes_for_granted():
    table = panel(np.random.default_rng(0), 1, 300)[["x", "y"]]
    found = pr.repairs(pr.Model("y ~ x", table).mle())
    assert found.details["independence"].condition == "It assumes that the rows are in time order."


def test_a_measurement_is_not_fitted_as_a_grouping():
    rng = np.random.default_rng(0)
    weeks, x = rng.integers(25, 45, 600), rng.normal(size=600)
    y = x + 3 * np.tanh(weeks - 35.0) + rng.normal(size=600)
    found = pr.diagnose(pr.Model("y ~ x", {"x": x, "weeks": weeks, "y": y}).mle())
    assert not found.warnings["grouping"].changes
    assert "among the predictors" in found.warnings["grouping"].repair


def test_a_measurement_is_known_by_its_thin_tails_where_no_smooth_trend_is_left():
    rng = np.random.default_rng(0)
    weeks = rng.normal(38, 3, 2000).round()
    table = pd.DataFrame({"weeks": weeks, "y": weeks % 3 + rng.normal(size=2000)})
    (found,) = label_tests(fit := pr.Model("y ~ 1", table).mle())
    assert not found.has_trend
    assert "among the predictors" in pr.repairs(fit).unrepaired["grouping"]
    # The same groups, numbered in no order, are a grouping.
    table["weeks"] = rng.permutation(100)[weeks.astype(int)]
    assert find(pr.Model("y ~ 1", table).mle(), "grouping").changes


def test_an_outcome_that_is_constant_within_groups_fails_grouping():
    rng = np.random.default_rng(0)
    town = rng.integers(30, size=300)
    table = {"town": [f"t{each}" for each in town], "x": rng.normal(size=300), "y": town % 7}
    assert "grouping" in pr.diagnose(pr.Model("y ~ x", table).mle()).warnings


def test_a_few_lopsided_rows_keep_the_question():
    y = np.append(np.random.default_rng(0).normal(size=18), [20, 35, 50, 60, 90, 120])
    assert misses_the_mean(pr.Model("y ~ 1", {"y": y}, family="student_t").mle())
    even = np.append(y, -y[18:])
    assert not misses_the_mean(pr.Model("y ~ 1", {"y": even}, family="student_t").mle())


def test_a_deadline_stops_a_running_fit():
    model = pr.Model("y ~ x + (1 | unit)", panel(np.random.default_rng(0)))
    with until(0), pytest.raises(OutOfTime):
        model.mle()
    found = pr.repairs(pr.Model("y ~ x", panel(np.random.default_rng(0))).mle(), seconds=1e-9)
    assert "ran out" in found.unrepaired["grouping"]
