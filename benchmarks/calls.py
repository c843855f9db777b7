"""Time every public call on several shapes: `python -m benchmarks.calls [SHAPE...]`."""

import importlib
import io
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import probreg as pr
from benchmarks.tables import simulated
from probreg.sklearn import BayesianRegressor


class Shape(NamedTuple):
    title: str
    n: int
    p: int
    levels: int = 0
    messy: bool = False

    def table(self) -> pd.DataFrame:
        table = simulated(self.n, self.p, min(self.p, 4), heavy_tails=False)
        rng = np.random.default_rng(1)
        if self.levels:
            codes = rng.integers(self.levels, size=self.n)
            table = table.assign(
                g=pd.Series(codes).map("site {}".format), y=table["y"] + np.sin(codes)
            )
        if self.messy:
            table = table.assign(
                w=rng.uniform(1, 2, self.n), x1=table["x1"].mask(rng.random(self.n) < 0.05)
            )
        return table


SHAPES = {
    "tiny": Shape("30×3", 30, 3),
    "messy": Shape("50,000×12, weights, gaps", 50_000, 12, levels=7, messy=True),
    "levels": Shape("60,000 rows, 2,000 levels", 60_000, 3, levels=2000),
    "wide": Shape("70×900", 70, 900),
    "tall": Shape("3,000,000×8", 3_000_000, 8),
}
LARGER = {"taller": Shape("30,000,000×8", 30_000_000, 8), "wider": Shape("70×9,000", 70, 9000)}


def seconds(call: Callable[[], object]) -> tuple[str, Any]:
    start = time.perf_counter()
    try:
        result = call()
    except pr.ProbregError:
        return "refused", None
    return f"{time.perf_counter() - start:.2f}", result


def time_calls(shape: Shape, folder: Path) -> dict[str, str]:
    table, found, wide = shape.table(), {}, shape.p > shape.n
    weights, prior = "w" if shape.messy else None, pr.Ridge() if wide else None

    def timed(name: str, call: Callable[[], object]) -> Any:
        found[name], result = seconds(call)
        print(shape.title, name, found[name], file=sys.stderr)
        return result

    model = timed("`Model`", partial(pr.Model, "y ~ .", table, prior=prior, weights=weights))
    lasso = pr.Model.from_design(
        model.design, prior=pr.Lasso(lam=2 * shape.n**0.5, standardize=True)
    )
    mle = timed("`mle`", model.mle)
    mode = timed("`map`, lasso", lasso.map)
    fit = timed("`sample`", partial(model.sample, seed=0))
    point, fits = mle or mode, {"point": mle or mode, "posterior": fit}
    for name, call in {
        "`summary`": fit.summary,
        "`idata`": lambda: fit.idata,
        "`predict`": partial(fit.predict, table, "observation"),
        "`diagnose`": partial(pr.diagnose, fit),
        "`loo`": partial(pr.loo, fit),
        "`compare`": lambda: str(pr.compare(fits)),
        "`slope`": partial(pr.slope, fit, "x0"),
        "`solve`": partial(pr.solve, fit, "x0", 1.0),
        "`explain`": partial(pr.explain, fit),
        "`bootstrap`, 20 resamples": partial(pr.bootstrap, point, 20, seed=0),
        "`path`, ridge": pr.Model.from_design(model.design, prior=pr.Ridge()).path,
        "`plot.residuals`": lambda: pr.plot.residuals(fit).savefig(io.BytesIO()),
        "`plot.forest`": lambda: pr.plot.forest(fits).savefig(io.BytesIO()),
        "`report`, after the above": partial(pr.report, fits, folder / "report.html"),
        "`save_fit`": partial(pr.save_fit, fit, folder / "fit.nc"),
        "`load_fit`": partial(pr.load_fit, folder / "fit.nc"),
    }.items():
        timed(name, call)

    complete = table.dropna()
    X, estimator = complete.filter(regex=r"^x").to_numpy(), BayesianRegressor(prior)
    timed("estimator `fit`, numeric columns", partial(estimator.fit, X, complete["y"]))
    timed("estimator `predict`, with sd", partial(estimator.predict, X, return_std=True))
    table.to_parquet(folder / "table.parquet")
    options = ["--prior", "ridge"] * wide + ["--weights", "w"] * shape.messy
    command = [
        sys.executable,
        "-m",
        "probreg",
        "fit",
        str(folder / "table.parquet"),
        "y ~ .",
        *options,
    ]
    timed(
        "`probreg fit`, whole process",
        partial(subprocess.run, command, capture_output=True, check=True),
    )
    return found


def main(names: list[str]) -> None:
    warnings.simplefilter("ignore", pr.ProbregWarning)
    for module in (
        "probreg.reporting",
        "probreg.storage",
        "arviz_plots",
        "matplotlib.pyplot",
        "dask.array",
    ):
        importlib.import_module(module)
    shapes = [(SHAPES | LARGER)[name] for name in names or SHAPES]
    with TemporaryDirectory() as folder:
        table = pd.DataFrame({shape.title: time_calls(shape, Path(folder)) for shape in shapes})
    print(f"| Seconds | {' | '.join(table.columns)} |\n|---|{'--:|' * len(shapes)}")
    for row in table.itertuples():
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main(sys.argv[1:])
