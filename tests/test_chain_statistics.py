"""The chains' diagnostics are ArviZ's."""

import subprocess
import sys

import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy import signal

import probreg as pr
from probreg.engines.chain_statistics import statistics
from probreg.fits import posterior


@pytest.mark.parametrize("shape", [(4, 1000), (3, 251), (2, 30), (2, 9), (4, 4)])
def test_they_equal_arviz(shape):
    rng = np.random.default_rng(0)
    rhos = (-0.9, -0.3, 0, 0, 0.5, 0.9, 0.999)
    values = np.array([signal.lfilter([1], [1, -rho], rng.normal(size=shape)) for rho in rhos])
    apart = values[2] + np.arange(shape[0])[:, None]
    values = np.array([*values, apart, values[4].round(), np.exp(3 * values[5])])
    found = statistics(values)
    assert_allclose(found["mcse"], array_stats.mcse(values))
    assert_allclose(found["ess_bulk"], array_stats.ess(values, method="bulk"))
    assert_allclose(found["ess_tail"], array_stats.ess(values, method="tail", prob=(0.05, 0.95)))
    assert_allclose(found["r_hat"], array_stats.rhat(values))


def test_a_constant_has_none_and_units_do_not_matter():
    draws = np.random.default_rng(0).normal(size=(4, 100))
    found = statistics(np.array([draws, 1e-30 * draws, 0 * draws]))
    assert_allclose(found["ess_bulk"], [found["ess_bulk"][0]] * 2 + [np.nan])
    assert_allclose(found["mcse"], found["mcse"][0] * np.array([1, 1e-30, np.nan]))


def test_printing_a_posterior_imports_neither_arviz_nor_jax():
    code = (
        "import sys, probreg as pr; str(pr.Model('mpg ~ wt', pr.datasets.load('mtcars')).sample());"
        "print(sorted({'arviz_stats', 'jax', 'xarray', 'matplotlib'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("formula", "rows", "notes"),
    [("y ~ factor(g)", 26, 1), ("y ~ s(x, k=70)", 4, 0), ("y ~ x", 3, 0)],
)
def test_printing_finds_the_statistics_of_just_the_rows_shown(formula, rows, notes, monkeypatch):
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    fit = pr.Model(formula, {"x": x, "y": x + noise, "g": np.arange(400) % 100}).sample(seed=0)
    asked = []
    monkeypatch.setattr(posterior, "statistics", lambda v: asked.append(len(v)) or statistics(v))
    assert str(fit).count("The 25 clearest of 100 coefficients; `summary()`") == notes
    assert asked == [rows]


def test_robust_and_discrete_posteriors_of_many_rows_need_no_jax():
    code = (
        "import sys, numpy as np, probreg as pr; rng = np.random.default_rng(0);"
        "rows = {'x': rng.normal(size=900), 'y': rng.standard_t(4, 900)};"
        "rows['k'] = rng.poisson(3, 900); families = 'student_t', 'laplace', 'poisson';"
        "[str(pr.Model(f'{y} ~ x', rows, family=each).sample(seed=0))"
        " for y, each in zip('yyk', families)]; print('jax' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
