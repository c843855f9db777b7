"""A fit as plain JSON data and arrays, and back. The keys here are the file format."""

import io
from typing import Any

import numpy as np
import pandas as pd

from probreg.design.columns import Rows
from probreg.design.design import Design
from probreg.design.encoding import Encoder
from probreg.design.formula import parse
from probreg.design.reduction import Reduction
from probreg.design.sources import InMemory
from probreg.engines.run import Run
from probreg.families import FAMILIES
from probreg.fits import MLE, Fit, Mode, Posterior
from probreg.fits.bayesian import BayesianFit
from probreg.storage import priors

Arrays = dict[str, np.ndarray]

_KINDS: dict[str, type[Fit]] = {"mle": MLE, "mode": Mode, "posterior": Posterior}


def to_record(fit: Fit, rows: bool) -> tuple[dict[str, Any], Arrays]:
    design, arrays = _design_record(fit.design, rows)
    arrays |= {"kept": fit.kept.astype(np.int64), "beta": fit.beta}
    record = {
        "kind": next(name for name, kind in _KINDS.items() if isinstance(fit, kind)),
        "design": design,
        "family": [fit.family.name, vars(fit.family)],
        "assumptions": fit.assumptions,
        "numbers": {"sigma": fit.sigma, "df": fit.df, "method": fit.method},
    }
    numbers: Any = record["numbers"]
    if isinstance(fit, MLE):
        numbers |= {"sigma_mle": fit.sigma_mle, "loglik": fit.loglik}
        arrays["root"] = fit.root
    if isinstance(fit, BayesianFit):
        numbers["lam"] = fit.lam
        record["priors"] = priors.to_record(fit.prior, fit.sigma_prior)
    if isinstance(fit, Posterior):
        numbers["seed"] = fit.seed
        run = fit.run
        record["run"] = {"warmup": run.warmup, "thin": run.thin, "problems": run.problems}
    return record, arrays


def from_record(record: dict[str, Any], arrays: Arrays, groups: dict[str, Arrays]) -> Fit:
    family, options = record["family"]
    fields: dict[str, Any] = record["numbers"] | {
        "design": _design(record["design"], arrays),
        "family": FAMILIES[family](**options),
        "assumptions": tuple(record["assumptions"]),
    }
    fields |= {name: arrays[name] for name in ("kept", "beta", "root") if name in arrays}
    if "priors" in record:
        fields["prior"], fields["sigma_prior"] = priors.from_record(record["priors"])
    if run := record.get("run"):
        draws, statistics = groups["posterior"], groups.get("sample_stats", {})
        fields["run"] = Run(
            fields["method"], draws, statistics, run["warmup"], run["thin"], tuple(run["problems"])
        )
    return _KINDS[record["kind"]](**fields)


def _design_record(design: Design, rows: bool) -> tuple[dict[str, Any], Arrays]:
    formula, data = design.formula, design.reduction
    record: dict[str, Any] = {
        "formula": formula.text,
        "columns": formula.mentioned,
        "weights": formula.weights,
        "states": design.encoder.states,
        "names": design.names,
        "totals": [data.n, data.weight, data.log_weight],
        "ranges": design.ranges,
        "dropped": design.dropped,
        "dropped_rows": design.dropped_rows,
    }
    if design.units:
        record["units"] = design.units
    arrays = {"R": data.R, "mean": data.mean}
    if rows and design.source is not None:
        arrays["rows"] = np.frombuffer(_parquet(design.rows), np.uint8)
    return record, arrays


def _design(record: dict[str, Any], arrays: Arrays) -> Design:
    formula = parse(record["formula"], record["columns"], lambda kind: kind, record["weights"])
    encoder = Encoder(formula, record["states"])
    if encoder.names != record["names"]:
        raise ValueError("the formula no longer gives the saved coefficients")
    source = None
    if "rows" in arrays:
        frame = pd.read_parquet(io.BytesIO(arrays["rows"].tobytes())).set_axis(
            list(formula.used), axis=1
        )
        source = InMemory.of(Rows.from_frame(frame))
    n, weight, log_weight = record["totals"]
    reduction = Reduction(arrays["R"], arrays["mean"], n, weight, log_weight, formula.intercept)
    ranges = {name: (low, high) for name, (low, high) in record["ranges"].items()}
    dropped = record["dropped"], record["dropped_rows"]
    return Design(encoder, reduction, ranges, *dropped, source, record.get("units", {}))


def _parquet(rows: Rows) -> bytes:
    """Parquet keeps what netCDF can't: categories, and every usual kind of index."""
    frame = rows.to_frame()
    # Numbered columns can't clash with the index's names.
    frame.columns = pd.Index([f"probreg column {at}" for at in range(frame.shape[1])])
    try:
        return frame.to_parquet(use_dictionary=False)
    except (TypeError, ValueError, NotImplementedError):  # labels of mixed types are kept as text
        return frame.set_axis(frame.index.to_flat_index().map(str)).to_parquet(use_dictionary=False)
