"""At home in someone else's process: its imports, its console and its version of pandas."""

import io
import subprocess
import sys

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import probreg as pr
from probreg.cli import main
from probreg.support.formatting import Readable, for_stdout

PLANT_A_LAZY_NUMPYRO = """
import importlib.util, sys
spec = importlib.util.find_spec("numpyro")
planted = sys.modules["numpyro"] = importlib.util.module_from_spec(spec)
importlib.util.LazyLoader(spec.loader).exec_module(planted)
"""
NUMPYRO_IS_WHOLE = """
assert not any(name.startswith("jax.") for name in sys.modules)
import numpyro.distributions as dist
assert dist.constraints.real is dist.Normal.support
assert dist.distribution.Distribution is dist.Distribution
"""


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def redirect(monkeypatch, encoding):
    stream = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    return lambda: stream.buffer.getvalue().decode(encoding)


def test_a_lazy_numpyro_is_withdrawn_and_still_serves_its_holder():
    python(
        PLANT_A_LAZY_NUMPYRO
        + "from probreg.support.lazy import arviz_stats; arviz_stats.base.array_stats"
        + NUMPYRO_IS_WHOLE
        + "assert planted.distributions is dist"
    )


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [
        ("utf-8", "p ∝ Σβ² / √1.5e-07, √(df − 2), √w; Zoë 東"),
        (
            "cp1252",
            r"p proportional to sum beta² / sqrt(1.5e-07), sqrt(df - 2), sqrt(w); Zoë \u6771",
        ),
        (
            "ascii",
            r"p proportional to sum beta^2 / sqrt(1.5e-07), sqrt(df - 2), sqrt(w); Zo\xeb \u6771",
        ),
    ],
)
def test_only_what_stdout_lacks_is_spelt_out(encoding, expected, monkeypatch):
    redirect(monkeypatch, encoding)
    assert for_stdout("p ∝ Σβ² / √1.5e-07, √(df − 2), √w; Zoë 東") == expected


def test_a_spelt_out_table_lines_up_and_html_keeps_its_symbols(monkeypatch):
    class Shown(Readable):
        def parts(self):
            return [pd.DataFrame({"β": ["∞", "1"]}, ["√2", "b"])]

    redirect(monkeypatch, "cp1252")
    assert str(Shown()).splitlines()[1:] == ["sqrt(2)  inf", "b          1"]
    assert "√2" in Shown()._repr_html_()


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_results_print_on_any_code_page(encoding, cars, monkeypatch):
    model = pr.Model("mpg ~ wt", cars, prior=pr.Lasso(lam=5))
    mle, mode = model.mle(), model.map()
    written = redirect(monkeypatch, encoding)
    print(model, mode, mle, pr.diagnose(mle), pr.explain(mle), pr.compare({"a": mle, "b": mode}))
    print(pr.datasets.describe("electricity"))
    assert "sum |beta|" in written()
    assert "\\" not in written()


def test_the_command_line_prints_on_any_code_page(cars, tmp_path, monkeypatch):
    cars.rename(columns={"wt": "β"}).to_csv(tmp_path / "cars.csv")
    written = redirect(monkeypatch, "ascii")
    assert main(["fit", str(tmp_path / "cars.csv"), "mpg ~ β"]) == 0
    assert "mpg ~ beta" in written()
    assert "R^2" in written()


def test_changing_the_table_afterwards_changes_no_fit(cars):
    cars = cars.assign(cyl=cars["cyl"].astype(str))
    model = pr.Model("mpg ~ wt + cyl", cars)
    expected = pr.Model("mpg ~ wt + cyl", cars.copy()).mle().predict()
    cars.loc[:, ["mpg", "wt"]] = 0.0
    cars.loc[:, "cyl"] = "4"
    assert_frame_equal(model.mle().predict(), expected)


def test_numpyro_can_be_imported_after_a_default_fit_that_never_loaded_jax():
    python(
        "import sys, probreg as pr\n"
        "fit = pr.Model('mpg ~ wt', pr.datasets.load('mtcars')).sample()\n"
        "str(fit), pr.loo(fit), pr.diagnose(fit), pr.plot.trace(fit)" + NUMPYRO_IS_WHOLE
    )


def test_changing_a_result_changes_no_fit(cars):
    model = pr.Model("mpg ~ wt", cars)
    fit = model.mle()
    for result in (fit.fitted, fit.residuals, model.prior_predictive().observed):
        result.iloc[:] = 0.0
    for each in (fit, model.mle()):
        assert (each.fitted + each.residuals).tolist() == pytest.approx(cars["mpg"].tolist())
