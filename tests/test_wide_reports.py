"""A report leaves out what a fit that passes through its rows can't show."""

import numpy as np
import pandas as pd
import pytest

import probreg as pr
from probreg.reporting.content import Content

pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(40, 100))).add_prefix("x")
    data["y"] = 2 * data["x0"] + rng.normal(size=40)
    return pr.Model("y ~ .", data, prior=pr.priors.Ridge(0.001)).sample(seed=0)


def test_the_report_draws_nothing_that_rests_on_residuals_or_sigma(wide):
    content = Content(pr.compare({"ridge": wide}))
    found = content.found()
    assert content.trust()["figures"] == content.trust()["problems"] == []
    assert found["figures"] == found["more_figures"] == []
    assert [each.title for each in found["forest"]] == ["The slopes, side by side"]
    assert found["note"].endswith('In "ridge", sigma reflects lam and not the noise.')


def test_the_line_has_no_band_for_new_rows(wide):
    bands = [each.get_alpha() for each in pr.plot.line(wide).axes[0].collections]
    assert 0.3 in bands
    assert 0.08 not in bands
