"""The report's table of repairs, and the question that it leads with."""

import base64
import html
import re

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import signal

import probreg as pr
from probreg.cli import main
from probreg.cli.model_file import read_model_file
from probreg.comparison.answers import Answers
from probreg.repair.results import OPTIMISM
from probreg.repair.written import Written
from probreg.reporting import next_steps
from probreg.reporting.bearing import ESTIMATE, INTERVAL, bearing
from probreg.reporting.content import Content


def content_of(fits, focus=None, repairs=True):
    return Content(pr.compare(fits), focus, None, repairs)


def clinics(confounding=0.0):
    rng = np.random.default_rng(0)
    site, effects = rng.permutation(np.repeat(np.arange(20), 10)), rng.normal(size=20)
    x = rng.normal(size=200)
    x += confounding * effects[site] - pd.Series(x).groupby(site).transform("mean").to_numpy()
    y = 2 * x + 1.5 * effects[site] + rng.normal(size=200)
    return pd.DataFrame({"x": x, "y": y, "site": [f"secret{each}" for each in site]})


def test_the_table_gives_a_repair_whose_code_runs(cars):
    fit = pr.Model("mpg ~ hp", cars).mle()
    (row,) = content_of(fit, "hp").steps.rows
    curve = eval(row.code, {"pr": pr, "data": cars})
    assert (row.description, row.passes, row.fails) == ("add I(hp^2)", "linearity", "none")
    gain = pr.loo(curve).elpd - pr.loo(fit).elpd
    assert float(row.gain.split()[0]) == pytest.approx(gain, abs=0.05)
    for cell, each in ((row.before, fit), (row.after, curve)):
        effect = pr.explain(each, focus="hp").to_frame()["estimate"].iloc[0]
        assert float(cell.split()[0]) == pytest.approx(effect, abs=5e-4)


def test_a_column_outside_the_formula_is_named_and_its_values_are_not():
    page = pr.report(pr.Model("y ~ x", clinics()).mle(), focus="x").html
    images = b"".join(map(base64.b64decode, re.findall(r'base64,([^"]+)"', page)))
    assert 'pr.Model("y ~ x + (1 | site)", data).mle()' in html.unescape(page)
    assert OPTIMISM in page
    assert "secret" not in page
    assert b"secret" not in images


def test_the_error_of_a_failed_repair_stays_off_the_page(monkeypatch):
    def refuse(*_):
        raise pr.ProbregError("'secret1' is odd.")

    fit = pr.Model("y ~ x", clinics()).mle()
    monkeypatch.setattr(Written, "model", refuse)
    told = dict(content_of(fit).next_steps())["grouping"]
    assert told.startswith(pr.diagnose(fit).warnings["grouping"].repair)
    assert told.endswith("(add (1 | site)) and not kept: it can't be fitted to these rows.")


@pytest.mark.parametrize(
    ("confounding", "repairs", "on"),
    [(0, True, INTERVAL), (1, True, ESTIMATE), (0, False, ESTIMATE)],
)
def test_a_grouping_bears_on_the_estimate_unless_its_repair_shows_not(confounding, repairs, on):
    content = content_of(pr.Model("y ~ x", clinics(confounding)).mle(), "x", repairs)
    assert bearing("grouping", content.answers, content.steps.effect).on == on


def test_a_prior_that_drives_the_effect_bears_on_its_estimate(cars):
    model = pr.Model("mpg ~ wt", cars, prior=dist.Normal(0, 0.7))
    fits = {"Bayes": model.sample(seed=0), "OLS": model.mle()}
    for chosen in (fits, {"Bayes": fits["Bayes"]}):
        found = bearing("prior_sensitivity", Answers(chosen, "Bayes", "wt", None))
        assert found.on == ESTIMATE
        assert "prior" in found.reason


def test_what_cannot_be_refitted_gets_words(cars, tmp_path, monkeypatch):
    monkeypatch.setattr(next_steps, "repairs", lambda fit, seconds: 1 / 0)
    fit = pr.Model("mpg ~ hp", cars).mle()
    mode = pr.Model("mpg ~ hp", cars, prior=pr.Ridge(lam=1)).map()
    pr.save_fit(fit, tmp_path / "fit.nc", rows=False)
    assert not content_of(pr.load_fit(tmp_path / "fit.nc")).steps.rows
    unasked, of_mode = content_of(fit, repairs=False), content_of(mode)
    assert (unasked.steps.note, unasked.steps.rows) == ("", [])
    assert "a mode" in of_mode.steps.note
    monkeypatch.setattr(next_steps, "MOST_ROWS", 31)
    large = content_of(fit)
    assert "this size" in large.steps.note
    for each in (unasked, of_mode, large):
        assert "I(hp^2)" in dict(each.next_steps())["linearity"]


@pytest.mark.parametrize(
    ("line", "options", "wanted"),
    [("", [], True), ("", ["--no-repairs"], False), ("repairs = false", [], False)],
)
def test_the_command_line_can_skip_repairs(line, options, wanted, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(pr, "report", lambda *_, repairs, **__: asked.append(repairs))
    model = tmp_path / "model.toml"
    model.write_text(f'{line}\ndataset = "mtcars"\nformula = "mpg ~ hp"\nfits.OLS.method = "mle"')
    assert main(["run", str(model), "--report", str(tmp_path / "r.html"), *options]) == 0
    assert asked == [wanted]
    model.write_text(f'repairs = "no"\n{model.read_text().removeprefix(line)}')
    with pytest.raises(pr.ProbregError, match="true or false"):
        read_model_file(model)


@pytest.mark.parametrize("focus", [None, "treated"])
def test_skewed_earnings_lead_with_their_mean(focus):
    rng, treated = np.random.default_rng(0), np.tile([0, 1], 300)
    data = {"treated": treated, "earnings": np.exp(rng.normal(0, 0.7 + 0.5 * treated))}
    fits = {
        "t": pr.Model("earnings ~ treated", data, family="student_t").mle(),
        "OLS": pr.Model("earnings ~ treated", data).mle(),
        "logs": pr.Model("log(earnings) ~ treated", data).mle(),
    }
    content = content_of(fits, focus)
    assert content.comparison.predictive.index[-1] == content.lead == "OLS"
    told = content.answers.agreement() if focus else content.found()["other_questions"]
    for text in (" ".join(told), " ".join(str(content.comparison).split())):
        assert re.search('"t" answers a different question from "OLS".*not the mean', text)
        assert re.search('"logs" answers a different question from "OLS".*geometric', text)


def test_a_robust_fit_leads_where_the_noise_is_symmetric():
    rng = np.random.default_rng(0)
    data = {"x": (x := rng.normal(size=300)), "y": x + rng.standard_t(2, 300)}
    fits = {each: pr.Model("y ~ x", data, family=each).mle() for each in ("gaussian", "student_t")}
    content = content_of(fits, "x")
    assert content.lead == "student_t"
    assert not content.comparison.other_questions()


@pytest.mark.parametrize("focus", [None, "t"])
def test_a_lagged_outcome_does_not_lead(focus):
    noise = signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=200))
    data = pd.DataFrame({"t": np.arange(200), "y": 0.1 * np.arange(200) + noise})
    data = data.assign(previous=data["y"].shift()).dropna()
    fits = {"trend": pr.Model("y ~ t", data).mle(), "lag": pr.Model("y ~ t + previous", data).mle()}
    content = content_of(fits, focus)
    assert content.comparison.predictive.index[-1] == content.lead == "trend"
    (told,) = content.comparison.other_questions()
    assert "previous, the outcome of the row before" in told


@pytest.mark.parametrize(("mediation", "lead"), [(0, "adjusted"), (1, "plain")])
def test_a_covariate_leads_only_if_it_keeps_the_effect(mediation, lead):
    rng, treated = np.random.default_rng(0), np.tile([0, 1], 100)
    z = np.repeat(rng.normal(size=100), 2) + mediation * treated
    data = {"treated": treated, "z": z, "y": treated + z + rng.normal(size=200)}
    formulas = {"plain": "y ~ treated", "adjusted": "y ~ treated + z"}
    content = content_of({k: pr.Model(v, data).mle() for k, v in formulas.items()}, "treated")
    assert content.lead == lead
    assert ("also holds z fixed" in " ".join(content.answers.agreement())) == bool(mediation)
