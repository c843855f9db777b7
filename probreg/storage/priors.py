"""Priors as plain data. What can't be rebuilt from numbers alone is kept by its name."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from probreg.families import distributions
from probreg.priors import NAMED
from probreg.priors.base import Prior
from probreg.priors.function import FunctionPrior
from probreg.priors.independent import ByName, WeaklyInformative
from probreg.priors.scalar import LKJ, Given, Power, Reciprocal, ScalarPrior, Unstored
from probreg.support.lazy import dist

_WEAK = ["WeaklyInformative"]


def to_record(prior: Prior, parameter_priors: Mapping[str, ScalarPrior]) -> dict[str, Any]:
    record: dict[str, Any] = {"name": "unstored", "text": repr(prior)}
    for name, kind in NAMED.items():
        if type(prior) is kind:
            record = {"name": name, "options": vars(prior)}
    if isinstance(prior, ByName):
        each = {name: distribution_record(given) for name, given in prior.by_name.items()}
        if all(each.values()):
            record = {"name": "by_name", "each": each, "flat_intercept": prior.flat_intercept}
    return record | {
        "parameters": {k: _scalar_record(each) for k, each in parameter_priors.items()}
    }


def from_record(record: dict[str, Any]) -> tuple[Prior, dict[str, ScalarPrior]]:
    parameters = {label: _scalar(each) for label, each in record["parameters"].items()}
    if record["name"] == "unstored":
        return FunctionPrior(record["text"]), parameters
    if record["name"] == "by_name":
        each = {name: distribution_from(given) for name, given in record["each"].items()}
        return ByName(each, record["flat_intercept"]), parameters
    return NAMED[record["name"]](**record["options"]), parameters


def _scalar_record(prior: ScalarPrior) -> list | dict | str:
    if isinstance(prior, Given):
        return distribution_record(prior.given) or distributions.show(prior.given)
    return prior.text if isinstance(prior, Unstored) else vars(prior)


def _scalar(record: list | dict | str) -> ScalarPrior:
    if isinstance(record, dict) and "concentration" in record:
        return LKJ(**record)
    if isinstance(record, dict):  # a default of format 1
        return Power(**record) if "k" in record else Reciprocal(**record)
    return Unstored(record) if isinstance(record, str) else Given(distribution_from(record))


def upgrade_format_1(record: dict[str, Any], assumptions: list[str]) -> None:
    """Spell out the defaults of the time. Sigma's prior was recorded only as it was printed."""
    options = record.get("options", {})
    is_learned = record["name"] in ("ridge", "lasso", "horseshoe") and not options.get("lam")
    if is_learned and options.get("standardize") is None:
        options["standardize"] = True
    for line in assumptions if "sigma" not in record and record["name"] != "flat" else ():
        if found := re.fullmatch(r"sigma ~ Exponential\(mean (\S+)\)", line):
            record["sigma"] = {"low": float(found[1]), "high": float(found[1])}
        if found := re.fullmatch(
            r"p\(sigma\) ∝ (?:1 / sigma|sigma\^(\S+))(?: exp\(−(\S+) .*)?", line
        ):
            record["sigma"] = {"k": float(found[1] or -1) + 1, "sse": 2 * float(found[2] or 0)}
    record["parameters"] = {"sigma": record.pop("sigma")} if "sigma" in record else {}


def distribution_record(given: Any) -> list | None:
    """A NumPyro class's name and its arguments, if those are all numbers or distributions."""
    kind = type(given)
    if kind is WeaklyInformative:
        return _WEAK
    if not distributions.is_distribution(given) or getattr(dist, kind.__name__, None) is not kind:
        return None
    if distributions.is_improper(given):
        return [kind.__name__, dict(zip(("low", "high"), distributions.bounds(given), strict=True))]
    arguments = {}
    for name in inspect.signature(kind.__init__).parameters.keys() - {"self", "validate_args"}:
        value = getattr(given, name, None)
        if distributions.is_distribution(value):
            value = distribution_record(value)
        elif np.asarray(value).dtype.kind in "iuf":
            value = {"values": np.asarray(value, dtype=float).tolist()}
        else:
            return None
        arguments[name] = value
    return [kind.__name__, dict(sorted(arguments.items()))] if all(arguments.values()) else None


def distribution_from(record: list) -> Any:
    if record == _WEAK:
        return WeaklyInformative()
    name, arguments = record
    if name == "ImproperUniform":
        return distributions.flat_between(**arguments)
    values = {
        key: distribution_from(value)
        if isinstance(value, list)
        else np.array(value["values"], dtype=float)
        for key, value in arguments.items()
    }
    return distributions.named(name)(**values)
