"""What `fit`, `run` and `predict` do."""

import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import probreg as pr
from probreg.cli import inputs
from probreg.cli.identifiers import grouping_columns, read_with_ids
from probreg.cli.model_file import ModelFile, read_model_file
from probreg.cli.output import as_json, describe, group_text, show
from probreg.cli.parser import READ_OPTIONS
from probreg.cli.recipe import Recipe, family_named, label_and_prior
from probreg.comparison.answers import Answers, able_to_answer
from probreg.design.build import build_design
from probreg.design.design import Design
from probreg.fits import Fit
from probreg.formula.groups import JOIN
from probreg.formula.tokens import column_names, uses_every_column
from probreg.support.errors import printable, warn
from probreg.support.files import folder_for_writing, replacing


def _given(arguments: Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def _with_question(job: ModelFile, arguments: Namespace) -> ModelFile:
    """The options override the model file, whose `by` belongs to its own focus."""
    if arguments.focus not in (None, job.focus):
        job = replace(job, by=None)
    return replace(job, **_given(arguments, ("focus", "by")))


def fit(arguments: Namespace) -> None:
    recipe = Recipe(**_given(arguments, [field.name for field in fields(Recipe)]))
    if pairs := arguments.parameter_prior:
        recipe = replace(recipe, parameter_priors=dict(map(label_and_prior, pairs)))
    recipes = {
        "mle": replace(recipe, method="mle"),
        "map": replace(recipe, method="map"),
        "posterior": recipe,
    }
    job = ModelFile(Path(), recipes, _given(arguments, READ_OPTIONS), data=arguments.data)
    job = _with_question(job, arguments)
    options = recipe.options(job.folder)
    if not getattr(options["prior"], "is_penalty", False) or not options["family"].reduces:
        del recipes["map"]
    inputs.require_folders(arguments.report, arguments.save)
    inputs.require_safe_outputs([arguments.report, arguments.save], _files(job))
    with inputs.cluster(arguments.scheduler):
        design = _designs(job)["posterior"]
        if design.formula.is_mixed:
            recipes.pop("map", None)
            if not options["family"].reduces:
                warn("There is no MLE, since with groups or smooths it needs Gaussian noise.")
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
        fits = {name: each.make(design, options) for name, each in recipes.items()}
        saves = {arguments.save: fits["posterior"]} if arguments.save else {}
        _finish(arguments, job, fits, saves, lambda: "\n\n".join(map(str, fits.values())))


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
        designs = _designs(job)
        fits = {
            name: recipe.make(designs[name], options[name]) for name, recipe in job.recipes.items()
        }
        saves = {path: fits[name] for name, path in paths.items()}
        _finish(
            arguments,
            job,
            fits,
            saves,
            lambda: "\n\n".join(filter(None, [printable(job.title or ""), str(pr.compare(fits))])),
        )


def predict(arguments: Namespace) -> None:
    inputs.require_safe_outputs([arguments.output], [Path(arguments.fit), Path(arguments.new)])
    family = arguments.family and family_named(arguments.family, Path())
    saved, options = pr.load_fit(arguments.fit, family), _given(arguments, READ_OPTIONS)
    encoder, columns = saved.design.encoder, saved.design.formula.inputs
    levels = [level for state in encoder.states.values() for level in state.get("levels", ())]
    groups = saved.design.formula.labels
    if arguments.groups != "known":
        columns = {name: kind for name, kind in columns.items() if name not in groups}
    labels = {name: levels for name, kind in columns.items() if kind == "text"}
    parts = [part for each in levels for part in each.split(JOIN)] if groups else []
    ids = {name: parts for name in groups if labels.pop(name, None) is not None}
    reader = partial(read_with_ids, partial(pr.read_table, columns=list(columns), **options), ids)
    new = inputs.read_with_labels(reader, Path(arguments.new), labels, options.get("text", ()))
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


def _designs(job: ModelFile) -> dict[str, Design]:
    """Each fit's design. The table is read once, and fits with one formula share their design."""
    wanted = {name: (each.formula, each.weights or None) for name, each in job.recipes.items()}
    if job.data is None:
        table = pr.datasets.load(job.dataset or "")
    else:
        names = [
            name
            for formula, weights in wanted.values()
            for name in (*column_names(formula), weights)
            if name
        ]
        every = any(uses_every_column(formula) for formula, _ in wanted.values())
        ids = grouping_columns(formula for formula, _ in wanted.values())
        table = inputs.read(job.folder / job.data, list(dict.fromkeys(names)), every, job.read, ids)
    if isinstance(table.index, pd.RangeIndex):
        table.index += 1  # people count a file's rows from 1
    built = {key: build_design(key[0], table, key[1]) for key in dict.fromkeys(wanted.values())}
    designs = {name: built[key] for name, key in wanted.items()}
    able_to_answer(designs, job.focus, job.by)  # refuses a bad question before anything is fitted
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
        answers = None if job.focus is None else Answers.of(fits, job.focus, job.by)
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
            )
            print(printable(f"Wrote {arguments.report}"), file=sys.stderr)
