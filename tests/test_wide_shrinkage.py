"""The Gibbs engine's savings on wide data leave its posterior as it was."""

import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from support import as_if_wide, assert_same_distribution, simulated, stock_nuts

import probreg as pr
from probreg.engines.gaussian import gibbs_kernel, savings
from probreg.engines.gaussian.block_solver import WideInBlocks
from probreg.engines.gaussian.kept import Kept
from probreg.engines.gaussian.mixture_solver import Wide

PRIORS = [pr.Lasso(), pr.Lasso(lam=4), pr.Horseshoe()]


def with_a_near_copy():
    data = simulated(12, 40, nonzero=2)
    return data.assign(x39=data["x0"] + 0.05 * data["x39"], y=data["y"] + 2 * data["x0"])


def with_light_tails(draws):
    scales = [np.log(draws[name])[..., None] for name in ("sigma", "tau") if name in draws]
    return np.concatenate([np.arcsinh(5 * np.asarray(draws["beta"])), *scales], axis=-1)


def sampled(model, draws):
    return {k: each.to_numpy() for k, each in model.sample(draws, seed=0).draws.items()}


def sampled_as_if_wide(model, draws, monkeypatch):
    plans, economise = [], gibbs_kernel.Chains.economise
    monkeypatch.setattr(
        gibbs_kernel.Chains, "economise", lambda *both: (plans.append(both[1]), economise(*both))
    )
    with as_if_wide():
        found = sampled(model, draws)
    assert plans
    return found


@pytest.mark.parametrize("draws", [1000, pytest.param(10_000, marks=pytest.mark.long)])
@pytest.mark.parametrize("prior", PRIORS, ids=str)
@pytest.mark.filterwarnings("ignore:Under Lasso.*sigma reflects lam")
def test_the_savings_agree_with_the_plain_sampler(prior, draws, monkeypatch):
    model = pr.Model("y ~ .", with_a_near_copy(), prior=prior)
    plain, saving = sampled(model, draws), sampled_as_if_wide(model, draws, monkeypatch)
    assert_same_distribution(with_light_tails(saving), with_light_tails(plain))


@pytest.mark.long
@pytest.mark.parametrize("prior", [pr.Lasso(), pr.Horseshoe()], ids=str)
def test_the_savings_agree_with_stock_nuts_on_the_program(prior, monkeypatch):
    noise = dist.LogNormal(0, 0.3)  # which keeps NUTS out of the funnel at zero
    model = pr.Model("y ~ .", simulated(10, 30, nonzero=2), prior=prior, sigma_prior=noise)
    theirs = stock_nuts(model.program, 20_000, ("beta", "sigma", "tau"))
    theirs[..., :-2] = np.arcsinh(5 * theirs[..., :-2])
    assert_same_distribution(with_light_tails(sampled_as_if_wide(model, 3000, monkeypatch)), theirs)


def test_kept_blocks_give_the_factor_of_any_variances():
    rng = np.random.default_rng(0)
    data = pr.Model("y ~ .", simulated(10, 30), prior=pr.Lasso()).design.reduction
    blocks = np.split(rng.permutation(30), [3, 12, 20])
    plain, kept, phi = Wide(data), WideInBlocks(data, blocks, 2), rng.exponential(size=(2, 30))
    for changed in (slice(None), blocks[1], blocks[2][:1], []):
        phi[0, changed] *= 1.001
        phi[1, changed] = rng.exponential(size=phi[1, changed].shape)
        phi *= rng.exponential()
        assert_allclose(kept.factor(phi).sse, plain.factor(phi).sse, rtol=1e-11)


def test_a_working_set_is_not_used_when_most_slopes_are_visible():
    model = pr.Model("y ~ .", simulated(30, 400), prior=pr.Horseshoe())
    slopes, ones = model._problem.joint.slopes, np.ones((1, 5, 400))
    assert savings.plan(slopes, Kept(ones, ones[..., 0], ones[..., 0], ones)) is None
    assert (
        savings.plan(slopes, Kept(ones, ones[..., 0], ones[..., 0] / 1000, ones)).size
        == savings.SIZES[0]
    )
