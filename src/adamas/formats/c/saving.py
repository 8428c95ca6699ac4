"""Writing a source and its header, both or neither."""

import os
import re
from functools import partial
from pathlib import Path

from adamas.destinations import check_replaceable, check_writable, is_same_file
from adamas.errors import AdamasError
from adamas.files import replacing
from adamas.formats.c.header import MARK

SOURCE_MARK = "/* A model exported by Adamas"
"""How every exported source begins, which tells that it may be replaced."""
# With its folder on the include path, such a header would hide the C library's.
_STANDARD = re.compile(
    "assert|complex|ctype|errno|features|fenv|float|inttypes|iso646|limits|locale|math|setjmp|signal"
    "|std(arg|bool|def|int|io|lib)|string|tgmath|time|wchar|wctype"
)


def header_for(source: Path) -> Path:
    path = source.with_suffix(".h")
    if _STANDARD.fullmatch(source.stem.lower()):
        raise AdamasError(f"{path.name} is a header of the C library. Choose another name.")
    if is_same_file(path, source):
        raise AdamasError(f"{path} is a link to the same file. Remove the link, or choose another name.")
    return path


def check_destination(source: Path, overwrite: bool) -> None:
    check_writable(header := source.with_suffix(".h"), "model.c")
    for path, mark in ((source, SOURCE_MARK), (header, MARK)):
        check_replaceable(path, "C that Adamas exported", partial(_starts_with, mark), overwrite)


def _starts_with(mark: str, path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(mark)) == mark.encode()


def write_pair(source: Path, source_text: str, header: Path, header_text: str) -> None:
    earlier, is_half_done = header.read_bytes() if header.exists() else None, False
    try:
        with replacing(source, durable=False) as file:
            file.write(source_text.encode("ascii"))
            file.flush()
            os.fsync(file.fileno())  # A full disk shows here, before the header is touched.
            _write(header, header_text.encode("ascii"))
            is_half_done = True
    except BaseException:
        if is_half_done and earlier is None:
            header.resolve().unlink()
        elif is_half_done and earlier is not None:
            _write(header, earlier)
        raise


def _write(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
