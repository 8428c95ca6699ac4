"""Listing the files of a folder, a glob or a list, with the label that a class folder gives each."""

# pathlib takes several times as long for each file, and tidies the paths that a user gave.
# ruff: noqa: PTH110, PTH111, PTH112, PTH113, PTH118, PTH206, PTH207

import glob
import os
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from adamas.errors import AdamasError, DataWarning

PathSource: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_TRAINING = re.compile(r"(.*[-_ ])?train(ing)?([-_ ]?(set|data|images|\d+))?", re.IGNORECASE)
_HELD_OUT = re.compile(
    r"(.*[-_ ])?(test(ing)?|val(id(ation)?)?|eval|dev)([-_ ]?(set|data|images|\d+))?", re.IGNORECASE
)
_MAX_SHOWN = 8
# A few files beside the class folders are a preview or a licence. More are data.
_MAX_LOOSE_FILES = 2
_MAX_LOOSE_SHARE = 0.05


@dataclass(frozen=True)
class FileKind:
    """The files to list: what messages call them, such as "image", and their suffixes."""

    noun: str
    suffixes: tuple[str, ...]

    def fits(self, path: str) -> bool:
        return path.lower().endswith(self.suffixes)


@dataclass
class Listing:
    """The files that were found, and those that were left out."""

    kind: FileKind
    paths: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    """A label for each path, or none at all."""
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """The paths that were left out, by the reason."""

    def leave_out(self, path: str, reason: str) -> None:
        self.left_out.setdefault(reason, []).append(path)

    def keep_matching(self, found: Iterable[str]) -> list[str]:
        """Return the paths that have the right suffixes, and note the others as left out."""
        kept = []
        for path in found:
            if not self.kind.fits(path):
                self.leave_out(path, f"not named as {self.kind.noun} files")
            elif shown(path) != path:
                raise _not_utf8(path)
            else:
                kept.append(path)
        return kept

    def columns(self) -> dict[str, list[str]]:
        return {"path": self.paths} | ({"label": self.labels} if self.labels else {})

    def describe_left_out(self) -> str:
        return " ".join(
            f"Left out {len(paths):,} ({reason}): {_first_few(paths)}."
            for reason, paths in self.left_out.items()
        )


def list_files(source: PathSource, kind: FileKind) -> Listing:
    """List the files of folders and globs in sorted order. A named file counts whatever its suffix."""
    listing = Listing(kind)
    names = names_in(source)
    for name in names:
        if os.path.isdir(name):
            _add_folder(listing, name)
        elif os.path.isfile(name):
            if shown(name) != name:
                raise _not_utf8(name)
            listing.paths.append(name)
        elif matched := sorted(set(matches(name)), key=lambda path: [*map(_sort_key, Path(path).parts)]):
            listing.paths += listing.keep_matching(matched)
        else:
            raise AdamasError(f"No file or folder is called {shown(name)}, and no file matches it as a glob.")
    if not listing.paths:
        raise AdamasError(
            f"Expected {kind.noun} files ({', '.join(kind.suffixes)}) in {_first_few(names)}, but found "
            f"none. {listing.describe_left_out()}".rstrip()
        )
    if 0 < len(listing.labels) < len(listing.paths):
        raise AdamasError(
            f"Only some of {_first_few(names)} hold class folders, so some files would have no label. "
            "Read those separately."
        )
    if listing.left_out:
        warnings.warn(listing.describe_left_out(), DataWarning, stacklevel=3)
    return listing


def _not_utf8(path: str) -> AdamasError:
    return AdamasError(f"The name {shown(path)} is not UTF-8, so no table can hold it. Rename it.")


def names_in(source: object) -> list[str]:
    """Return a path or a glob, or a list of them, as a list of strings."""
    names = []
    for part in source if isinstance(source, list | tuple) else [source]:
        if not isinstance(part, str | os.PathLike):
            raise AdamasError(f"Expected a path, a glob or a list of them, but got {type(part).__name__}.")
        names.append(os.path.expanduser(os.fsdecode(part)))
    if not names:
        raise AdamasError("Expected a path, a glob or a list of them, but the list is empty.")
    return names


def matches(pattern: str) -> Iterator[str]:
    """Yield the files that match a glob, in no fixed order."""
    if "\0" in pattern:
        return
    # glob's own ** follows links round in circles, so it is expanded here.
    deep = re.fullmatch(r"(|.*?[/\\])\*\*(?:[/\\](.*))?", pattern)
    if deep is None:
        found = glob.iglob(pattern)
        yield from (path for path in found if os.path.isfile(path) and "__MACOSX" not in path.split(os.sep))
        return
    for top in glob.glob(deep[1]) if deep[1] else [os.curdir]:
        for folder, _ in folders_in(top):
            start = folder if deep[1] else folder[2:]
            yield from matches(os.path.join(glob.escape(start), deep[2] or "*"))


def folders_in(top: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each visible folder at or beneath `top`, once, with the names of its visible files."""
    seen = {str(parent) for parent in Path(top).resolve().parents}
    for folder, subfolders, files in os.walk(top, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not _is_hidden(name))
        yield folder, [name for name in files if not _is_hidden(name)]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def shown(path: str) -> str:
    """Return the path, with any bytes that are not UTF-8 as escapes."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")


def _add_folder(listing: Listing, folder: str) -> None:
    """Add the files in a folder's subfolders with those names as labels, or else its own files with none."""
    real = Path(folder).resolve()
    ancestors = {str(path) for path in (real, *real.parents)}
    entries = _entries(folder)
    subfolders = [entry for entry in entries if _is_folder(entry)]
    files = [entry for entry in entries if not _is_folder(entry)]
    loose = listing.keep_matching(_walk(listing, files, ancestors))
    classes = {entry: listing.keep_matching(_walk(listing, [entry], set(ancestors))) for entry in subfolders}
    with_files = [entry.name for entry, paths in classes.items() if paths]
    if not with_files:
        listing.paths += loose
        return
    _refuse_splits(folder, with_files)
    if len(loose) > max(_MAX_LOOSE_FILES, _MAX_LOOSE_SHARE * sum(map(len, classes.values()))):
        raise AdamasError(
            f"{len(loose):,} {listing.kind.noun} files in {folder} lie beside its class folders, and have no "
            f"label: {_first_few(loose)}. Move them into a class or out of the folder. To read all files "
            f'without labels, give the glob "{os.path.join(glob.escape(folder), "**")}".'
        )
    for path in loose:
        listing.leave_out(path, "beside the class folders, so without a label")
    for entry, paths in classes.items():
        if not paths:
            listing.leave_out(entry.path, f"class folders with no {listing.kind.noun} file")
        listing.paths += paths
        # macOS stores accents apart from their letters; a label should be the same everywhere.
        listing.labels += [unicodedata.normalize("NFC", entry.name)] * len(paths)


def _refuse_splits(folder: str, names: list[str]) -> None:
    """Raise if the subfolders are such as train and test, which are no classes."""
    training = [name for name in names if _TRAINING.fullmatch(name)]
    held_out = [name for name in names if _HELD_OUT.fullmatch(name)]
    splits = training + held_out
    if (training and held_out) or len(splits) == len(names):
        raise AdamasError(
            f"Expected a folder for each class in {folder}, but {' and '.join(splits)} would be taken for "
            f"classes, and look like parts of a data set. Read one part, such as "
            f"{os.path.join(folder, splits[0])}. If they are classes, rename them."
        )


def _walk(listing: Listing, entries: list[os.DirEntry[str]], seen: set[str]) -> Iterator[str]:
    """Yield the files at or below the entries, in order. `seen` has the real paths of folders to skip."""
    waiting = entries[::-1]
    while waiting:
        entry = waiting.pop()
        if _is_folder(entry):
            if (real := os.path.realpath(entry.path)) in seen:
                listing.leave_out(entry.path, "links to a folder that is already listed")
            else:
                seen.add(real)
                waiting += _entries(entry.path)[::-1]
        elif os.path.isfile(entry.path) if entry.is_symlink() else entry.is_file():
            yield entry.path
        elif listing.kind.fits(entry.path) and not os.path.exists(entry.path):
            yield entry.path  # A broken link stands for missing data, which its reader reports.
        else:
            listing.leave_out(entry.path, "broken links or special files")


def _is_folder(entry: os.DirEntry[str]) -> bool:
    # A DirEntry raises for a link to itself. Asking it first spares a system call for each plain file.
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return sorted((e for e in found if not _is_hidden(e.name)), key=lambda e: _sort_key(e.name))
    except OSError as error:
        raise AdamasError(f"Cannot read the folder {shown(folder)}: {error.strerror}.") from None


def _sort_key(name: str) -> tuple[str, str]:
    return unicodedata.normalize("NFC", name), name


def _first_few(paths: Sequence[str]) -> str:
    """Return the first few paths, for a message."""
    more = f" and {len(paths) - _MAX_SHOWN:,} more" if len(paths) > _MAX_SHOWN else ""
    return ", ".join(map(shown, paths[:_MAX_SHOWN])) + more
