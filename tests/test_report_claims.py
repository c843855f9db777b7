"""A report reassures only as far as it computed, and keeps the answer in view."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr
from probreg.checks.finding import p_clause
from probreg.comparison.answers import Answers
from probreg.plot.effects import draw_answers
from probreg.reporting import selection
from probreg.reporting.bearing import ESTIMATE, INTERVAL, bearing
from probreg.reporting.content import Content

pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")


@pytest.fixture(scope="module")
def growth():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(240, 4)), columns=["time", "u", "v", "w"])
    data["diet"] = np.tile([1, 2, 3, 4], 60)
    mean = 3 * data.diet * (1 + data.time) + 0.5 * data.u + 0.4 * data.v + 0.3 * data.w
    return data.assign(y=mean + rng.normal(size=240))


def test_an_empty_cell_bears_on_its_factors_and_is_marked_in_the_picture():
    fit = pr.Model("mpg ~ factor(cyl) * factor(gear) + wt", pr.datasets.load("mtcars")).mle()
    for by in (None, "cyl"):
        assert bearing("collinearity", Answers.of({"OLS": fit}, "gear", by)).on == ESTIMATE
    (axes,) = pr.plot.effect(fit, "gear").axes
    blank = np.flatnonzero(np.isnan(axes.lines[0].get_xdata()))
    assert len(blank) == 2
    marks = [(each.get_text(), each.get_position()[1]) for each in axes.texts]
    assert marks == [("no estimate", row) for row in blank]


@pytest.mark.parametrize(("rows", "expected"), [([0, 2], ESTIMATE), ([0, 1], INTERVAL)])
def test_outliers_are_judged_by_the_effect_without_them(rows, expected):
    data = pd.DataFrame({"x": np.tile([0, 1], 200), "y": np.random.default_rng(0).normal(size=400)})
    data.loc[rows, "y"] = 9.0
    fit = pr.Model("y ~ x", data.set_axis(np.arange(400) % 7)).mle()  # labels may repeat
    found = pr.diagnose(fit).findings["influence"]
    assert found.status == "warning"
    assert found.value < found.threshold
    on, reason = bearing("influence", Answers.of({"OLS": fit}, "x", None))
    assert on == expected
    stated = float(re.search(r"\) to (\S+)", reason)[1])
    assert stated == pytest.approx(pr.Model("y ~ x", data.drop(rows)).mle().coef["x"], abs=0.005)


def test_subgroups_and_the_mle_stay_on_the_first_screen(growth):
    model = pr.Model("y ~ time * factor(diet)", growth)
    answers = Answers.of({"OLS": model.mle(), "Bayes": model.sample(seed=0)}, "diet", "time")
    shown, _ = selection.of_the_answer(answers.each["Bayes"])
    assert any(each.startswith("By time: having diet = 4 rather than 1") for each in shown)
    (axes,) = draw_answers(answers, 3.4).axes
    labels = [" ".join(each.get_text().split()) for each in axes.get_yticklabels()]
    assert sum(each.startswith("diet = 4 rather than 1") for each in labels) == 4
    assert_allclose(axes.lines[0].get_xdata(), axes.lines[1].get_xdata(), atol=0.1)


def test_no_input_crowds_out_the_others(growth):
    fit = pr.Model("y ~ time * factor(diet) + u + v + w", growth).mle()
    explanation = pr.explain(fit)
    shown, folded = selection.of_the_rest(explanation)
    assert {each.split()[4] for each in shown[-3:]} == {"u", "v", "w"}
    assert len(shown) == 7
    assert sorted(shown + folded) == sorted(explanation.sentences)


def test_the_verdict_names_a_prior_that_changes_the_answer(growth):
    model = pr.Model("y ~ time + u", growth, prior=pr.Ridge(lam=500))
    fits = {"OLS": model.mle(), "Bayes": model.sample(seed=0)}
    text = Content(pr.compare(fits), "time").verdict()["disagreement"]
    assert f'"Bayes" under {model.prior!r} gives' in text
    stated = [float(each) for each in re.findall(r"gives (\S+)", text)]
    assert_allclose(stated, [fits[name].coef["time"] for name in ("Bayes", "OLS")], atol=0.05)


def test_the_page_folds_the_forest_and_explains_itself(growth):
    name = "time_since_the_start_of_the_trial"
    model = pr.Model(f"y~{name}*u", growth.rename(columns={"time": name}), prior=pr.Flat())
    page = html.unescape(pr.report({"OLS": model.mle(), "Bayes": model.sample(seed=0)}).html)
    in_view = re.sub("<details>.*?</details>", "", page, flags=re.S)
    assert "side by side" in page
    assert "side by side" not in in_view
    assert "Adjusted: each point" in in_view
    assert "<h2>How the fits compare</h2>" in in_view
    assert f"<h1>y~<wbr>{name}*<wbr>u</h1>" in in_view


def test_a_p_value_of_one_is_put_in_words():
    assert [p_clause(p) for p in (0.25, 3.0)] == ["p = 0.250", "well within chance"]
