"""Left-out rows and groups of models with groups or smooths, against dense algebra and refits."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import probreg as pr
from probreg.design.held_out import HeldOut
from probreg.design.remainder import with_only
from probreg.fits import left_out_groups
from probreg.fits.left_out_groups import by_cell, crossed
from probreg.scoring import by_group
from probreg.scoring.leave_one_out import loo_of_groups, loo_pit

SLOPES = "y ~ x + (1 + x | g)"
FORMULAS = [SLOPES, "y ~ x + (1 | g) + (1 | g:h)", "y ~ s(x) + offset(w) + (1 | g) + (1 | c)"]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(12), [1, 1, 2, 3, 5, 8, 8, 8, 8, 10, 12, 14])
    h, c, x = rng.integers(3, size=80), rng.integers(5, size=80), rng.normal(size=80)
    w = rng.uniform(0.5, 2, 80)
    effects = 2 * rng.normal(size=12)[g] + rng.normal(size=12)[g] * x / 2 + rng.normal(size=5)[c]
    y = np.sin(2 * x) + effects + rng.normal(size=36)[3 * g + h] + rng.normal(size=80) / w**0.5
    return pd.DataFrame({"y": y, "x": x, "g": g, "h": h, "c": c, "w": w}).sample(80, random_state=0)


def dense(fit):
    """The outcome, the unpenalised columns, and the rows' covariance over σ²."""
    design = fit.design
    block, roots = design.block(design.rows), getattr(fit, "variances", [[]])[0]
    V = np.diag(1 / block.weights)
    for loading, coder, root in zip(block.groups, design.groups, roots, strict=False):
        Z = loading.known.toarray() @ np.kron(np.eye(len(coder.levels)), root[0])
        V += Z @ Z.T
    for term, root in zip(design.encoder.smooths, roots[len(design.groups) :], strict=True):
        V += root.item() ** 2 * block.X[:, term.columns] @ block.X[:, term.columns].T
    return block.y - block.offset, block.X[:, fit.fixed], V


def predicted(y, X, V, out):
    """The Student-t of the rows `out`, by generalised least squares on the others."""
    P = np.linalg.inv(V[np.ix_(~out, ~out)])
    C, K = np.linalg.inv(X[~out].T @ P @ X[~out]), V[np.ix_(out, ~out)] @ P
    beta, D, df = C @ X[~out].T @ P @ y[~out], X[out] - K @ X[~out], (~out).sum() - X.shape[1]
    r = y[~out] - X[~out] @ beta
    shape = V[np.ix_(out, out)] - K @ V[np.ix_(~out, out)] + D @ C @ D.T
    return stats.multivariate_t(X[out] @ beta + K @ r, shape * (r @ P @ r) / df, df)


@pytest.mark.parametrize("formula", FORMULAS)
def test_rows_of_a_reml_fit_are_left_out_exactly(table, formula):
    fit = pr.Model(formula, table, weights="w").mle()
    y, X, V = dense(fit)
    each = [predicted(y, X, V, np.arange(80) == at) for at in range(80)]
    assert_allclose(pr.loo(fit).pointwise, [t.logpdf(v) for t, v in zip(each, y, strict=True)])
    places = [
        special.stdtr(t.df, (v - t.loc[0]) / t.shape[0, 0] ** 0.5)
        for t, v in zip(each, y, strict=True)
    ]
    assert_allclose(loo_pit(fit), places)


@pytest.mark.parametrize("formula", FORMULAS)
def test_rows_of_a_posterior_match_refits(table, formula):
    fit = pr.Model(formula, table, weights="w").sample(seed=0)
    found = pr.loo(fit)
    alone = table.index[table["g"] == 0][0]
    if "g:h" not in formula:  # where the row is alone in its outer group too, it is refitted
        assert found.pareto_k[alone] < 0.5
    for row in (alone, table.index[table["g"] == 9][0]):
        without = pr.Model(formula, table.drop(row), weights="w").sample(seed=1)
        with pr.support.errors.quietly():
            means = without.predictive_draws(table.loc[[row]], kind="mean", seed=0).to_numpy()[0]
        scales = without.plausible.parameters["sigma"] / table["w"][row] ** 0.5
        density = stats.norm.pdf(table["y"][row], means, scales)
        # Both sides have Monte Carlo error, and the priors' scales move with the rows.
        error = density.std() / density.mean() / len(density) ** 0.5
        assert abs(found.pointwise[row] - np.log(density.mean())) < 4 * error + 0.03


def test_rows_are_left_out_alike_on_dask(table):
    table = table.reset_index(drop=True)
    models = [pr.Model(FORMULAS[2], each) for each in (table, dd.from_pandas(table, npartitions=3))]
    assert_allclose(*(pr.loo(each.mle()).pointwise for each in models), rtol=1e-5)
    memory, dask = (each.design for each in models)
    few = with_only(dask, memory.rows.take(np.arange(5))).subset(np.array([0, 3]))
    rest = memory.subset(np.delete(np.arange(80), [1, 2, 4]))
    assert_allclose(few.sums.ZZ.toarray(), rest.sums.ZZ.toarray(), atol=1e-9)
    assert_allclose(few.sums.ZW[:, -1], rest.sums.ZW[:, -1], atol=1e-6)


@pytest.mark.parametrize("formula", ["y ~ x", *FORMULAS])
@pytest.mark.parametrize("by", ["g", "c"])
@pytest.mark.parametrize("crossed_effects", [150, 0])
def test_groups_are_left_out_exactly_at_given_variances(
    table, formula, by, crossed_effects, monkeypatch
):
    monkeypatch.setattr(by_cell, "_MOST_OTHER_EFFECTS", crossed_effects)
    monkeypatch.setattr(crossed, "_MOST_HAT_ROWS", 13)  # some groups have more rows, some fewer
    monkeypatch.setattr(by_group, "_REFIT_EVERY_GROUP", 0)
    monkeypatch.setattr(by_group, "_MOST_LOSS", np.inf)
    fit = pr.Model(formula, table, weights="w").mle()
    found, (y, X, V), squares = pr.loo(fit, by=table[by].sort_index()), dense(fit), 0
    assert found.method.startswith("the closed form")
    for level, score in found.pointwise.items():
        out = (table[by] == int(level)).to_numpy()
        t = predicted(y, X, V, out)
        assert_allclose(score, t.logpdf(y[out]), rtol=1e-8)
        squares += table["w"][out] @ (y[out] - t.loc) ** 2
    assert_allclose(found.r2, 1 - squares / fit.total_squares, rtol=1e-8)


def test_few_groups_have_their_variances_estimated_again(table):
    fit = pr.Model("y ~ x + (1 | c)", table).mle()
    found, (y, X, _) = pr.loo(fit, by="c"), dense(fit)
    for level in range(5):
        out = (table["c"] == level).to_numpy()
        sigma, sd = pr.Model("y ~ x + (1 | c)", table[~out]).mle().parameters
        V = np.eye(80) + (sd / sigma) ** 2 * np.equal.outer(*[table["c"].to_numpy()] * 2)
        assert_allclose(found.pointwise[str(level)], predicted(y, X, V, out).logpdf(y[out]), 1e-4)


@pytest.mark.filterwarnings("ignore:Extrapolating")
@pytest.mark.parametrize(
    ("formula", "prior"),
    [("y ~ x + (1 | g)", None), ("y ~ x + w", pr.Ridge()), ("y ~ x + w", pr.Lasso())],
)
def test_groups_of_a_posterior_match_refits(table, formula, prior):
    found = pr.loo(pr.Model(formula, table, prior=prior).sample(seed=0), by=table["g"])
    for level in (0, 4):
        out = table[table["g"] == level]
        without = pr.Model(formula, table.drop(out.index), prior=prior).sample(seed=1)
        errors = (
            out["y"].to_numpy()
            - without.predictive_draws(out, kind="mean", groups="typical").T.to_numpy()
        )
        sigma = without.draws["sigma"].to_numpy().reshape(-1, 1, 1)
        sd = 0 if prior else without.draws["sd(Intercept|g)"].to_numpy().reshape(-1, 1, 1)
        V = sigma**2 * np.eye(len(out)) + sd**2
        far = (errors * np.linalg.solve(V, errors[..., None])[..., 0]).sum(axis=1)
        density = np.exp(-(far + np.linalg.slogdet(2 * np.pi * V)[1]) / 2)
        error = density.std() / density.mean() / len(density) ** 0.5
        assert abs(found.pointwise[str(level)] - np.log(density.mean())) < 6 * error + 0.03


def test_other_ways_to_integrate_agree(table, monkeypatch):
    # Refits scale their priors anew, so all three reweight the same draws.
    monkeypatch.setattr(by_group, "pareto_limit", lambda _: np.inf)
    fit = pr.Model("y ~ x + (1 | g) + (1 | c)", table).sample(seed=0)
    held, exact = HeldOut.of(fit.design, "g"), pr.loo(fit, by="g")
    monkeypatch.setattr(by_cell, "_MOST_OTHER_EFFECTS", 0)
    monkeypatch.setattr(by_group, "_MOST_SPREAD", np.inf)
    at_points = loo_of_groups(fit, held)
    assert at_points.method == "the closed form, over the variances' posterior"
    monkeypatch.setattr(crossed.Crossed, "suits", False)
    given = loo_of_groups(fit, held)
    monkeypatch.setattr(left_out_groups, "ByCell", left_out_groups.Simulated)
    monkeypatch.setattr(left_out_groups.Simulated, "leaves_effects", False, raising=False)
    for found in (at_points, given, loo_of_groups(fit, held)):
        assert_allclose(found.pointwise, exact.pointwise, atol=0.25)
        assert_allclose(found.r2, exact.r2, atol=0.02)


def test_groups_are_left_out_alike_on_dask(table):
    table = table.reset_index(drop=True)
    tables = table, dd.from_pandas(table, npartitions=3)
    for formula in ("y ~ x", "y ~ x + (1 | g)"):
        memory, dask = (pr.loo(pr.Model(formula, each).mle(), by=each["c"]) for each in tables)
        assert_allclose([*memory.pointwise, memory.r2], [*dask.pointwise, dask.r2], rtol=1e-5)


def test_a_group_with_its_own_coefficient_is_withheld(table):
    fit = pr.Model("y ~ x + own", table.assign(own=table["c"] == 2)).mle()
    with pytest.warns(match="other levels of c can't predict 2"):
        assert list(pr.loo(fit, by=table["c"]).withheld) == ["2"]
    assert pr.loo(fit, by="g").elpd == pr.loo(fit, by=table["g"]).elpd
    with pytest.raises(pr.ProbregError, match="g has no value in row 50"):
        pr.loo(fit, by=table["g"].drop(50))


def _with_one_group_shifted(shift):
    rng, g = np.random.default_rng(0), np.arange(200) // 5
    x, noise = rng.normal(size=(2, len(g)))
    y = x + rng.normal(size=40)[g] + noise + shift * (g == 0)
    return pd.DataFrame({"x": x, "g": g, "y": y})


@pytest.mark.parametrize("shift", [10, 1e4])
def test_an_outlying_group_is_scored_at_the_other_groups_variances(shift):
    data = _with_one_group_shifted(shift)
    fit, without = (pr.Model("y ~ x + (1 | g)", each).mle() for each in (data, data[5:]))
    X, sd = np.column_stack([np.ones(5), data.x[:5]]), without.parameters["sd(Intercept|g)"]
    shape = without.sigma**2 * np.eye(5) + sd**2 + X @ np.asarray(without.cov) @ X.T
    expected = stats.multivariate_t(X @ without.coef, shape, df=193).logpdf(data.y[:5])
    assert pr.loo(fit, by="g").pointwise.iloc[0] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("shift", [1e8, 1e9])
def test_groups_whose_spread_hides_the_noise_have_no_scores(shift):
    fit = pr.Model("y ~ x + (1 | g)", _with_one_group_shifted(shift)).mle()
    with pytest.warns(pr.ProbregWarning, match="millions of times the noise"):
        assert pr.loo(fit, by="g").pointwise.isna().all()
