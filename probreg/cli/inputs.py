"""The tables that a command reads, and the guard against writing over them."""

import glob
import importlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from probreg.cli.identifiers import read_as_text, read_with_ids
from probreg.data.containers import text_columns
from probreg.data.tables import read_table
from probreg.data.tables.cells import NOT_GIVEN
from probreg.data.tables.missing import without_missing
from probreg.support.errors import ProbregError, listing
from probreg.support.units import require_same_units, units_of

if TYPE_CHECKING:
    import dask.dataframe as dd

Reader = Callable[..., pd.DataFrame]


def files_of(data: Path) -> list[Path]:
    """A file itself, the Parquet files under a folder, or a glob's matches."""
    if data.is_dir():
        found = sorted(
            each
            for each in data.rglob("*")
            if each.suffix in (".parquet", ".pq") and each.is_file()
        )
    elif data.exists() or not glob.has_magic(str(data)):
        return [data]
    else:
        found = sorted(map(Path, glob.glob(str(data), recursive=True)))  # noqa: PTH207
    if not found:
        raise ProbregError(
            f"No files found in {data}. Give a folder of Parquet files, or a glob that matches."
        )
    return found


def read(
    data: Path, columns: list[str], all_columns: bool, options: dict, ids: Sequence[str] = ()
) -> "pd.DataFrame | dd.DataFrame":
    """One file as a pandas frame; several as a Dask frame. The columns `ids` name groups."""
    files = files_of(data)
    reader: Reader = partial(read_table, columns=columns, all_columns=all_columns, **options)
    text = np.ravel(options.get("text", ())).tolist()
    reader = partial(read_with_ids, reader, dict.fromkeys(ids, ()), text=text)
    if files == [data]:
        return reader(data)
    dataframe = _dask("dataframe")
    if all(each.suffix in (".parquet", ".pq") for each in files):
        try:
            table = dataframe.read_parquet(
                data.resolve() if data.is_dir() else [each.resolve() for each in files]
            )
        except ValueError as error:
            raise ProbregError(f"Can't read {data} as Parquet: {error}") from None
        codes = [str(code) for code in np.ravel(options.get("missing", ()))]
        return table.map_partitions(_blanked, codes, meta=table._meta) if codes else table
    # Each text file is a partition, read with the same care as a single file.
    first = reader(files[0])
    first = first[[name for name in first.columns if all_columns or name in columns]]
    labels = {
        name: first[name].dropna().unique() for name in text_columns(first) if name not in ids
    }
    part = partial(_read_part, reader, first[:0], labels, text)
    return dataframe.from_map(
        part, [each.resolve() for each in files], meta=first[:0], enforce_metadata=False
    )


def _blanked(part: pd.DataFrame, codes: list[str]) -> pd.DataFrame:
    return part.assign(**{name: without_missing(part[name], codes) for name in part})


def _read_part(
    reader: Reader, first: pd.DataFrame, labels: dict, text: Sequence[str], file: Path
) -> pd.DataFrame:
    table = read_with_labels(reader, file, labels, text)
    if missing := [name for name in first if name not in table]:
        raise ProbregError(
            f"{file} lacks {listing(missing)}, which the first file has. Give every file the same"
            " columns."
        )
    ours, firsts = (
        {name: units_of(each).get(name, "") for name in first} for each in (table, first)
    )
    written = {name: unit for name, unit in ours.items() if table[name].notna().any()}
    require_same_units(written, firsts, str(file), "the first file")
    return table[first.columns]


def read_with_labels(
    reader: Reader, file: Path, labels: Mapping[str, Iterable[str]], text: Sequence[str]
) -> pd.DataFrame:
    """Keep codes such as 007 as text in the columns that had these `labels` elsewhere.

    NA is still missing there, unless it is one of the labels or the user asked for `text`.
    """
    table = read_as_text(reader, file, text, labels)
    for name in (labels.keys() - set(text)) & set(table):
        spellings = list(set(NOT_GIVEN) - set(labels[name]))
        table[name] = table[name].mask(table[name].isin(spellings))
    return table


def _dask(module: str) -> ModuleType:
    try:
        return importlib.import_module(f"dask.{module}")
    except ImportError:
        raise ProbregError(
            "Reading several files needs Dask. Install probreg with its `dask` extra."
        ) from None


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Compute on this scheduler, or else on local threads."""
    if address is None:
        yield
        return
    try:
        client = _dask("distributed").Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise ProbregError(f"Can't reach the Dask scheduler at {address}: {error}") from None
    with client:
        yield


def require_folders(*outputs: str | None) -> None:
    for output in map(Path, filter(None, outputs)):
        if not output.parent.is_dir():
            raise ProbregError(
                f"Can't write {output}: there is no folder {output.parent}. Create it."
            )


def require_safe_outputs(outputs: Iterable[str | Path | None], inputs: Iterable[Path]) -> None:
    """Refuse, before any work, an output that would replace another file in use."""
    existing, seen = [each for each in inputs if each.exists()], set()
    for output in map(Path, filter(None, outputs)):
        if output.exists() and any(map(output.samefile, existing)):
            raise ProbregError(
                f"{output} is also an input, and would be overwritten. Choose another name."
            )
        if output.resolve() in seen:
            raise ProbregError(
                f"Two outputs would be written to {output}. Choose another name for one."
            )
        seen.add(output.resolve())
