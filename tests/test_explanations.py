"""Every number in every sentence, found again from `predict` by reading the words."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import probreg as pr

pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
NUMBER = r"-?\d[\d,]*\.?\d*(?:e[-+]\d+)?"


def table(n=240):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "x": rng.uniform(1, 9, n),
            "share": rng.uniform(0.1, 0.6, n),
            "year": 1990 + np.arange(n) / 12,
            "flag": rng.integers(2, size=n),
            "a": rng.choice(list("pqr"), n),
            "b": rng.choice(list("uv"), n),
        }
    )
    data.loc[data.a == "r", "b"] = "u"  # an empty cell
    signal = (
        np.sin(data.x / 2) * (1 + 2 * data.flag)
        + 3 * data.share * (data.a == "q")
        + (data.b == "v") * (1 + 2 * (data.a == "p"))
        + 0.1 * (data.year - 1990)
        + np.sin(2 * np.pi * data.year)
    )
    return data.assign(y=np.exp(2 + 0.15 * signal + rng.normal(0, 0.05, n)))


DATA = table()
TERMS = [
    *("x", "I(x^2)", "poly(x, 3)", "ns(x, 3)", "log(x)", "sqrt(9.5 - x)", "I(x > 5)", "x*flag"),
    *("a", "a*b", "a:b", "share*a", "scale(share)", "x:share", "flag:b", "factor(flag)*a"),
    *("year", "year + sin(2*pi*year) + cos(2*pi*year)"),
]
OUTCOMES = ["y", "log(y)", "log10(y)", "sqrt(y)", "log(y + 100)", "I(100/y)", "scale(y)"]


def as_value(name, text):
    return text if name in "ab" else float(text)


def rows_where(subgroup):
    if not subgroup:
        return DATA
    if " = " in subgroup:
        name, value = subgroup.split(" = ")
        return DATA[DATA[name] == as_value(name, value)]
    return DATA.query(subgroup.replace("≤", "<="))


def before_and_after(rows, name, words):
    if jump := re.search(r"just above (\S+)", words):
        return [rows.assign(**{name: float(jump[1]) + side}) for side in (-1e-9, 1e-9)]
    if levels := re.search(r"= (\S+) rather than (\S+)", words):
        return [rows.assign(**{name: as_value(name, each)}) for each in (levels[2], levels[1])]
    size = words.split()[0].replace("one", "1")
    step = rows[name] * float(size[:-1]) / 100 if size.endswith("%") else float(size)
    after = rows.assign(**{name: rows[name] + step})
    kept = rows[name] <= float(top[1] if (top := re.search(r"≤ ([\d.]+)", words)) else "inf")
    if "crossing no jump" in words:
        kept &= (rows[name] > 5) == (after[name] > 5)
    return rows[kept], after[kept]


def from_predictions(fit, effect):
    sides = before_and_after(rows_where(effect.subgroup), effect.variable, effect.change)
    before, after = (fit.predict(each, scale="original")["median"].to_numpy() for each in sides)
    if effect.unit:
        return 100 * np.expm1(np.log(after / before).mean())
    return (after - before).mean()


@settings(max_examples=40)
@given(
    st.sampled_from(OUTCOMES),
    st.lists(st.sampled_from(TERMS), min_size=1, max_size=3, unique=True),
    st.booleans(),
)
def test_every_number_is_a_change_in_the_predictions(outcome, terms, with_focus):
    fit = pr.Model(f"{outcome} ~ {' + '.join(terms)}", DATA).mle()
    inputs = list(fit.design.formula.inputs)
    told = pr.explain(fit, **{"focus": inputs[0], "by": inputs[-1]} if with_focus else {})
    effects = told.to_frame()
    assert set(effects.variable) == set(inputs)
    assert set(effects.outcome) == {"y"}
    stated = effects.dropna(subset="estimate")
    expected = [from_predictions(fit, each) for each in stated.itertuples()]
    assert_allclose(stated.estimate, expected, rtol=1e-5, atol=1e-6)

    text = " ".join(told.sentences)
    text = re.sub(r"(because|Where there is no estimate,) .*?\.( |$)", "", text)
    for words in sorted({*effects.change, *effects.subgroup} - {""}, key=len, reverse=True):
        text = re.sub(re.escape(words), "", text, flags=re.IGNORECASE)
    text = text.replace("95% interval", "").replace("cycle of length 1 ", "")
    known = np.abs(stated[["estimate", "lower", "upper"]].to_numpy()).ravel()
    for shown in re.findall(NUMBER, text):
        digits, _, power = shown.rstrip(".,").replace(",", "").partition("e")
        last = 10.0 ** (int(power or 0) - len(digits.partition(".")[2]))
        last *= 10 ** (len(digits) - len(digits.rstrip("0"))) if "." not in digits else 1
        assert np.abs(known - float(f"{digits}e{power or 0}")).min() <= 0.51 * last, shown


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("y ~ a*b", "y ~ 0 + b:a"),
        ("y ~ x*flag", "y ~ center(x)*factor(flag)"),
        ("log(y) ~ x + I(x^2) + a*share", "log2(y) ~ scale(share)*a + poly(x, 2)"),
        ("sqrt(y) ~ year*a", "I(2*y^0.5 + 1) ~ I(year - 2000)*a"),
    ],
)
def test_no_recoding_changes_a_sentence(first, second):
    other = DATA.sample(frac=1, random_state=0).astype(
        {"a": pd.CategoricalDtype(list("rqp")), "b": pd.CategoricalDtype(list("vu"))}
    )
    fits = pr.Model(first, DATA).mle(), pr.Model(second, other).mle()
    assert pr.explain(fits[0]).sentences == pr.explain(fits[1]).sentences


@pytest.mark.parametrize("method", ["mle", "sample"])
def test_intervals_are_those_of_the_public_calls(method):
    fit = getattr(pr.Model("sqrt(y) ~ poly(x, 2)*flag", DATA), method)()
    effects = pr.explain(fit, 0.9, focus="x", by="flag").to_frame()
    calls = [
        pr.slope(fit, "x", level=0.9, step=1, scale="original", by=by) for by in (None, "flag")
    ]
    assert_allclose(effects[["estimate", "lower", "upper"]][:3], pd.concat(calls))


@pytest.mark.parametrize(
    ("formula", "phrases", "absent"),
    [
        ("mpg ~ wt", ["One unit more of wt is associated with 5.34 lower mpg"], "intercept"),
        ("mpg ~ scale(wt) + factor(cyl)", ["One unit more of wt", "cyl = 6 rather than 4"], "dev"),
        ("log(mpg) ~ log(hp) + am", ["10% more hp is associated with 4.28% lower mpg"], "curve"),
        ("mpg ~ hp + I(hp^2)", ["follows a curve", "where hp ≤ 110"], "turns"),
        (
            "mpg ~ ifelse(hp > 150, 1, 0)",
            ["above 150 rather than just below is associated with 7.9 lower"],
            "unit",
        ),
        ("mpg ~ wt + offset(-5 * wt)", ["of wt is associated with 5.34 lower mpg"], "curve"),
        ("mpg ~ wt + am", ["(95% interval 3.2 lower to 3.1 higher)"], "depends"),
        ("mpg ~ wt * factor(am)", ["depends on am", "3.79 lower mpg", "9.1 lower mpg"], "wt is 0"),
        ("mpg ~ wt * vs + hp", ["One unit more of wt"], "curve"),
        ("mpg ~ 1", ["mpg averages 20.1 (95% interval 17.9 to 22.3)"], "higher"),
    ],
)
def test_the_words_fit_the_model(formula, phrases, absent, cars):
    text = " ".join(pr.explain(pr.Model(formula, cars).mle()).sentences)
    assert [phrase for phrase in phrases if phrase not in text] == []
    assert not any(word in text for word in (absent, " cause", "effect", "increases"))


def test_the_largest_association_leads_whatever_the_units(cars):
    for data in (cars, cars.assign(wt=1e4 * cars.wt, qsec=cars.qsec / 1e4)):
        effects = pr.explain(pr.Model("mpg ~ am + qsec + wt", data).mle()).to_frame()
        assert list(effects.variable.unique()) == ["wt", "qsec", "am"]
    assert list(effects.change[:3]) == [
        "1,000 units more of wt",
        "one unit more of wt",
        "0.0001 units more of qsec",
    ]


@pytest.mark.parametrize("prior", [None, pr.Ridge()])
def test_what_the_data_cannot_tell_is_not_stated(prior):
    data = DATA.assign(kind=DATA.a == "p", same=3.0)
    told = pr.explain(pr.Model("y ~ x + kind + a + same", data, prior=prior).sample(100, seed=0))
    assert told.sentences[-2:] == (
        "kind: its association can't be estimated, because the data can't tell it apart from a.",
        "same: its association can't be estimated, because same never varies.",
    )


def test_no_step_carries_a_curve_far_beyond_the_data():
    data = {
        "dose": np.repeat([0, 1, 2], 4),
        "y": np.repeat([0, 10, 12], 4) + np.tile([-0.1, 0.1], 6),
    }
    effects = pr.explain(pr.Model("y ~ dose + I(dose^2)", data).mle()).to_frame()
    assert effects.change[0] == "one unit more of dose (from dose ≤ 1)"
    assert_allclose(effects.estimate, [6, 10, 2])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("y ~ x + pmax(x - 5, 0)", "y ~ x + ifelse(x > 5, x - 5, 0)"),
        ("y ~ I(x > 8.9)", "y ~ I(x / 2 > 4.45)"),
        ("y ~ x + I(x > 5)", "y ~ x + sign(x - 5)"),
    ],
)
def test_jumps_and_corners_are_known_however_they_are_written(first, second):
    told, again = (pr.explain(pr.Model(each, DATA).mle()).sentences for each in (first, second))
    assert told == again
    assert ("just above" in " ".join(told)) == ("pmax" not in first)


def test_a_whole_cycle_averages_to_nothing():
    data = DATA.assign(m=np.arange(240) % 12)
    first, *_, last = pr.explain(pr.Model("y ~ sin(pi*m/6) + cos(pi*m/6)", data).mle()).sentences
    assert first == "One unit more of m is associated with no difference in y."
    assert "from one extreme to the other" in last


def test_a_mode_claims_no_interaction():
    assert "depends" not in str(pr.explain(pr.Model("y ~ share * b", DATA).map()))


def test_levels_that_never_overlap_are_not_compared():
    told = pr.explain(pr.Model("y ~ x * late", DATA.assign(late=DATA.x > 5)).mle(), focus="late")
    assert "no like rows" in told.answer[0]


def test_a_slope_whose_variance_is_estimated_as_zero_is_not_said_to_vary():
    g, x = np.divmod(np.arange(40), 4)
    noise = np.array([1, -1, -1, 1])[x] * (1 + g % 3)  # which tilts no group's line
    fit = pr.Model("y ~ x + (x || g)", {"g": g, "x": x, "y": 3 * g + x + noise}).mle()
    assert fit.estimates["sd(x|g)"] == 0
    assert pr.explain(fit).sentences[1].startswith("The association of x may vary by g.")


def test_the_last_value_that_a_step_starts_from_is_round():
    x = np.linspace(0, np.pi, 50)
    fit = pr.Model("y ~ poly(x, 2)", {"x": x, "y": np.exp(x)}).mle()
    assert pr.explain(fit).sentences[0].startswith("One unit more of x (from x ≤ 2.14) is")
