"""Models with groups or smooths that would run away are refused before they are fitted."""

import numpy as np
import pandas as pd
import pytest

import probreg as pr
from probreg.model import fitting
from probreg.support import limits

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(400, 16))).add_prefix("x")
DATA = DATA.assign(y=RNG.integers(2, size=400), g=np.arange(400) % 200, h=np.arange(400) % 7)


def test_too_many_variances_are_refused_and_the_way_out_works():
    terms = " + ".join(DATA.columns[:16])
    with pytest.raises(pr.ProbregError, match=r"correlations .*: 306, .* \(x \|\| g\)"):
        pr.Model(f"y ~ ({terms} | g) + ({terms} | h)", DATA)
    assert len(pr.Model(f"y ~ ({terms} || g) + ({terms} || h)", DATA).design.groups) == 2


@pytest.mark.parametrize(
    ("options", "method", "way_out"),
    [
        ({"family": "bernoulli"}, "auto", r"`mle\(\)`"),
        ({"family": "student_t"}, "auto", "default family"),
        ({"prior": pr.Lasso()}, "auto", "default family, prior"),
        ({}, "nuts", "and method"),
    ],
)
def test_sampling_every_effect_is_refused_before_any_draw(options, method, way_out, monkeypatch):
    monkeypatch.setattr(fitting, "draw", lambda *_: pytest.fail("It began to draw."))
    model = pr.Model("y ~ x0 + (1 | g)", DATA, **options)
    with pytest.raises(pr.ProbregError, match=f"draws × group effects: 400,000,000.*{way_out}"):
        model.sample(draws=500_000, method=method)
    monkeypatch.setattr(limits, "ROWS_SAMPLED_WITH_EFFECTS", 399)
    with pytest.raises(pr.ProbregError, match=f"Too many rows.*: 400, .*{way_out}"):
        model.sample(method=method)


def test_effects_that_are_integrated_out_have_no_limit_on_rows(monkeypatch):
    monkeypatch.setattr(limits, "ROWS_SAMPLED_WITH_EFFECTS", 399)
    assert pr.Model("y ~ x0 + (1 | h)", DATA).sample(seed=0).method == "marginal"
