"""Control characters in the data are shown, never sent to the terminal."""

import re
import traceback
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import probreg as pr
from probreg.cli import main

CODES = "\x1b[2J\x07\x08\x7f\x9b\u202e\u2066"
SPELT = r"\x1b[2J\x07\x08\x7f\x9b\u202e\u2066"
LEVEL, COLUMN = f"b{CODES}\0\r\nforged", f"x{CODES}"


def assert_inert(text):
    assert all(each.isprintable() or each == "\n" for each in text), ascii(text)
    assert "\nforged" not in text


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=40), np.resize(["a", LEVEL, "Zoë"], 40)
    y = x + 3 * (g == LEVEL) + rng.normal(size=40)
    x[0], y[0], x[1] = 6, -30, np.nan
    return pd.DataFrame({"y": y, COLUMN: x, "g": g}, index=[f"{i}{CODES}" for i in range(40)])


def test_results_and_warnings_are_inert_and_the_data_is_unchanged(table, tmp_path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = pr.Model("y ~ .", table)
        mle, posterior = model.mle(), model.sample(seed=0)
        ridge = pr.Model("y ~ .", table, prior=pr.Ridge(1)).map()
        comparison = pr.compare({CODES: mle, "b": posterior})
        shown = [mle, posterior, ridge, comparison, pr.diagnose(mle), pr.explain(mle)]
        texts = [*map(str, shown), mle._repr_html_(), str(caught[0].message)]
        for text in texts:
            assert SPELT in text
        for text in (*texts, str(model), *(str(each.message) for each in caught)):
            assert_inert(text)
    rows = [line for line in str(mle).splitlines() if re.match(r"Intercept|g\[|`?x", line)]
    assert len(rows) == 4
    assert len(set(map(len, rows))) == 1
    pr.save_fit(posterior, tmp_path / "fit.nc")
    assert f"g[T.{LEVEL}]" in pr.load_fit(tmp_path / "fit.nc").summary().index


def test_errors_are_inert_with_their_causes(table, tmp_path):
    for suffix in ("xlsx", "parquet", "dta", "nc"):
        (tmp_path / f"{CODES}.{suffix}").write_text(CODES, encoding="utf-8")
    for fail in (
        lambda: pr.Model("y ~ absent", table),
        lambda: pr.Model("y ~ g", table.assign(y=np.inf)),
        lambda: pr.Model("y ~ g", table).mle().predict({"g": "new"}),
        lambda: pr.load_fit(tmp_path / f"{CODES}.nc"),
        lambda: pr.read_table(tmp_path / f"{CODES}\udc9b.csv"),
        *(lambda path=path: pr.read_table(path) for path in tmp_path.iterdir()),
    ):
        with pytest.raises(pr.ProbregError) as caught:
            fail()
        assert SPELT in str(caught.value)
        assert_inert("".join(traceback.format_exception(caught.value)))


def test_the_command_line_is_inert(table, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table.to_parquet("t.parquet")
    Path("m.toml").write_text(
        'title = "\\u001b[2J"\ndata = "t.parquet"\nformula = "y ~ ."\n[fits."\\u202e"]\n'
    )
    assert main(["fit", "t.parquet", "y ~ .", "--save", CODES, "--report", f"{CODES}.html"]) == 0
    assert main(["fit", "t.parquet", "y ~ .", "--json"]) == 0
    assert main(["run", "m.toml", "--save", f"{CODES}s"]) == 0
    assert main(["predict", CODES, f"{CODES}.csv"]) == 1
    with pytest.raises(SystemExit):
        main(["run", "m.toml", CODES])
    out, err = capsys.readouterr()
    assert_inert(out + err)
    assert f"Saved {SPELT}\n" in err
