"""What the report says of groups and smooths."""

import html

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probreg as pr
from probreg.checks.residuals import residuals_of
from probreg.reporting import variation
from probreg.reporting.bearing import _without

SLEEP = pr.datasets.load("sleepstudy")
FORMULA = "Reaction ~ Days + (Days | Subject)"


def test_the_sentences_give_lme4s_figures():
    sds, correlation, shares = variation.of_groups(pr.Model(FORMULA, SLEEP).mle())
    assert "the intercept varies with a standard deviation of 24.7" in sds
    assert "the coefficient of Days with one of 5.92" in sds
    assert "correlation of 0.07" in correlation
    # (612.1 + 2 * 4.5 * 9.604 + 28.5 * 35.07) over that plus 654.9
    assert "72% lies between levels of Subject" in shares


def test_a_report_with_groups_and_a_smooth():
    table = SLEEP.assign(Subject="<b>$" + SLEEP["Subject"].astype(str))
    fit = pr.Model("Reaction ~ s(Days, k=5) + (1 | Subject)", table).mle()
    page = pr.report(fit, repairs=False).html
    text = html.unescape(page)
    for words in ("The effects of Subject", "Pooling across Subject", "including the groups' own"):
        assert words in text
    assert "<b>$" not in page
    assert "s(Days, k=5)[1]" not in text
    assert "Regression to the mean" not in text


def test_a_boundary_estimate_points_to_the_posterior():
    model = pr.Model("Reaction ~ Days + (1 | half)", SLEEP.assign(half=np.arange(180) % 2))
    [sentence] = variation.boundaries({"REML": model.mle(), "Bayes": model.sample(seed=0)})
    assert "sd(Intercept|half) is estimated as zero" in sentence
    assert 'The fit "Bayes" allows' in sentence


@pytest.mark.parametrize("formula", [FORMULA, "Reaction ~ s(Days, k=5) + (1 | Subject)"])
def test_the_refit_without_outliers_forgets_them(formula):
    table = SLEEP.assign(Reaction=SLEEP["Reaction"] + 900 * (SLEEP.index == 19))
    fit, new = pr.Model(formula, table).mle(), SLEEP[15:20]
    without = _without(fit, residuals_of(fit).table.loc[[19]])
    expected = pr.Model(formula, table.drop(19)).mle()
    assert_allclose(without.predict(new), expected.predict(new), rtol=1e-4)
