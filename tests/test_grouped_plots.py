"""Plots of fits with groups and smooths draw the numbers that the fits give."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr

SLEEP = pr.datasets.load("sleepstudy")
FORMULA = "Reaction ~ Days + (Days | Subject)"


@pytest.fixture(scope="module")
def fit():
    return pr.Model(FORMULA, SLEEP).mle()


def test_the_caterpillar_names_each_level_beside_its_own_intervals(fit):
    frames, table = pr.plot.group_effects(fit).axes, fit.group_effects()
    names = [int(each.get_text()) for each in frames[0].get_yticklabels()]
    assert (names[0], names[-1]) == (309, 337)
    for axes, term in zip(frames, ["Intercept", "Days"], strict=True):
        own = table.xs(term, level="term").loc[names]
        assert_allclose(axes.lines[0].get_xdata(), own["estimate"])
        assert_allclose(np.array(axes.collections[0].get_segments())[..., 0], own.iloc[:, 2:])


def test_many_levels_are_ranked_and_not_named():
    rng, g = np.random.default_rng(0), np.arange(1500) // 3
    table = pd.DataFrame({"g": g, "y": rng.normal(size=500)[g] + rng.normal(size=1500)})
    many = pr.Model("y ~ 1 + (1 | g)", table).mle()
    [axes] = pr.plot.group_effects(many).axes
    assert_allclose(axes.lines[0].get_xdata(), np.sort(many.group_effects()["estimate"]))
    assert (len(axes.get_yticks()), len(axes.collections[0].get_segments())) == (0, 150)


def test_pooling_draws_each_least_squares_line_that_a_group_supports():
    table = SLEEP[(SLEEP["Subject"] != 308) | (SLEEP["Days"] == 4)]
    fit = pr.Model(FORMULA, table).mle()
    frames = pr.plot.pooling(fit).axes
    assert len(frames) == 18
    for axes in frames:
        subject = int(axes.get_title("left"))
        own, (dots, *alone, partly, whole) = table[table["Subject"] == subject], axes.lines
        days = whole.get_xdata()
        assert_allclose(np.sort(dots.get_ydata()), np.sort(own["Reaction"]))
        expected = fit.predict(pd.DataFrame({"Days": days, "Subject": subject}))["estimate"]
        assert_allclose(partly.get_ydata(), expected)
        assert len(alone) == (subject != 308)
        for line, rows in zip([whole, *alone], [table, own], strict=False):
            least = np.polyfit(rows["Days"], rows["Reaction"], 1)
            assert_allclose(line.get_ydata(), np.polyval(least, days))


def test_pooled_intercepts_lie_beside_the_weighted_means():
    table = SLEEP.sample(100, random_state=0).assign(w=lambda rows: 1 + rows["Days"])
    fit = pr.Model("Reaction ~ 1 + (1 | Subject)", table, weights="w").mle()
    alone, partly, whole = pr.plot.pooling(fit).axes[0].lines
    sums = table.assign(y=table["w"] * table["Reaction"]).groupby("Subject")[["y", "w"]].sum()
    assert_allclose(alone.get_ydata(), sums["y"] / sums["w"])
    assert_allclose(alone.get_xdata(), table.groupby("Subject").size(), atol=0.31)
    assert_allclose(partly.get_ydata(), fit.coef.iloc[0] + fit.group_effects()["estimate"])
    assert_allclose(whole.get_ydata(), sums["y"].sum() / sums["w"].sum())


def test_the_line_is_a_typical_groups_unless_it_is_by_group(fit):
    [axes] = pr.plot.line(fit).axes
    assert axes.get_title("right") == "for a typical group"
    days, drawn = axes.lines[-1].get_data()
    assert_allclose(drawn, 251.405105 + 10.467286 * days)
    axes = pr.plot.line(fit, by="Subject").axes[-1]
    days, drawn = axes.lines[-1].get_data()
    assert axes.get_title("left") == "308"
    assert_allclose(drawn, 253.6637 + 19.6663 * days, rtol=1e-5)  # lme4's coef()


def test_slopes_along_a_grouping_are_the_groups_own(fit):
    own = fit.coef["Days"] + fit.group_effects().xs("Days", level="term")["estimate"]
    assert_allclose(pr.plot.slope(fit, "Days", "Subject").axes[0].lines[0].get_xdata(), own)


def test_the_forest_hides_a_smooths_basis_and_has_the_fits_own_intervals():
    table = SLEEP.assign(odd=SLEEP["Subject"] % 2)
    fit = pr.Model("Reaction ~ odd + s(Days, k=5) + (1 | Subject)", table).mle()
    [axes] = pr.plot.forest(fit, standardize=False).axes
    assert [each.get_text() for each in axes.get_yticklabels()] == ["odd", "Days"]
    assert_allclose(axes.lines[0].get_xdata(), fit.summary().loc["odd", ["lower", "upper"]])


@pytest.mark.parametrize("draw", [pr.plot.sd_line, pr.plot.sampling_distribution])
def test_plots_that_ignore_groups_refuse(fit, draw):
    with pytest.raises(pr.ProbregError, match="groups"):
        draw(fit)


@pytest.mark.parametrize("draw", [pr.plot.pooling, pr.plot.group_effects])
def test_plots_of_groups_need_some(draw):
    with pytest.raises(pr.ProbregError, match="has no groups"):
        draw(pr.Model("Reaction ~ Days", SLEEP).mle())


@pytest.mark.parametrize("group_sd", [0, 1])
def test_a_sound_fit_has_level_residuals_on_the_boundary_and_off_it(group_sd):
    rng, g = np.random.default_rng(0), np.arange(60) // 5
    x, noise = rng.normal(size=(2, 60))
    noise -= pd.Series(noise).groupby(g).transform("mean").to_numpy()
    table = pd.DataFrame({"g": g, "x": x, "y": noise + group_sd * rng.normal(size=12)[g]})
    fit = pr.Model("y ~ x + (1 | g)", table).mle()
    assert bool(fit.boundary) == (group_sd == 0)
    points = pr.plot.residuals(fit).axes[0].lines[0].get_xydata()
    # REML makes them uncorrelated, but for the rows' unequal leverages.
    assert abs(np.corrcoef(points.T)[0, 1]) < 0.02
