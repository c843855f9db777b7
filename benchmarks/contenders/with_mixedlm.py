"""mixedlm-rs, a rewrite of statsmodels' MixedLM in Rust. It runs in the peers' environment."""

import re
from collections.abc import Callable

import mixedlm_rs
import pandas as pd

from benchmarks.case import Case


def reml(case: Case, table: pd.DataFrame) -> Callable[[], object]:
    ((fixed, varying, group),) = re.findall(r"(.*) \+ \((.*) \| (.*)\)", case.formula)
    return lambda: (
        mixedlm_rs.mixedlm(fixed, table, groups=table[group], re_formula=f"~{varying}").fit().params
    )
