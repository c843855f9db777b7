"""The commands and their options."""

import argparse
from typing import Any, NoReturn

import probreg
from probreg.support.errors import printable

_EXAMPLES = {
    "fit": """\
  probreg fit kids.csv "kid_score ~ mom_hs * mom_iq"
  probreg fit genes.xlsx "y ~ ." --prior lasso --report genes.html --save genes.nc
  probreg fit trial.csv "after ~ treated * site + before" --focus treated --by site
  probreg fit plant.csv "log(loss) ~ flow" --family student_t --json
  probreg fit births.csv "low ~ smoke + age" --family bernoulli --link probit
  probreg fit claims.csv "claims ~ age + offset(log(years))" --family negative_binomial
  probreg fit sleep.csv "Reaction ~ Days + (Days | Subject)" --report sleep.html
  probreg fit cars.csv "dist ~ speed" --sigma "~ speed"
  probreg fit firms.csv "sales ~ price" --ar1 year --series firm
  probreg fit pupils.csv "score ~ treated" --cluster school
  probreg fit "logs/*.csv" "y ~ x + region"
""",
    "run": "  probreg run models/kidiq.toml --report kidiq.html\n",
    "predict": "  probreg predict genes.nc new.csv --kind observation --output predictions.csv\n",
}
READ_OPTIONS = (
    "encoding",
    "separator",
    "header",
    "skip_footer",
    "decimal",
    "dayfirst",
    "sheet",
    "missing",
    "text",
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"probreg: error: {printable(message)}. See `{self.prog} --help`.\n")


def build_parser() -> argparse.ArgumentParser:
    def described(text: str, examples: str) -> dict[str, Any]:
        layout = argparse.RawDescriptionHelpFormatter
        return {"description": text, "epilog": f"examples:\n{examples}", "formatter_class": layout}

    parser = _Parser(
        "probreg", **described("Bayesian linear regression.", "".join(_EXAMPLES.values()))
    )
    parser.add_argument("--version", action="version", version=f"probreg {probreg.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    fit, run, predict = (
        commands.add_parser(name, help=text, allow_abbrev=False, **described(text, _EXAMPLES[name]))
        for name, text in (
            ("fit", "Fit a formula to a table, by maximum likelihood and by posterior sampling."),
            ("run", "Make and compare the fits that a model file names."),
            ("predict", "Predict new rows from a saved fit, as CSV."),
        )
    )

    fit.add_argument(
        "data", help="a table; or, read with Dask, a folder of Parquet files or a quoted glob"
    )
    fit.add_argument("formula", help='such as "y ~ x + factor(group)"')
    _add_model_options(fit)
    _add_noise_options(fit)
    _add_outputs(fit, "FILE.nc", "save the posterior; with --cov or --cluster, the MLE")
    _add_read_options(fit)

    run.add_argument("model", help="a TOML model file")
    _add_outputs(run, "FOLDER", "save each fit there, as NAME.nc")

    predict.add_argument("fit", help="a file written by --save")
    predict.add_argument("new", help="a table with the predictors")
    predict.add_argument(
        "--kind", choices=("mean", "observation"), default="mean", help="what the interval is for"
    )
    predict.add_argument(
        "--level", type=float, default=0.95, help="its probability (default: 0.95)"
    )
    predict.add_argument(
        "--scale",
        choices=("model", "original", "link"),
        default="model",
        help="original undoes a transformed outcome; link gives the linear predictor",
    )
    predict.add_argument(
        "--groups",
        choices=("known", "new", "typical"),
        default="known",
        help="each row's own group (the default), a new group, or one whose effects are zero",
    )
    predict.add_argument("--family", metavar="FILE.py:NAME", help="if the fit's is your own code")
    predict.add_argument("--output", metavar="FILE", help="write there instead of printing")
    predict.add_argument("--json", action="store_true", help="give JSON instead of CSV")
    _add_read_options(predict)
    return parser


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the model").add_argument
    add(
        "--prior",
        help=(
            'default, flat, ridge, lasso, horseshoe, a distribution such as "Normal(0, 1)", or'
            " FILE.py:FUNCTION"
        ),
    )
    add("--lam", type=float, help="the ridge or lasso penalty (default: learned)")
    add("--standardize", action=argparse.BooleanOptionalAction, help="penalise standardised slopes")
    add(
        "--symmetric",
        action="store_const",
        const="symmetric",
        dest="standardize",
        help="penalise columns that depend on no reference level or origin, as a learned lam does",
    )
    add("--expected-nonzero", type=float, metavar="N", help="for the horseshoe")
    add("--sigma-prior", metavar="DISTRIBUTION", help='such as "HalfNormal(5)"')
    add(
        "--parameter-prior",
        action="append",
        metavar="LABEL=DISTRIBUTION",
        help='such as "sd(Intercept|site)=HalfNormal(5)"; repeatable',
    )
    add(
        "--family",
        help=(
            "gaussian (the default), laplace, student_t, quantile, bernoulli, binomial, poisson,"
            " negative_binomial, gamma or FILE.py:NAME"
        ),
    )
    add("--link", help="for bernoulli and binomial: logit (the default), probit or cloglog")
    add("--df", type=float, help="Student-t degrees of freedom (default: learned)")
    add("--q", type=float, help="which quantile, such as 0.9")
    add("--weights", metavar="COLUMN", help="precision weights, or a binomial share's trials")
    add(
        "--reml",
        action=argparse.BooleanOptionalAction,
        help="estimate groups' and smooths' variances, --sigma and --ar1 by REML (the default)",
    )
    add("--draws", type=int, help="per chain (default: 1000)")
    add("--chains", type=int, help="(default: 4)")
    add("--warmup", type=int, help="per chain (default: the engine's own)")
    add("--seed", type=int, help="(default: 0)")
    add(
        "--engine",
        help="auto (the default), exact, gibbs, marginal, collapsed, independence or nuts",
    )
    add(
        "--target-accept",
        type=float,
        metavar="P",
        help="for NUTS (default: 0.9, then 0.99 if it diverges)",
    )


def _add_noise_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the noise").add_argument
    add("--sigma", metavar="FORMULA", help='for log sigma, such as "~ x"')
    add(
        "--ar1",
        nargs="?",
        const="",
        metavar="TIME",
        help="serial correlation along this column; with none, in the table's order",
    )
    add(
        "--series", action="append", metavar="COLUMN", help="tells --ar1's series apart; repeatable"
    )
    add("--cov", metavar="HC3", help="fit the MLE alone, allowing for unequal variances")
    add("--cluster", metavar="COLUMN", help="fit the MLE alone, with clustered errors")


def _add_outputs(parser: argparse.ArgumentParser, saved: str, save_help: str) -> None:
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="a Dask scheduler, for a folder or a glob"
    )
    add = parser.add_argument_group("output").add_argument
    add("--focus", metavar="COLUMN", help="the input whose effect to print, and to lead a report")
    add("--by", metavar="COLUMN", help="also give that effect within this input's subgroups")
    add("--report", metavar="FILE.html", help="write a report")
    add("--no-repairs", action="store_true", help="don't fit repairs for the report")
    add("--save", metavar=saved, help=save_help)
    add("--no-rows", action="store_true", help="leave the data's rows out of what is saved")
    add("--json", action="store_true", help="print the fits as JSON, and nothing else, on stdout")


def _add_read_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading the table, when a message asks for one").add_argument
    add("--encoding", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--separator", help="one character, tab or space")
    add("--header", type=int, metavar="LINE", help="the line of the column names, from 1")
    add("--skip-footer", type=int, metavar="ROWS", help="rows to leave out at the end")
    add("--decimal", metavar="MARK", help=". or ,")
    add("--dayfirst", action=argparse.BooleanOptionalAction, help="01/02/2024 is 1 February")
    add("--sheet", help="a workbook's sheet, by name or position")
    add(
        "--missing", action="append", metavar="WORD", help="another spelling of missing; repeatable"
    )
    add("--text", action="append", metavar="COLUMN", help="keep a column as text; repeatable")
