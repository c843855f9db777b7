"""A formula for sigma, AR(1), quantiles and robust errors, from the command line."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr
from probreg.cli import main

FIRMS = ["007", "7", "1.1", "1.10", "20", "21"]  # four, if they were read as numbers


@pytest.fixture
def panel():
    rng = np.random.default_rng(0)
    months = pd.date_range("2020-01-01", periods=16, freq="MS")
    table = pd.MultiIndex.from_product([FIRMS, months], names=["firm", "month"]).to_frame(False)
    n = len(table)
    noise = rng.normal(size=(6, 16)).cumsum(axis=1).ravel() / 3 + rng.normal(size=n)
    table = table.assign(x=rng.normal(size=n), w=rng.uniform(1, 2, n).round(2))
    table["shift"] = rng.choice(["01", "x"], n)
    return table.assign(y=table["x"] + noise).sample(frac=1, random_state=0)


@pytest.fixture
def run(panel, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    panel.to_csv("panel.csv", index=False)
    return lambda *arguments: (main(list(arguments)), *capsys.readouterr())


@pytest.fixture
def run_file(run):
    def run_file(text):
        Path("m.toml").write_text(f'data = "panel.csv"\nformula = "y ~ x"\n{text}')
        return run("run", "m.toml", "--json")

    return run_file


def assert_same(printed, fit):
    assert printed["parameters"] == pytest.approx(fit.parameters.to_dict(), rel=1e-4)
    summary = pd.DataFrame(printed["summary"]).T
    assert_allclose(summary[["estimate", "sd"]], fit.summary()[["estimate", "sd"]], rtol=1e-4)


def test_sigma_and_a_series_are_fitted_saved_and_forecast(run, panel):
    noise = "--sigma", "~ shift", "--ar1", "month", "--series", "firm", "--weights", "w"
    status, out, _ = run(
        "fit", "panel.csv", "y ~ x", *noise, "--prior", "flat", "--json", "--save", "f.nc"
    )
    printed = json.loads(out)
    assert (status, list(printed)) == (0, ["mle", "posterior"])
    series = pr.AR1("month", by="firm")
    model = pr.Model("y ~ x", panel, weights="w", sigma="~ shift", correlation=series)
    assert_same(printed["mle"], model.mle())
    assert printed["posterior"]["sigma_formula"] == "~ shift"
    assert printed["mle"]["correlation"]["by"] == ["firm"]
    assert "steps of 1 month" in printed["mle"]["correlation"]["meaning"]

    new = pd.DataFrame({"firm": FIRMS[:4], "month": pd.Timestamp("2021-05-01"), "x": 0})
    new = new.assign(shift="01", w=1.5)
    new.rename(columns=str.upper).to_csv("new.csv", index=False)
    status, out, err = run("predict", "f.nc", "new.csv", "--kind", "observation")
    found = pd.read_csv(io.StringIO(out), index_col="row")
    assert (status, err, found["estimate"].nunique()) == (0, "", 4)
    assert_allclose(found, pr.load_fit("f.nc").predict(new, "observation"))

    for name in ("shift", "firm", "month"):
        new.drop(columns=name).to_csv("new.csv", index=False)
        assert run("predict", "f.nc", "new.csv")[0] == 0
        status, _, err = run("predict", "f.nc", "new.csv", "--kind", "observation")
        assert status == 1
        assert f"no column {name!r}" in err


def test_ar1_alone_follows_the_tables_order(run, panel):
    printed = json.loads(run("fit", "panel.csv", "y ~ x", "--json", "--ar1")[1])
    assert_same(printed["mle"], pr.Model("y ~ x", panel, correlation=pr.AR1()).mle())


@pytest.mark.parametrize(("option", "value"), [("cluster", "firm"), ("cov", "HC3")])
def test_robust_errors_are_printed_alone_and_saved(run, panel, option, value):
    out = run("fit", "panel.csv", "y ~ x", f"--{option}", value, "--json", "--save", "f.nc")[1]
    printed, fit = json.loads(out), pr.Model("y ~ x", panel).mle(**{option: value})
    assert list(printed) == ["mle"]
    assert (printed["mle"][option], printed["mle"].get("clusters", 0)) == (value, fit.clusters)
    assert_same(printed["mle"], fit)
    assert_allclose(pr.load_fit("f.nc").summary(), fit.summary())


def test_clusters_span_the_files_of_a_glob(run, panel):
    for at, part in enumerate((panel[:50], panel[50:])):
        part.to_csv(f"part{at}.csv", index=False)
    printed = json.loads(run("fit", "part*.csv", "y ~ x", "--cluster", "firm", "--json")[1])
    assert_same(printed["mle"], pr.Model("y ~ x", panel).mle(cluster="firm"))


def test_a_model_files_fits_each_get_their_own_noise(run_file, panel):
    status, out, err = run_file("""
        method = "mle"
        cluster = "firm"
        q = 0.75
        fits.clustered = {}
        fits.plain = { cluster = "" }
        fits.uneven = { sigma = "~ shift" }
        fits.serial = { correlation = { time = "month", by = "firm" } }
        fits.upper = { family = "quantile" }
    """)
    assert status == 0
    assert "Only least squares takes `cluster`. The intervals of 'uneven', 'serial'" in err
    printed, model = json.loads(out), pr.Model("y ~ x", panel)
    assert_same(printed["clustered"], model.mle(cluster="firm"))
    assert_same(printed["plain"], model.mle())
    for name, options in {
        "uneven": {"sigma": "~ shift"},
        "serial": {"correlation": pr.AR1("month", by="firm")},
        "upper": {"family": pr.families.Quantile(0.75)},
    }.items():
        assert_same(printed[name], pr.Model("y ~ x", panel, **options).mle())
    assert printed["upper"]["q"] == 0.75


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--series firm", "Add --ar1 TIME"),
        ("--ar1 month", "in both row"),
        ("--ar1 moth", "month"),
        ("--sigma x", 'as in "~ x"'),
        ("--family quantile", "--q 0.9"),
        ("--q 0.9", "`q` is for the quantile family"),
        ("--family quantile --q 90", "90"),
        ("--cov HC1", "HC3"),
        ("--cluster frm", "firm"),
        ("--cluster firm --cov HC3", "Leave out `cov`"),
        ("--cluster firm --prior lasso", "`prior` is for a posterior"),
        ("--cluster firm --sigma ~x", "is for least squares"),
    ],
)
def test_bad_options_are_refused(run, options, message):
    status, out, err = run("fit", "panel.csv", "y ~ x", *options.split())
    assert (status, out) == (1, "")
    assert message in err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('correlation = "month"', "`correlation` must be like"),
        ('correlation = { when = "month" }', "`correlation` must be like"),
        ("correlation = { time = 3 }", "`correlation` must be like"),
        ("sigma = 2", "`sigma` must be text"),
        ('cluster = "firm"', 'Add method = "mle"'),
    ],
)
def test_bad_keys_are_refused(run_file, text, message):
    status, _, err = run_file(f"{text}\n[fits.a]")
    assert status == 1
    assert message in err
