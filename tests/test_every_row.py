"""On Dask, averages and scores use every row; and rankings use the rows that all can score."""

import itertools

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import probreg as pr
from probreg.effects.scenarios import Averager

N = 24_000
_tokens = itertools.count()


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": rng.uniform(1, 4, N),
            "z": np.sort(rng.lognormal(size=N)),
            "g": rng.choice(list("abc"), N),
            "w": rng.choice([1.0, 2.0], N),
        }
    )
    return frame.assign(y=30 + frame.x * frame.z + (frame.g == "b") + rng.normal(size=N))


def both(formula, data, partitions=5, **options):
    tables = data, dd.from_pandas(data, npartitions=partitions)
    return [pr.Model(formula, each, **options).mle() for each in tables]


def test_an_average_row_is_the_designs_own(data):
    data = data[::40]
    fit = pr.Model("y ~ poly(x, 2) * g * z + offset(x / z)", data, weights="w").mle()
    for setting in ({}, {"x": 2.0}, {"g": "b"}, {"z": 1.5, "x": 3.0}):
        expected = fit.predict(data.assign(**setting))["estimate"].mean()
        assert Averager(fit.design).row(setting) @ np.append(fit.coef, 1) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:Extrapolating")
@pytest.mark.parametrize(
    ("formula", "weights"),
    [("y ~ x * z + g:z", None), ("log(y) ~ log(x + z) + g * I(x^2) + x:z", "w")],
)
def test_effects_are_those_of_the_whole_table(formula, weights, data):
    whole, split = both(formula, data, weights=weights)
    for call in (
        lambda fit: pr.slope(fit, "x"),
        lambda fit: pr.slope(fit, "g", at={"x": [2, 3]}),
        lambda fit: pr.contrast(fit, {"x": [1.5, 2]}, {"x": 3, "g": "b"}),
        lambda fit: pr.solve(fit, "x", 34, scale="original"),
    ):
        expected = call(whole)
        assert len(expected)
        assert_frame_equal(call(split), expected, rtol=1e-7, atol=0)
    assert pr.explain(split) == pr.explain(whole)


@pytest.mark.parametrize(
    ("formula", "call", "most"),
    [
        ("y ~ x * z", lambda fit: pr.slope(fit, "x", at={"x": [1.5, 2, 3]}), 1),
        ("y ~ ns(x, 3) * z", lambda fit: pr.solve(fit, "x", 34), 1),
        ("y ~ log(x + z)", lambda fit: pr.solve(fit, "x", 34), 6),
        ("y ~ x * z + g", lambda fit: pr.plot.line(fit, "x"), 3),
        ("y ~ x * z", lambda fit: pr.plot.slope(fit, "x"), 2),
        ("y ~ x * z + I(x^2)", pr.explain, 4),
        ("y ~ log(x + z)", lambda fit: pr.plot.line(fit, "x"), 2),
        ("y ~ log(x + z)", lambda fit: pr.plot.slope(fit, "x"), 2),
        ("y ~ x * z", pr.loo, 1),
    ],
)
def test_few_passes_are_made(formula, call, most, data):
    reads = []

    def read(number, token):
        reads.append(number)
        return data[number::2]

    with dask.config.set(scheduler="synchronous"):
        frame = dd.from_map(read, range(2), args=[next(_tokens)], meta=data[:0])
        fit = pr.Model(formula, frame, weights="w").mle()
        assert fit.design.is_sampled
        reads.clear()
        call(fit)
    assert len(reads) <= 2 * most


def test_scores_and_rankings_are_those_of_the_whole_table(data):
    data = data.assign(g=data.g.mask(data.index == 20_001, "rare"))
    formulas = ["y ~ x * z", "y ~ x * z + g", "log(y) ~ x * z + g"]
    pairs = {each: both(each, data, 3 + at, weights="w") for at, each in enumerate(formulas)}
    whole, split = (pr.loo(fit) for fit in pairs["y ~ x * z"])
    assert_allclose([split.elpd, split.se, split.r2], [whole.elpd, whole.se, whole.r2], rtol=1e-9)
    assert_series_equal(split.pointwise, whole.pointwise)
    whole, split = (pr.compare({name: pair[at] for name, pair in pairs.items()}) for at in (0, 1))
    assert_frame_equal(split.predictive, whole.predictive, rtol=1e-7, atol=1e-6)
    assert list(split.left_out) == [20_001]
    mixed = pr.compare({name: pair[at % 2] for at, (name, pair) in enumerate(pairs.items())})
    assert_frame_equal(mixed.predictive, whole.predictive, rtol=1e-7, atol=1e-6)

    changed = data.assign(y=data.y.mask(data.index == 5, 31.0))
    with pytest.raises(pr.ProbregError, match="different rows"):
        _ = pr.compare([pairs["y ~ x * z"][1], both("y ~ x", changed)[1]]).predictive


def test_importance_sampling_scores_and_refits_on_dask(data):
    data = data.assign(y=data.y.mask(data.index == N - 1, 1500.0))
    tables = data, dd.from_pandas(data, npartitions=4)
    models = (pr.Model("y ~ x * z", each, prior=pr.Lasso(lam=0.001)) for each in tables)
    whole, split = (pr.loo(model.sample(250, seed=0)) for model in models)
    assert split.refitted == whole.refitted > 0
    assert_allclose(split.pointwise, whole.pointwise, rtol=1e-5)


def test_nesting_is_judged_on_every_row(data):
    data = data.assign(s=data.x + data.z)
    tests = [
        pr.f_test(*pair)
        for pair in zip(both("y ~ s", data, 3), both("y ~ x * z", data), strict=True)
    ]
    assert_allclose(*tests)
    large = both("y ~ x * z", data)[1]
    unseen = data.index.difference(large.design.rows.index)[0]
    data.loc[unseen, "s"] += 5
    with pytest.raises(pr.ProbregError, match="isn't a special case"):
        pr.f_test(both("y ~ s", data)[1], both("y ~ x * z", data)[1])


def test_a_saved_sample_gives_the_right_number_or_none(data, tmp_path):
    def saved(formula, **options):
        whole, split = both(formula, data, **options)
        pr.save_fit(split, tmp_path / "fit.nc")
        return whole, pr.load_fit(tmp_path / "fit.nc")

    (small, saved_small), (whole, fit) = saved("y ~ x"), saved("y ~ x * z")
    assert_allclose(pr.slope(fit, "x"), pr.slope(whole, "x"))
    assert_allclose(pr.solve(fit, "x", 34), pr.solve(whole, "x", 34))
    assert_allclose(pr.f_test(saved_small, fit), pr.f_test(small, whole))
    assert pr.diagnose(fit).findings["independence"].status == "skipped"
    assert "residuals (min" not in str(fit)
    curved = saved("y ~ log(x + z)")[1]
    for call in (
        lambda: pr.loo(fit),
        lambda: pr.compare([saved_small, fit]).predictive,
        lambda: pr.slope(curved, "x"),
        lambda: fit.residuals,
        fit.predict,
    ):
        with pytest.raises(pr.ProbregError, match="sample"):
            call()
    page = pr.report({"curved": curved, "product": fit}, repairs=False).html
    assert "needs every row" in page
    assert "in rows left out" not in page


@pytest.mark.parametrize("method", ["mle", "sample"])
def test_one_unpredictable_row_does_not_crown_the_worse_fit(method):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=300), "g": ["rare", *rng.choice(["a", "b"], 299)]})
    data["y"] = data.x + 3 * (data.g == "b") + rng.normal(size=300)
    formulas = {"worse": "y ~ x", "better": "y ~ x + g"}
    fits = {name: getattr(pr.Model(each, data), method)() for name, each in formulas.items()}
    comparison = pr.compare(fits)
    with pytest.warns(pr.ProbregWarning, match="withheld"):
        expected = [pr.loo(fits[name]).pointwise[1:].sum() for name in ("better", "worse")]
    assert_allclose(comparison.predictive["elpd"], expected)
    assert comparison.predictive.loc["better", "weight"] > 0.9
    assert list(comparison.left_out) == [0]
    assert '299 of 300 rows that every fit can score. Left out: row 0, since "better"' in " ".join(
        str(comparison).split()
    )
    page = pr.report(fits, repairs=False).html
    assert "From the fit &#34;better&#34;" in page
    assert "Clearly worse than &#34;better&#34; at predicting: &#34;worse&#34;." in page
