"""Percentage changes under a log outcome: their values, and their digits in sentences."""

import numpy as np
import pandas as pd
import pytest

import probreg as pr
from probreg.effects import wording

_rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": _rng.uniform(0.2, 3, 60), "z": _rng.normal(size=60)}).assign(
    g=["a", "b"] * 30, y=lambda d: d.x**1.7 * np.exp(_rng.normal(0, 0.2, 60))
)


@pytest.mark.parametrize("at", [{}, {"x": 0.5}, {"z": 1.0, "g": "b"}])
@pytest.mark.parametrize(
    "terms",
    ["x * z", "log(x) * g", "poly(x, 2) * z", "x + I(x > 2)", "I(x * z) + offset(log(x))"],
)
@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
def test_a_percent_is_the_change_over_one_whole_unit(terms, at):
    fit = pr.Model(f"log(y) ~ z + g + {terms}", DATA).mle()
    rows = DATA.assign(**at)
    before, after = (fit.predict(each)["estimate"] for each in (rows, rows.assign(x=rows.x + 1)))
    found = pr.slope(fit, "x", at=at).iloc[0]
    assert found["percent"] == pytest.approx(100 * np.expm1((after - before).mean()))
    assert found["percent_lower"] < found["percent"] < found["percent_upper"]


@pytest.mark.parametrize("outcome", ["log(y)", "log(y + 1)"])
def test_a_step_out_of_the_domain_has_no_percent(outcome):
    fit = pr.Model(f"{outcome} ~ sqrt(3.5 - x)", DATA).mle()
    found = pr.slope(fit, "x").iloc[0]
    assert found["estimate"] > 0
    assert found.filter(like="percent").isna().all()
    assert pr.slope(fit, "x", at={"x": [1, 2.8]})["percent"].isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("logs", "text"),
    [
        ([1.925, -2.21, 6.06], "590% higher y (95% interval 89% lower to 43,000% higher)"),
        ([-3, -6, -0.03], "95.0% lower y (95% interval 3% to 99.75%)"),
        ([-4, -50, 2], "98.2% lower y (95% interval over 99.99% lower to 640% higher)"),
        ([-8, np.nan, np.nan], "99.966% lower y"),
        ([0.1, 0.05, 0.15], "10.5% higher y (95% interval 5.1% to 16.2%)"),
    ],
)
def test_each_end_of_a_percentage_has_its_own_digits(logs, text):
    assert wording.difference(100 * np.expm1(logs), "%", "y", 0.95) == text


def test_a_skewed_interval_keeps_its_small_end():
    found = wording.with_interval(np.exp([1.925, -2.21, 6.06]), 0.95)
    assert found == ("6.9", " (95% interval 0.11 to 430)")
