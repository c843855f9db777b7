"""Whole programs, from a CSV file to a printed summary, imports and all."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import NamedTemporaryFile

import pandas as pd

from benchmarks.case import Case


def _command(words: list[str], case: Case, table: pd.DataFrame) -> Callable[[], object]:
    text = table.to_csv(index=False)

    def run() -> None:
        with NamedTemporaryFile("w", suffix=".csv") as file:
            file.write(text)
            file.flush()
            subprocess.run([*words, file.name, case.formula], check=True)

    return run


def probreg_fit(case: Case, table: pd.DataFrame) -> Callable[[], object]:
    return _command([str(Path(sys.executable).with_name("probreg")), "fit"], case, table)


def _script(imports: str, printed: str, case: Case, table: pd.DataFrame) -> Callable[[], object]:
    code = f"import sys, pandas, {imports}; _, file, formula = sys.argv; "
    code += f"rows = pandas.read_csv(file); print({printed})"
    return _command([sys.executable, "-c", code], case, table)


def probreg_script(case: Case, table: pd.DataFrame) -> Callable[[], object]:
    return _script("probreg", "probreg.Model(formula, rows).sample(seed=0)", case, table)


def statsmodels_script(case: Case, table: pd.DataFrame) -> Callable[[], object]:
    printed = "smf.ols(formula, rows).fit().summary()"
    return _script("statsmodels.formula.api as smf", printed, case, table)


def numpyro_script(case: Case, table: pd.DataFrame) -> Callable[[], object]:
    return _command([sys.executable, "-m", f"{__package__}.with_numpyro"], case, table)


def bambi_script(case: Case, table: pd.DataFrame) -> Callable[[], object]:
    return _command([sys.executable, "-m", f"{__package__}.with_bambi"], case, table)
