"""Writing a source and its header, both or neither."""

import os
import re
from pathlib import Path

from adamas.destinations import is_same_file
from adamas.errors import AdamasError
from adamas.files import replacing
from adamas.formats.to_c.header import MARK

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
    if path.exists() and not _is_ours(path):
        raise AdamasError(f"{path} exists, and Adamas did not write it. Move it, or choose another name.")
    return path


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MARK)) == MARK.encode()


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
        elif is_half_done and earlier:
            _write(header, earlier)
        raise


def _write(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
