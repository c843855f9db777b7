"""A fit as plain JSON data and arrays, and back. The keys here are the file format."""

from typing import Any

import numpy as np

from probreg.checks.grouping import LabelTest, label_tests
from probreg.engines.mixed.reml import Variances
from probreg.engines.run import Run, Trouble
from probreg.fits import MLE, Fit, Mode, Posterior
from probreg.fits.base import LABEL_TESTS
from probreg.fits.bayesian import BayesianFit
from probreg.fits.inference_data import SLASH
from probreg.fits.laplace_mle import LaplaceMLE
from probreg.fits.mixed_mle import MixedMLE
from probreg.fits.robust_errors import SandwichMLE
from probreg.fits.sandwich import Sandwich
from probreg.fits.smearing import Smearing
from probreg.storage import designs, families, priors
from probreg.storage.designs import Arrays

_ROOTS = ("parameter_root", "noise_root")
_LISTS = ("roots", "of_groups")
_KINDS: dict[str, type[Fit]] = {
    "sandwich": SandwichMLE,
    "laplace": LaplaceMLE,
    "mixed": MixedMLE,
    "mle": MLE,
    "mode": Mode,
    "posterior": Posterior,
}


def to_record(fit: Fit, rows: bool) -> tuple[dict[str, Any], Arrays]:
    design, arrays = designs.to_record(fit.design, rows)
    arrays |= {"kept": fit.kept.astype(np.int64), "beta": fit.beta}
    if (smearing := fit.to_carry()) is not None:
        arrays |= {f"smearing_{name}": each for name, each in smearing._asdict().items()}
    record: dict[str, object] = {
        "kind": next(name for name, kind in _KINDS.items() if isinstance(fit, kind)),
        "design": design,
        "family": families.to_record(fit),
        "assumptions": fit.assumptions,
        "numbers": {"estimates": fit.estimates, "method": fit.method},
    }
    numbers: Any = record["numbers"]
    if isinstance(fit, MLE):
        numbers["loglik"], arrays["root"] = fit.loglik, fit.root
        arrays |= {name: each for name in _ROOTS if (each := getattr(fit, name)) is not None}
    if isinstance(fit, SandwichMLE):
        numbers["clusters"] = fit.clusters
        arrays |= {f"sandwich_{name}": each for name, each in fit.sandwich._asdict().items()}
    if isinstance(fit, MixedMLE):
        own = fit.variances
        record["variances"] = {"reml": own.reml, "sigma_ml": own.sigma_ml}
        arrays |= {"of_coefficients": own.of_coefficients, "of_noise": own.of_noise}
        arrays |= {} if own.widening is None else {"widening": own.widening}
        arrays |= {
            f"{name}_{at}": each for name in _LISTS for at, each in enumerate(getattr(own, name))
        }
    if rows and (fit.design.table.frame is not None or LABEL_TESTS in fit._once):
        record[LABEL_TESTS] = label_tests(fit)
    if isinstance(fit, BayesianFit):
        numbers["lam"] = fit.lam
        record["priors"] = priors.to_record(fit.prior, fit.parameter_priors)
    if isinstance(fit, Posterior):
        numbers["seed"] = fit.seed
        run = fit.run
        record["run"] = {"warmup": run.warmup, "thin": run.thin, "troubles": run.troubles}
    return record, arrays


def from_record(record: dict[str, Any], arrays: Arrays, groups: dict[str, Arrays]) -> Fit:
    fields: dict[str, Any] = record["numbers"] | {
        "design": designs.from_record(record["design"], arrays),
        "family": families.from_record(record["family"]),
        "assumptions": tuple(record["assumptions"]),
    }
    fields |= {name: arrays[name] for name in ("kept", "beta", "root", *_ROOTS) if name in arrays}
    if "clusters" in fields:
        fields["sandwich"] = Sandwich(*(arrays[f"sandwich_{name}"] for name in Sandwich._fields))
    if "smearing_points" in arrays:
        fields["carried"] = Smearing(*(arrays[f"smearing_{name}"] for name in Smearing._fields))
    if own := record.get("variances"):
        for name in _LISTS:
            own[name] = [
                arrays[f"{name}_{at}"] for at in range(len(arrays)) if f"{name}_{at}" in arrays
            ]
        fields["variances"] = Variances(
            **own,
            of_coefficients=arrays["of_coefficients"],
            of_noise=arrays["of_noise"],
            widening=arrays.get("widening"),
        )
    if "priors" in record:
        fields["prior"], fields["parameter_priors"] = priors.from_record(record["priors"])
    if run := record.get("run"):
        draws, statistics = groups["posterior"], groups.get("sample_stats", {})
        draws = {name.replace(SLASH, "/"): each for name, each in draws.items()}
        troubles = tuple(Trouble(*each) for each in run["troubles"])
        fields["run"] = Run(
            fields["method"], draws, statistics, run["warmup"], run["thin"], troubles
        )
    fit = _KINDS[record["kind"]](**fields)
    if LABEL_TESTS in record:
        fit._once[LABEL_TESTS] = [LabelTest(*each) for each in record[LABEL_TESTS]]
    return fit


def upgrade_format_1(record: dict[str, Any], groups: dict[str, Arrays]) -> None:
    """Rewrite a fit in place as format 2, keeping the meaning that it was fitted with."""
    designs.upgrade_format_1(record["design"], groups["probreg"])
    if "priors" in record:
        priors.upgrade_format_1(record["priors"], record["assumptions"])
    numbers, draws = record["numbers"], groups.get("posterior", {})
    estimates = {name: float(each.mean()) for name, each in draws.items() if each.ndim == 2}
    estimates["sigma"], df = numbers.pop("sigma"), numbers.pop("df")
    numbers.pop("sigma_mle", None)
    is_learned = df is not None and record["family"][1]["df"] is None
    numbers["estimates"] = estimates | ({"df": df} if is_learned else {})
    if run := record.get("run"):  # each problem's last sentence was its advice
        halves = (each.rpartition(". ") for each in run.pop("problems"))
        run["troubles"] = [(f"{evidence}.", advice) for evidence, _, advice in halves]
