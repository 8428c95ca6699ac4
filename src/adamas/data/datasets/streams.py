"""Reading a data set's file, compressed or not, in bounded time and memory."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from adamas.data.compression import CHUNK_BYTES, open_unpacked
from adamas.errors import AdamasError

MAX_BYTES = 256 * 2**20
"""The most that one file may unpack to. The largest published one, CIFAR-10's archive, is 176 MiB."""
LIMIT = f"the limit of {MAX_BYTES >> 20} MiB for one file"


class Stream:
    """The unpacked bytes of a file, from first to last."""

    def __init__(self, file: io.BufferedIOBase, path: Path) -> None:
        self._file = file
        self._path = path
        self._position = 0

    def read(self, size: int) -> bytes:
        """The next `size` bytes, or fewer if the file ends."""
        chunk = self._file.read(size)
        self._position += len(chunk)
        if self._position > MAX_BYTES:
            raise AdamasError(f"{self._path} unpacks to more than {LIMIT}.")
        return chunk

    def fill(self, array: NDArray[np.uint8]) -> int:
        """Read into a contiguous array until it is full or the file ends, and count the bytes."""
        target = array.reshape(-1).data
        filled = 0
        while chunk := self.read(min(CHUNK_BYTES, len(target) - filled)):
            target[filled : filled + len(chunk)] = chunk
            filled += len(chunk)
        return filled


@contextmanager
def open_stream(path: Path) -> Iterator[Stream]:
    with open_unpacked(path) as file:
        yield Stream(file, path)
