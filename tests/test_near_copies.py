"""`explain` says what near copies do together, since each slope alone says little."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr

pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    a, other, *errors = rng.normal(size=(5, 80))
    b, c = 50 - 10 * a + errors[0], np.exp(a + 0.1 * errors[1])
    y = 2 * a + other + errors[2]
    return pd.DataFrame({"a": a, "b": b, "c": c, "other": other, "y": y, "twice": 2 * a})


def together(explanation):
    table = explanation.to_frame()
    return table[table["change"].str.contains("near copies")]


@pytest.mark.parametrize("copies", ["b", "scale(b) + log(c)", "twice"])
def test_moving_together_gives_the_slope_of_the_model_without_the_copies(data, copies):
    fit = pr.Model(f"y ~ a + {copies}", data).mle()
    [estimate] = together(pr.explain(fit, focus="a"))["estimate"]
    assert_allclose(estimate, np.polyfit(data["a"], data["y"], 1)[0])


@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
def test_the_figure_is_the_contrast_between_two_tables(data, family):
    outcome = "y" if family == "gaussian" else "I(y > 0)"
    fit = pr.Model(f"{outcome} ~ a + b + other", data, family=family).mle()
    moved = data.assign(a=data["a"] + 1, b=data["b"] + np.polyfit(data["a"], data["b"], 1)[0])
    expected = pr.contrast(fit, data, moved)["estimate"].mean()
    [estimate] = together(pr.explain(fit, focus="a"))["estimate"]
    assert_allclose(estimate, expected * (1 if family == "gaussian" else 100))


def test_a_copy_that_the_lasso_drops_is_not_said_to_be_unrelated(data):
    fit = pr.Model("y ~ a + b + other", data, prior=pr.Lasso(lam=30)).map()
    first, *rest = pr.explain(fit).sentences
    assert first.startswith("b moves almost as one with a (correlation -0.99")
    [dropped] = [each for each in rest if "no difference" in each]
    assert dropped.startswith("One unit more of a with its near copies held fixed")
    assert not any("copies" in each for each in rest if "of other" in each)


def test_a_focus_keeps_its_own_effect_first(data):
    own, joint = pr.explain(pr.Model("y ~ a + b", data).mle(), focus="b").answer
    assert "held fixed" in own
    assert "moving too" in joint


def test_columns_far_from_zero_are_not_copies_for_lack_of_an_intercept(data):
    fit = pr.Model("y ~ 0 + I(a + 100) + I(other + 100)", data).mle()
    assert together(pr.explain(fit)).empty


@pytest.mark.parametrize("labels", [(False, True), ("no", "yes")])
def test_a_factor_is_never_moved_along_a_line(data, labels):
    is_high = data["a"] > 0
    split = data.assign(f=np.take(labels, is_high), x=10 * is_high + data["other"])
    assert "near copies" not in " ".join(pr.explain(pr.Model("y ~ x + f", split).mle()).sentences)
