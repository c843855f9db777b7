"""The shortcuts of `solve` along a straight input give the answers of the general search."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probreg as pr
from probreg.effects import inverse
from probreg.support.errors import quietly


@pytest.mark.parametrize("groups", ["known", "new"])
def test_a_line_of_draws_among_groups(groups, monkeypatch):
    sleep = pr.datasets.load("sleepstudy")
    fit = pr.Model("Reaction ~ Days + (Days | Subject)", sleep).sample(seed=0)
    assert isinstance(inverse._method(fit, "Days", {}, 0.95, groups, False)[0], inverse.DrawnLine)
    found = pr.solve(fit, "Days", [270, 320], groups=groups)
    monkeypatch.setattr(inverse.DrawnLine, "suits", lambda *_: False)
    assert_allclose(found, pr.solve(fit, "Days", [270, 320], groups=groups), rtol=1e-7)


@pytest.mark.parametrize("var", ["weight", "age"])
def test_a_coarse_grid_under_a_link(var, monkeypatch):
    """Age's slope may be zero, so its interval is unbounded."""
    model = pr.Model("low ~ weight + age", pr.datasets.load("birthwt"), family="bernoulli")
    fit, grids = model.sample(draws=250, seed=0), inverse._grids
    with quietly():
        found = pr.solve(fit, var, [0.2, 0.3, 0.6])
        monkeypatch.setattr(inverse, "_grids", lambda *a, is_costly: grids(*a, is_costly=False))
        assert_allclose(found, pr.solve(fit, var, [0.2, 0.3, 0.6]), rtol=1e-7)
    assert np.isinf(found).any(axis=None) == (var == "age")
