"""Telling a table file's format from its first bytes or its suffix."""

import re
from pathlib import Path
from typing import Literal

from adamas.data.tables.part import reading
from adamas.errors import AdamasError

Format = Literal["csv", "json", "parquet", "arrow", "arrow stream", "npy", "npz", "root", "workbook"]

SUFFIXES: dict[Format, tuple[str, ...]] = {
    "csv": (".csv", ".tsv", ".tab"),
    "json": (".json", ".jsonl", ".ndjson"),
    "parquet": (".parquet", ".pq", ".parq"),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "npy": (".npy",),
    "npz": (".npz",),
    "root": (".root",),
    "workbook": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
}
_FORMATS = {suffix: name for name, suffixes in SUFFIXES.items() for suffix in suffixes}
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_ZIP = b"PK\x03\x04"
# Each takes in a byte that text does not have, since a CSV header may start with "root" or "PAR1".
_MAGIC: dict[Format, bytes] = {
    "parquet": rb"PAR1[\x00-\x08\x0e-\x1f]",
    "arrow": rb"ARROW1\0\0",
    "arrow stream": rb"\xff\xff\xff\xff",
    "npy": rb"\x93NUMPY",
    "npz": rb"(?s)PK\x03\x04.{26}[^\0]*?\.npy",
    "root": rb"root\0",
    "workbook": rb"(?s)\xd0\xcf\x11\xe0|PK\x03\x04.{26}(\[Content_Types\]|_rels/|docProps/|xl/|mimetype)",
    "json": rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"[^"]*"\s*:',
}
_UNREADABLE = {
    _ZIP: "a zip archive. Unpack it first",
    b"\x89HDF": "an HDF5 file. Save its table as Parquet",
    b"SQLite format 3\0": "a database. Save its table as Parquet or CSV",
}


def unpacked_name(path: Path) -> Path:
    """The path without a suffix such as `.gz`."""
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path


def format_by_suffix(path: Path) -> Format | None:
    return _FORMATS.get(unpacked_name(path).suffix.lower())


def format_of(path: Path) -> Format:
    with reading(str(path)):
        if not path.is_file():
            raise AdamasError("it is not a regular file. A table is read more than once, so save it first.")
        with path.open("rb") as file:
            start = file.read(512)
        for name, magic in _MAGIC.items():
            if re.match(magic, start):
                return name
        named = format_by_suffix(path) or "csv"
        if named not in ("csv", "json") and path.suffix.lower() in _COMPRESSED:
            raise AdamasError("only CSV and JSON files are read compressed. Unpack it first.")
        if named == "workbook" and start.startswith(_ZIP):
            return named
        for magic, what in _UNREADABLE.items():
            if start.startswith(magic):
                raise AdamasError(f"it is {what}.")
        # Many instruments and web sites export delimited text under the suffix .xls.
        return "csv" if named == "workbook" else named
