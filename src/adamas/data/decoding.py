"""Turning a file's bytes into UTF-8, for every reader of text."""

import codecs
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from adamas.data.streams import CHUNK_BYTES, open_unpacked
from adamas.errors import AdamasError, DataWarning

_UNICODE = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_CODE_PAGES = {"cp1252": "Windows-1252", "cp1251": "Windows-1251", "cp932": "Shift-JIS", "gb18030": "GB18030"}
_BLOCK_BYTES = 1 << 20
_SAMPLE_BYTES = 1 << 17
_ADVICE = "encoding= (--encoding)"


class Text:
    """A text file, which may be gzipped.

    Without an `encoding`, bytes pass through while they are ASCII, and the first others are used to detect
    it. So an ASCII file costs no detection, and no file is read twice. `code_page` is the encoding to use
    if the file is not Unicode, where that is already known.
    """

    def __init__(self, path: Path, encoding: str | None = None, code_page: str | None = None) -> None:
        self.path, self.code_page = path, code_page
        self.encoding = encoding and codecs.lookup(encoding).name.removesuffix("-sig")
        self._is_declared = encoding is not None

    def unpacked(self) -> AbstractContextManager[io.BufferedIOBase]:
        """The bytes before decoding."""
        return open_unpacked(self.path)

    @contextmanager
    def open(self) -> Iterator[io.BufferedIOBase]:
        """The text as UTF-8, without a byte-order mark.

        A UTF-8 file is not checked here. When the caller fails to decode it, inside the `with` block,
        the error becomes an `AdamasError` that names the line.
        """
        try:
            with self.unpacked() as file:
                stream = io.BufferedReader(_Utf8Stream(file, self))
                if stream.peek().startswith(codecs.BOM_UTF8):
                    stream.read(len(codecs.BOM_UTF8))
                yield stream
        except UnicodeError:
            raise self._undecodable() from None

    def line(self, offset: int) -> int:
        """The line of an offset in what `open` gives. Only messages need lines, so they are counted here."""
        line, last = 1, b""
        with self.open() as file:
            while block := file.read(min(offset, CHUNK_BYTES)):
                line += _line_ends(last + block) - _line_ends(last)
                offset, last = offset - len(block), block[-1:]
        return line

    def place(self, offset: int) -> str:
        return f"{self.path}, line {self.line(offset)}"

    def _undecodable(self) -> AdamasError:
        encoding, line, last = self.encoding or "utf-8", 1, b""
        decoder = codecs.getincrementaldecoder(encoding)("adamas.mark")
        with self.unpacked() as file:
            try:
                while block := file.read(CHUNK_BYTES):
                    good, mark, _ = decoder.decode(block).partition(_MARK)
                    line += _line_ends(last + (recoded := good.encode(errors="replace"))) - _line_ends(last)
                    last = recoded[-1:]
                    if mark:
                        break
            except UnicodeError:  # UTF-16 raises this itself if its byte-order mark is absent.
                pass
        return AdamasError(
            f"{self.path}, line {line} has bytes that are not {_CODE_PAGES.get(encoding, encoding.upper())}. "
            f"Mend them, or name the file's encoding with {_ADVICE}."
        )


_MARK = "\udfff"  # No decoder produces a lone surrogate.
codecs.register_error("adamas.mark", lambda error: (_MARK, getattr(error, "end", 0)))


def warn_of_code_pages(texts: Sequence[Text]) -> None:
    """Say which code pages were detected, once the files have been read."""
    for encoding, name in _CODE_PAGES.items():
        paths = [t.path for t in texts if t.encoding == encoding != t.code_page and not t._is_declared]
        if paths:
            shown = ", ".join(map(str, paths[:3])) + (", and more" if paths[3:] else "")
            note = f"Not UTF-8, so read as {name}: {shown}. Confirm or change that with {_ADVICE}."
            warnings.warn(note, DataWarning, stacklevel=2)


def _line_ends(text: bytes) -> int:
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


class _Utf8Stream(io.RawIOBase):
    def __init__(self, file: io.BufferedIOBase, text: Text) -> None:
        self._file, self._text = file, text
        self._decoder: codecs.IncrementalDecoder | None = None
        self._ready = io.BytesIO()
        self._is_at_start = True

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._ready.readinto(buffer)):
            if self._text.encoding == "utf-8":
                return self._file.readinto(buffer)
            if self._text.encoding is None:
                view = memoryview(buffer)[:_BLOCK_BYTES]  # Small enough to be checked while it is in cache.
                view = view[: self._file.readinto(view)]
                if self._is_ascii(view):
                    return len(view)
                block = bytes(view) + self._file.read(_SAMPLE_BYTES)
                self._text.encoding = _detect(block, self._text.code_page)
            else:
                block = self._file.read(CHUNK_BYTES)
            self._ready = io.BytesIO(recoded := self._recoded(block, self._text.encoding))
            if not block and not recoded:
                break
        return count

    def _is_ascii(self, view: memoryview) -> bool:
        """NULs at the start do not count as ASCII, since UTF-16 has them between its letters."""
        values = np.frombuffer(view, np.uint8)
        is_at_start, self._is_at_start = self._is_at_start, False
        return bool(values.max(initial=0) < 0x80 and (not is_at_start or values[:4096].all()))

    def _recoded(self, block: bytes, encoding: str) -> bytes:
        if encoding == "utf-8":
            return block
        self._decoder = self._decoder or codecs.getincrementaldecoder(encoding)()
        return self._decoder.decode(block, final=not block).encode()


def _detect(block: bytes, code_page: str | None) -> str:
    import chardet

    sample = block[:_SAMPLE_BYTES] if b"\0" in block[:4096] else _non_ascii_cells(block)
    encoding = chardet.detect(
        sample,
        include_encodings=[*_UNICODE, *(() if code_page else _candidate_code_pages(sample))],
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    return codecs.lookup(encoding or code_page or "utf-8").name.removesuffix("-sig")


def _non_ascii_cells(block: bytes) -> bytes:
    """Each of them once. chardet is made for prose, and a table's digits and repeats mislead it."""
    start = max(int(np.argmax(np.frombuffer(block, np.uint8) >= 0x80)) - 64, 0)
    window = block[start : start + _SAMPLE_BYTES]
    cells = dict.fromkeys(cell for cell in re.split(rb'[,;:"\t\r\n]', window) if not cell.isascii())
    may_end_in_a_character = len(window) == _SAMPLE_BYTES and window[-1] >= 0x80
    return b"\n".join(cells) + (b"" if may_end_in_a_character else b"\n")


def _candidate_code_pages(sample: bytes) -> list[str]:
    """Single-byte code pages decode anything, so they are left out where they could only garble the text."""
    non_ascii = len(sample) - len(sample.decode("ascii", "ignore"))
    if 4 * (len(sample) - len(sample.decode(errors="ignore").encode())) <= non_ascii:
        return []  # UTF-8 with a few damaged bytes, which are then reported with their line.
    has_cyrillic_word = re.search(rb"[\xc0-\xff]{2}", sample)  # A lone £ or ½ is no Cyrillic letter.
    return [name for name in _CODE_PAGES if has_cyrillic_word or name != "cp1251"]
