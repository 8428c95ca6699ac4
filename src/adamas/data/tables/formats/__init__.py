"""The file formats that a table is read from, and telling which one a file has.

To add a format, write a function `(path, options) -> TableSource` in a module of this package, and list it in
`FORMATS`. It picks its columns with `options.choose_columns`, and wraps another library's calls in
`messages.decoding`. Types, missing markers, globs and multiple files are handled for it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from adamas.data.tables.formats.arrow_files import open_arrow, open_arrow_stream, open_parquet
from adamas.data.tables.formats.json_files import open_json
from adamas.data.tables.formats.numpy_files import open_npy, open_npz
from adamas.data.tables.formats.root_files import open_root
from adamas.data.tables.formats.workbooks import Sheet, open_sheet
from adamas.data.tables.messages import reading
from adamas.data.tables.options import ReadOptions
from adamas.data.tables.source import TableSource
from adamas.errors import AdamasError


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: tuple[str, ...]
    magic: bytes | None
    """A regular expression for a file's first bytes, which wins over the file's suffix.

    It must include a byte that text does not have, since a CSV header may start with "root" or "PAR1".
    """
    open: Callable[[Path, ReadOptions], TableSource | Sheet | Path]
    has_cells: bool = False
    """Whether the CSV reader parses it. Then `open` returns text for that reader, and no `TableSource`."""
    may_be_compressed: bool = False


def _open_csv(path: Path, _options: ReadOptions) -> Path:
    return path


_ZIP = b"PK\x03\x04"
_WORKBOOK_MAGIC = rb"(?s)\xd0\xcf\x11\xe0|PK\x03\x04.{26}(\[Content_Types\]|_rels/|docProps/|xl/|mimetype)"
_JSON_MAGIC = rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"[^"]*"\s*:'

CSV = Format("csv", (".csv", ".tsv", ".tab"), None, _open_csv, has_cells=True, may_be_compressed=True)
WORKBOOK = Format(
    "workbook", (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _WORKBOOK_MAGIC, open_sheet, has_cells=True
)
FORMATS = (
    CSV,
    Format("json", (".json", ".jsonl", ".ndjson"), _JSON_MAGIC, open_json, may_be_compressed=True),
    Format("parquet", (".parquet", ".pq", ".parq"), rb"PAR1[\x00-\x08\x0e-\x1f]", open_parquet),
    Format("arrow", (".arrow", ".arrows", ".feather", ".ipc"), rb"ARROW1\0\0", open_arrow),
    Format("arrow stream", (), rb"\xff\xff\xff\xff", open_arrow_stream),
    Format("npy", (".npy",), rb"\x93NUMPY", open_npy),
    Format("npz", (".npz",), rb"(?s)PK\x03\x04.{26}[^\0]*?\.npy", open_npz),
    Format("root", (".root",), rb"root\0", open_root),
    WORKBOOK,
)
SUFFIXES = {table_format.name: table_format.suffixes for table_format in FORMATS if table_format.suffixes}

_BY_SUFFIX = {suffix: table_format for table_format in FORMATS for suffix in table_format.suffixes}
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_UNREADABLE = {
    _ZIP: "a zip archive. Unpack it first",
    b"\x89HDF": "an HDF5 file. Save its table as Parquet",
    b"SQLite format 3\0": "a database. Save its table as Parquet or CSV",
}


def unpacked_name(path: Path) -> Path:
    """Return the path without a suffix such as `.gz`."""
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path


def format_by_suffix(path: Path) -> Format | None:
    return _BY_SUFFIX.get(unpacked_name(path).suffix.lower())


def format_of(path: Path) -> Format:
    """Return a file's format by its first bytes, or else by its suffix, or else CSV."""
    with reading(str(path)):
        if not path.is_file():
            raise AdamasError("it is not a regular file. A table is read more than once, so save it first.")
        with path.open("rb") as file:
            start = file.read(512)
        for table_format in FORMATS:
            if table_format.magic and re.match(table_format.magic, start):
                return table_format
        by_suffix = format_by_suffix(path) or CSV
        if path.suffix.lower() in _COMPRESSED and not by_suffix.may_be_compressed:
            raise AdamasError("only CSV and JSON files are read compressed. Unpack it first.")
        if by_suffix is WORKBOOK and start.startswith(_ZIP):
            return WORKBOOK
        for magic, description in _UNREADABLE.items():
            if start.startswith(magic):
                raise AdamasError(f"it is {description}.")
        # Many instruments and web sites export delimited text under the suffix .xls.
        return CSV if by_suffix is WORKBOOK else by_suffix
