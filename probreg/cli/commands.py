"""What `fit`, `run` and `predict` do."""

import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

import probreg as pr
from probreg.cli import inputs
from probreg.cli.identifiers import grouping_columns
from probreg.cli.model_file import ModelFile, read_model_file
from probreg.cli.new_table import read_new_table
from probreg.cli.output import as_json, describe, group_text, show
from probreg.cli.parser import READ_OPTIONS
from probreg.cli.recipe import (
    ERROR_OPTIONS,
    LINKED,
    POSTERIOR_OPTIONS,
    Recipe,
    family_named,
    label_and_prior,
)
from probreg.design.build import build_design
from probreg.design.design import Design
from probreg.fits import Fit
from probreg.formula.tokens import column_names, uses_every_column
from probreg.support.errors import ProbregError, listing, printable, warn
from probreg.support.files import folder_for_writing, replacing


def _given(arguments: Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def _with_question(job: ModelFile, arguments: Namespace) -> ModelFile:
    """The options override the model file, whose `by` belongs to its own focus."""
    if arguments.focus not in (None, job.focus):
        job = replace(job, by=None)
    return replace(job, **_given(arguments, ("focus", "by")))


def _recipe(arguments: Namespace) -> Recipe:
    recipe = Recipe(**_given(arguments, [field.name for field in fields(Recipe)]))
    if pairs := arguments.parameter_prior:
        recipe = replace(recipe, parameter_priors=dict(map(label_and_prior, pairs)))
    if arguments.ar1 is not None:
        return replace(recipe, correlation={"time": arguments.ar1 or None, "by": arguments.series})
    if arguments.series:
        raise ProbregError("--series tells apart the series of --ar1. Add --ar1 TIME.")
    return recipe


def _recipes(recipe: Recipe) -> dict[str, Recipe]:
    """What `fit` makes; the last is saved. A posterior wouldn't share a sandwich's errors."""
    mle = {"mle": replace(recipe, method="mle")}
    if not (recipe.cov or recipe.cluster):
        return mle | {"map": replace(recipe, method="map"), "posterior": recipe}
    plain = Recipe(recipe.formula)
    for name in POSTERIOR_OPTIONS:
        if getattr(recipe, name) != getattr(plain, name):
            raise ProbregError(
                f"--{'cluster' if recipe.cluster else 'cov'} fits the MLE alone, and `{name}`"
                " is for a posterior. Leave one out; a posterior can model the noise, with --sigma"
                " or (1 | g)."
            )
    return mle


def fit(arguments: Namespace) -> None:
    recipes = _recipes(_recipe(arguments))
    *_, (last, recipe) = recipes.items()
    job = ModelFile(Path(), recipes, _given(arguments, READ_OPTIONS), data=arguments.data)
    job = _with_question(job, arguments)
    options = recipe.options(job.folder)
    family = options["family"]
    if not getattr(options["prior"], "is_penalty", False) or not family.reduces:
        recipes.pop("map", None)
    inputs.require_folders(arguments.report, arguments.save)
    inputs.require_safe_outputs([arguments.report, arguments.save], _files(job))
    with inputs.cluster(arguments.scheduler):
        design = _designs(job, dict.fromkeys(recipes, options))[last]
        if design.formula.has_variances:
            recipes.pop("map", None)
        if design.formula.is_mixed:
            if last != "mle" and not (family.reduces or family.is_linked):
                warn(
                    "There is no MLE, since with groups or smooths it needs Gaussian noise or a "
                    "built-in family with a link."
                )
                del recipes["mle"]
        elif (
            design.n <= len(design.names)
            and design.rank.residual_df < 1
            and recipe.prior not in ("default", "flat")
        ):
            warn(
                f"There is no MLE, since {len(design.names):,} coefficients can fit {design.n:,}"
                " rows exactly."
            )
            del recipes["mle"]
        fits = _side_by_side(recipes, design, options)
        saves = {arguments.save: fits[last]} if arguments.save else {}
        _finish(arguments, job, fits, saves, lambda: "\n\n".join(map(str, fits.values())))


def _side_by_side(
    recipes: dict[str, Recipe], design: Design, options: dict[str, Any]
) -> dict[str, Fit]:
    """Where a linked likelihood has no maximum, as under separation, the posterior stands alone."""
    fits, refusal = {}, None
    for name, recipe in recipes.items():
        try:
            fits[name] = recipe.make(design, options)
        except ProbregError as error:
            if name != "mle" or len(recipes) == 1 or not options["family"].is_linked:
                raise
            refusal = str(error)
    if refusal:
        # Its advice is to sample, which has just been done.
        cause = re.split(r"(?<=\.) (?=[^.]*`sample\(\)`)", refusal)[0]
        warn(f"There is no MLE. {cause} The posterior is finite because of its prior.")
    return fits


def run(arguments: Namespace) -> None:
    job = _with_question(read_model_file(Path(arguments.model)), arguments)
    inputs.require_folders(arguments.report)
    options = {name: recipe.options(job.folder) for name, recipe in job.recipes.items()}
    paths = (
        {name: Path(arguments.save, re.sub(r"[^\w-]+", "_", name) + ".nc") for name in job.recipes}
        if arguments.save
        else {}
    )
    inputs.require_safe_outputs(
        [arguments.report, *paths.values()], [Path(arguments.model), *_files(job)]
    )
    folder = folder_for_writing(arguments.save) if arguments.save else nullcontext()
    with folder, inputs.cluster(arguments.scheduler):
        designs = _designs(job, options)
        fits = {
            name: recipe.make(designs[name], options[name]) for name, recipe in job.recipes.items()
        }
        _warn_of_plain_errors(job.recipes)
        saves = {path: fits[name] for name, path in paths.items()}
        _finish(
            arguments,
            job,
            fits,
            saves,
            lambda: "\n\n".join(filter(None, [printable(job.title or ""), str(pr.compare(fits))])),
        )


def _warn_of_plain_errors(recipes: dict[str, Recipe]) -> None:
    asked = [key for key in ERROR_OPTIONS if any(getattr(each, key) for each in recipes.values())]
    others = [repr(name) for name, each in recipes.items() if not each.takes_a_sandwich]
    if asked and others:
        is_plain = not any(each.family in LINKED for each in recipes.values())
        warn(
            f"Only {'least squares' if is_plain else 'a Gaussian or linked MLE'} takes "
            f"`{asked[-1]}`. The intervals of {listing(others)} allow only for what their own "
            "model says of the noise."
        )


def predict(arguments: Namespace) -> None:
    inputs.require_safe_outputs([arguments.output], [Path(arguments.fit), Path(arguments.new)])
    family = arguments.family and family_named(arguments.family, Path())
    saved, options = pr.load_fit(arguments.fit, family), _given(arguments, READ_OPTIONS)
    new = read_new_table(
        Path(arguments.new),
        saved.design,
        options,
        with_groups=arguments.groups == "known",
        with_noise=arguments.kind == "observation" or arguments.scale == "original",
    )
    table = saved.predict(new, arguments.kind, arguments.level, arguments.scale, arguments.groups)
    table = table.set_axis(range(1, len(table) + 1)).rename_axis("row").reset_index()
    text = (
        as_json(table.to_dict("records")) + "\n"
        if arguments.json
        else table.to_csv(index=False, lineterminator="\n")
    )
    if arguments.output is None:
        show(text)
        return
    with replacing(arguments.output) as draft:
        draft.write_text(text, encoding="utf-8")


def _files(job: ModelFile) -> list[Path]:
    code = (file for recipe in job.recipes.values() for file in recipe.files(job.folder))
    return [*code, *(inputs.files_of(job.folder / job.data) if job.data else ())]


def _read(path: Path, job: ModelFile) -> Any:
    layouts = [each.layout for each in job.recipes.values()]
    formulas = [text for each in layouts for text in (each.formula, each.sigma) if text]
    series = [each.correlation for each in layouts if each.correlation]
    numeric = [*(each.weights for each in layouts), *(each.time for each in series)]
    named = [name for each in series for name in each.by]
    named += filter(None, (each.cluster for each in job.recipes.values()))
    names = [*(name for each in formulas for name in column_names(each)), *numeric, *named]
    every = any(map(uses_every_column, formulas))
    # Under `.` they are predictors too, which reading them as labels would turn into factors.
    ids = grouping_columns(formulas, () if every else named, filter(None, numeric))
    return inputs.read(path, list(dict.fromkeys(filter(None, names))), every, job.read, ids)


def _designs(job: ModelFile, options: dict[str, dict[str, Any]]) -> dict[str, Design]:
    """Each fit's design. The table is read once, and fits that read it alike share their design."""
    wanted = {
        name: (each.layout, options[name]["family"].predicts == "probability")
        for name, each in job.recipes.items()
    }
    if job.data is None:
        table = pr.datasets.load(job.dataset or "")
    else:
        table = _read(job.folder / job.data, job)
    if isinstance(table.index, pd.RangeIndex):
        table.index += 1  # people count a file's rows from 1
    built = {
        (layout, is_binary): build_design(layout.formula, table, *layout[1:], is_binary)
        for layout, is_binary in dict.fromkeys(wanted.values())
    }
    designs = {name: built[key] for name, key in wanted.items()}
    if job.focus is not None or job.by is not None:
        # Most commands ask no question, and needn't wait for the checks and effects to load.
        from probreg.comparison.answers import able_to_answer

        able_to_answer(designs, job.focus, job.by)  # refuses a bad one before anything is fitted
    return designs


def _finish(
    arguments: Namespace,
    job: ModelFile,
    fits: dict[str, Fit],
    saves: dict[Path, Fit],
    text: Callable[[], str],
) -> None:
    """Print first, so that a file that can't be written doesn't cost the results."""
    try:
        answers = None
        if job.focus is not None:
            from probreg.comparison.answers import Answers

            answers = Answers.of(fits, job.focus, job.by)
        if arguments.json:
            described = {name: describe(each) for name, each in fits.items()}
            for name, answer in answers.each.items() if answers else ():
                described[name]["effects"] = answer.to_frame().to_dict("records")
            show(as_json(described) + "\n")
        else:
            show(
                "\n\n".join([text(), *group_text(fits), *([str(answers)] if answers else [])])
                + "\n"
            )
    finally:
        for path, each in saves.items():
            pr.save_fit(each, path, rows=not arguments.no_rows)
            print(printable(f"Saved {path}"), file=sys.stderr)
        if arguments.report:
            credit = pr.datasets.describe(job.dataset).credit if job.dataset else None
            description = " ".join(filter(None, [job.description, credit]))
            pr.report(
                fits,
                arguments.report,
                title=job.title,
                description=description,
                focus=job.focus,
                by=job.by,
                repairs=job.repairs and not arguments.no_repairs,
            )
            print(printable(f"Wrote {arguments.report}"), file=sys.stderr)
