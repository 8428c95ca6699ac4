"""Moving rows from a shard to their places in a window, in one pass where NumPy would take two."""

import ctypes
import math
import weakref
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from adamas.data.batches import Array
from adamas.kernels.cpu.data import shuffle

_LONG_ROW_BYTES = 1024
_LINE = 64


@cache
def _kernel(name: str, *arguments: int) -> Callable[..., int]:
    from adamas.devices.cpu.objects import callable_function  # It loads LLVM.

    dtypes = "int64" if name == "permutation" else "any int64 int64 any"
    return callable_function(f"{name} {arguments}", partial(getattr(shuffle, name), *arguments), dtypes)


def permutation(count: int, random: "np.random.Generator") -> Array:
    """NumPy's own takes as long as moving a short row."""
    _kernel("permutation")(places := np.empty(count, np.int64), count, int(random.integers(2**63)))
    return places


def move(source: Array, numbers: Array, out: Array, places: Array) -> None:
    """`out[places] = source[numbers]`. The arrays of rows are contiguous, and the indices within bounds."""
    numbers, places = np.ascontiguousarray(numbers, np.int64), np.ascontiguousarray(places, np.int64)
    size = source[:1].nbytes
    arguments = source, numbers, places, len(numbers), out, size
    if size >= _LONG_ROW_BYTES:
        _kernel("long_shuffle")(*arguments, ctypes.cast(ctypes.memmove, ctypes.c_void_p).value)
    else:
        _kernel("shuffle", min(1 << size.bit_length() - 1, shuffle.MOST_PIECE))(*arguments)


class Rooms:
    """New arrays in the memory of earlier ones that nothing refers to, since fresh pages are slow."""

    def __init__(self) -> None:
        self._free: list[Array] = []

    def empty(self, rows: int, like: Array) -> Array:
        size = rows * like.itemsize * math.prod(like.shape[1:])
        memory = self._free.pop() if self._free else None
        if memory is None or len(memory) < size:
            memory = np.empty(size + size // 16 + _LINE, np.uint8)
            memory = memory[-memory.ctypes.data % _LINE :]
        # Through a memoryview, so that every view of the array keeps this one alive, and not `memory` itself.
        array = np.frombuffer(memory.data[:size], like.dtype)
        weakref.finalize(array, self._free.append, memory)
        return array.reshape(rows, *like.shape[1:])
