"""The least that any fit must do."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from benchmarks.case import Case


def cross_products(case: Case, table: pd.DataFrame) -> Callable[[], object]:
    X = np.array(table)
    return lambda: X.T @ X
