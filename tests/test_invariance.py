"""The answers don't depend on row order, names, units, origins, storage types, files or Dask.

Each of `FITS` meets some or all of `CHANGES`, and `ask` puts the same questions to both versions.
A new prior, family, format or public call joins with one line in one of the three.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import arviz_stats
import dask
import dask.dataframe as dd
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import softmax
from scipy.stats import norm
from support import parameters

import probreg as pr
from probreg.priors.noise import SCALE

pytestmark = pytest.mark.filterwarnings("ignore:Dropped 2 ")

TERMS = "x * g + z * flag"
MIXED = "x * g + s(z) + flag + (x | site)"
NUMBERS = ["x", "z", "w", "y"]
# A maximum is located to the root of the machine's precision; everything else does better.
PRECISION = np.finfo(float).eps ** 0.5
SIMULATED_PAIRS = 500  # the fewest antithetic pairs that a robust MLE uses for anything
TARGETS = {"probability": 0.5, "count": 3, "mean": 7}  # for `solve`, under a link
Z95 = norm.isf(0.025)
# The Monte Carlo error of a 2.5% quantile, in those of the mean.
QUANTILE_ERROR = (0.025 * 0.975) ** 0.5 / norm.pdf(Z95)


def _data(n=120):
    """Numbers that float32 holds exactly, a level far from the others, and two incomplete rows."""
    rng = np.random.default_rng(0)
    x, z, flag = rng.uniform(0, 8, n), rng.normal(size=n), rng.random(n) < 0.4
    g, w = rng.choice(list("abc"), n, p=[0.25, 0.45, 0.3]), rng.choice([1.0, 2.0], n)
    mean = 1 + 0.2 * x + (g == "a") * (0.8 - 0.1 * x) + 0.1 * z + 0.3 * flag
    y = np.exp(mean + 0.2 * rng.standard_t(6, n) / w**0.5)
    frame = (pd.DataFrame({"x": x, "z": z, "w": w, "y": y}) * 1024).round() / 1024
    frame = frame.assign(g=g, flag=flag, row=range(n), site=np.arange(n) % 8)
    rate = np.exp(mean - 1)
    frame = frame.assign(events=rng.poisson(rate * rng.gamma(4, 1 / 4, n)), tries=3 + frame["site"])
    frame = frame.assign(wins=rng.binomial(frame["tries"], rate / (3 + rate)))
    frame.loc[[5, 70], "z"] = np.nan
    return frame


DATA = _data()
NEW = DATA.dropna().groupby(["g", "flag"]).head(1).reset_index(drop=True)


class Units(NamedTuple):
    scale: float = 1.0
    origin: float = 0.0

    def __call__(self, values):
        return self.scale * values + self.origin

    def undo(self, values):
        return (values - self.origin) / self.scale


SAME = Units()


@dataclass(frozen=True)
class Change:
    """Another way to write down the same data.

    Attributes
    ----------
    x, z, y, levels, flags, outcome
        The columns' new values, and how the formula then reads `y`.
    response
        What that does to the model's own scale.
    store, reopen
        What the table goes through before it is fitted, and the fit after.
    exact
        Whether the matrix is the same to the last bit, so that a seed's draws are too.
    """

    x: Units = SAME
    z: Units = SAME
    y: Units = SAME
    levels: tuple = ("a", "b", "c")
    flags: tuple = (False, True)
    outcome: str = "log(y)"
    response: Units = SAME
    g: str = "g"
    store: Callable[[pd.DataFrame, Path], Any] = lambda frame, folder: frame
    reopen: Callable[[Any, Path], Any] = lambda fit, folder: fit
    exact: bool = True

    def recode(self, frame):
        return frame.assign(
            x=self.x(frame["x"]),
            z=self.z(frame["z"]),
            y=self.y(frame["y"]),
            g=frame["g"].map(dict(zip("abc", self.levels, strict=True))),
            flag=np.array(self.flags)[frame["flag"].astype(int)],
        )

    def formula(self, terms):
        return f"{self.outcome} ~ {terms.replace('g', self.g, 1)}"


def shuffled(frame, folder):
    return frame.sample(frac=1, random_state=1)


def typed(numbers=float, **others):
    return lambda frame, folder: frame.astype(dict.fromkeys(NUMBERS, numbers) | others)


def through(name, write):
    def store(frame, folder):
        write(frame, folder / name)
        return pr.read_table(folder / name)

    return store


def in_polars(frame, folder):
    return pl.from_pandas(frame).cast({"g": pl.Categorical})


def on_dask(frame, folder):
    return dd.from_pandas(frame.sort_values("g").reset_index(drop=True), npartitions=3)


def in_folders(frame, folder):
    """Dask reads the column that names the folders, here a number, as a category."""
    frame.astype({"w": int}).to_parquet(folder / "parts", partition_cols=["w"], index=False)
    return dd.read_parquet(folder / "parts")


def saved(fit, folder):
    pr.save_fit(fit, folder / "fit.nc")
    return pr.load_fit(folder / "fit.nc")


def to_stata(frame, path):
    """A label on one value of a number leaves it a number."""
    frame = frame.astype({"g": "category", "w": "int8", "x": "float32"})
    frame.to_stata(path, write_index=False, value_labels={"w": {1: "single"}})


RECODED = {
    "x": Units(12, 2000),
    "z": Units(-0.001, 0.5),
    "levels": ("west", "north", "east"),
    "flags": (True, False),
}
NEW_OUTCOME = {
    "y": Units(1000, 32),
    "outcome": "I(4 * log(y - 32))",
    "response": Units(4, 4 * np.log(1000)),
}
CHANGES = {
    "shuffled rows": Change(store=shuffled, exact=False),
    "renamed levels": Change(levels=("1st class", "Total knee", "é")),
    "another reference": Change(levels=("c", "a", "b"), exact=False),
    "reordered categories": Change(
        store=typed(g=pd.CategoricalDtype(["c", "unused", "b", "a"])), exact=False
    ),
    "negated flag": Change(flags=(True, False), exact=False),
    "shifted columns": Change(x=Units(1, 2000), z=Units(1, -50), exact=False),
    "rescaled columns": Change(x=Units(1e6), z=Units(-1e-6), exact=False),
    "outcome's units": Change(**NEW_OUTCOME, exact=False),
    "float32": Change(store=typed("float32")),
    "nullable": Change(store=typed("Float64", g="string", flag="boolean")),
    "Arrow columns": Change(store=lambda frame, _: frame.convert_dtypes(dtype_backend="pyarrow")),
    "Arrow table": Change(store=lambda frame, _: pa.table(frame.astype({"g": "category"}))),
    "Polars": Change(store=in_polars),
    "flag as 0/1": Change(flags=(0, 1)),
    "flag as text": Change(flags=("no", "yes")),
    "category": Change(store=typed(g="category")),
    "long integer levels": Change(levels=(2**53, 2**53 + 1, 2**53 + 2), g="factor(g)"),
    "dates as levels": Change(levels=tuple(pd.date_range("2024-03-01", periods=3)), g="factor(g)"),
    "CSV": Change(store=through("t.csv", lambda frame, path: frame.to_csv(path, index=False))),
    "CSV with decimal commas": Change(
        store=through("t.csv", lambda frame, path: frame.to_csv(path, sep=";", decimal=","))
    ),
    "Excel": Change(store=through("t.xlsx", lambda frame, path: frame.to_excel(path, index=False))),
    "Parquet": Change(store=through("t.parquet", pd.DataFrame.to_parquet)),
    "Stata": Change(flags=(0, 1), store=through("t.dta", to_stata)),
    "saved fit": Change(reopen=saved),
    "Dask": Change(store=on_dask, exact=False),
    "Dask on folders": Change(store=in_folders, exact=False),
    "all recodings": Change(**RECODED, **NEW_OUTCOME, store=shuffled, exact=False),
    "recoded predictors": Change(**RECODED, store=shuffled, exact=False),
    "saved Polars fit": Change(store=in_polars, reopen=saved),
    "recoded on Dask": Change(**RECODED, store=on_dask, exact=False),
}


# Most fits meet the changes several at a time. Robust noise can't be fitted on Dask.
RECODE, DASK, SAVE = ("all recodings",), ("recoded on Dask",), ("saved Polars fit",)


class Recipe(NamedTuple):
    """The method of `Model`, its options, and the changes that it meets."""

    method: str
    options: dict
    changes: tuple[str, ...] = RECODE
    terms: str = TERMS
    errors: dict | None = None
    outcome: str | None = None


def linked(method, family, outcome, terms=TERMS, changes=()):
    """Its outcome has no other units."""
    return Recipe(
        method, {"family": family}, ("recoded predictors", *changes), terms, None, outcome
    )


# The prior is as good as unit-free. The Gumbel fits these data so poorly that a posterior's
# calibration lies on its threshold, where Monte Carlo error would decide the status.
GUMBEL, LOGISTIC = (
    pr.families.Custom(each, scale=dist.LogNormal(0, 100)) for each in (dist.Gumbel, dist.Logistic)
)
NOISE = {"sigma": "~ x + g", "correlation": pr.AR1("row", by="site")}
FITS = {
    "least squares": Recipe("mle", {"weights": "w"}, tuple(CHANGES)),
    "LAD": Recipe("mle", {"family": "laplace"}),
    "Student-t MLE": Recipe("mle", {"family": "student_t", "weights": "w"}, RECODE + SAVE),
    "default mode": Recipe("map", {}),
    # A given lam is an objective in the design's own columns, so only some changes leave it alone.
    "Ridge(3) mode": Recipe("map", {"prior": pr.Ridge(3)}, ("outcome's units", "Stata")),
    "Lasso(1) mode": Recipe("map", {"prior": pr.Lasso(1, True)}, ("Dask", "rescaled columns")),
    "Ridge() mode": Recipe("map", {"prior": pr.Ridge()}),
    "default": Recipe("sample", {"weights": "w"}, RECODE + DASK),
    "Flat()": Recipe("sample", {"prior": pr.Flat()}),
    "Ridge(3)": Recipe("sample", {"prior": pr.Ridge(3, "symmetric")}),
    "Ridge()": Recipe("sample", {"prior": pr.Ridge()}, RECODE + DASK),
    "Lasso()": Recipe("sample", {"prior": pr.Lasso(), "weights": "w"}, RECODE + SAVE),
    "Horseshoe()": Recipe("sample", {"prior": pr.Horseshoe()}),
    "Student-t": Recipe("sample", {"family": "student_t"}),
    "own family's MLE": Recipe("mle", {"family": GUMBEL}, RECODE + SAVE),
    "own family": Recipe("sample", {"family": LOGISTIC}),
    "REML": Recipe("mle", {"weights": "w"}, RECODE + DASK + SAVE, MIXED),
    "groups and a smooth": Recipe("sample", {}, RECODE + DASK + SAVE, MIXED),
    "modelled noise by REML": Recipe("mle", NOISE | {"weights": "w"}, RECODE + SAVE),
    "modelled noise": Recipe("sample", NOISE, RECODE, TERMS + " + (1 | site)"),
    "Student-t MLE with sigma": Recipe("mle", {"family": "student_t", "sigma": "~ x"}),
    "quantile": Recipe("mle", {"family": pr.families.Quantile(0.7)}),
    "HC3": Recipe("mle", {}, DASK, errors={"cov": "HC3"}),
    "clustered": Recipe("mle", {"weights": "w"}, RECODE + DASK, errors={"cluster": "site"}),
    "probit MLE": linked("mle", pr.families.Bernoulli("probit"), "I(events > 2)"),
    "binomial": linked("sample", "binomial", "cbind(wins, tries - wins)"),
    "Poisson with groups": linked("mle", "poisson", "events", TERMS + " + (1 | site)", SAVE),
    "negative binomial MLE": linked("mle", "negative_binomial", "events"),
    "gamma": linked("sample", "gamma", "y"),
}


class Answer(NamedTuple):
    """Values in the first version's units, and their Monte Carlo error with one effective draw.

    Only the first version's `spread` is read.
    """

    values: np.ndarray
    spread: Any = 0.0


def interval(table, undo=lambda values: values):
    """From an estimate and its bounds. The wider side stands in for the posterior's spread."""
    values = undo(np.atleast_2d(np.asarray(table, float)))
    sd = np.abs(values[:, 1:] - values[:, :1]).max(axis=1, keepdims=True) / Z95
    return Answer(values, sd * [1, QUANTILE_ERROR, QUANTILE_ERROR])


def ask(fit, rival, change, order):
    """Every question's answer. `order` sorts the rows used back into their first order."""
    x, z, response, (a, b, c) = change.x, change.z, change.response, change.levels
    new, (no, yes) = change.recode(NEW).drop(columns="y"), change.flags
    columns, medians = ["estimate", "lower", "upper"], ["median", "median_lower", "median_upper"]

    def effect(table, per=1.0):
        return interval(table[columns] * per / response.scale)

    target, held = response(2), None
    if fit.family.is_linked:  # for one row, since averaging over them all is slow
        target, held = TARGETS[fit.family.predicts], {"g": b, "z": z(0), "flag": no}
        held |= {"site": 1} if fit.design.groups else {}
    answers = {
        "mean": interval(fit.predict(new), response.undo),
        "slope": effect(pr.slope(fit, "x"), x.scale),
        "slopes by level": effect(pr.slope(fit, "x", at={"g": [a, b, c]}), x.scale),
        "a subgroup's step": effect(pr.slope(fit, "x", by="g", step=x.scale).loc[[a, b, c]]),
        "contrast of levels": effect(pr.contrast(fit, {"g": [a, c]}, {"g": b})),
        "contrast": effect(pr.contrast(fit, {"z": z(0), "flag": no}, {"z": z(1), "flag": yes})),
        "solve": interval(pr.solve(fit, "x", target, at=held), x.undo),
    }
    if fit.family.describes_outcomes:
        answers["observation"] = interval(fit.predict(new, "observation"), response.undo)
    if fit.family.is_additive:
        original = fit.predict(new, scale="original")
        answers["original mean"] = interval(original[columns], change.y.undo)
        answers["original median"] = interval(original[medians], change.y.undo)
    fitted = response.undo(np.asarray(dask.compute(fit.fitted)[0])[order])
    by_row = interval(fit.predict(change.recode(DATA.dropna())), response.undo)
    answers["fitted"] = Answer(fitted, by_row.spread[:, 0])
    if is_sampled(fit):
        answers["bayes_r2"] = interval(pr.bayes_r2(fit))
    elif fit.family.is_additive:  # a robust MLE simulates only new outcomes and its scores
        simulated = {"observation", *["original mean"] * fit.design.formula.models_noise}
        answers |= {key: Answer(answers[key].values) for key in answers.keys() - simulated}
    if fit.design.formula.cluster:
        answers["loo"] = Answer(
            np.array([pr.loo(fit).pointwise.sum() + len(order) * np.log(response.scale)])
        )
    elif fit.plausible is not None:
        scores = pr.loo(fit).pointwise.to_numpy()[order] + np.log(response.scale)
        table = pr.compare({"fit": fit, "rival": rival}).predictive
        gap, weights = table.loc["fit", "elpd"] - table.loc["rival", "elpd"], importance(fit)
        spread = weights.std(axis=1)
        answers["loo"] = Answer(scores, spread)
        answers["compare"] = Answer(
            np.array([gap, table["diff_se"].max()]),
            np.array([weights.sum(axis=0).std(), np.linalg.norm(spread)]),
        )
    statuses = pr.diagnose(fit).to_frame()["status"].drop("independence").to_dict()
    return answers, statuses


def is_sampled(fit):
    return hasattr(fit, "draws")


def importance(fit):
    """Weights of mean 1, as (rows, draws). A row's score errs as their average does."""
    log_density = fit.plausible.evaluate(fit.design.block(fit.design.rows), fit.kept).log_density
    return softmax(-log_density, axis=1) * log_density.shape[1]


def effective_draws(fit):
    if not is_sampled(fit):
        is_exact = fit.family.name == "gaussian" and not fit.design.sigma
        return np.inf if is_exact else SIMULATED_PAIRS
    scales = [SCALE] if fit.design.sigma else fit.family.parameters[:1]
    each = np.moveaxis(parameters(fit.draws, ("beta", *scales)), -1, 0)
    least = min(
        min(arviz_stats.ess(one, method="mean"), arviz_stats.ess(one, method="tail", prob=0.025))
        for one in each
    )
    assert least > 400  # a stuck chain would pass on its inflated error
    return least


def outcome_of(name, change, folder=None):
    recipe, table = FITS[name], change.store(change.recode(DATA), folder)
    change = replace(change, outcome=recipe.outcome or change.outcome)
    model = pr.Model(change.formula(recipe.terms), table, **recipe.options)
    asked = {"seed": 0} if recipe.method == "sample" else recipe.errors or {}
    fit = getattr(model, recipe.method)(**asked)
    fit = change.reopen(fit, folder)
    family = fit.family if fit.family.quantile or fit.family.is_linked else "gaussian"
    rival = pr.Model(change.formula("x + g + z"), table, family=family).mle()
    rows = np.asarray(dask.compute(table["row"])[0])
    order = np.argsort(rows[DATA["z"].notna().to_numpy()[rows]])
    return *ask(fit, rival, change, order), effective_draws(fit)


@cache
def baseline(name):
    return outcome_of(name, Change())


@pytest.mark.parametrize(
    ("name", "changed"),
    [
        pytest.param(name, changed, marks=[pytest.mark.long] * (name == "own family"))
        for name, recipe in FITS.items()
        for changed in recipe.changes
    ],
)
def test_the_answers_stay_the_same(name, changed, tmp_path):
    change = CHANGES[changed]
    expected, expected_statuses, expected_draws = baseline(name)
    with dask.config.set(scheduler="synchronous"):
        answers, statuses, draws = outcome_of(name, change, tmp_path)
    # Bonferroni: a correct sampler fails a case about once in 10,000 seeds.
    limit = norm.isf(0.0001 / (2 * sum(each.values.size for each in expected.values())))
    error = limit * (1 / draws + 1 / expected_draws) ** 0.5 * (not change.exact)

    for question, (values, spread) in expected.items():
        assert np.isfinite(values[..., 0]).all(), question
        found = answers[question].values
        assert np.array_equal(np.isnan(found), np.isnan(values)), question
        unbounded = np.isinf(values)  # as an inverse prediction's interval may be
        assert np.array_equal(found[unbounded], values[unbounded]), question
        values, spread = np.where(unbounded, np.nan, values), np.nan_to_num(spread, posinf=0)
        allowed = PRECISION * np.nanmax(np.abs(values)) + error * spread
        excess = np.nanmax(np.abs(found - values) / allowed)
        assert excess < 1, question
    assert statuses == expected_statuses
