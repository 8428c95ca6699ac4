"""From a path, a glob or a folder to files, and from a file to its format."""

import glob
import os
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from adamas.data.tables.part import listed, reading
from adamas.destinations import as_path
from adamas.errors import AdamasError, DataWarning

Format = Literal["csv", "json", "parquet", "arrow", "arrow stream", "npy", "npz", "root"]

_SUFFIXES: dict[Format, tuple[str, ...]] = {
    "csv": (".csv", ".tsv", ".tab"),
    "json": (".json", ".jsonl", ".ndjson"),
    "parquet": (".parquet", ".pq", ".parq"),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "npy": (".npy",),
    "npz": (".npz",),
    "root": (".root",),
}
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
# Each takes in a byte that text does not have, since a CSV header may start with "root" or "PAR1".
_MAGIC: dict[Format, bytes] = {
    "parquet": rb"PAR1[\x00-\x08\x0e-\x1f]",
    "arrow": rb"ARROW1\0\0",
    "arrow stream": rb"\xff\xff\xff\xff",
    "npy": rb"\x93NUMPY",
    "npz": rb"(?s)PK\x03\x04.{26}[^\0]*?\.npy",
    "root": rb"root\0",
    "json": rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"[^"]*"\s*:',
}
_UNREADABLE = {
    b"PK\x03\x04": "a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet. Save it as CSV",
    b"\x89HDF": "an HDF5 file. Save it as Parquet, or pass its arrays as a dict",
    b"SQLite format 3\0": "a database. Query it with Polars, and pass the frame",
}


@dataclass(frozen=True)
class File:
    path: Path
    format: Format
    tree: str | None = None


def find_files(source: str | os.PathLike[str]) -> list[File]:
    if not (text := os.fsdecode(source)):
        raise AdamasError("Expected the path of a table, but got ''.")
    path, tree = as_path(source, "a table"), None
    if not os.path.lexists(path) and (named := re.fullmatch(r"(?i)(.*\.root(?:\.\d+)?):(.+)", text)):
        path, tree = as_path(named[1], "a table"), named[2]
    with reading(text):
        paths = [file for match in _matches(path, text) for file in _files_in(match)]
    return [File(file, _format(file), tree) for file in paths]


def _matches(path: Path, text: str) -> list[Path]:
    if path.exists():
        return [path]
    if "://" in text:
        raise AdamasError("only local files are read. Download it first.")
    if not re.search(r"[*?[]", str(path)):
        raise AdamasError("there is no such file.")
    # A folder that exists is no pattern, whatever is in its name.
    folder = next((parent for parent in path.parents if parent.is_dir()), Path())
    found = glob.glob(str(path.relative_to(folder)), root_dir=folder, recursive=True)  # noqa: PTH207 - skips hidden files.
    matches = [folder / name for name in sorted(set(found))]
    if not matches:
        raise AdamasError("no file matches it.")
    # `**` matches both a folder and its files.
    return [match for match in matches if not match.is_dir()] or matches


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    entries = sorted((entry for entry in path.iterdir() if not entry.name.startswith((".", "_"))), key=str)
    files = [entry for entry in entries if _format_by_suffix(entry) and not entry.is_dir()]
    if not files:
        suffixes = ", ".join(suffixes[0] for suffixes in _SUFFIXES.values())
        raise AdamasError(f"it is a folder with no table files ({suffixes}). A glob can name any others.")
    if others := sorted(entry.name for entry in set(entries) - set(files)):
        warnings.warn(
            f"In {path}, these are not table files, and were skipped: {listed(others, 5)}.", DataWarning, 2
        )
    return files


def _format_by_suffix(path: Path) -> Format | None:
    suffix = Path(path.stem).suffix if path.suffix.lower() in _COMPRESSED else path.suffix
    return next((name for name, suffixes in _SUFFIXES.items() if suffix.lower() in suffixes), None)


def _format(path: Path) -> Format:
    with reading(str(path)):
        if not path.is_file():
            raise AdamasError("it is not a regular file. A table is read more than once, so save it first.")
        with path.open("rb") as file:
            start = file.read(512)
        for name, magic in _MAGIC.items():
            if re.match(magic, start):
                return name
        for magic, what in _UNREADABLE.items():
            if start.startswith(magic):
                raise AdamasError(f"it is {what}.")
        named = _format_by_suffix(path) or "csv"
        if named not in ("csv", "json") and path.suffix.lower() in _COMPRESSED:
            raise AdamasError("only CSV and JSON files are read compressed. Unpack it first.")
        return named
