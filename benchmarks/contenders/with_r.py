"""glm, lme4 and rstanarm, in an R process that has read the table before the clock starts."""

import subprocess
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.case import Case
from benchmarks.contenders import CHAINS, DRAWS, Sampled

_FAMILIES = {"gaussian": "gaussian", "bernoulli": "binomial"}


def _session(package: str, case: Case, table: pd.DataFrame) -> Callable[[str], list[str]]:
    """A function that runs R code, and returns the words that it prints on one line."""
    process = subprocess.Popen(
        ["R", "--no-echo", "--no-save"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )

    def run(code: str) -> list[str]:
        print(f'{code}; cat("\\n")', file=process.stdin, flush=True)
        if not (line := process.stdout.readline()):  # type: ignore[union-attr]
            raise RuntimeError(f"R stopped. Is {package} installed?")
        return line.split()

    with TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder) / "table.csv", index=False)
        run(f'library({package}); rows <- read.csv("{path}"); model <- {case.formula}')
    return run


def lmer(case: Case, table: pd.DataFrame) -> Callable[[], object]:
    run = _session("lme4", case, table)
    return lambda: run("cat(fixef(lmer(model, rows)))")


def glm(case: Case, table: pd.DataFrame) -> Callable[[], object]:
    run = _session("stats", case, table)
    return lambda: run(f"cat(coef(glm(model, {_FAMILIES[case.family]}, rows)))")


def glmer(case: Case, table: pd.DataFrame) -> Callable[[], object]:
    run = _session("lme4", case, table)
    return lambda: run(f"cat(fixef(glmer(model, rows, {_FAMILIES[case.family]})))")


def rstanarm(case: Case, table: pd.DataFrame) -> Callable[[], Sampled]:
    run = _session("rstanarm", case, table)
    options = f"chains = {CHAINS}, iter = {2 * DRAWS}, cores = parallel::detectCores(), seed = 0"
    function = "stan_glmer" if "|" in case.formula else "stan_glm"
    call = f"{function}(model, data = rows, family = {_FAMILIES[case.family]}, {options}"

    def sample() -> Sampled:
        divergences, *values = run(
            f"invisible(capture.output(fit <- {call}, refresh = 0))); "
            'draws <- as.array(fit); draws <- draws[, , !startsWith(dimnames(draws)[[3]], "b[")]; '
            "cat(rstan::get_num_divergent(fit$stanfit), draws)"
        )
        draws = np.array(values, dtype=float).reshape(-1, CHAINS, DRAWS)
        return Sampled({"all": np.moveaxis(draws, 0, -1)}, int(divergences))

    return sample
