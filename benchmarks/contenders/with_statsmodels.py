"""statsmodels' point fits, from a formula."""

from collections.abc import Callable

import pandas as pd
import statsmodels.formula.api as smf

from benchmarks.case import Case


def ols(case: Case, table: pd.DataFrame) -> Callable[[], object]:
    return lambda: smf.ols(case.formula, table).fit().params


def median_regression(case: Case, table: pd.DataFrame) -> Callable[[], object]:
    return lambda: smf.quantreg(case.formula, table).fit(q=0.5).params


def logit(case: Case, table: pd.DataFrame) -> Callable[[], object]:
    return lambda: smf.logit(case.formula, table).fit(disp=False).params
