"""A fit as plain JSON data and arrays, and back. The keys here are the file format."""

from typing import Any

import numpy as np

from probreg.engines.run import Run
from probreg.families import FAMILIES
from probreg.fits import MLE, Fit, Mode, Posterior
from probreg.fits.bayesian import BayesianFit
from probreg.fits.smearing import Smearing
from probreg.storage import designs, priors
from probreg.storage.designs import Arrays

_KINDS: dict[str, type[Fit]] = {"mle": MLE, "mode": Mode, "posterior": Posterior}


def to_record(fit: Fit, rows: bool) -> tuple[dict[str, Any], Arrays]:
    design, arrays = designs.to_record(fit.design, rows)
    arrays |= {"kept": fit.kept.astype(np.int64), "beta": fit.beta}
    if (smearing := fit.to_carry()) is not None:
        arrays |= {f"smearing_{name}": each for name, each in smearing._asdict().items()}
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
        "design": designs.from_record(record["design"], arrays),
        "family": FAMILIES[family](**options),
        "assumptions": tuple(record["assumptions"]),
    }
    fields |= {name: arrays[name] for name in ("kept", "beta", "root") if name in arrays}
    if "smearing_points" in arrays:
        fields["carried"] = Smearing(*(arrays[f"smearing_{name}"] for name in Smearing._fields))
    if "priors" in record:
        fields["prior"], fields["sigma_prior"] = priors.from_record(record["priors"])
    if run := record.get("run"):
        draws, statistics = groups["posterior"], groups.get("sample_stats", {})
        fields["run"] = Run(
            fields["method"], draws, statistics, run["warmup"], run["thin"], tuple(run["problems"])
        )
    return _KINDS[record["kind"]](**fields)


def upgrade_format_1(record: dict[str, Any], arrays: Arrays) -> None:
    """Rewrite a fit in place as format 2, keeping the meaning that it was fitted with."""
    designs.upgrade_format_1(record["design"], arrays)
    if "priors" in record:
        priors.upgrade_format_1(record["priors"], record["assumptions"])
