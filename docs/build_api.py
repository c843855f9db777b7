"""Write docs/api.md from the docstrings: `python docs/build_api.py`."""

import inspect
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import probreg as pr
from probreg.checks import Diagnosis
from probreg.comparison import Comparison
from probreg.fits import MLE, Fit, Mode, Posterior
from probreg.model.path import PenaltyPath
from probreg.model.simulation import PriorPredictive
from probreg.repair import Repair, Repairs
from probreg.scoring import Loo
from probreg.sklearn import BayesianClassifier, BayesianRegressor

PAGE = Path(__file__).with_name("api.md")

SECTIONS: dict[str, dict[Any, str]] = {
    "Models": {
        pr.Model: "from_arrays plain_program program mle map sample path prior_predictive simulate"
    },
    "Priors and families": dict.fromkeys(
        [pr.WeaklyInformative, pr.Flat, pr.Ridge, pr.Lasso, pr.Horseshoe], ""
    )
    | dict.fromkeys([pr.families.StudentT, pr.families.Custom], ""),
    "Fits": {
        Fit: "coef parameters nobs fitted residuals summary predict predictive_draws "
        "probability_above",
        MLE: "summary r2 f_test cov",
        Mode: "",
        Posterior: "summary draws idata divergences",
        PenaltyPath: "best_lam",
        PriorPredictive: "",
    },
    "Checks and comparison": {
        pr.diagnose: "",
        Diagnosis: "to_frame rows flagged vif",
        pr.repairs: "",
        Repairs: "to_frame",
        Repair: "",
        pr.loo: "",
        Loo: "withheld",
        pr.bayes_r2: "",
        pr.compare: "",
        Comparison: "coefficients gaps predictive coefficient_text other_questions",
        pr.f_test: "",
        pr.report: "",
    },
    "Interpretation": dict.fromkeys(
        [pr.explain, pr.slope, pr.contrast, pr.solve, pr.bootstrap], ""
    ),
    "Files and scikit-learn": dict.fromkeys([pr.read_table, pr.save_fit, pr.load_fit], "")
    | {BayesianRegressor: "predict", BayesianClassifier: "predict_proba predict"},
    "Plots, in `pr.plot`": {getattr(pr.plot, name): "" for name in pr.plot.__all__},
    "Errors": dict.fromkeys([pr.ProbregError, pr.ProbregWarning], ""),
}
RESULTS = (
    Fit,
    PenaltyPath,
    PriorPredictive,
    Diagnosis,
    Repairs,
    Repair,
    Loo,
    Comparison,
    Exception,
)


def entry(name: str, thing: Any, depth: int) -> Iterator[str]:
    is_made_for_you = isinstance(thing, type) and issubclass(thing, RESULTS)
    if not is_made_for_you and not isinstance(thing, property | cached_property):
        signature = inspect.signature(thing)
        bare = [
            each.replace(annotation=each.empty)
            for each in signature.parameters.values()
            if each.name != "self"
        ]
        name += str(inspect.Signature(bare))
    summary, _, rest = inspect.cleandoc(thing.__doc__).partition("\n\n")
    yield f"{'#' * depth} `{name}`\n\n{summary}\n"
    if rest:
        yield f"```text\n{rest}\n```\n"


def page() -> str:
    lines = ["# API reference\n\nBuilt from the docstrings by `make examples`.\n"]
    for title, things in SECTIONS.items():
        lines.append(f"## {title}\n")
        for thing, members in things.items():
            lines += entry(thing.__name__, thing, 3)
            for member in members.split():
                lines += entry(f"{thing.__name__}.{member}", getattr(thing, member), 4)
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
