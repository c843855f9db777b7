"""The manual's examples run, and what it shows is what they print."""

import re
import runpy
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

from probreg.cli.model_file import read_model_file
from probreg.formula.functions import FUNCTIONS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page", [each for each in PAGES if blocks(each, "python")], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"dose": [1, 2, 3], "response": [2.5, 3.5, 5.5]})
    table.to_csv("trial.csv", index=False)
    table.to_csv("export.csv", index=False, sep=";", decimal=",")
    table.to_excel("book.xlsx", index=False)
    exec("\n".join(blocks(page, "python")), {})
    printed = capsys.readouterr().out.split()
    for shown in blocks(page, "text"):
        assert shown.split() == printed


@pytest.mark.parametrize(
    "path", sorted((ROOT / "docs" / "notebooks").glob("*.ipynb")), ids=lambda path: path.name
)
def test_the_notebooks_run_and_show_their_pictures(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    stored = nbformat.writes(notebook).count('"image/png"')
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert nbformat.writes(notebook).count('"image/png"') == stored > 0


def test_the_links_lead_somewhere():
    for page in PAGES:
        for target, _, anchor in (
            each.partition("#")
            for each in re.findall(r"\]\(([^):]+)\)", page.read_text(encoding="utf-8"))
        ):
            linked = page.parent / target if target else page
            assert linked.exists()
            if anchor:
                assert re.search(
                    f"^#+ {anchor.replace('-', '.')}$",
                    linked.read_text(encoding="utf-8"),
                    re.I | re.M,
                )


def test_the_references_are_complete(tmp_path):
    api = runpy.run_path(ROOT / "docs" / "build_api.py")
    assert api["PAGE"].read_text(encoding="utf-8") == api["page"](), "run `make examples`"
    formulas = (ROOT / "docs" / "formulas.md").read_text(encoding="utf-8")
    assert [name for name in FUNCTIONS if not re.search(f"`{name}[`(]", formulas)] == []
    (tmp_path / "model.toml").write_text(blocks(ROOT / "docs" / "files.md", "toml")[0])
    assert list(read_model_file(tmp_path / "model.toml").recipes) == ["OLS", "lasso", "informed"]
