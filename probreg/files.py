"""Write a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from probreg.errors import ProbregError


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ProbregError(f"`path` must be a file's path, got a {type(path).__name__}.")
    return Path(path).expanduser()


@contextmanager
def replacing(path: Any) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only if the writing succeeds."""
    target = as_path(path).resolve()
    if target.exists() and not target.is_file():
        raise ProbregError(f"Can't write {path}: it isn't an ordinary file. Give a file's name.")
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    except OSError as error:
        raise ProbregError(
            f"Can't write {path}: {error.strerror or error}. Check the folder and its free space."
        ) from None
    finally:
        if draft.exists():
            draft.unlink()
