"""One fit as the command line or a model file describes it, and how to make it."""

import ast
import re
import runpy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import filterfalse
from pathlib import Path
from typing import Any, NamedTuple

from probreg.design.design import Design
from probreg.families import (
    FAMILIES,
    Family,
    Gaussian,
    Quantile,
    StudentT,
    as_family,
    distributions,
)
from probreg.families.linked import Linked
from probreg.fits import Fit
from probreg.formula.correlation import AR1
from probreg.model import Model
from probreg.priors import NAMED
from probreg.support import arguments
from probreg.support.errors import ProbregError, listing, suggestion

_PRIOR_OPTIONS = ("lam", "standardize", "expected_nonzero")
_SAMPLING_OPTIONS = ("draws", "chains", "warmup", "target_accept")
_FAMILY_OPTIONS = {"df": StudentT, "q": Quantile}
LINKED = {name: kind for name, kind in FAMILIES.items() if issubclass(kind, Linked)}
ERROR_OPTIONS = ("cov", "cluster")
POSTERIOR_OPTIONS = (
    *("prior", *_PRIOR_OPTIONS, "sigma_prior", "parameter_priors"),
    *(*_SAMPLING_OPTIONS, "engine"),
)


class Layout(NamedTuple):
    """What decides a design, beside how the family reads the outcome."""

    formula: str
    weights: str | None
    sigma: str | None
    correlation: AR1 | None


@dataclass(frozen=True)
class Recipe:
    formula: str
    method: str = "sample"
    weights: str | None = None
    sigma: str | None = None
    correlation: dict[str, Any] | bool | None = None
    cov: str | None = None
    cluster: str | None = None
    prior: str | dict[str, str] = "default"
    lam: float | None = None
    standardize: bool | str | None = None
    expected_nonzero: float | None = None
    sigma_prior: str | None = None
    parameter_priors: dict[str, str] | None = None
    family: str = "gaussian"
    link: str | None = None
    df: float | None = None
    q: float | None = None
    reml: bool = True
    draws: int | None = None
    chains: int | None = None
    warmup: int | None = None
    seed: int = 0
    engine: str = "auto"
    target_accept: float | None = None

    def __post_init__(self) -> None:
        arguments.one_of("method", self.method, ("mle", "map", "sample"))
        if not isinstance(self.reml, bool):
            raise ProbregError(f"`reml` must be true or false, got {self.reml!r}.")
        for name in (
            "formula",
            "family",
            "link",
            "weights",
            "sigma",
            "sigma_prior",
            *ERROR_OPTIONS,
        ):
            if not isinstance(getattr(self, name), str | None):
                raise ProbregError(f"`{name}` must be text in quotes, got {getattr(self, name)!r}.")
        _correlation(self.correlation)

    @property
    def layout(self) -> Layout:
        correlation = _correlation(self.correlation)
        return Layout(self.formula, self.weights or None, self.sigma or None, correlation)

    @property
    def takes_a_sandwich(self) -> bool:
        """Whether its errors can be made robust, as far as can be told without its design."""
        is_plain = not (self.sigma or self.layout.correlation)
        return self.method == "mle" and self.family in (Gaussian.name, *LINKED) and is_plain

    def _given(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def can_use(self, key: str) -> bool:
        """Whether the option applies to this fit's prior, family and method."""
        if key in _PRIOR_OPTIONS:
            kind = NAMED.get(str(self.prior).lower())
            return bool(kind) and key in {each.name for each in fields(kind)}  # type: ignore[arg-type]
        if key in ERROR_OPTIONS:
            return self.takes_a_sandwich and not (key == "cov" and self.cluster)
        if key == "sigma_prior":
            return not self.sigma and self.family not in LINKED
        if key == "link":
            return self.family in LINKED and self.link in LINKED[self.family].links
        return key not in _FAMILY_OPTIONS or self.family == _FAMILY_OPTIONS[key].name

    def files(self, folder: Path) -> list[Path]:
        """The Python files that its prior and its family come from."""
        return list(filter(None, (_file_of(each, folder) for each in (self.prior, self.family))))

    def options(self, folder: Path) -> dict[str, Any]:
        """The arguments of `Model`. A prior's or a family's file is looked for in `folder`."""
        for name in ERROR_OPTIONS:
            if getattr(self, name) and self.method != "mle":
                raise ProbregError(
                    f'`{name}` is for an MLE, and the method is "{self.method}". Add '
                    'method = "mle"; or, for a posterior, model the noise with `sigma` or (1 | g).'
                )
        if not isinstance(self.parameter_priors, dict | None):
            raise ProbregError('`parameter_priors` must be a table, as in { df = "Gamma(2, 1)" }.')
        return {
            "prior": self._prior(folder),
            "family": self._family(folder),
            "sigma_prior": self.sigma_prior and _distribution(self.sigma_prior),
            "parameter_priors": {
                label: (_concentration if label.startswith("cor(") else _distribution)(each)
                for label, each in (self.parameter_priors or {}).items()
            },
        }

    def make(self, design: Design, options: dict[str, Any]) -> Fit:
        model = Model.from_design(design, **options)
        if self.method == "sample":
            return model.sample(
                seed=self.seed, method=self.engine, **self._given(_SAMPLING_OPTIONS)
            )
        if self.method == "map":
            return model.map()
        return model.mle(reml=self.reml, cov=self.cov or None, cluster=self.cluster or None)

    def _family(self, folder: Path) -> Family:
        given = self._given(tuple(_FAMILY_OPTIONS))
        for name in filterfalse(self.can_use, given):
            owner = _FAMILY_OPTIONS[name].name
            raise ProbregError(
                f"`{name}` is for the {owner} family, and the family is {self.family}."
            )
        if self.link:
            if self.family not in LINKED:
                family_named(self.family, folder)  # a misspelt family is the likelier fault
                raise ProbregError(
                    f"`link` is for the families {listing(LINKED)}, and the family is "
                    f"{self.family}. Name one of those, or leave `link` out."
                )
            return LINKED[self.family](self.link)
        for name, value in given.items():
            return _FAMILY_OPTIONS[name](value)
        if self.family == Quantile.name:
            raise ProbregError("Say which quantile: --q 0.9, or q = 0.9 in a model file.")
        return family_named(self.family, folder)

    def _prior(self, folder: Path) -> Any:
        options = self._given(_PRIOR_OPTIONS)
        kind = NAMED.get(str(self.prior).lower())
        for name in filterfalse(self.can_use, options):
            owner = "horseshoe" if name == "expected_nonzero" else "ridge or lasso"
            raise ProbregError(f"`{name}` needs the prior {owner}, and the prior is {self.prior}.")
        if kind:
            return kind(**options)
        if isinstance(self.prior, dict):
            return {name: _distribution(each) for name, each in self.prior.items()}
        if file := _file_of(self.prior, folder):
            return _defined(file, self.prior, "prior function", Callable)  # type: ignore[arg-type]
        if "(" not in str(self.prior):
            raise ProbregError(f"There is no prior {self.prior!r}. {suggestion(self.prior, NAMED)}")
        return _distribution(self.prior)


def _correlation(given: object) -> AR1 | None:
    """`false` turns off a default, and an empty table is the table's order."""
    if given is None or given is False:
        return None
    if isinstance(given, dict) and given.keys() <= {"time", "by"}:
        with suppress(ProbregError):
            return AR1(**given)
    raise ProbregError(
        f'`correlation` must be like {{ time = "year", by = "firm" }}, or false; got {given!r}.'
    )


def _concentration(given: object) -> float:
    """From 4 or "LKJ(4)". NumPyro's own LKJ would take that 4 for a dimension."""
    try:
        return float(re.sub(r"^\s*LKJ\((?:concentration\s*=)?(.*)\)\s*$", r"\1", str(given)))
    except ValueError:
        raise ProbregError(
            f'Can\'t read the prior {given!r} for a correlation. Write it like "LKJ(2)".'
        ) from None


def label_and_prior(text: str) -> tuple[str, str]:
    """Split LABEL=DISTRIBUTION at the = that is outside all parentheses, as either may hold one."""
    for at, letter in enumerate(text):
        if letter == "=" and text.count("(", 0, at) == text.count(")", 0, at):
            return text[:at].strip(), text[at + 1 :]
    raise ProbregError(f'Write the parameter prior {text!r} like "df=Gamma(2, 0.1)".')


def _distribution(text: Any) -> Any:
    """A call with literal arguments, such as "Normal(0, 1)" or "Lasso(lam=5)". It is never run."""
    if text == "default":
        return NAMED[text]()
    try:
        call: Any = ast.parse(text.strip(), mode="eval").body
        name = call.func.id
        positional = [float(ast.literal_eval(each)) for each in call.args]
        named = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
        return (NAMED.get(name.lower()) or distributions.named(name))(*positional, **named)
    except ProbregError:
        raise
    except (SyntaxError, ValueError, TypeError, AttributeError, AssertionError) as error:
        raise ProbregError(
            f'Can\'t read the prior {text!r} ({error}). Write it like "Normal(0, 2.5)".'
        ) from None


def family_named(text: str, folder: Path) -> Family:
    file = _file_of(text, folder)
    return _defined(file, text, "family", Family) if file else as_family(text)


def _file_of(text: object, folder: Path) -> Path | None:
    file = str(text).rpartition(":")[0]
    return folder / file if isinstance(text, str) and file.endswith(".py") else None


def _defined(file: Path, text: str, what: str, kind: type) -> Any:
    """What FILE.py:NAME names."""
    try:
        defined = runpy.run_path(str(file))
    except Exception as error:  # the user's own code can raise anything
        raise ProbregError(
            f"Can't load the {what} from {file}: {type(error).__name__}: {error}"
        ) from None
    name, fitting = text.rpartition(":")[2], [k for k, v in defined.items() if isinstance(v, kind)]
    if name not in fitting:
        raise ProbregError(f"{file} has no {what} {name!r}. {suggestion(name, fitting)}")
    return defined[name]
