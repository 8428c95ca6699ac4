"""Opening a text file as a stream of UTF-8, whatever its encoding and compression."""

import codecs
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np

from adamas.data.compression import CHUNK_BYTES, open_unpacked
from adamas.errors import AdamasError, DataWarning
from adamas.extras import require

_UNICODE = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_CODE_PAGES = {"cp1252": "Windows-1252", "cp1251": "Windows-1251", "cp932": "Shift-JIS", "gb18030": "GB18030"}
_BLOCK_BYTES = 1 << 20  # Small enough to be checked for ASCII while it is in cache.
_SAMPLE_BYTES = 1 << 17
_SAMPLE_WORDS = 64  # Few, so that damage further into a UTF-8 file is reported and does not sway the choice.
_ADVICE = "encoding= (--encoding)"


class TextFile:
    """A text file, which may be compressed.

    Without an `encoding`, bytes pass through for as long as they are ASCII, and the encoding is detected at
    the first that is not. `code_page` is the encoding to use if the file then turns out not to be Unicode.
    """

    def __init__(self, path: Path, encoding: str | None = None, code_page: str | None = None) -> None:
        self.path, self.code_page = path, code_page
        self.encoding = encoding and codecs.lookup(encoding).name.removesuffix("-sig")
        self._is_declared = encoding is not None
        self.size_limit: int | None = None
        """The number of bytes after which `open` ends the text, to leave out a footer."""

    def unpacked(self) -> AbstractContextManager[io.BufferedIOBase]:
        """Open the file's bytes, decompressed but not decoded."""
        return open_unpacked(self.path)

    @contextmanager
    def open(self) -> Iterator[io.BufferedIOBase]:
        """Open the text as UTF-8, without a byte-order mark.

        A UTF-8 file is not checked here. When the caller fails to decode it, inside the `with` block,
        the error becomes an `AdamasError` that names the line.
        """
        try:
            with self.unpacked() as file:
                stream = io.BufferedReader(_Utf8Stream(file, self))
                if stream.peek().startswith(codecs.BOM_UTF8):
                    stream.read(len(codecs.BOM_UTF8))
                limit = self.size_limit
                yield stream if limit is None else io.BufferedReader(_Prefix(stream, limit))
        except UnicodeError:
            raise self._decoding_error() from None

    def line(self, offset: int) -> int:
        """Return the line of an offset in what `open` gives. It reads the file, so it is for messages."""
        line = 1
        last_byte = b""  # A CRLF may span two blocks.
        with self.open() as file:
            while block := file.read(min(offset, CHUNK_BYTES)):
                line += _line_ends(last_byte + block) - _line_ends(last_byte)
                offset -= len(block)
                last_byte = block[-1:]
        return line

    def place(self, offset: int) -> str:
        """Return the file and line of an offset, for a message."""
        return f"{self.path}, line {self.line(offset)}"

    def _decoding_error(self) -> AdamasError:
        encoding, line = self.encoding or "utf-8", 1
        with self.unpacked() as file, suppress(UnicodeError):
            characters = io.TextIOWrapper(cast(BinaryIO, file), encoding, "replace")
            while block := characters.read(CHUNK_BYTES):
                good, bad, _ = block.partition("\ufffd")
                line += good.count("\n")
                if bad:
                    break
        return AdamasError(
            f"{self.path}, line {line} has bytes that are not {_CODE_PAGES.get(encoding, encoding.upper())}. "
            f"Is it binary data, or damaged? Otherwise name its encoding with {_ADVICE}."
        )


def warn_of_code_pages(texts: Sequence[TextFile]) -> None:
    """Warn of the code pages that were guessed, once the files have been read."""
    for encoding, name in _CODE_PAGES.items():
        paths = [t.path for t in texts if t.encoding == encoding != t.code_page and not t._is_declared]
        if paths:
            shown = ", ".join(map(str, paths[:3])) + (", and more" if paths[3:] else "")
            note = f"Not UTF-8, so read as {name}: {shown}. Confirm or change that with {_ADVICE}."
            warnings.warn(note, DataWarning, stacklevel=2)


def _line_ends(text: bytes) -> int:
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


class _Prefix(io.RawIOBase):
    """The first `size` bytes of a stream."""

    def __init__(self, file: io.BufferedIOBase, size: int) -> None:
        self._file, self._bytes_left = file, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(memoryview(buffer)[: self._bytes_left])
        self._bytes_left -= count
        return count


class _Utf8Stream(io.RawIOBase):
    """Transcodes a file to UTF-8, and sets the `encoding` of its text once that is detected."""

    def __init__(self, file: io.BufferedIOBase, text: TextFile) -> None:
        self._file, self._text = file, text
        self._decoder: codecs.IncrementalDecoder | None = None
        self._decoded = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        text = self._text
        while not (count := self._decoded.readinto(buffer)):
            if text.encoding == "utf-8":
                return self._file.readinto(buffer)
            if text.encoding is None:
                view = memoryview(buffer)[:_BLOCK_BYTES]
                # As signed bytes, ASCII is positive. NUL is not, and is a sign of UTF-16 or UTF-32.
                signed = np.frombuffer(view[: self._file.readinto(view)], np.int8)
                if signed.min(initial=1) > 0:
                    return len(signed)
                block = signed.tobytes() + self._file.read(_SAMPLE_BYTES)
                start = max(int(np.argmax(signed <= 0)) - 64, 0)
                text.encoding = _detect_encoding(block[start : start + _SAMPLE_BYTES], text.code_page)
            else:
                block = self._file.read(CHUNK_BYTES)
            if text.encoding != "utf-8":
                self._decoder = self._decoder or codecs.getincrementaldecoder(text.encoding)()
                is_last = not block
                block = self._decoder.decode(block, final=is_last).encode()
                if is_last and not block:
                    break
            self._decoded = io.BytesIO(block)
        return count


def _detect_encoding(block: bytes, code_page: str | None) -> str:
    detected = require("chardet", "Reading text that is not ASCII").detect(
        _sample(block),
        include_encodings=[*_UNICODE, *_CODE_PAGES],
        empty_input_encoding="cp1252",
        compat_names=False,
    )
    name = codecs.lookup(detected["encoding"] or "ascii").name  # It names no encoding for binary data.
    return code_page if code_page and name in _CODE_PAGES else name


def _sample(block: bytes) -> bytes:
    """Return the first distinct words with adjacent non-ASCII bytes, which tell the encodings apart.

    chardet is made for prose, and a table's digits, repeats and lone signs such as £ mislead it.
    """
    if b"\0" in block:  # UTF-16 and UTF-32 cannot be split into words as bytes.
        return block
    words = dict.fromkeys(re.findall(rb"[0-9@-\xff]+ ?", re.sub(rb"[\1-/:-?]", b" ", block)))
    non_ascii = [word for word in words if re.search(rb"[\x80-\xff]{2}", word)][:_SAMPLE_WORDS]
    # One damaged word must not turn a UTF-8 file into a code page. Decoding reports it, with its line.
    valid = [word for word in non_ascii if word.decode(errors="replace").encode() == word]
    sample = b"".join(valid if 2 * len(valid) > len(non_ascii) else non_ascii)
    return b" " + sample if sample else b""  # A first word could pass for a binary format's signature.
