"""Comparisons, R², the bootstrap and penalty paths, where rows come in groups."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr

SLEEP = "Reaction ~ Days + (Days | Subject)"


@pytest.fixture(scope="module")
def sleep():
    return pr.datasets.load("sleepstudy")


@pytest.fixture(scope="module")
def fits(sleep):
    model = pr.Model(SLEEP, sleep)
    plain = pr.Model("Reaction ~ Days", sleep).mle()
    return {"OLS": plain, "REML": model.mle(), "Bayes": model.sample(seed=0)}


def test_a_rival_takes_its_groups_from_a_fit_that_has_them(sleep, fits):
    logged = pr.Model("log(Reaction) ~ Days", sleep).mle()
    rivals = {"OLS": fits["OLS"], "log": logged, "Bayes": fits["Bayes"]}
    elpd = pr.compare(rivals, by="Subject").predictive["elpd"]
    alone = {name: pr.loo(fit, by=sleep["Subject"]).elpd for name, fit in rivals.items()}
    alone["log"] -= np.log(sleep["Reaction"]).sum()
    assert_allclose(elpd[list(alone)], list(alone.values()), rtol=1e-7)
    frame = dd.from_pandas(sleep, npartitions=3)
    on_dask = [pr.Model("Reaction ~ Days", frame).mle(), pr.Model(SLEEP, frame).sample(seed=0)]
    assert_allclose(pr.compare(on_dask, by="Subject").predictive["elpd"]["MLE"], alone["OLS"])


def test_a_comparison_shows_and_explains_the_variances(fits):
    comparison = pr.compare(fits)
    assert list(comparison.coefficient_text().loc["sd(Days|Subject)"][:2]) == ["", "5.92"]
    assert set(comparison.gaps["mle"]) == {"REML"}
    text = " ".join(str(comparison).split())
    assert 'sd(Intercept|Subject) is 24.7 in "REML"' in text
    assert "With only 18 levels of Subject, its posterior is skewed" in text
    assert 'adds (1 + Days | Subject). The standard errors of "OLS" take the rows as' in text


def test_a_comparison_explains_a_boundary_and_hides_a_basis(sleep):
    model = pr.Model("Reaction ~ s(Days)", sleep)
    comparison = pr.compare([model.mle(), model.sample(seed=0)])
    assert list(comparison.coefficient_text().index) == [
        "Intercept",
        "Days",
        "sigma",
        "sd(s(Days))",
    ]
    assert list(comparison.gaps.index.unique("coef")) == ["Intercept", "Days"]
    assert "peaks on the boundary" in " ".join(comparison.explanations())


@pytest.mark.parametrize("intercept", [1, 0])
def test_bayes_r2_includes_the_group_effects(sleep, intercept):
    w = np.linspace(0.5, 2, len(sleep))
    fit = pr.Model(f"Reaction ~ {intercept} + Days + (Days | Subject)", sleep, weights=w).sample(
        seed=0
    )
    means = fit.predictive_draws(kind="mean").to_numpy()
    explained = w @ (means - intercept * np.average(means, 0, w)) ** 2
    noise = (len(sleep) - intercept) * fit.draws["sigma"].to_numpy().ravel() ** 2
    assert_allclose(pr.bayes_r2(fit)["estimate"], np.mean(explained / (explained + noise)))


def test_the_bootstrap_draws_whole_groups_as_new_ones(sleep):
    table = sleep.assign(half=sleep["Days"] > 4).sample(150, random_state=0)
    formula = "Reaction ~ Days + (1 | Subject/half)"
    fit = pr.Model(formula, table).mle()
    levels = fit.design.groups[0].levels
    for number, found in pr.bootstrap(fit, 2, seed=3).iterrows():
        drawn = levels[np.random.default_rng([3, number]).integers(18, size=18)]
        copies = (
            table[table["Subject"].astype(str) == each].assign(Subject=at)
            for at, each in enumerate(drawn)
        )
        assert_allclose(found, pr.Model(formula, pd.concat(copies)).mle().coef, rtol=1e-6)


def test_what_assumes_independent_rows_is_refused(sleep, fits):
    with pytest.raises(pr.ProbregError, match="Subject, Days cross"):
        pr.bootstrap(pr.Model("Reaction ~ (1 | Subject) + (1 | Days)", sleep).mle())
    with pytest.raises(pr.ProbregError, match=r"groups or smooths\. Use `compare`"):
        pr.f_test(fits["OLS"], fits["REML"])
    with pytest.raises(pr.ProbregError, match="within one fold with `by`"):
        pr.Model(SLEEP, sleep, prior=pr.Ridge()).path()


def test_a_path_keeps_groups_within_folds(sleep):
    def model(table):
        return pr.Model("Reaction ~ Days", table, prior=pr.Ridge(50))

    errors = [
        out["Reaction"] - model(sleep.drop(out.index)).map().predict(out)["estimate"]
        for _, out in sleep.groupby("Subject")
    ]
    for table, by in ((sleep, sleep["Subject"]), (dd.from_pandas(sleep, npartitions=4), "Subject")):
        assert_allclose(model(table).path([50], 18, by=by).cv["error"], np.mean(np.square(errors)))
