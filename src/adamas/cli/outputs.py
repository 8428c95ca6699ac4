"""Checking a command's output files before its work starts, so that none replaces what it reads."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from adamas.destinations import as_path, is_same_file
from adamas.errors import AdamasError


def check_apart(outputs: Mapping[str, Path | None], sources: Sequence[str], overwrite: bool) -> None:
    """Raise if two outputs are one file, or if one is among the inputs. `outputs` are by their flags."""
    given = {flag: path for flag, path in outputs.items() if path is not None}
    for (one, a), (other, b) in combinations(given.items(), 2):
        if is_same_file(a, b):
            raise AdamasError(f"{one} and {other} both name {a}. Give each its own file.")
    existing = {
        flag: path
        for flag, path in given.items()
        if os.path.exists(path) and not overwrite  # noqa: PTH110 - Path's can raise.
    }
    for file in _files_in(sources) if existing else ():
        for flag, path in existing.items():
            if is_same_file(path, file):
                raise AdamasError(
                    f"{flag} names {path}, which is being read. Give it its own file, or replace that one "
                    "with --overwrite."
                )


def _files_in(sources: Sequence[str]) -> list[Path]:
    """The sources' paths, and the images and tables that folders and globs among them stand for."""
    from adamas.data.images import is_images, read_images
    from adamas.data.tables.paths import find_files

    files = [as_path(source, "the data") for source in sources]
    for source in sources:
        with suppress(AdamasError):  # It is a model or shards, or else reading it will give the error.
            if is_images([source]):
                files += map(Path, read_images(source).collect()["path"])
            else:
                files += [found.path for found in find_files(source)]
    return files
