"""Files that hold the raw rows of one array each: appending to them, and mapping them into memory."""

import ctypes
import math
import mmap
import os
import sys
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from adamas.data.batches import Array, Batch

_WRITE_BYTES = 1 << 18  # For larger writes Linux seeks huge pages, which makes them several times as slow.


@contextmanager
def open_for_writing(path: Path | None = None, mode: str = "xb") -> Iterator[Any]:
    """Open `path`, or else an unnamed temporary file. The caller must flush what it needs.

    An error in closing is ignored: on a full disk it would hide the error of the write that failed.
    """
    file = path.open(mode) if path else tempfile.TemporaryFile()  # noqa: SIM115
    try:
        yield file
    finally:
        with suppress(OSError):
            file.close()


def append_rows(files: Sequence[BinaryIO], batch: Batch) -> None:
    """Append each array of the batch to its file."""
    for file, array in zip(files, batch.arrays, strict=True):
        data = array.reshape(-1).view(np.uint8).data
        for start in range(0, len(data), _WRITE_BYTES):
            file.write(data[start : start + _WRITE_BYTES])


def map_rows(files: Sequence[BinaryIO], layout: Batch, rows: int) -> Batch:
    """Map a file for each array of `layout`, as `map_array` does."""
    return layout.with_arrays(
        map_array(file, array, rows) for file, array in zip(files, layout.arrays, strict=True)
    )


def map_array(file: BinaryIO, like: Array, rows: int) -> Array:
    """Map a file as a read-only array of `rows` rows, with the type and the row shape of `like`.

    The array outlives `file` and holds no file descriptor, so thousands of shards can be open at once.
    """
    shape = (rows, *like.shape[1:])
    size = math.prod(shape) * like.itemsize
    if sys.platform == "win32":  # A mapping there holds a handle, of which a process may have millions.
        memory = np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ), np.uint8)
    else:
        memory = np.asarray(_Mapping(file.fileno(), size))
    return memory.view(like.dtype).reshape(shape)


class _Mapping:
    """A mapping made by C's mmap. Before Python 3.13, `mmap.mmap` always keeps a duplicate descriptor."""

    def __init__(self, descriptor: int, size: int) -> None:
        if os.fstat(descriptor).st_size < size:  # Reading past the end would kill the process.
            raise OSError("a file is shorter than its rows")
        address = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if address == ctypes.c_void_p(-1).value:
            code = ctypes.get_errno()
            raise OSError(code, os.strerror(code))
        self.__array_interface__ = {"data": (address, True), "shape": (size,), "typestr": "|u1", "version": 3}
        # The mapping must stay at exit, when another thread may still be reading it.
        weakref.finalize(self, _libc().munmap, address, size).atexit = False


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
    libc.mmap.restype = ctypes.c_void_p
    libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
    return libc
