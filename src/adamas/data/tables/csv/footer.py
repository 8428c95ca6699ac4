"""Leaving out a file's last lines."""

import io
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from adamas.data.datasets.streams import CHUNK_BYTES
from adamas.data.decoding import Text


class WithoutFooter(Text):
    """A text without its last lines. Those that hold nothing but delimiters are not counted."""

    def __init__(self, whole: Text, lines: int) -> None:
        super().__init__(whole.path)
        self._whole = whole
        starts, offset = deque[int](maxlen=lines), 0
        with whole.open() as file:
            is_filled = False  # Whether the present line has content. A line may span blocks.
            start = 0
            while block := file.read(CHUNK_BYTES):
                for part in block.splitlines(keepends=True):
                    if not is_filled and (is_filled := bool(part.strip(b' \t\r\n,;|"'))):
                        starts.append(start)
                    offset += len(part)
                    if part.endswith((b"\n", b"\r")):
                        start, is_filled = offset, False
        self._size = starts[0] if starts else 0

    @contextmanager
    def open(self) -> Iterator[io.BufferedIOBase]:
        with self._whole.open() as file:
            yield io.BufferedReader(_Start(file, self._size))

    def line(self, offset: int) -> int:
        return self._whole.line(offset)

    def place(self, offset: int) -> str:
        return self._whole.place(offset)


class _Start(io.RawIOBase):
    """The first bytes of a stream."""

    def __init__(self, file: io.BufferedIOBase, size: int) -> None:
        self._file, self._left = file, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(memoryview(buffer)[: self._left])
        self._left -= count
        return count
