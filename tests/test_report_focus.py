"""A report that leads with one variable's effect."""

import html
import re

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr
from probreg.comparison.answers import Answers
from probreg.reporting.bearing import ESTIMATE, INTERVAL, NEITHER, bearing, inflation

pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 2)), columns=["before", "age"])
    data["treated"], data["site"] = np.tile([0, 1], 100), np.repeat(["north", "south"], 100)
    data["again"] = data.before + rng.normal(0, 0.05, 200)
    gain = data.treated * np.where(data.site == "north", 3, 1)
    return data.assign(y=20 + gain + data.before + data.age + rng.normal(size=200))


def test_the_picture_has_each_subgroups_effect_beside_its_name():
    teeth = pr.datasets.load("toothgrowth")
    fit = pr.Model("len ~ supp * factor(dose)", teeth).mle()
    (axes,) = pr.plot.effect(fit, "supp", "dose").axes
    means = teeth.groupby(["supp", "dose"])["len"].mean()
    gaps = means["VC"] - means["OJ"]
    assert_allclose(axes.lines[0].get_xdata(), [gaps.mean(), *gaps])
    assert_allclose(axes.lines[0].get_ydata(), axes.get_yticks())
    labels = [each.get_text() for each in axes.get_yticklabels()]
    assert labels == ["all rows", "dose = 0.5", "dose = 1", "dose = 2"]


def test_the_report_leads_with_a_fit_that_can_answer_and_names_the_rest(trial):
    formulas = {
        "bare": "y ~ before + age + site",
        "pooled": "y ~ treated + before + age",
        "full": "y ~ treated * site + before + again",
        "logs": "log(y) ~ treated + site",
    }
    fits = {name: pr.Model(each, trial).mle() for name, each in formulas.items()}
    page = html.unescape(pr.report(fits, focus="treated", by="site").html)
    first = re.search("<section.*?</section>", page, re.S)[0]
    assert "<h2>The effect of treated</h2>" in first
    assert 'From the fit "full"' in first
    assert 'for lack of treated: "bare".' in first
    assert 'for lack of site: "pooled".' in first
    assert re.search('"logs" answers a different question from .*: it models log', first)
    assert f"{NEITHER}:</strong> collinearity (" in first


@pytest.mark.parametrize(
    ("question", "named"),
    [
        ({"focus": "treat"}, "'treated'"),
        ({"focus": "treated", "by": "sit"}, "'site'"),
        ({"by": "site"}, "focus"),
        ({"focus": ["treated"]}, "treated"),
    ],
)
def test_a_bad_question_is_refused_and_nothing_is_written(question, named, trial, tmp_path):
    fits = [pr.Model(each, trial).mle() for each in ("y ~ age", "y ~ treated + site")]
    with pytest.raises(pr.ProbregError, match=named):
        pr.report(fits, tmp_path / "report.html", **question)
    assert not list(tmp_path.iterdir())


def test_collinearity_bears_only_on_the_variables_in_it(trial):
    fit = pr.Model("y ~ treated + before + again", trial).mle()
    for focus, expected in (("treated", NEITHER), ("before", ESTIMATE)):
        assert inflation(fit.design, focus, None) == pytest.approx(pr.diagnose(fit).vif[focus])
        assert bearing("collinearity", Answers.of({"OLS": fit}, focus, None)).on == expected


def test_a_variables_own_interactions_and_origin_are_no_collinearity(trial):
    model = pr.Model("y ~ age * site + before + again", trial.assign(age=trial.age + 2000))
    assert inflation(model.mle().design, "age", "site") < 1.1


def test_a_prior_bears_only_on_the_effect_that_it_moves(trial):
    model = pr.Model("y ~ treated + before + age", trial, prior={"age": dist.Normal(0.6, 0.01)})
    fits = {"OLS": model.mle(), "Bayes": model.sample(seed=0)}
    assert "prior_conflict" in pr.diagnose(fits["Bayes"]).warnings
    for focus, on, verdict in (("treated", NEITHER, "agree"), ("age", ESTIMATE, "differ")):
        answers = Answers.of(fits, focus, None)
        assert bearing("prior_conflict", answers).on == on
        assert answers.agreement()[0].startswith(f"The MLE and the prior {verdict}.")
    assert bearing("constant_variance", answers).on == INTERVAL


@pytest.mark.parametrize(("age", "expected"), [(0.0, INTERVAL), (12.0, ESTIMATE)])
def test_an_outlier_bears_on_the_estimate_only_if_it_sways_the_fit(age, expected, trial):
    data = trial.copy()
    data.loc[0, ["age", "y"]] = age, 10.0
    fit = pr.Model("y ~ age", data).mle()
    assert "influence" in pr.diagnose(fit).warnings
    assert bearing("influence", Answers.of({"OLS": fit}, "age", None)).on == expected


def test_an_effect_that_cannot_be_estimated_gets_no_number_or_picture(trial):
    fit = pr.Model("y ~ treated + copy + age", trial.assign(copy=trial.treated)).mle()
    page = html.unescape(pr.report(fit, focus="treated").html)
    first = re.search("<section.*?</section>", page, re.S)[0]
    assert "be estimated" in first
    assert not re.search(r"<img|<table|\bnan\b", first)
