"""A valid formula and table give the right answer; any others give that or a `ProbregError`."""

from contextlib import suppress
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import ignoring_warnings

import probreg as pr

NAMES = st.sampled_from(["a", "b", "g", "flag", "day"])
FUNCTIONS = [
    "log",
    "sqrt",
    "exp",
    "center",
    "scale",
    "factor",
    "I",
    "offset",
    "ns",
    "bs",
    "mean",
    "median",
    "tolower",
    "as.numeric",
    "round",
]
EXPRESSIONS = st.recursive(
    NAMES | st.sampled_from(["2", "0.5", "'u'", "TRUE", "c(1, 2)"]),
    lambda inner: (
        st.builds("{}({})".format, st.sampled_from(FUNCTIONS), inner)
        | st.builds(
            "{}({}, {})".format,
            st.sampled_from(["poly", "log", "pmax", "ns", "C", "scale"]),
            inner,
            inner,
        )
        | st.builds("ifelse({}, {}, {})".format, inner, inner, inner)
        | st.builds("I({} {} {})".format, inner, st.sampled_from([*"+-*/^<&", "==", "%in%"]), inner)
    ),
    max_leaves=3,
)
TERMS = st.recursive(
    NAMES | NAMES | EXPRESSIONS | st.sampled_from([".", "0", "1"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+++-*:/"), inner)
        | inner.map("({})^2".format)
    ),
    max_leaves=4,
)
SCRAMBLED = st.lists(
    st.sampled_from([*"ab.~+-*/:^()[],=|!`'\" 012", "log(", "I(", "%in%", "**"]), max_size=9
).map("".join)
PRIORS = st.sampled_from([None, pr.Flat(), pr.Ridge(lam=1), pr.Lasso(lam=1), pr.Ridge()])
ROBUST = ("laplace", "student_t")
METHODS = st.sampled_from(["mle", "map", "sample", *ROBUST])


@st.composite
def tables(draw):
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    n = draw(st.sampled_from([30, 30, 30, 12, 3, 1, 0]))
    numbers = st.sampled_from(
        [
            rng.normal(size=n),
            rng.uniform(1, 2, n),
            rng.integers(3, size=n),
            np.ones(n),
            1e9 + rng.normal(size=n),
            1e-30 * rng.normal(size=n),
        ]
    )
    table = pd.DataFrame(
        {
            "y": draw(numbers) + rng.normal(size=n) * draw(st.sampled_from([1, 1, 0])),
            "a": draw(numbers),
            "b": draw(numbers),
        }
    )
    table = table.assign(
        g=rng.choice(["u", "v", "w"], n),
        flag=rng.random(n) < 0.5,
        day=pd.date_range("2020", periods=n),
    )
    if n and draw(st.integers(0, 3)) == 0:
        name = draw(NAMES)
        table[name] = table[name].astype(object)
        table.loc[0, name] = draw(
            st.sampled_from([None, np.nan, np.inf, "word", "", 1e308, 1j, b"x"])
        )
    return table


def dummies(values):
    return pd.get_dummies(values).to_numpy(float)


# Each variable, with columns that span it, worked out without probreg.
NUMBERS = {
    "a": lambda d: d.a,
    "log(b)": lambda d: np.log(d.b),
    "scale(c)": lambda d: (d.c - d.c.mean()) / d.c.std(),
    "I(-a^2 + c * k %in% c(1, 3))": lambda d: d.c * (d.k != 2) - d.a**2,
    "ifelse(!flag | a > 0, sqrt(b), c)": lambda d: np.where(~d.flag | (d.a > 0), d.b**0.5, d.c),
    "poly(e, 2, raw = TRUE)": lambda d: np.column_stack([d.e, d.e**2]),
    "day": lambda d: (d.day - pd.Timestamp("1970")).dt.days,
}
FACTORS = {
    "g": lambda d: dummies(d.g),
    "flag": lambda d: dummies(d.flag),
    "factor(k)": lambda d: dummies(d.k),
}
VARIABLES = NUMBERS | FACTORS


@st.composite
def valid_problems(draw):
    """A formula, a table, and the fitted values that least squares must give."""
    rng, n = np.random.default_rng(draw(st.integers(0, 999))), 150
    table = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("yace")).assign(
        b=rng.uniform(1, 9, n),
        k=rng.integers(1, 4, n),
        g=rng.choice(["u", "v", "w"], n),
        flag=rng.random(n) < 0.5,
        day=pd.date_range("1990", periods=n, freq="30D"),
    )
    table["y"] += table.a
    groups = st.lists(st.sampled_from(list(VARIABLES)), min_size=1, max_size=2, unique=True)
    written, terms = ["a"], [("a",)]
    for names in draw(st.lists(groups, max_size=3)):
        first, pairs = (names[0],), list(combinations(names, 2))
        singles = [(name,) for name in names]
        meanings = {
            " + ".join(names): singles,
            " * ".join(names): singles + pairs,
            f"({' + '.join(names)})^2": singles + pairs,
            " / ".join(names): [first, *pairs],
            ":".join(names): pairs or singles,
            " %in% ".join(names): pairs or singles,
        }
        written.append(draw(st.sampled_from(list(meanings))))
        terms += meanings[written[-1]]
    ending = draw(st.sampled_from(["", "", " - 1", " + (0)", " + offset(c)"]))
    blocks = [np.ones((n, 1))] if ending in ("", " + offset(c)") else []
    for term in terms:
        first, last = (np.c_[VARIABLES[name](table)].astype(float) for name in (term[0], term[-1]))
        blocks.append((first[:, None] * last[:, :, None]).reshape(n, -1) if term[1:] else first)
    X, offset = np.hstack(blocks), table.c.to_numpy() * ("offset" in ending)
    X /= np.linalg.norm(X, axis=0)
    fitted = offset + X @ np.linalg.lstsq(X, table.y - offset, rcond=1e-10)[0]
    storage = {
        "k": draw(st.sampled_from(["int8", "Int64", "float32"])),
        "g": draw(st.sampled_from(["str", "object", "category"])),
        "flag": draw(st.sampled_from(["bool", "boolean"])),
    }
    return f"y ~ {' + '.join(written)}{ending}", table.astype(storage), fitted


def check_least_squares(problem):
    formula, table, fitted = problem
    with ignoring_warnings():
        fit = pr.Model(formula, table).mle()
        assert_allclose(fit.fitted, fitted, atol=1e-8)
        assert_allclose(fit.predict(table[::-7])["estimate"], fitted[::-7], atol=1e-8)


@settings(max_examples=100)
@given(valid_problems())
def test_valid_input_is_accepted_and_right(problem):
    check_least_squares(problem)


def refusing(formula, table):
    raise pr.ProbregError("No.")


def misreading(formula, table, model=pr.Model):
    return model(formula.replace(" * ", " + "), table)


@pytest.mark.parametrize(
    ("model", "failure"), [(refusing, pr.ProbregError), (misreading, AssertionError)]
)
def test_a_broken_model_fails_that_test(model, failure, monkeypatch):
    monkeypatch.setattr(pr, "Model", model)
    search = settings(phases=[Phase.generate], report_multiple_bugs=False)
    with pytest.raises(failure):
        search(given(valid_problems())(check_least_squares))()


def fit_by(how, formula, table, prior):
    if how in ROBUST:
        return pr.Model(formula, table, family=how).mle()
    model = pr.Model(formula, table, prior=prior)
    return model.sample(draws=50, chains=2, seed=0) if how == "sample" else getattr(model, how)()


@settings(max_examples=25)
@given(valid_problems(), PRIORS, METHODS)
def test_valid_input_gets_every_analysis(problem, prior, how):
    formula, table, best = problem
    with ignoring_warnings():
        fit = fit_by(how, formula, table, prior)
        # No fit has less squared error than least squares, and each beats knowing nothing.
        least, ours, most = (np.sum((table.y - each) ** 2) for each in (best, fit.fitted, 0))
        assert least * (1 - 1e-10) <= ours < most + np.sum(table.c**2) * ("offset" in formula)
        assert np.isfinite(pr.slope(fit, "a")["estimate"]).all()
        assert "y ~ a" in str(fit)
        assert str(pr.diagnose(fit))
        assert "y" in str(pr.explain(fit))


def test_least_squares_is_optimal_or_refused():
    answered = []

    @settings(max_examples=300)
    @given(TERMS | SCRAMBLED, tables())
    def check(terms, table):
        try:
            fit = pr.Model(f"y ~ {terms}", table).mle()
        except pr.ProbregError:
            return
        answered.append(terms)
        block = fit.design.dense("")
        X = block.X[:, fit.kept]
        assert np.isfinite(fit.beta).all()
        rounding = 1e-12 * (
            np.linalg.norm(np.abs(X) @ np.abs(fit.beta))
            + np.linalg.norm(block.y)
            + np.linalg.norm(block.offset)
        )
        assert (np.abs(fit.residuals.to_numpy() @ X) <= rounding * np.linalg.norm(X, axis=0)).all()
        assert fit.predict(table).index.equals(table.index)

    with ignoring_warnings():
        check()
    assert len(answered) >= 30


def test_every_analysis_answers_or_refuses():
    answered = []

    @settings(max_examples=100)
    @given(TERMS, tables(), PRIORS, METHODS)
    def check(terms, table, prior, how):
        try:
            fit = fit_by(how, f"y ~ {terms}", table, prior)
        except pr.ProbregError:
            return
        answered.append(terms)
        assert np.isfinite([*fit.beta, fit.sigma]).all()
        assert "y ~" in str(fit)
        questions = [
            pr.diagnose,
            pr.explain,
            lambda fit: pr.slope(fit, "a"),
            lambda fit: pr.solve(fit, "a", 1),
            lambda fit: pr.bootstrap(fit, 2),
            *([] if how in ROBUST else [pr.loo]),
        ]
        for question in questions:
            with suppress(pr.ProbregError):
                assert str(question(fit))

    with ignoring_warnings():
        check()
    assert len(answered) >= 10
