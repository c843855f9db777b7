"""Partitioned data give the answer of the whole table."""

import json
import os

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from support import ignoring_warnings, simulated

import probreg as pr
from probreg.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")


@pytest.fixture(scope="module")
def data():
    frame = simulated(30_000, 3).sort_values("x2", ignore_index=True)
    # One level lives only in the last partition, and one partition has no complete row.
    frame["g"] = np.where(frame.index > 29_500, "a", np.where(frame.index % 2, "b", "c"))
    frame.loc[3000:5999, "x1"] = np.nan
    return frame.assign(w=1.0 + frame.index % 3, level=frame.index % 40)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ scale(x0) * g + I(x1^2)",
        "y ~ poly(x0, 3) + ns(x2, 4) + bs(round(x1, 1), 5)",
        "center(y) ~ 0 + factor(level) + x1",
    ],
)
def test_the_fit_is_that_of_the_whole_table(formula, data):
    whole, split = (
        pr.Model(formula, each, weights="w")
        for each in (data, dd.from_pandas(data, npartitions=10))
    )
    assert (split.design.names, split.design.dropped, split.design.ranges) == (
        whole.design.names,
        whole.design.dropped,
        whole.design.ranges,
    )
    for cov in ("classical", "HC3"):
        assert_allclose(
            *(each.mle().summary(cov=cov)[["estimate", "sd"]] for each in (split, whole)), rtol=1e-8
        )
    assert_allclose(split.mle("numpyro").coef, whole.mle().coef, rtol=1e-7)


@pytest.mark.parametrize(
    ("formula", "passes"),
    [("y ~ x0 * x1", 1), ("y ~ scale(x0) + g + center(x1)", 2), ("y ~ ns(x0, 3) + poly(x1, 2)", 3)],
)
def test_the_data_is_read_as_few_times_as_the_formula_needs(formula, passes, data):
    reads = []

    def read(number, formula):  # Dask reuses a frame whose function and arguments look the same
        reads.append(number)
        return data[number::4]

    with dask.config.set(scheduler="synchronous"):
        pr.Model(
            formula, dd.from_map(read, range(4), args=[formula], meta=data[:0]), prior=pr.Lasso()
        ).sample(seed=0)
    assert len(reads) == 4 * passes


def test_predictions_stay_lazy_and_reports_use_a_labelled_sample(data, tmp_path):
    data = data.assign(y=data.y.mask(data.index == 17, 500.0))
    frame = dd.from_pandas(data, npartitions=10)
    whole, split = (pr.Model("y ~ x0 + x1 + x2 + g", each).sample(seed=0) for each in (data, frame))
    predicted = split.predict(frame[["x0", "x1", "x2", "g"]].dropna())
    assert isinstance(predicted, dd.DataFrame)
    assert_allclose(predicted.compute(), split.predict(data.dropna()))
    assert_allclose(split.residuals.compute(), whole.residuals, atol=0.05)
    assert list(pr.diagnose(split).flagged.index) == [17]
    assert "random sample of 20,000 of 27,000 rows" in pr.report(split).html
    pr.save_fit(split, tmp_path / "fit.nc")
    assert_allclose(pr.load_fit(tmp_path / "fit.nc").predict(data[:3]), split.predict(data[:3]))


def test_what_cannot_be_reduced_says_so(data):
    with pytest.raises(pr.ProbregError, match="Student-t family needs every row"):
        pr.Model("y ~ x0", dd.from_pandas(data, npartitions=3), family="student_t").sample()


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as running:
        yield running


def test_a_worker_can_die_in_mid_run(cluster, data, tmp_path):
    def read(number):
        if number == 5 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return data[number::8]

    with Client(cluster):
        fit = pr.Model("y ~ scale(x0) + g", dd.from_map(read, range(8), meta=data[:0])).mle()
    assert (tmp_path / "died").exists()
    assert_allclose(fit.coef, pr.Model("y ~ scale(x0) + g", data).mle().coef)


def test_averages_scores_and_smearing_run_on_workers(cluster, data):
    def answers(table):
        model = pr.Model("exp(y / 20) ~ x0 * g + I(x0 * x2)", table, weights="w")
        line, fit = pr.Model("y ~ x0", table, prior=pr.Lasso(lam=0.01)), model.mle()
        return [
            *pr.slope(fit, "x0").iloc[0],
            *fit.predict(data[:1], scale="original").iloc[0],
            *pr.compare([fit, line.mle()]).predictive["elpd"],
            pr.loo(line.sample(100, seed=0)).elpd,
        ]

    with Client(cluster):
        split = answers(dd.from_pandas(data, npartitions=3))
    assert_allclose(split, answers(data), rtol=1e-6)


@pytest.mark.parametrize("source", ["parquet", "part*.csv"])
def test_the_command_line_takes_many_files_and_a_scheduler(source, cluster, data, tmp_path, capsys):
    (tmp_path / "parquet").mkdir()
    for number, part in data.groupby(data.index // 10_000):
        part.to_parquet(tmp_path / "parquet" / f"{number}.parquet")
        part.to_csv(tmp_path / f"part{number}.csv", index=False, sep=";", decimal=",")
    assert (
        main(
            [
                "fit",
                str(tmp_path / source),
                "y ~ x1 + g",
                "--json",
                "--scheduler",
                cluster.scheduler_address,
            ]
        )
        == 0
    )
    assert_allclose(
        pd.Series(json.loads(capsys.readouterr().out)["mle"]["coef"]),
        pr.Model("y ~ x1 + g", data).mle().coef,
    )


def test_the_path_predicts_forward_on_serial_data():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)).cumsum(0), columns=[*"aby"])
    table.loc[[*range(60, 120), 200], "a"] = np.nan  # which empties one partition
    found = []
    for each in (table, dd.from_pandas(table, npartitions=5)):
        with ignoring_warnings():
            found.append(pr.Model("y ~ a + b", each, prior=pr.Ridge()).path(lams=[1, 100]))
    assert "all that comes before" in found[1].predicts
    pd.testing.assert_frame_equal(found[0].cv, found[1].cv, rtol=1e-9)
