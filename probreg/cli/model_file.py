"""A model file: the data, and the fits to compare, in TOML."""

import tomllib
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from probreg.cli.parser import READ_OPTIONS
from probreg.cli.recipe import Recipe
from probreg.support.errors import ProbregError, suggestion

_RECIPE_KEYS = [field.name for field in fields(Recipe)]
_TEXT_KEYS = ("title", "description", "data", "dataset", "focus", "by")


@dataclass(frozen=True)
class ModelFile:
    """Paths in it are relative to `folder`."""

    folder: Path
    recipes: dict[str, Recipe]
    read: dict[str, Any]
    title: str | None = None
    description: str | None = None
    data: str | None = None
    dataset: str | None = None
    focus: str | None = None
    by: str | None = None
    repairs: bool = True


def read_model_file(path: Path) -> ModelFile:
    try:
        return _checked(tomllib.loads(path.read_text(encoding="utf-8-sig")), path.parent)
    except OSError as error:
        raise ProbregError(f"Can't read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise ProbregError(f"{path} isn't UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ProbregError(
            f"{path} isn't valid TOML: {error}. Text needs straight quotes."
        ) from None
    except ProbregError as error:
        raise ProbregError(f"{path}: {error}") from None


def _checked(content: dict[str, Any], folder: Path) -> ModelFile:
    _require_keys(content, [*_TEXT_KEYS, *_RECIPE_KEYS, "repairs", "read", "fits"], "at the top")
    read, fits = content.get("read", {}), content.get("fits", {})
    _require_keys(read, READ_OPTIONS, "under [read]")
    texts = {key: content[key] for key in _TEXT_KEYS if key in content}
    for key, value in texts.items():
        if not isinstance(value, str):
            raise ProbregError(f"`{key}` must be text in quotes, got {value!r}.")
    if not isinstance(repairs := content.get("repairs", True), bool):
        raise ProbregError(f"`repairs` must be true or false, without quotes, got {repairs!r}.")
    if ("data" in texts) == ("dataset" in texts):
        raise ProbregError('Give either data = "FILE" or dataset = "NAME", at the top.')
    if not fits or not isinstance(fits, dict):
        raise ProbregError(
            'It names no fits. Add a section such as [fits.OLS] with method = "mle".'
        )
    shared = {key: content[key] for key in _RECIPE_KEYS if key in content}
    recipes = {}
    for name, own in fits.items():
        _require_keys(own, _RECIPE_KEYS, f"under [fits.{name}]")
        if "formula" not in shared | own:
            raise ProbregError(f'The fit {name!r} has no formula. Add formula = "y ~ x".')
        recipes[name] = Recipe(**shared | own)
    # A default such as `lam` is for the fits that can use it. If none can, they say so.
    for key in shared:
        if any(recipe.can_use(key) for recipe in recipes.values()):
            for name, recipe in recipes.items():
                if key not in fits[name] and not recipe.can_use(key):
                    recipes[name] = replace(recipe, **{key: None})  # type: ignore[arg-type]
    return ModelFile(folder, recipes, read, repairs=repairs, **texts)


def _require_keys(table: object, known: Collection[str], where: str) -> None:
    if not isinstance(table, dict):
        raise ProbregError(f"Expected keys and values {where}, got {table!r}.")
    for key in table:
        if key not in known:
            raise ProbregError(f"Unknown key {key!r} {where}. {suggestion(key, known)}")
