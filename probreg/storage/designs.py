"""A design as plain JSON data and arrays, and back. The keys here are the file format."""

import io

import numpy as np
import pandas as pd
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
        arrays["rows"] = np.frombuffer(_parquet(_used(design)), np.uint8)
    return record, arrays


def from_record(record: Record, arrays: Arrays) -> Design:
    formula = formulas.from_record(record)
    encoder = Encoder(formula, record["states"])
    if encoder.names != record["names"]:
        raise ValueError("the formula no longer gives the saved coefficients")
    source = None
    if "rows" in arrays:
        frame = pd.read_parquet(io.BytesIO(arrays["rows"].tobytes()))
        rows, series = (
            Rows.from_frame(frame.set_axis(list(formula.used), axis=1)),
            Series.of(encoder),
        )
        source = InMemory.of(series.linked(rows) if series else rows)
    n, weight, log_weight = record["totals"]
    reduction = Reduction(arrays["R"], arrays["mean"], n, weight, log_weight, formula.intercept)
    ranges = {name: (low, high) for name, (low, high) in record["ranges"].items()}
    dropped = record["dropped"], record["dropped_rows"]
    stored = {name: Stored(**each) for name, each in record["stored"].items()}
    units, sums = record.get("units", {}), _sums(arrays) if formula.has_variances else None
    shape = Shape(np.array(record["shape"][0]), record["shape"][1]) if "shape" in record else None
    return Design(encoder, reduction, ranges, *dropped, source, units, stored, sums, shape)


def _used(design: Design) -> Rows:
    rows = design.rows
    return Rows({name: rows.columns[name] for name in design.formula.used}, rows.index)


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


def _parquet(rows: Rows) -> bytes:
    """Parquet keeps what netCDF can't: categories, and every usual kind of index."""
    frame = rows.to_frame()
    # Numbered columns can't clash with the index's names.
    frame.columns = pd.Index([f"probreg column {at}" for at in range(frame.shape[1])])
    try:
        return frame.to_parquet(use_dictionary=False)
    except (TypeError, ValueError, NotImplementedError):  # labels of mixed types are kept as text
        return frame.set_axis(frame.index.to_flat_index().map(str)).to_parquet(use_dictionary=False)
