"""Groups and smooths on the command line and in model files."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr
from probreg.cli import main
from probreg.cli.identifiers import grouping_columns
from probreg.cli.recipe import label_and_prior

SLEEP = pr.datasets.load("sleepstudy")
FORMULA = "Reaction ~ Days + (Days | Subject)"
IDS = ["007", "7", "07", "1.1", "1.10", "1e3", "1000", *(f"{10**20 + at}" for at in range(11))]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    SLEEP.to_csv("sleep.csv", index=False)
    return lambda *arguments: (main(list(arguments)), *capsys.readouterr())


def estimates(out):
    return pd.read_csv(io.StringIO(out))["estimate"]


@pytest.mark.parametrize("data", ["ids.csv", "part*.csv"])
def test_ids_stay_labels_from_the_file_to_the_predictions(run, data):
    table = SLEEP.assign(Subject=pd.Index(IDS).repeat(10))
    table.to_csv("ids.csv", index=False)
    table[:20].to_csv("part1.csv", index=False)
    table[20:].to_csv("part2.csv", index=False)
    printed = json.loads(run("fit", data, FORMULA, "--json", "--save", "fit.nc")[1])["mle"]
    effects = pd.DataFrame(printed["group_effects"]["Subject"]).set_index(["level", "term"])
    expected = pr.Model(FORMULA, SLEEP).mle().group_effects()
    assert_allclose(effects.loc[IDS, "estimate"], expected["estimate"], rtol=1e-4)
    table[:10].to_csv("new.csv", index=False)
    _, out, err = run("predict", "fit.nc", "new.csv")
    assert err == ""
    assert_allclose(estimates(out), pr.load_fit("fit.nc").predict(table[:10])["estimate"])


def test_ids_with_gaps_and_a_decimal_point_are_the_same_ids(run):
    gaps = SLEEP.assign(Subject=SLEEP["Subject"].mask(SLEEP.index == 3))
    gaps.to_csv("gaps.csv", index=False, na_rep=".")
    _, out, _ = run("fit", "gaps.csv", FORMULA, "--save", "fit.nc")
    assert "179 rows, 1 dropped, 18 levels of Subject" in out
    assert "Effects (sd) of Subject in posterior" in out
    whole, pointed = (run("predict", "fit.nc", each) for each in ("sleep.csv", "gaps.csv"))
    assert whole[2] == ""
    assert_allclose(estimates(whole[1]).drop(3), estimates(pointed[1]).dropna())


def test_new_and_typical_groups_need_no_column(run):
    run("fit", "sleep.csv", FORMULA, "--save", "fit.nc")
    Path("new.csv").write_text("Days\n0\n9\n")
    status, _, err = run("predict", "fit.nc", "new.csv")
    assert status == 1
    assert "names their groups" in err
    for groups in ("new", "typical"):
        out = run("predict", "fit.nc", "new.csv", "--groups", groups)[1]
        expected = pr.load_fit("fit.nc").predict({"Days": [0, 9]}, groups=groups)
        assert_allclose(pd.read_csv(io.StringIO(out), index_col="row"), expected)


def test_a_model_file_sets_reml_and_the_priors_of_variances(run):
    Path("m.toml").write_text(
        f'data = "sleep.csv"\nformula = "{FORMULA}"\n[fits.ML]\nmethod = "mle"\nreml = false\n'
        '[fits.Bayes]\nengine = "marginal"\n'
        '[fits.Bayes.parameter_priors]\n"cor(Intercept,Days|Subject)" = "LKJ(200)"\n'
        '"sd(Days|Subject)" = "HalfNormal(10)"\n'
    )
    ml, bayes = json.loads(run("run", "m.toml", "--json")[1]).values()
    assert ml["parameters"]["sd(Days|Subject)"] == pytest.approx(5.7168, abs=1e-3)  # lme4's
    assert bayes["summary"]["cor(Intercept,Days|Subject)"]["sd"] < 0.06  # the prior's is 0.05


def test_either_side_of_a_parameter_prior_may_hold_an_equals_sign():
    label, prior = "sd(s(x, k=5))", "HalfNormal(scale=2)"
    assert label_and_prior(f"{label}={prior}") == (label, prior)


@pytest.mark.parametrize(
    ("formulas", "expected"),
    [
        (["y ~ x + (x || a/`b c`) + z + (1 | factor(d))"], ["a", "b c", "d"]),
        (["y ~ year + (1 | year) + I(a > 0 | b > 0) + (1 | floor(t))"], []),
        (["y ~ (1 | g) + (1 | h)", "y ~ g"], ["h"]),
    ],
)
def test_only_columns_that_just_name_groups_are_labels(formulas, expected):
    assert grouping_columns(formulas) == expected
