"""Priors as plain data. What can't be rebuilt from numbers alone is kept by its name."""

import inspect
import re
from typing import Any

import numpy as np

from probreg.priors import NAMED, distributions
from probreg.priors.base import Prior
from probreg.priors.function import Custom
from probreg.priors.independent import ByName
from probreg.priors.sigma import Power, Reciprocal, SigmaPrior
from probreg.support.lazy import dist


def to_record(prior: Prior, sigma_prior: Any) -> dict[str, Any]:
    record: dict[str, Any] = {"name": "unstored", "text": repr(prior)}
    for name, kind in NAMED.items():
        if type(prior) is kind:
            record = {"name": name, "options": vars(prior)}
    if isinstance(prior, ByName):
        each = {name: _distribution_record(given) for name, given in prior.by_name.items()}
        if all(each.values()):
            record = {"name": "by_name", "each": each, "flat_intercept": prior.flat_intercept}
    if isinstance(sigma_prior, SigmaPrior):
        record["sigma"] = vars(sigma_prior)
    elif sigma_prior is not None:
        record["sigma"] = _distribution_record(sigma_prior) or distributions.show(
            sigma_prior
        ).strip("'")
    return record


def from_record(record: dict[str, Any]) -> tuple[Prior, Any]:
    sigma = record.get("sigma")
    sigma = _distribution(sigma) if isinstance(sigma, list) else sigma
    if isinstance(sigma, dict):
        sigma = (Power if "k" in sigma else Reciprocal)(**sigma)
    if record["name"] == "unstored":
        return Custom(record["text"]), sigma
    if record["name"] == "by_name":
        each = {name: _distribution(given) for name, given in record["each"].items()}
        return ByName(each, record["flat_intercept"]), sigma
    return NAMED[record["name"]](**record["options"]), sigma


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


def _distribution_record(given: Any) -> list | None:
    """A NumPyro class's name and its arguments, if those are all numbers or distributions."""
    kind = type(given)
    if not distributions.is_distribution(given) or getattr(dist, kind.__name__, None) is not kind:
        return None
    if distributions.is_improper(given):
        return [kind.__name__, dict(zip(("low", "high"), distributions.bounds(given), strict=True))]
    arguments = {}
    for name in inspect.signature(kind.__init__).parameters.keys() - {"self", "validate_args"}:
        value = getattr(given, name, None)
        if distributions.is_distribution(value):
            value = _distribution_record(value)
        elif np.asarray(value).dtype.kind in "iuf":
            value = {"values": np.asarray(value, dtype=float).tolist()}
        else:
            return None
        arguments[name] = value
    return [kind.__name__, dict(sorted(arguments.items()))] if all(arguments.values()) else None


def _distribution(record: list) -> Any:
    name, arguments = record
    if name == "ImproperUniform":
        return distributions.flat_between(**arguments)
    values = {
        key: _distribution(value)
        if isinstance(value, list)
        else np.array(value["values"], dtype=float)
        for key, value in arguments.items()
    }
    return distributions.named(name)(**values)
