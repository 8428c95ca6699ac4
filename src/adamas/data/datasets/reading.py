"""What the readers of IDX and CIFAR files share: a limit on a file's size, and the form of the result."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from adamas.data.compression import CHUNK_BYTES, open_unpacked
from adamas.errors import AdamasError

Split: TypeAlias = tuple[NDArray[np.uint8], NDArray[np.int64]]
"""Images of shape (rows, height, width, channels), and a label for each."""

MAX_BYTES = 256 * 2**20
"""The most that one file may unpack to. The largest published one, CIFAR-10's archive, is 176 MiB."""
LIMIT = f"the limit of {MAX_BYTES >> 20} MiB for one file"
_CLASSES = 10


class LimitedReader:
    """A reader of a file's unpacked bytes, which raises once more than `MAX_BYTES` have come."""

    def __init__(self, file: io.BufferedIOBase, path: Path) -> None:
        self._file = file
        self._path = path
        self._position = 0

    def read(self, size: int) -> bytes:
        """Return the next `size` bytes, or fewer if the file ends."""
        chunk = self._file.read(size)
        self._position += len(chunk)
        if self._position > MAX_BYTES:
            raise AdamasError(f"{self._path} unpacks to more than {LIMIT}.")
        return chunk

    def read_into(self, array: NDArray[np.uint8]) -> int:
        """Read into a contiguous array until it is full or the file ends, and return the count of bytes."""
        target = array.reshape(-1).data
        filled = 0
        while chunk := self.read(min(CHUNK_BYTES, len(target) - filled)):
            target[filled : filled + len(chunk)] = chunk
            filled += len(chunk)
        return filled


@contextmanager
def open_limited(path: Path) -> Iterator[LimitedReader]:
    with open_unpacked(path) as file:
        yield LimitedReader(file, path)


def checked_labels(stored: NDArray[np.uint8], source: str) -> NDArray[np.int64]:
    """Check a file's labels, and return them as int64, since bytes would overflow in a user's arithmetic."""
    bad_rows = np.flatnonzero(stored >= _CLASSES)
    if bad_rows.size:
        row = bad_rows[0]
        raise AdamasError(
            f"Row {row:,} of {source} has label {stored[row]}, but labels 0 to {_CLASSES - 1} were expected. "
            "The file is damaged, or belongs to another data set."
        )
    return stored.astype(np.int64)
