"""A file as UTF-8 bytes, whatever its encoding and whether or not it is gzipped."""

import codecs
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adamas.data.csv.options import named, spelled
from adamas.data.streams import CHUNK_BYTES, open_unpacked
from adamas.errors import AdamasError, DataWarning

_MARKED_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_OTHER_FORMATS = {
    b"\x89PNG\r\n": "a PNG image, which is binary data",
    b"\xff\xd8\xff": "a JPEG image, which is binary data",
    b"PK\x03\x04": "a zip archive or an Excel workbook (.xlsx). Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook (.xls). Save the sheet as CSV",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it, or use gzip",
    b"1AY&SY": "compressed with bzip2. Unpack it, or use gzip",
    b"%PDF-": "a PDF document",
    b"<!DOCTYPE": "a web page. Download the raw file, not the page that shows it",
}
_CONTROLS = bytes([*range(9), *range(14, 26)])


class NotUtf8Error(Exception):
    """Bytes were met that UTF-8 does not allow."""


@dataclass(frozen=True)
class Text:
    path: Path
    encoding: str

    @contextmanager
    def open(self) -> Iterator[io.BufferedIOBase]:
        with open_unpacked(self.path) as file:
            yield file if self.encoding == "utf-8" else io.BufferedReader(_Recoded(file, self))

    def place(self, offset: int) -> str:
        """The file and line of an offset in what `open` gives. Only messages need lines, so it counts now."""
        line, last = 1, b""
        with self.open() as file:
            while block := file.read(min(offset, CHUNK_BYTES)):
                line += _line_ends(last + block) - _line_ends(last)
                offset, last = offset - len(block), block[-1:]
        return f"{self.path}, line {line}"


def _line_ends(text: bytes) -> int:
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


class _Recoded(io.RawIOBase):
    def __init__(self, file: io.BufferedIOBase, text: Text) -> None:
        self._file, self._text = file, text
        self._decoder = codecs.getincrementaldecoder(text.encoding)()
        self._ready = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._ready.readinto(buffer)):
            block = self._file.read(CHUNK_BYTES)
            try:
                recoded = self._decoder.decode(block, final=not block).encode()
            except UnicodeError as error:
                raise AdamasError(
                    f"{self._text.path} is not {self._text.encoding} text: {getattr(error, 'reason', error)}"
                    f". If it is whole, name its encoding with {named('encoding')}."
                ) from None
            if not block and not recoded:
                return 0
            self._ready = io.BytesIO(recoded)
        return count


def text_of(path: Path, encoding: str | None) -> Text:
    """Without a sign of anything else, the encoding is UTF-8 until a `NotUtf8Error`."""
    if path.exists() and not path.is_file():
        raise AdamasError(f"{path} is a folder, pipe or device. Expected a file: save the text to one.")
    with open_unpacked(path) as file:
        head = file.read(4096)
    for magic, description in _OTHER_FORMATS.items():
        if head.startswith(magic, 4 if head.startswith(b"BZh") else 0):
            raise AdamasError(f"Expected a table as text, but {path} is {description}.")
    name = codecs.lookup(encoding or _evident_encoding(head)).name
    text = Text(path, name.removesuffix("-sig"))
    with text.open() as file:
        head = file.read(4096)
    if len(head) - len(head.translate(None, _CONTROLS)) > 4 + len(head) // 32:
        raise AdamasError(f"Expected a table as text, but {path} holds binary data.")
    return text


def _evident_encoding(head: bytes) -> str:
    for mark, encoding in _MARKED_ENCODINGS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) // 4 and b"\0\0\0" not in head and min(even, odd) < len(head) / 32:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"


def as_windows_text(text: Text, *, is_declared: bool) -> Text:
    """What to try after a `NotUtf8Error`, unless the file looks more like damaged UTF-8."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    good = bad = offset = first = 0
    with text.open() as file:
        while block := file.read(CHUNK_BYTES):
            decoded = decoder.decode(block)
            if not bad:
                first = offset + len(decoded.partition("\ufffd")[0].encode())
            bad += decoded.count("\ufffd")
            good += len(decoded) - len(decoded.encode("ascii", "ignore")) - decoded.count("\ufffd")
            offset += len(block)
    if is_declared or good >= max(bad, 1):
        raise AdamasError(
            f"{text.place(first)} has bytes that are not UTF-8. "
            f"Mend them, or name the file's encoding with {named('encoding')}."
        )
    warnings.warn(
        f"{text.path} is not UTF-8, so it was read as Windows-1252. "
        f"Confirm that with {spelled('encoding', 'cp1252')}, or name another.",
        DataWarning,
        stacklevel=2,
    )
    return Text(text.path, "cp1252")


def damaged(text: Text, offset: int) -> AdamasError:
    return AdamasError(f"{text.place(offset)} has a NUL byte, which text never has. Is the file damaged?")


def decoded(text: bytes) -> str:
    try:
        return text.decode()
    except UnicodeDecodeError:
        raise NotUtf8Error from None
