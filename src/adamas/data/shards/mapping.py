"""Mapping a file into memory without keeping it open, so that thousands of shards need no descriptors."""

import ctypes
import math
import mmap
import os
import sys
import weakref
from functools import cache
from typing import BinaryIO

import numpy as np

from adamas.data.batches import Array


def mapped_array(file: BinaryIO, like: Array, rows: int) -> Array:
    """A read-only array of that many rows, with the type and row shape of `like`. It outlives `file`."""
    shape = (rows, *like.shape[1:])
    size = math.prod(shape) * like.itemsize
    if sys.platform == "win32":  # A mapping there holds a handle, of which a process may have millions.
        memory = np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ), np.uint8)
    else:
        memory = np.asarray(_Mapping(file.fileno(), size))
    return memory.view(like.dtype).reshape(shape)


class _Mapping:
    """Before Python 3.13, `mmap.mmap` always keeps a duplicate of the descriptor."""

    def __init__(self, descriptor: int, size: int) -> None:
        if os.fstat(descriptor).st_size < size:  # Reading past the end would kill the process.
            raise OSError("a file is shorter than its rows")
        address = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if address == ctypes.c_void_p(-1).value:
            raise OSError(code := ctypes.get_errno(), os.strerror(code))
        self.__array_interface__ = {"data": (address, True), "shape": (size,), "typestr": "|u1", "version": 3}
        # At exit, another thread may still be reading.
        weakref.finalize(self, _libc().munmap, address, size).atexit = False


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
    libc.mmap.restype = ctypes.c_void_p
    libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
    return libc
