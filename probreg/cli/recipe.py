"""One fit as the command line or a model file describes it, and how to make it."""

import ast
import re
import runpy
from collections.abc import Callable
from dataclasses import dataclass, fields
from itertools import filterfalse
from pathlib import Path
from typing import Any

from probreg.design.design import Design
from probreg.families import Family, StudentT, as_family, distributions
from probreg.fits import Fit
from probreg.model import Model
from probreg.priors import NAMED
from probreg.support import arguments
from probreg.support.errors import ProbregError, suggestion

_PRIOR_OPTIONS = ("lam", "standardize", "expected_nonzero")
_SAMPLING_OPTIONS = ("draws", "chains", "warmup", "target_accept")


@dataclass(frozen=True)
class Recipe:
    formula: str
    method: str = "sample"
    weights: str | None = None
    prior: str | dict[str, str] = "default"
    lam: float | None = None
    standardize: bool | str | None = None
    expected_nonzero: float | None = None
    sigma_prior: str | None = None
    parameter_priors: dict[str, str] | None = None
    family: str = "gaussian"
    df: float | None = None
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
        for name in ("formula", "weights", "sigma_prior"):
            if not isinstance(getattr(self, name), str | None):
                raise ProbregError(f"`{name}` must be text in quotes, got {getattr(self, name)!r}.")

    def _given(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def can_use(self, key: str) -> bool:
        """Whether the option applies to this fit's prior and family."""
        if key in _PRIOR_OPTIONS:
            kind = NAMED.get(str(self.prior).lower())
            return bool(kind) and key in {each.name for each in fields(kind)}  # type: ignore[arg-type]
        return key != "df" or self.family == StudentT.name

    def files(self, folder: Path) -> list[Path]:
        """The Python files that its prior and its family come from."""
        return list(filter(None, (_file_of(each, folder) for each in (self.prior, self.family))))

    def options(self, folder: Path) -> dict[str, Any]:
        """The arguments of `Model`. A prior's or a family's file is looked for in `folder`."""
        if self.df is not None and not self.can_use("df"):
            raise ProbregError(
                f"`df` is for the student_t family, and the family is {self.family}."
            )
        if not isinstance(self.parameter_priors, dict | None):
            raise ProbregError('`parameter_priors` must be a table, as in { df = "Gamma(2, 1)" }.')
        return {
            "prior": self._prior(folder),
            "family": family_named(self.family, folder) if self.df is None else StudentT(self.df),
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
        return model.mle(reml=self.reml) if self.method == "mle" else model.map()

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
