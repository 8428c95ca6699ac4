"""Writing a source file and its header, so that either both change or neither does."""

import os
import re
from functools import partial
from pathlib import Path

from adamas.destinations import check_replaceable, check_writable, is_same_file
from adamas.errors import AdamasError
from adamas.files import replacing
from adamas.formats.c.header import HEADER_MARK

SOURCE_MARK = "/* A model exported by Adamas"
"""How every exported source begins, which shows that it may be replaced."""
# With its folder on the include path, such a header would hide the C library's.
_STANDARD_HEADERS = re.compile(
    "assert|complex|ctype|errno|features|fenv|float|inttypes|iso646|limits|locale|math|setjmp|signal"
    "|std(arg|bool|def|int|io|lib)|string|tgmath|time|wchar|wctype"
)


def header_for(source: Path) -> Path:
    """Return the path of a source's header, or raise if that name cannot be used."""
    path = source.with_suffix(".h")
    if _STANDARD_HEADERS.fullmatch(source.stem.lower()):
        raise AdamasError(f"{path.name} is a header of the C library. Choose another name.")
    if is_same_file(path, source):
        raise AdamasError(f"{path} is a link to the same file. Remove the link, or choose another name.")
    return path


def check_destination(source: Path, overwrite: bool) -> None:
    """Raise if the source or the header exists and is not an earlier export, unless `overwrite` is set."""
    header = source.with_suffix(".h")
    check_writable(header, "model.c")
    for path, mark in ((source, SOURCE_MARK), (header, HEADER_MARK)):
        check_replaceable(path, "C that Adamas exported", partial(_starts_with, mark), overwrite)


def _starts_with(mark: str, path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(mark)) == mark.encode()


def write_pair(source: Path, source_text: str, header: Path, header_text: str) -> None:
    """Write both files. If the source cannot be put in place, restore the header as it was."""
    old_header = header.read_bytes() if header.exists() else None
    is_header_written = False
    try:
        with replacing(source, durable=False) as file:
            file.write(source_text.encode("ascii"))
            file.flush()
            os.fsync(file.fileno())  # A full disk shows here, before the header is touched.
            _write(header, header_text.encode("ascii"))
            is_header_written = True
    except BaseException:
        if is_header_written and old_header is None:
            header.resolve().unlink()
        elif is_header_written and old_header is not None:
            _write(header, old_header)
        raise


def _write(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
