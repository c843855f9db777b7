"""Time every public call, on several shapes of table and for each kind of model."""

import argparse
import importlib
import io
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

import probreg as pr
from benchmarks.workloads import KINDS, SHAPES, Workload
from probreg.fits import Fit, Posterior
from probreg.sklearn import BayesianClassifier, BayesianRegressor

Calls = Iterator[tuple[str, Callable[[], object]]]

_IMPORTED_FIRST = (
    "probreg.reporting",
    "probreg.storage",
    "arviz_plots",
    "matplotlib.pyplot",
    "dask.array",
)


def seconds(call: Callable[[], object]) -> tuple[str, Any]:
    start = time.perf_counter()
    try:
        result = call()
    except pr.ProbregError:
        return "refused", None
    return f"{time.perf_counter() - start:.2f}", result


def plotted(name: str, *arguments: object) -> tuple[str, Callable[[], object]]:
    return f"`plot.{name}`", lambda: getattr(pr.plot, name)(*arguments).savefig(io.BytesIO())


def of_fits(work: Workload, table: pd.DataFrame, point: Fit, fit: Posterior) -> Calls:
    fits = {"point": point, "posterior": fit}
    yield "printing both fits", lambda: (str(point), str(fit))
    yield "`summary`", fit.summary
    yield "`idata`", lambda: fit.idata
    if work.reads_idata:
        yield "`idata`, reading every group", lambda: fit.idata.load()
    yield "`predict`", partial(fit.predict, table)
    yield "`predict`, new outcomes", partial(fit.predict, table, "observation")
    yield "`diagnose`", partial(pr.diagnose, fit)
    yield "`loo`", partial(pr.loo, fit)
    if fit.design.groups:
        yield "`loo`, by group", partial(pr.loo, fit, by="g")
        yield "`group_effects`", fit.group_effects
    yield "`bayes_r2`", partial(pr.bayes_r2, fit)
    yield "`compare`", lambda: str(pr.compare(fits))
    yield "`slope`", partial(pr.slope, fit, "x0")
    yield "`contrast`", partial(pr.contrast, fit, {"x0": 0.0}, {"x0": 1.0})
    yield "`solve`", partial(pr.solve, fit, "x0", table["y"].mean())
    yield "`explain`", partial(pr.explain, fit)
    yield "`bootstrap`, 20 resamples", partial(pr.bootstrap, point, 20, seed=0)
    yield plotted("residuals", fit)
    yield plotted("forest", fits)
    yield plotted("line", fit, "x0")
    for name in work.plots:
        yield plotted(name, fit)


def of_files(work: Workload, table: pd.DataFrame, fit: Fit, folder: Path) -> Calls:
    def run(*arguments: object) -> None:
        command = [sys.executable, "-m", "probreg", *map(str, arguments)]
        subprocess.run(command, capture_output=True, check=True)

    saved, rows, new = folder / "fit.nc", folder / "table.parquet", folder / "new.parquet"
    yield "`save_fit`", partial(pr.save_fit, fit, saved)
    yield "`load_fit`", partial(pr.load_fit, saved)
    table.to_parquet(rows)
    table.head(1000).to_parquet(new)
    yield "`probreg fit`, whole process", partial(run, "fit", rows, work.formula, *work.flags)
    yield "`probreg predict`, 1,000 rows, whole process", partial(run, "predict", saved, new)


def of_estimator(model: pr.Model, table: pd.DataFrame) -> Calls:
    """Estimators take no formula, so they have no groups, smooths or modelled noise."""
    if model.design.formula.has_variances:
        return
    complete = table.dropna()
    X = complete.filter(regex=r"^x").to_numpy()
    if model.family.predicts == "probability":
        estimator = BayesianClassifier(random_state=0)
        predict = estimator.predict_proba
    else:
        estimator = BayesianRegressor(model.prior, family=model.family, random_state=0)
        predict = partial(estimator.predict, return_std=model.family.describes_outcomes)
    yield "estimator `fit`, numeric columns", partial(estimator.fit, X, complete["y"])
    yield "estimator `predict`, with any sd", partial(predict, X)


def time_calls(work: Workload, folder: Path) -> dict[str, str]:
    table, found = work.table(), {}

    def timed(name: str, call: Callable[[], object]) -> Any:
        found[name], result = seconds(call)
        print(work.title, name, found[name], file=sys.stderr)
        return result

    model = timed("`Model`", partial(pr.Model, work.formula, table, **work.options))
    point = timed("`mle`", model.mle)
    if is_plain := model.family.reduces and not model.design.formula.has_variances:
        lasso = pr.Lasso(lam=2 * work.n**0.5, standardize=True)
        mode = timed("`map`, lasso", pr.Model.from_design(model.design, prior=lasso).map)
        point = point or mode
    fit = timed("`sample`", partial(model.sample, seed=0))
    for name, call in of_fits(work, table, point, fit):
        timed(name, call)
    if is_plain:
        timed("`path`, ridge", pr.Model.from_design(model.design, prior=pr.Ridge()).path)
    fits = {"point": point, "posterior": fit}
    timed("`report`, after the above", partial(pr.report, fits, folder / "report.html"))
    for calls in (of_estimator(model, table), of_files(work, table, fit, folder)):
        for name, call in calls:
            timed(name, call)
    return found


def markdown(columns: dict[str, dict[str, str]]) -> str:
    """A call that only some workloads make stays after the call that it follows in them."""
    calls: list[str] = []
    for column in columns.values():
        at = 0
        for name in column:
            if name not in calls:
                calls.insert(at, name)
            at = calls.index(name) + 1
    rows = [[name, *(column.get(name, "") for column in columns.values())] for name in calls]
    heading = f"| Seconds | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}"
    return "\n".join([heading, *(f"| {' | '.join(row)} |" for row in rows)])


def main() -> None:
    known = [*SHAPES, *KINDS, "shapes", "kinds"]
    parser = argparse.ArgumentParser("python -m benchmarks.calls", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(known)}")
    parser.add_argument("--tenfold", action="store_true", help="at ten times the size")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"there is no {unknown[0]!r}; choose from {', '.join(known)}")
    warnings.simplefilter("ignore", pr.ProbregWarning)
    for module in _IMPORTED_FIRST:
        importlib.import_module(module)
    for group, workloads in {"shapes": SHAPES, "kinds": KINDS}.items():
        chosen = [
            work.tenfold() if options.tenfold else work
            for name, work in workloads.items()
            if not options.names or {name, group} & {*options.names}
        ]
        if chosen:
            with TemporaryDirectory() as folder:
                columns = {work.title: time_calls(work, Path(folder)) for work in chosen}
            print(markdown(columns), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
