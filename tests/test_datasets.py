from pathlib import Path

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes

from probreg import datasets
from probreg.support.errors import ProbregError


@pytest.mark.parametrize("name", datasets.names())
def test_a_data_set_is_complete_and_as_described(name):
    table, description = datasets.load(name), datasets.describe(name)
    assert list(table) == list(description.columns)
    assert table.notna().all(axis=None)
    assert description.source in str(description)


@pytest.mark.parametrize("name", datasets.names())
def test_the_manual_gives_the_size_and_licence(name):
    manual = (Path(__file__).parent.parent / "docs" / "datasets.md").read_text(encoding="utf-8")
    [row] = [line for line in manual.splitlines() if line.startswith(f"| `{name}`")]
    assert f"| {len(datasets.load(name)):,} |" in row
    assert datasets.describe(name).licence in row


@pytest.mark.parametrize(
    ("name", "formula", "published", "decimals"),
    [
        ("kidiq", "kid_score ~ mom_hs * mom_iq", [-11.48, 51.27, 0.97, -0.48], 2),
        ("mtcars", "mpg ~ hp + I(hp**2)", [40.4091, -0.2133, 0.0004], 4),
        (
            "stackloss",
            "Q('stack.loss') ~ Q('Air.Flow') + Q('Water.Temp') + Q('Acid.Conc.')",
            [-39.9197, 0.7156, 1.2953, -0.1521],
            4,
        ),
    ],
)
def test_least_squares_gives_the_textbook_figures(name, formula, published, decimals):
    fit = smf.ols(formula, datasets.load(name)).fit()
    assert_allclose(np.round(fit.params, decimals), published)


def test_diabetes_is_unscaled():
    assert_allclose(datasets.load("diabetes"), load_diabetes(as_frame=True, scaled=False).frame)


def test_cars_are_indexed_by_name():
    assert datasets.load("mtcars").loc["Mazda RX4", "hp"] == 110


def test_the_added_dates_put_no_workday_on_a_weekend():
    days = datasets.load("electricity")
    assert days.loc[days["date"].dt.day_of_week >= 5, "workday"].sum() == 0


def test_an_unknown_name_gets_the_nearest_one():
    with pytest.raises(ProbregError, match="Did you mean 'kidiq'"):
        datasets.load("kid_iq")
