"""Any formula and any table give a finite, right answer or a `ProbregError`."""

from contextlib import suppress

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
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


@settings(max_examples=300)
@given(TERMS | SCRAMBLED, tables())
def test_least_squares_is_optimal_or_refused(terms, table):
    with ignoring_warnings(), suppress(pr.ProbregError):
        fit = pr.Model(f"y ~ {terms}", table).mle()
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


@settings(max_examples=100)
@given(TERMS, tables(), PRIORS, st.sampled_from(["mle", "map", "sample", "laplace", "student_t"]))
def test_every_analysis_answers_or_refuses(terms, table, prior, how):
    robust = how in ("laplace", "student_t")
    with ignoring_warnings(), suppress(pr.ProbregError):
        model = pr.Model(f"y ~ {terms}", table, **({"family": how} if robust else {"prior": prior}))
        fit = (
            model.sample(draws=50, chains=2, seed=0)
            if how == "sample"
            else getattr(model, "mle" if robust else how)()
        )
        assert np.isfinite([*fit.beta, fit.sigma]).all()
        questions = [
            str,
            pr.diagnose,
            pr.explain,
            lambda fit: pr.slope(fit, "a"),
            lambda fit: pr.solve(fit, "a", 1),
        ]
        for question in (
            *questions,
            lambda fit: pr.bootstrap(fit, 2),
            *([] if robust else [pr.loo]),
        ):
            with suppress(pr.ProbregError):
                assert str(question(fit))
