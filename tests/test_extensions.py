"""A family, a prior and a scale mixture, each defined here alone, work throughout."""

from dataclasses import dataclass

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import assert_same_distribution, parameters, simulated, stock_nuts

import probreg as pr
from probreg.families import Family
from probreg.priors.base import CentredIntercept, JointPrior, Prior, Slopes
from probreg.priors.coding import recode
from probreg.priors.mixture import Mixture
from probreg.priors.scalar import HalfCauchy


@dataclass(frozen=True)
class Skewed(Family):
    label = "Gumbel"
    parameters = ("spread",)

    def default_prior(self, name):
        return dist.HalfNormal(5.0)

    def distribution(self, location, weights, spread):
        return dist.Gumbel(location, spread)


class PooledSlopes(Slopes):
    def distribution(self, sigma):
        centre = numpyro.sample("centre", dist.Normal())
        return dist.Logistic(centre, 0.3).expand([self.coding.size]).to_event(1)


class LogNormalSlopes(Mixture):
    def local_prior(self):
        return dist.LogNormal(-1.0, 0.5)

    def draw_local(self, rng, shape):
        return rng.lognormal(-2, 1, shape)

    def local_density(self, v):
        return stats.norm.pdf(np.log(v), -2, 1)


@dataclass(frozen=True)
class Pooled(Prior):
    def slopes(self, **columns):
        return PooledSlopes(**columns)

    def bind(self, data, encoder, scales):
        coded, coding = recode(data, encoder, True)
        intercept = CentredIntercept.of(data, scales, flat=False)
        return JointPrior(self.slopes(coded=coded, coding=coding), intercept, scales.sigma_prior)


class LogNormalScales(Pooled):
    def slopes(self, **columns):
        return LogNormalSlopes(tau_scale=0.5, tau=HalfCauchy(0.5), **columns)


@pytest.mark.parametrize(
    ("options", "engine", "scalars"),
    [
        ({"family": Skewed()}, "nuts", ["spread"]),
        pytest.param({"prior": Pooled()}, "nuts", ["sigma"], marks=pytest.mark.long),
        ({"prior": LogNormalScales()}, "gibbs", ["sigma", "tau"]),
    ],
    ids=["family", "prior", "mixture"],
)
def test_one_definition_works_throughout(options, engine, scalars, tmp_path):
    data = simulated(40, 3, noise=lambda rng, n: rng.gumbel(0, 1, n))
    model = pr.Model("y ~ .", data, **options)
    fit, names = model.sample(seed=0), ["beta", *scalars]
    assert fit.method == engine
    assert_same_distribution(
        parameters(fit.draws, names), stock_nuts(model.plain_program, 8000, names)
    )

    predicted = fit.predict(kind="observation")
    assert data["y"].between(predicted["lower"], predicted["upper"]).mean() > 0.9
    assert_allclose(pr.slope(fit, "x0")["estimate"], fit.coef["x0"], rtol=1e-6)
    assert abs(pr.loo(fit).elpd - pr.loo(pr.Model("y ~ .", data).mle()).elpd) < 10
    assert pr.diagnose(fit).findings["convergence"].status == "ok"
    pr.report({"MLE": model.mle(), "Bayes": fit}, tmp_path / "report.html", repairs=False)
    assert "x0" in (tmp_path / "report.html").read_text(encoding="utf-8")
    pr.save_fit(fit, tmp_path / "fit.nc")
    opened = pr.load_fit(tmp_path / "fit.nc", options.get("family"))
    assert opened.predict(kind="observation").equals(predicted)


def test_a_built_in_familys_subclass_keeps_its_own_default_prior():
    class NearlyKnown(pr.families.NegativeBinomial):
        def default_prior(self, name):
            return dist.LogNormal(3, 0.001)

    y = np.random.default_rng(0).negative_binomial(5, 0.5, 50)
    fit = pr.Model("y ~ 1", {"y": y}, family=NearlyKnown()).sample(seed=0)
    assert np.log(fit.parameters["theta"]) == pytest.approx(3, abs=0.001)
