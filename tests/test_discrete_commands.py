"""Binary, count and positive outcomes, from the command line."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import probreg as pr
from probreg.cli import main

BIRTHS = pr.datasets.load("birthwt")
DOSES = pd.DataFrame({"dose": [1, 2, 3, 4, 5], "dead": [2, 6, 11, 15, 28], "n": [20] * 4 + [30]})
DOSES = DOSES.assign(alive=DOSES["n"] - DOSES["dead"], share=DOSES["dead"] / DOSES["n"])


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    BIRTHS.to_csv("births.csv", index=False)
    DOSES.to_csv("doses.csv", index=False)
    return lambda *arguments: (main(list(arguments)), *capsys.readouterr())


@pytest.fixture
def fit(run):
    def fit(*arguments):
        status, out, err = run("fit", *arguments, "--json")
        assert status == 0, err
        return json.loads(out)

    return fit


def coef(described):
    return list(described["coef"].values())


@pytest.mark.parametrize(
    ("outcome", "options", "family"),
    [
        ("low", "bernoulli", sm.families.Binomial()),
        ("low", "bernoulli --link probit", sm.families.Binomial(sm.families.links.Probit())),
        ("premature", "poisson", sm.families.Poisson()),
        ("weight", "gamma", sm.families.Gamma(sm.families.links.Log())),
    ],
)
def test_the_mle_is_statsmodels(fit, outcome, options, family):
    fits = fit("births.csv", formula := f"{outcome} ~ age + smoke", "--family", *options.split())
    assert list(fits) == ["mle", "posterior"]
    theirs = smf.glm(formula, BIRTHS, family=family).fit(tol=1e-12)
    assert_allclose(coef(fits["mle"]), theirs.params, rtol=1e-5)


@pytest.mark.parametrize("words", ["no yes", "FALSE TRUE", "N Y", "F T"])
def test_an_outcome_in_words(run, fit, words):
    no, yes = words.split()
    BIRTHS.assign(low=np.where(BIRTHS["low"], yes, no)).to_csv("words.csv", index=False)
    mle = fit("words.csv", "low ~ smoke", "--family", "bernoulli", "--save", "f.nc")["mle"]
    assert_allclose(coef(mle), smf.logit("low ~ smoke", BIRTHS).fit(disp=False).params, rtol=1e-6)
    assert mle["success"] == (None if yes == "TRUE" else yes)
    predicted = pd.read_csv(io.StringIO(run("predict", "f.nc", "words.csv")[1]))
    assert_allclose(predicted["estimate"], pr.load_fit("f.nc").fitted)


def test_a_gaussian_fit_is_not_handed_a_binary_fits_outcome(run):
    BIRTHS.assign(low=np.where(BIRTHS["low"], "yes", "no")).to_csv("words.csv", index=False)
    Path("m.toml").write_text(
        'data = "words.csv"\nformula = "low ~ age"\nmethod = "mle"\n'
        '[fits.a]\nfamily = "bernoulli"\n[fits.b]\n'
    )
    status, _, err = run("run", "m.toml")
    assert status == 1
    assert "low" in err


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("outcome", "options", "trials"),
    [
        ("cbind(dead, alive)", (), {"dead": 0, "alive": 1000}),
        ("cbind(dead, n - dead)", (), {"n": 1000}),
        ("share", ("--weights", "n"), {"n": 1000}),
    ],
)
def test_a_new_count_is_out_of_the_rows_trials(run, fit, outcome, options, trials, suffix):
    fit("doses.csv", f"{outcome} ~ dose", "--family", "binomial", *options, "--save", "f.nc")
    getattr(pd.DataFrame([{"dose": 3} | trials]), f"to_{suffix}")(f"new.{suffix}", index=False)

    def predicted(*options):
        return json.loads(run("predict", "f.nc", f"new.{suffix}", "--json", *options)[1])[0]

    count = predicted("--kind", "observation")
    assert count["estimate"] == pytest.approx(1000 * predicted()["estimate"])
    assert count["lower"] == round(count["lower"]) < count["estimate"]
    beta = pr.load_fit("f.nc").coef
    assert predicted("--scale", "link")["estimate"] == pytest.approx(beta @ [1, 3])


def test_trials_that_are_missing_or_ambiguous_are_named(run, fit):
    fit("doses.csv", "cbind(dead, n - dead) ~ dose", "--family", "binomial", "--save", "f.nc")
    for text, message in (("dose\n3\n", "trials"), ("dose;n\n3;1,000\n", "--decimal")):
        Path("new.csv").write_text(text)
        status, _, err = run("predict", "f.nc", "new.csv", "--kind", "observation")
        assert status == 1
        assert message in err


def test_under_separation_the_posterior_stands_alone(run):
    arguments = "fit", "births.csv", "I(age > 40) ~ smoke", "--family", "bernoulli", "--json"
    status, out, err = run(*arguments)
    assert (status, list(json.loads(out))) == (0, ["posterior"])
    assert "There is no MLE" in err
    assert "where smoke is 1" in err
    assert "sample()" not in err
    for options in (("--prior", "flat"), ("--cov", "HC3")):
        status, _, err = run(*arguments, *options)
        assert (status, err.count("separated")) == (1, 1)


def test_a_model_files_defaults_reach_the_fits_that_can_use_them(run):
    Path("m.toml").write_text(
        'data = "births.csv"\nformula = "low ~ smoke"\nmethod = "mle"\n'
        'link = "cloglog"\ncov = "HC3"\n[fits.a]\nfamily = "bernoulli"\n[fits.b]\n'
    )
    fits = json.loads(run("run", "m.toml", "--json")[1]).values()
    assert [(each["link"], each["cov"]) for each in fits] == [
        ("cloglog", "HC3"),
        ("identity", "HC3"),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--link probit", "the family is gaussian"),
        ("--family poisson --link probit", "'probit'"),
        ("--family bernouli --link probit", "got 'bernouli'"),
    ],
)
def test_a_link_that_does_not_suit_is_refused(run, options, message):
    status, _, err = run("fit", "births.csv", "low ~ age", *options.split())
    assert status == 1
    assert message in err


@pytest.mark.long
def test_groups_have_an_mle_too(fit):
    formula = "low ~ smoke + (1 | age)"
    fits = fit("births.csv", formula, "--family", "bernoulli", "--draws", "200", "--chains", "2")
    assert list(fits) == ["mle", "posterior"]
    expected = pr.Model(formula, BIRTHS, family="bernoulli").mle().coef
    assert_allclose(coef(fits["mle"]), expected, rtol=1e-4)
