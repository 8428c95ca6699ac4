"""Checking a command's output files before its work starts, so that none replaces what it reads."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from adamas.destinations import as_path, is_same_file
from adamas.errors import AdamasError


def check_distinct(outputs: Mapping[str, Path | None], sources: Sequence[str], overwrite: bool) -> None:
    """Raise if two outputs are one file, or if one is among the inputs. `outputs` is keyed by flag."""
    paths = {flag: path for flag, path in outputs.items() if path is not None}
    for first, second in combinations(paths, 2):
        if is_same_file(paths[first], paths[second]):
            raise AdamasError(f"{first} and {second} both name {paths[first]}. Give each its own file.")
    existing = {flag: path for flag, path in paths.items() if os.path.exists(path)}  # noqa: PTH110 - Path's can raise.
    if overwrite or not existing:
        return
    for file in _input_files(sources):
        for flag, path in existing.items():
            if is_same_file(path, file):
                raise AdamasError(
                    f"{flag} names {path}, which is being read. Give it its own file, or replace that one "
                    "with --overwrite."
                )


def _input_files(sources: Sequence[str]) -> list[Path]:
    """Return the sources' paths, and the images and tables in any folders and globs among them."""
    from adamas.data.images.folders import is_images, read_images
    from adamas.data.tables.paths import find_files

    files = [as_path(source, "the data") for source in sources]
    for source in sources:
        with suppress(AdamasError):  # It is a model or shards, or else reading it will give the error.
            if is_images([source]):
                files += map(Path, read_images(source).collect()["path"])
            else:
                files += [file.path for file in find_files(source)]
    return files
