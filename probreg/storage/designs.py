"""A design as plain JSON data and arrays, and back. The keys here are the file format."""

from collections import defaultdict
from itertools import count, takewhile

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import csr_array

from probreg.data.columns import Rows, Stored
from probreg.design.design import Design
from probreg.design.group_sums import Frame, GroupSums
from probreg.design.series import Series
from probreg.design.sources import InMemory
from probreg.formula.encoding import Encoder
from probreg.formula.noise import Shape
from probreg.linalg.reduction import Reduction
from probreg.storage import formulas
from probreg.storage.formulas import Record

Arrays = dict[str, np.ndarray]
_SPARSE = ("data", "indices", "indptr")


def to_record(design: Design, rows: bool) -> tuple[Record, Arrays]:
    formula, data = design.formula, design.reduction
    record = {
        **formulas.to_record(formula),
        "states": design.encoder.states,
        "names": design.names,
        "totals": [data.n, data.weight, data.log_weight],
        "ranges": design.ranges,
        "dropped": design.dropped,
        "dropped_rows": design.dropped_rows,
        "stored": {name: each._asdict() for name, each in design.stored.items()},
    }
    if design.units:
        record["units"] = design.units
    if design.shape:
        record["shape"] = [design.shape.tilt.tolist(), design.shape.rho]
    arrays = {"R": data.R, "mean": data.mean}
    if sums := design.sums:
        arrays |= {f"sums_{name}": getattr(sums.ZZ, name) for name in _SPARSE}
        own = sums.frame._asdict() | {"ZW": sums.ZW, "WW": sums.WW, "within": sums.within}
        arrays |= {f"sums_{name}": each for name, each in own.items() if each is not None}
    if rows and design.source is not None:
        arrays |= _row_arrays(design.rows, list(formula.used))
    return record, arrays


def from_record(record: Record, arrays: Arrays) -> Design:
    formula = formulas.from_record(record)
    encoder = Encoder(formula, record["states"])
    if encoder.names != record["names"]:
        raise ValueError("the formula no longer gives the saved coefficients")
    source = None
    if "rows" in arrays:
        rows, series = _rows(arrays, list(formula.used)), Series.of(encoder)
        source = InMemory.of(series.linked(rows) if series else rows)
    n, weight, log_weight = record["totals"]
    reduction = Reduction(arrays["R"], arrays["mean"], n, weight, log_weight, formula.intercept)
    ranges = {name: (low, high) for name, (low, high) in record["ranges"].items()}
    dropped = record["dropped"], record["dropped_rows"]
    stored = {name: Stored(**each) for name, each in record["stored"].items()}
    units, sums = record.get("units", {}), _sums(arrays) if formula.has_variances else None
    shape = Shape(np.array(record["shape"][0]), record["shape"][1]) if "shape" in record else None
    return Design(encoder, reduction, ranges, *dropped, source, units, stored, sums, shape)


def _sums(arrays: Arrays) -> GroupSums:
    frame, ZW = Frame(arrays["sums_origin"], arrays["sums_basis"]), arrays["sums_ZW"]
    ZZ = csr_array(tuple(arrays[f"sums_{name}"] for name in _SPARSE), (len(ZW), len(ZW)))
    return GroupSums(frame, ZZ, ZW, arrays["sums_WW"], arrays.get("sums_within"))


def upgrade_format_1(record: Record, arrays: Arrays) -> None:
    formulas.upgrade_format_1(record)
    # Format 1 read every time in UTC, and named a level by its value in float64.
    record["stored"] = {}
    for state in record["states"].values():
        if "logical" in state:
            state["kind"] = "logical" if state.pop("logical") else "number"


def _row_arrays(rows: Rows, names: list[str]) -> Arrays:
    """Numbers as they are, and the rest as Parquet, which keeps categories and any usual index."""
    # Arrow forgets the length of a table that has no column.
    by_type: defaultdict[np.dtype, list[int]] = defaultdict(list)
    labelled = {"probreg row": np.ones(len(rows), dtype=bool)}
    for at, name in enumerate(names):
        if isinstance(values := rows.columns[name], pd.Categorical):
            # Numbered columns can't clash with the index's names.
            labelled[f"probreg column {at}"] = values.remove_unused_categories()
        else:
            by_type[values.dtype].append(at)
    found = {}
    for number, places in enumerate(by_type.values()):  # HDF5 takes milliseconds for each array
        found[f"numbers_{number}"] = np.array([rows.columns[names[at]] for at in places])
        found[f"places_{number}"] = np.array(places)
    frame, encoded = pd.DataFrame(labelled, rows.index), list(labelled)
    try:
        content = frame.to_parquet(use_dictionary=encoded)
    except (TypeError, ValueError, NotImplementedError):  # labels of mixed types are kept as text
        frame = frame.set_axis(frame.index.to_flat_index().map(str))
        content = frame.to_parquet(use_dictionary=encoded)
    return found | {"rows": np.frombuffer(content, np.uint8)}


def _rows(arrays: Arrays, names: list[str]) -> Rows:
    """Before format 3, the numbers were in the Parquet file too."""
    frame = pd.read_parquet(pa.BufferReader(arrays["rows"]))
    frame = frame.drop(columns="probreg row", errors="ignore")
    held = Rows.from_frame(frame)
    others = iter(held.columns.values())
    numbers: dict[int, np.ndarray] = {}
    for number in takewhile(lambda each: f"numbers_{each}" in arrays, count()):
        numbers.update(zip(arrays[f"places_{number}"], arrays[f"numbers_{number}"], strict=True))
    columns = {
        name: numbers[at] if at in numbers else next(others) for at, name in enumerate(names)
    }
    return Rows(columns, held.index)
