"""A symmetric penalty predicts the same under any reference levels, origins and units."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr

pytestmark = pytest.mark.filterwarnings("ignore::probreg.support.errors.ProbregWarning")

# Every shape here spans the same space after the change; `v` is positive, and only rescaled.
SHAPES = [
    "g",
    "g * h",
    "g * h * k",
    "g / h",
    "g:h",
    "g * x",
    "g / x",
    "g * flag",
    "flag * x",
    "x * z",
    "x * z * g",
    "g * h * x",
    "(x + z + g + h)^2",
    "g / (x + z)",
    "x + I(x^2) + I(x^3)",
    "(x + I(x^2)) * g",
    "(x + I(x^2)) * z",
    "poly(x, 3, raw = TRUE)",
    "poly(x, 3) * g",
    "poly(x, 2, raw = TRUE) * z",
    "log(v) * z",
    "log(v) * g",
    "x + z + I(x * z)",
    "x + z + I(x * z) + I(x^2) + I(z^2)",
    "scale(x) * center(z)",
    "0 + g",
    "0 + g + h",
    "0 + g * h",
    "0 + g * x",
    "0 + g + x",
    "0 + g + g:x",
    "ns(x, 3)",
    "ns(x, 3) * g",
    "bs(x, 4) * flag",
]


def _data(n=90):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, n))
    g, h, k = (rng.choice(list(levels), n) for levels in ("abc", "pqrs", "tu"))
    frame = pd.DataFrame({"x": x, "z": z, "v": rng.lognormal(size=n), "g": g, "h": h, "k": k})
    mean = 2 + x + x * z + 0.3 * x**2 + (g == "a") * (2 + x) + (g == "b") * (h == "p") + (k == "t")
    mean += z + np.log(frame["v"])
    return frame.assign(
        flag=rng.random(n) < 0.4, w=rng.uniform(0.5, 3, n), y=mean + rng.normal(size=n)
    )


DATA = _data()
CELL = DATA["g"] + DATA["h"]
TABLES = {
    "weighted": (DATA, "w"),
    "empty cells": (DATA[~CELL.isin(["ap", "cq"])], None),
    "wide": (DATA[:14], None),
}


def other_references(frame):
    return frame.assign(
        g=pd.Categorical(frame["g"], list("cab")),
        h=pd.Categorical(frame["h"], list("qspr")),
        k=pd.Categorical(frame["k"], list("ut")),
        flag=~frame["flag"],
    )


def other_origins(frame):
    return frame.assign(x=2 * frame["x"] + 30, z=5 - frame["z"] / 10, v=1000 * frame["v"])


@pytest.mark.parametrize(
    ("prior", "table"),
    [
        (pr.Ridge, "weighted"),
        (pr.Ridge, "empty cells"),
        (pr.Ridge, "wide"),
        (pr.Lasso, "weighted"),
        (pr.Lasso, "empty cells"),
        (pr.Lasso, "wide"),
    ],
)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.filterwarnings("ignore:.*sigma reflects lam")
def test_the_mode_ignores_the_coding(shape, table, prior):
    data, weights = TABLES[table]
    # The documented limit: no data fix a three-way product's lower-order part in an empty cell.
    is_open = prior is pr.Lasso and table == "empty cells" and shape in ("g * h * k", "g * h * x")
    new = data if is_open else DATA

    def predictions(change):
        penalty = prior(lam=3, standardize="symmetric")
        fit = pr.Model(f"y ~ {shape}", change(data), prior=penalty, weights=weights).map()
        return fit.predict(change(new))["estimate"]

    expected = predictions(lambda frame: frame)
    assert expected.std() > 0.1  # a penalty that left no slopes would pass anything
    precision = np.finfo(float).eps ** 0.5 * expected.abs().max()
    for change in (other_references, other_origins):
        assert_allclose(predictions(change), expected, 0, precision, err_msg=change.__name__)
