"""Plots show the fit's true shape, and stay readable on awkward models."""

from itertools import pairwise

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from numpy.testing import assert_allclose

import probreg as pr


def noise(count, sd=0.1):
    return np.random.default_rng(0).normal(0, sd, count)


def curves(axes):
    drawn = [each for each in axes.lines if each.get_linestyle() != "None"]
    return [each.get_xydata().T for each in drawn if len(each.get_xdata()) > 2]


def names(axes):
    return [each.get_text().replace("\n", " ") for each in axes.get_yticklabels()]


@pytest.mark.parametrize(
    "terms", ["sin(2*pi*t) + cos(2*pi*t)", "I(t >= 12) + pmax(t - 20, 0)", "ns(t, 45)", "floor(t)"]
)
def test_the_line_is_the_fit_between_its_points_too(terms):
    t = np.arange(480) / 16
    y = 3 * np.sin(2 * np.pi * t + 1) + 5 * (t >= 12) + np.floor(t) / 3 + noise(480)
    fit = pr.Model(f"y ~ {terms}", {"t": t, "y": y}).mle()
    (curve,) = curves(pr.plot.line(fit, "t").axes[0])
    expected = fit.predict({"t": t})["estimate"]
    assert_allclose(np.interp(t, *curve), expected, atol=0.02 * np.ptp(expected))


def test_the_slope_of_a_cycle_has_every_turn():
    t = np.arange(480) / 12
    fit = pr.Model("y ~ sin(2*pi*t)", {"t": t, "y": np.sin(2 * np.pi * t) + noise(480)}).mle()
    (curve,) = curves(pr.plot.slope(fit, "t").axes[0])
    assert_allclose(np.interp(t, *curve), 2 * np.pi * np.cos(2 * np.pi * t), atol=0.3)


def test_a_cycle_finer_than_a_pixel_fills_its_envelope():
    t = np.linspace(0, 2048, 9001)
    data = {"t": t, "y": np.sin(2 * np.pi * t + 1) + noise(len(t))}
    fit = pr.Model("y ~ sin(2*pi*t) + cos(2*pi*t)", data).mle()
    ((x, y),) = curves(pr.plot.line(fit).axes[0])
    parts = pd.Series(y).groupby(x.clip(max=2047) // 16)
    assert_allclose([parts.min(), -parts.max()], -1, atol=0.05)


def test_a_straight_line_stays_cheap(cars):
    ((x, _),) = curves(pr.plot.line(pr.Model("mpg ~ wt", cars).mle()).axes[0])
    assert len(x) == 65


def test_binned_means_are_not_joined_into_a_false_cycle():
    t = np.arange(276) / 12
    fit = pr.Model("y ~ sin(2*pi*t)", {"t": t, "y": np.sin(2 * np.pi * t) + noise(276)}).mle()
    assert not curves(pr.plot.binned_means(fit).axes[0])


def test_many_groups_get_a_panel_each():
    data = pd.DataFrame({"g": list("abcdef") * 20, "x": noise(120, 1)})
    figure = pr.plot.line(pr.Model("y ~ x * g", data.assign(y=noise(240)[120:])).mle())
    assert [each.get_title("left") for each in figure.axes] == [f"g = {g}" for g in "abcdef"]
    assert [len(curves(each)) for each in figure.axes] == [1] * 6
    assert not figure.legends


def test_a_large_factor_hides_no_other_slope_in_the_forest():
    site, treated = np.repeat(np.arange(40), 10), np.tile([0, 1], 200)
    data = {"site": site, "treated": treated, "y": 100 * site + treated + noise(400)}
    first, second = pr.plot.forest(pr.Model("y ~ factor(site) + treated", data).mle()).axes
    assert names(first) == [f"site = {each}" for each in range(21, 40)]
    assert names(second) == ["treated"]
    assert second.get_xlim()[1] < 1


def test_the_forest_spells_out_interactions():
    grade, dose = np.repeat([1, 2, 3], 20), np.tile(["low", "mid", "top"], 20)
    data = {"grade_in_school": grade, "dose_per_day": dose, "y": noise(60)}
    fit = pr.Model("y ~ factor(grade_in_school) * dose_per_day", data).mle()
    (axes,) = pr.plot.forest(fit, standardize=False).axes
    shown = dict(zip(names(axes), axes.collections[0].get_offsets()[:, 0], strict=True))
    assert_allclose(
        shown["grade_in_school = 3 × dose_per_day = mid"],
        fit.coef["factor(grade_in_school)[T.3]:dose_per_day[T.mid]"],
    )


@pytest.mark.parametrize(
    "x",
    [
        np.linspace(2e5, 1.8e6, 60),
        np.linspace(1e6, 1e6 + 700, 60),
        np.linspace(-0.00175, -0.00105, 60),
        pd.date_range("2020-01-01", periods=60, freq="9h"),
    ],
)
def test_ticks_stay_apart(x):
    fit = pr.Model("y ~ x + z", {"x": x, "z": noise(120)[60:], "y": 1e6 + noise(60, 1e5)}).mle()
    for figure in (
        pr.plot.line(fit, "x"),
        pr.plot.residuals_by_predictor(fit),
        pr.plot.forest(fit),
    ):
        FigureCanvasAgg(figure).draw()
        for axes in figure.axes:
            boxes = [each.get_window_extent() for each in axes.get_xticklabels()]
            assert len(boxes) >= 2
            assert all(left.x1 < right.x0 for left, right in pairwise(boxes))


@pytest.fixture(scope="module")
def school():
    """Each grade takes its own pre-test, and is of its own age."""
    grade, rng = np.repeat([1, 2, 3, 4], 40), np.random.default_rng(0)
    data = pd.DataFrame({"grade": grade, "treated": np.tile([0, 1], 80)})
    data["pre"], data["age"] = 30 * grade + rng.normal(0, 3, 160), 5 + grade + rng.random(160)
    return data.assign(y=data.pre * data.age / grade + 4 * data.treated + rng.normal(size=160))


def test_a_groups_line_rests_on_its_own_rows(school):
    fit = pr.Model("y ~ pre * (factor(grade) + age)", school).mle()
    figure = pr.plot.line(fit, "pre")
    for axes, (_, own) in zip(figure.axes, school.groupby("grade"), strict=True):
        ((x, y),) = curves(axes)
        assert_allclose(x[[0, -1]], [own.pre.min(), own.pre.max()])
        assert_allclose(y[0], fit.predict(own.assign(pre=x[0]))["estimate"].mean())


def test_a_groups_slope_rests_on_its_own_rows(school):
    fit = pr.Model("y ~ pre * age + factor(grade)", school).mle()
    shown = pr.plot.slope(fit, "pre", "grade").axes[0].lines[0].get_ydata()
    assert_allclose(
        shown, fit.coef["pre"] + fit.coef["pre:age"] * school.groupby("grade").age.mean()
    )


def test_no_line_runs_across_groups_that_divide_the_axis(school):
    fit = pr.Model("y ~ factor(grade) * treated * pre", school).mle()
    figure = pr.plot.line(fit, "pre", by="treated")
    drawn = [each for axes in figure.axes for each in curves(axes)]
    for (x, y), (_, own) in zip(drawn, school.groupby(["grade", "treated"]), strict=True):
        assert_allclose(np.interp(own.pre, x, y), fit.predict(own)["estimate"])


def test_a_fit_saved_with_a_sample_of_its_rows_draws_its_groups(school, tmp_path):
    table = dd.from_pandas(pd.concat([school] * 700, ignore_index=True), 2)
    fit = pr.Model("y ~ pre * treated + age", table).mle()
    pr.save_fit(fit, tmp_path / "fit.nc")
    loaded = pr.load_fit(tmp_path / "fit.nc")
    assert loaded.design.is_sampled
    expected, found = (curves(pr.plot.line(each, "pre").axes[0]) for each in (fit, loaded))
    assert_allclose(found, expected, rtol=0.01)
