"""Write a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from probreg.support.errors import ProbregError

FilePath = str | os.PathLike[str]


def as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ProbregError(f"`path` must be a file's path, got a {type(path).__name__}.")
    if "\0" in str(path):
        raise ProbregError(f"{path} can't be a file's path. Remove the null character.")
    # Unlike pathlib's, this leaves a name such as ~$book.xlsx alone.
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def _writing(path: FilePath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ProbregError(
            f"Can't write {path}: {error.strerror or error}. Check the folder and its free space."
        ) from None


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only if the writing succeeds."""
    with _writing(path):
        target = Path(os.path.realpath(as_path(path)))
        if os.path.lexists(target) and not target.is_file():
            raise ProbregError(
                f"Can't write {path}: it isn't an ordinary file. Give a file's name."
            )
        draft = target.with_name(f".{secrets.token_hex(8)}.part")
        try:
            draft.touch(exist_ok=False)
            if target.exists():
                shutil.copymode(target, draft)
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(target)
        finally:
            with suppress(OSError):
                draft.unlink()


@contextmanager
def folder_for_writing(path: FilePath) -> Iterator[None]:
    """Make a folder and its parents, and remove those that are new if nothing is put in them."""
    folder = as_path(path)
    new = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    try:
        with _writing(path):
            folder.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        for each in new:
            with suppress(OSError):
                each.rmdir()
