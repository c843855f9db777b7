"""Quantiles merged from partitions equal NumPy's of the whole column."""

from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose

from probreg.formula.surveys import quantiles

RNG = np.random.default_rng(0)
COLUMNS = {
    "one row": np.array([3.0]),
    "few rows": RNG.normal(size=7),
    "heavy tails": RNG.standard_cauchy(30_001),
    "ties": RNG.poisson(0.7, 30_000).astype(float),
    "sorted": np.arange(30_000.0),
}


@pytest.mark.parametrize("between", [(-np.inf, np.inf), (0, 3)])
@pytest.mark.parametrize("partitions", [1, 5])
@pytest.mark.parametrize("name", COLUMNS)
def test_quantiles_are_exact_however_the_column_is_split(name, partitions, between):
    x, shares = COLUMNS[name], [0, 1e-4, 0.25, 1 / 3, 0.5, 0.9999, 1]
    learner = quantiles(shares, between)

    def answer(survey):
        return reduce(survey.merge, map(survey.summarise, np.array_split(x, partitions)))

    second = learner.send(answer(next(learner)))
    with pytest.raises(StopIteration) as finished:
        learner.send(answer(second))
    expected = np.quantile(x[(between[0] <= x) & (x <= between[1])], shares)
    assert_allclose(finished.value.value, expected, rtol=1e-14)
