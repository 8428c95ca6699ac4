"""Checking users' paths, so that a bad destination is refused before the work that would fill it."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from adamas.errors import AdamasError, failing_to


def as_path(given: object, what: str) -> Path:
    """Return an argument as a path, with ~ expanded. `what` names it in an error, as in "a folder"."""
    if not isinstance(given, str | os.PathLike) or "\0" in str(given):
        raise AdamasError(f"Expected the path of {what}, but got {given!r}.")
    return Path(os.path.expanduser(os.fsdecode(given)))  # noqa: PTH111 - Path.expanduser can raise.


def is_same_file(a: Path, b: Path) -> bool:
    """Return whether two paths name one file, which need not exist yet."""
    with suppress(OSError):  # Two spellings may be one file, on a file system that ignores case.
        return a.samefile(b)
    return os.path.realpath(a) == os.path.realpath(b)


def check_writable(path: Path, example: str) -> None:
    """Raise unless a file can be saved at `path`. `example` is a file name for the error to suggest."""
    folder = Path(os.path.realpath(path)).parent
    if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113 - Path's can raise.
        kind = "a folder, not a file" if os.path.isdir(path) else "not a file"  # noqa: PTH112
        raise AdamasError(f"Cannot save to {path}: it is {kind}. Give a file's name, such as {example}.")
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK):  # noqa: PTH112
        raise AdamasError(f"Cannot save to {path}: {folder} is not a folder that you can write in.")
    with failing_to(f"save to {path}"), suppress(FileNotFoundError):
        path.lstat()  # It raises for a name that is too long.


def check_replaceable(path: Path, kind: str, is_kind: Callable[[Path], bool], overwrite: bool) -> None:
    """Raise unless an output may replace whatever is at `path`.

    It may if no file is there, the file is empty, `is_kind` finds from its content that it is the same kind
    of output, or `overwrite` is set. `kind` names the output in the error, as in "an Adamas model".
    """
    if overwrite or not os.path.isfile(path):  # noqa: PTH113 - Path's can raise.
        return
    with failing_to(f"save to {path}"):
        if path.stat().st_size and not is_kind(path):
            raise AdamasError(
                f"it exists, and is not {kind}. Choose another name, or replace it with overwrite=True "
                "(--overwrite)."
            )
