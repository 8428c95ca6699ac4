"""Finding a data set's files in a folder that a person or another library has filled."""

import re
from collections.abc import Sequence
from pathlib import Path

from adamas.errors import AdamasError


def find_files(folder: Path, subfolders: Sequence[str], names: Sequence[str]) -> dict[str, Path]:
    """Return those of `names` that exist, under any spelling, in the subfolder that holds most of them.

    The earliest subfolder wins a tie. Files from different subfolders are never mixed, since MNIST
    and Fashion-MNIST use the same names.
    """
    try:
        return max((_files_in(folder / subfolder, names) for subfolder in subfolders), key=len)
    except OSError as error:
        raise AdamasError(f"Cannot read {error.filename or folder}: {error.strerror}.") from None


def missing_files_error(
    folder: Path, names: Sequence[str], found: dict[str, Path], *, advice: str
) -> AdamasError:
    """Return the error for a search by `find_files` that did not find all of `names`."""
    place = next((path.parent for path in found.values()), folder)
    missing = ", ".join(name for name in names if name not in found)
    try:
        entries = sorted(entry.name for entry in place.iterdir())
    except FileNotFoundError:
        return AdamasError(f"Expected a folder with {missing}, but {place} does not exist.")
    except NotADirectoryError:
        return AdamasError(f"Expected a folder with {missing}, but {place} is not a folder.")
    except OSError as error:
        return AdamasError(f"Cannot read the folder {place}: {error.strerror}.")
    held = ", ".join(entries[:8]) + (f" and {len(entries) - 8:,} more" if len(entries) > 8 else "")
    return AdamasError(f"Expected {missing} in {place}, but it holds {held or 'nothing'}. {advice}")


def _files_in(place: Path, names: Sequence[str]) -> dict[str, Path]:
    if not place.is_dir():
        return {}
    wanted = {_plain_spelling(name): name for name in names}
    found: dict[str, Path] = {}
    # Shortest first: an unpacked file loads quicker than the gzipped one beside it.
    for entry in sorted(place.iterdir(), key=lambda path: (len(path.name), path.name)):
        if (name := wanted.get(_plain_spelling(entry.name))) and entry.is_file():
            found.setdefault(name, entry)
    return found


def _plain_spelling(name: str) -> str:
    return re.sub(r"[._]", "-", name.lower().removesuffix(".gz"))
