"""Storing arrays that are written once and read many times, in memory or, if large, in a temporary file."""

import io
import mmap
import tempfile
import threading
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from adamas.errors import AdamasError

_MAX_BYTES_IN_MEMORY = 16 << 20
_ALIGNMENT = 64


@dataclass(frozen=True, slots=True)
class Span:
    """Where an array is in a spool."""

    offset: int
    dtype: np.dtype[Any]
    count: int


class Spool:
    """Any thread may `add` arrays until `finish`, and then `spool[span]` gives a read-only view of one.

    The file has no name, so the system frees it with the last view of it, however the process ends.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] = io.BytesIO()
        self._size = 0
        self._lock = threading.Lock()
        self._memory: bytes | mmap.mmap = b""

    def add(self, array: NDArray[Any]) -> Span:
        with self._lock:
            offset = self._size
            self._size += array.nbytes + -array.nbytes % _ALIGNMENT
            try:
                if self._size > _MAX_BYTES_IN_MEMORY and isinstance(self._file, io.BytesIO):
                    written = self._file.getbuffer()
                    self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                    self._write(written)
                self._write(array.data.cast("B"))
                self._write(memoryview(bytes(self._size - offset - array.nbytes)))
            except OSError as error:
                raise AdamasError(
                    f"Cannot keep the table's columns in a temporary file: {error.strerror or error}. "
                    "Free some space, or set TMPDIR to a folder on a disk with room for about the CSV's size."
                ) from None
        return Span(offset, array.dtype, len(array))

    def _write(self, rest: memoryview) -> None:
        while rest:
            rest = rest[self._file.write(rest) :]

    def finish(self) -> None:
        if isinstance(self._file, io.BytesIO):
            self._memory = self._file.getvalue()
        else:
            self._memory = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)

    def close(self) -> None:
        """Close the file. The arrays of a finished spool can still be read."""
        self._file.close()

    def __getitem__(self, span: Span) -> NDArray[Any]:
        return np.frombuffer(self._memory, span.dtype, span.count, span.offset)
