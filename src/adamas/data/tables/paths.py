"""Finding the table files that a path, a glob or a folder stands for."""

import glob
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from adamas.data.tables.formats import SUFFIXES, Format, format_by_suffix, format_of, unpacked_name
from adamas.data.tables.messages import listed, reading
from adamas.destinations import as_path
from adamas.errors import AdamasError, DataWarning

# Hidden files, Office's lock files, and the bookkeeping of Spark, Hadoop, Python, macOS and Windows.
_IGNORED = re.compile(
    r"(\.|~\$|_(committed|started)_).*|.*_\$folder\$|__MACOSX|__pycache__|Thumbs\.db|desktop\.ini"
    r"|_(SUCCESS|temporary|logs|(common_|spark_)?metadata|symlink_format_manifest)"
)
# Suffixes that tables often have, though they do not tell a table from any other file.
_DATA_SUFFIX = re.compile(r"(?i)|\.(\d+|txt|dat|data|asc|psv|zip|tar|h5|hdf5?|orc|avro|db|sqlite3?)")
_DOCUMENT = re.compile(r"(?i)read_?me|licen[cs]e|notes?\b|changelog|requirements|makefile")
_PARTITION = re.compile(r"([^=]+)=(.*)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_WITH_MEMBER = re.compile(r"(?i)(.*\.(?:root(?:\.\d+)?|xls[xmb]?|ods)):(.+)")


@dataclass(frozen=True)
class TableFile:
    """A file that a path, a glob or a folder stands for."""

    path: Path
    format: Format
    size: int
    member: str | None = None
    """The tree or sheet that was named after a colon."""
    partition: tuple[tuple[str, str | None], ...] = ()
    """A column and its value for each folder named `key=value`, below the folder that was searched."""


def find_files(source: str | os.PathLike[str]) -> list[TableFile]:
    """Return the files in sorted order. A path may end in `:NAME`, to choose a sheet or a tree."""
    text = os.fsdecode(source)
    if not text:
        raise AdamasError("Expected the path of a table, but got ''.")
    path, member = as_path(source, "a table"), None
    if not os.path.lexists(path) and (named := _WITH_MEMBER.fullmatch(text)):
        path, member = as_path(named[1], "a table"), named[2]
    with reading(text):
        if path.exists():
            top = path
            paths = _tables_in(path) if path.is_dir() else [path]
        elif "://" in text:
            raise AdamasError("only local files are read. Download it first.")
        elif not re.search(r"[*?[]", str(path)):
            raise AdamasError("there is no such file.")
        else:
            # A folder that exists is no pattern, whatever is in its name.
            top = next((parent for parent in path.parents if parent.is_dir()), Path())
            paths = _matches(top, path.relative_to(top))
    return [TableFile(p, format_of(p), p.stat().st_size, member, _partition(p, top)) for p in paths]


def _partition(path: Path, top: Path) -> tuple[tuple[str, str | None], ...]:
    pairs = filter(None, map(_PARTITION.fullmatch, path.parts[len(top.parts) : -1]))
    return tuple((unquote(p[1]), None if p[2] == _NULL_PARTITION else unquote(p[2])) for p in pairs)


def _matches(top: Path, pattern: Path) -> list[Path]:
    """Return the files that a glob matches below `top`, and the tables in the folders that it matches."""
    found = glob.glob(str(pattern), root_dir=top, recursive=True)  # noqa: PTH207 - skips hidden files.
    # A pattern may ask for ignored files by name, as `.cache/*.csv` does.
    asked = tuple(part[0] for part in pattern.parts if part[0] in "._~")
    matches = [
        top / name
        for name in map(Path, sorted(set(found)))
        if all(part.startswith(asked) or not _IGNORED.fullmatch(part) for part in name.parts)
    ]
    if not matches:
        raise AdamasError("no file matches it.")
    # `**` matches both a folder and its files.
    parents = {parent for match in matches for parent in match.parents}
    files: list[Path] = []
    for match in matches:
        if not match.is_dir():
            files.append(match)
        elif match not in parents and any(_tables_below(match)):
            files += _tables_in(match)
    if not files:
        raise AdamasError("it matches only folders with no table files.")
    return files


def _tables_in(folder: Path) -> list[Path]:
    """Return the tables in a folder and its partitions, or raise if it may hold any others."""
    if (folder / "_delta_log").is_dir():
        raise AdamasError(
            "it is a Delta Lake table, whose files may hold deleted rows. Export it as Parquet, or read "
            f"every file as it is with the glob {str(folder / '**' / '*.parquet')!r}."
        )
    tables, others = [], []
    for entry in sorted((entry for entry in folder.iterdir() if not _IGNORED.fullmatch(entry.name)), key=str):
        if format_by_suffix(entry) and not entry.is_dir():
            tables.append(entry)
        else:
            others.append(entry)
    nested = {entry: below for entry in others if entry.is_dir() and (below := list(_tables_below(entry)))}
    if subfolders := [entry.name for entry in nested if not _PARTITION.fullmatch(entry.name)]:
        every = _globs(folder / "**", [*tables, *(table for below in nested.values() for table in below)])
        only = f", or leave the subfolders out with {_globs(folder, tables)}" if tables else ""
        raise AdamasError(
            f"{folder} has tables in subfolders: {listed(subfolders, 5)}. Read all with {every}{only}."
        )
    if not tables and not nested:
        suffixes = ", ".join(suffixes[0] for suffixes in SUFFIXES.values())
        raise AdamasError(f"it is a folder with no table files ({suffixes}). A glob can name any others.")
    if doubtful := [entry for entry in others if _may_be_table(entry)]:
        known = _globs(folder, tables) if tables else _globs(folder / "**", next(iter(nested.values())))
        raise AdamasError(
            f"{listed([entry.name for entry in doubtful], 5)} in {folder} may be part of the table. "
            f"Name the files to read, with globs such as {known}."
        )
    _check_no_copies(tables)
    if skipped := [entry.name for entry in others if entry not in nested and entry.name[0] != "_"]:
        note = f"In {folder}, these are not table files, and were skipped: {listed(skipped, 5)}."
        warnings.warn(note, DataWarning, stacklevel=2)
    return tables + [table for partition in nested for table in _tables_in(partition)]


def _tables_below(folder: Path) -> Iterator[Path]:
    """Yield the files that are or may be tables, at any depth."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not _IGNORED.fullmatch(name)]
        files = (Path(parent, name) for name in names if not _IGNORED.fullmatch(name))
        yield from (file for file in files if format_by_suffix(file) or _may_be_table(file))


def _may_be_table(path: Path) -> bool:
    """Return whether a file without a table's suffix, such as `part-0001` or `a.txt`, may still be one."""
    suffix = unpacked_name(path).suffix
    if _DOCUMENT.match(path.name) or (path.name[0] == "_" and not suffix):
        return False
    return bool(_DATA_SUFFIX.fullmatch(suffix)) and path.is_file() and path.stat().st_size > 0


def _check_no_copies(tables: list[Path]) -> None:
    """Raise if two files differ only in suffix: a workbook beside its export would repeat every row."""
    seen: dict[str, Path] = {}
    for table in tables:
        if (first := seen.setdefault(unpacked_name(table).stem, table)) is not table:
            raise AdamasError(
                f"{first.name!r} and {table.name!r} may be the same table in two formats. Name the files to "
                f"read, with a glob such as {_globs(table.parent, [first])}."
            )


def _globs(folder: Path, tables: Iterable[Path]) -> str:
    """Return the globs in a folder that would match these tables' suffixes, for a message."""
    suffixes = {table.name.removeprefix(unpacked_name(table).stem) for table in tables}
    return " and ".join(repr(str(folder / f"*{suffix}")) for suffix in sorted(suffixes))
