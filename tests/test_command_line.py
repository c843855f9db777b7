"""The command line and model files."""

import io
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import simulated

import probreg as pr
from probreg.cli import main

MODELS = Path(__file__).parent.parent / "models"


@pytest.fixture
def run(cars, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cars.to_csv("cars.csv", index=False)
    return lambda *arguments: (main(list(arguments)), *capsys.readouterr())


def test_fit_prints_saves_and_predicts(run, cars):
    status, out, err = run(
        "fit",
        "cars.csv",
        "log(mpg) ~ wt + factor(cyl)",
        "--prior",
        "lasso",
        "--lam",
        "0.2",
        "--json",
        "--save",
        "fit.nc",
    )
    model = pr.Model("log(mpg) ~ wt + factor(cyl)", cars, prior=pr.Lasso(lam=0.2))
    fits = {"mle": model.mle(), "map": model.map(), "posterior": model.sample(seed=0)}
    assert (status, err) == (0, "Saved fit.nc\n")
    for name, printed in json.loads(out).items():
        assert printed["coef"] == pytest.approx(fits.pop(name).coef.to_dict())
    assert not fits
    _, out, _ = run("predict", "fit.nc", "cars.csv", "--scale", "original", "--kind", "observation")
    expected = pr.load_fit("fit.nc").predict(cars, "observation", scale="original")
    assert_allclose(pd.read_csv(io.StringIO(out), index_col="row"), expected)


def test_a_file_as_people_save_it_gives_the_same_fit(run, cars):
    table = cars.rename(columns={"mpg": " MPG"}).to_csv(
        sep=";", decimal=",", index=False, lineterminator="\r\n"
    )
    Path("saved.csv").write_bytes(f"\ufeffRoad tests;;\r\n;;\r\n{table};;\r\n".encode())
    assert run("fit", "saved.csv", "mpg ~ wt", "--json") == run(
        "fit", "cars.csv", "mpg ~ wt", "--json"
    )


def test_wide_data_goes_on_without_the_mle(run):
    simulated(12, 20).to_csv("wide.csv", index=False)
    status, out, err = run("fit", "wide.csv", "y ~ .", "--prior", "Ridge()", "--json")
    assert (status, list(json.loads(out))) == (0, ["map", "posterior"])
    assert "no MLE" in err


def test_run_compares_the_fits_and_writes_a_report(run):
    status, out, _ = run(
        "run", str(MODELS / "kidiq.toml"), "--report", "kidiq.html", "--save", "fits"
    )
    assert status == 0
    assert all(name in out for name in ("OLS", "Bayes", "ridge", "lasso", "0.97 (0.15)"))
    assert "What was found" in Path("kidiq.html").read_text(encoding="utf-8")
    assert pr.load_fit("fits/ridge.nc").prior == pr.Ridge()


def test_a_focus_is_printed_and_leads_the_report(run):
    model = str(MODELS / "toothgrowth.toml")
    status, out, _ = run("run", model, "--report", "teeth.html")
    assert status == 0
    assert "-3.70 (-5.58 to -1.82)" in out.partition("The effect of supp")[2]
    assert "<h2>The effect of supp</h2>" in Path("teeth.html").read_text(encoding="utf-8")
    effects = json.loads(run("run", model, "--json")[1])["OLS"]["effects"]
    assert_allclose([each["estimate"] for each in effects], [-3.7, -5.25, -5.93, 0.08])
    effects = json.loads(run("run", model, "--json", "--focus", "dose")[1])["OLS"]["effects"]
    assert (effects[0]["variable"], effects[0]["estimate"]) == ("dose", pytest.approx(15.495))


def test_a_bad_focus_is_refused_before_any_fitting(run, monkeypatch):
    monkeypatch.setattr(pr.Model, "from_design", lambda *_, **__: 1 / 0)
    status, _, err = run("fit", "cars.csv", "mpg ~ wt + qsec", "--focus", "qsc")
    assert status == 1
    assert "Did you mean 'qsec'?" in err


def test_a_model_file_finds_its_data_and_takes_priors_by_name(run):
    Path("models").mkdir()
    Path("models/m.toml").write_text(
        'data = "../cars.csv"\nformula = "mpg ~ wt + hp"\n'
        '[fits.a]\nsigma_prior = "HalfNormal(5)"\nprior = {wt = "Normal(-1, 0.001)"}\n'
    )
    assert json.loads(run("run", "models/m.toml", "--json")[1])["a"]["coef"]["wt"] == pytest.approx(
        -1, abs=0.001
    )


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["fit", "absent.csv", "y ~ x"], "absent.csv"),
        (["fit", "cars.csv", "mpg ~ weight"], "weight"),
        (["fit", "cars.csv", "mpg ~ wt", "--prior", "laso"], "lasso"),
        (["fit", "cars.csv", "mpg ~ wt", "--lam", "3"], "ridge or lasso"),
        (["fit", "cars.csv", "mpg ~ wt", "--df", "3"], "student_t"),
        (["fit", "cars.csv", "mpg ~ wt", "--prior", "Normal(0, -1)"], "Normal"),
        (
            ["fit", "cars.csv", "mpg ~ wt", "--prior", "Normal(open('written', 'w'))"],
            "Can't read the prior",
        ),
        (["fit", "cars.csv", "mpg ~ wt", "--report", "./cars.csv"], "overwritten"),
        (["fit", "cars.csv", "mpg ~ wt", "--report", "out", "--save", "out"], "Two outputs"),
        (["fit", "cars.csv", "mpg ~ wt", "--save", "absent/fit.nc"], "absent"),
        (["run", "good.toml", "--save", "cars.csv/fits"], "Can't write cars.csv/fits"),
        (["run", "bad.toml", "--save", "new/fits"], "weight"),
        (["fit", "cars.csv", "mpg ~ wt", "--focus", "hp", "--save", "fit.nc"], "'hp'"),
        (["fit", "cars.csv", "mpg ~ wt + am", "--by", "am", "--report", "r.html"], "focus"),
        (["run", "good.toml", "--focus", "wt", "--by", "gear", "--save", "new/fits"], "'gear'"),
        (["predict", "cars.csv", "cars.csv"], "isn't a fit"),
        (["run", "typo.toml"], "Unknown key 'lamda' under [fits.a]. Did you mean 'lam'?"),
    ],
)
def test_an_error_is_one_line_and_nothing_is_lost(arguments, named, run):
    Path("typo.toml").write_text('dataset = "mtcars"\nformula = "mpg ~ wt"\n[fits.a]\nlamda = 3\n')
    for name, formula in (("good", "mpg ~ wt"), ("bad", "mpg ~ weight")):
        Path(f"{name}.toml").write_text(f'dataset = "mtcars"\n[fits.a]\nformula = "{formula}"\n')
    before = {each: each.read_bytes() for each in Path().iterdir()}
    status, out, err = run(*arguments)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert named in err
    assert {each: each.read_bytes() for each in Path().iterdir()} == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_output_to_a_full_disk_is_one_error_and_the_fit_is_still_saved(run):
    command = [sys.executable, "-m", "probreg", "fit", "cars.csv", "mpg ~ wt", "--save", "fit.nc"]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    saved, error = done.stderr.splitlines()
    assert (done.returncode, saved) == (1, "Saved fit.nc")
    assert "Can't write the output: No space left" in error


def test_help_and_a_plain_fit_import_only_what_they_need(run):
    def imports(*arguments):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "probreg", *arguments],
            capture_output=True,
            text=True,
            check=True,
        )
        return {line.split("|")[-1].strip() for line in done.stderr.splitlines()}

    assert "numpy" not in imports("--help")
    assert not {"jax", "matplotlib.pyplot", "sklearn"} & imports("fit", "cars.csv", "mpg ~ wt")


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("engine", ["gibbs", "nuts"])
def test_ctrl_c_stops_a_fit_that_would_take_many_minutes(engine, run):
    data = simulated(150, 1000).assign(x0=lambda d: d.x0.mask(d.index == 0))
    data.to_csv("wide.csv", index=False)
    command = [
        "fit",
        "wide.csv",
        "y ~ .",
        "--prior",
        "horseshoe",
        "--engine",
        engine,
        "--warmup",
        "50000",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "probreg", *command], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert "Dropped" in process.stderr.readline()
            time.sleep(8 if engine == "nuts" else 1)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
        assert "Traceback" not in process.stderr.read()


def test_predictions_line_up_with_rows_that_are_missing(run):
    Path("train.csv").write_text("y,code\n1,007\n2,007\n5,A1\n7,A1\n9,B\n8,B\n")
    Path("new.csv").write_text("code\n007\nNA\n007\n")
    run("fit", "train.csv", "y ~ code", "--prior", "flat", "--save", "fit.nc")
    status, out, _ = run("predict", "fit.nc", "new.csv")
    assert status == 0
    assert pd.read_csv(io.StringIO(out))["estimate"].isna().tolist() == [False, True, False]


def test_units_must_agree_between_files(run):
    for name, unit in (("a", "kg"), ("b", "lb")):
        rows = "".join(f"{x % 3},{x}.5 {unit}\n" for x in range(8))
        Path(f"part_{name}.csv").write_text(f"y,mass\n{rows}")
    run("fit", "part_a.csv", "y ~ mass", "--save", "fit.nc")
    for arguments in (("fit", "part_*.csv", "y ~ mass"), ("predict", "fit.nc", "part_b.csv")):
        status, out, err = run(*arguments)
        assert (status, out) == (1, "")
        assert "'mass' is written with 'lb'" in err


def test_a_default_at_the_top_is_for_the_fits_that_can_use_it(run):
    Path("m.toml").write_text(
        'dataset = "mtcars"\nformula = "mpg ~ wt"\nweights = "carb"\nprior = "ridge"\nlam = 2\n'
        '[fits.a]\n[fits.b]\nprior = "flat"\nweights = ""\nmethod = "mle"\n'
    )
    fits = json.loads(run("run", "m.toml", "--json")[1])
    assert fits["a"]["lam"] == 2
    assert fits["b"]["coef"]["wt"] == pytest.approx(-5.3445, abs=1e-4)
