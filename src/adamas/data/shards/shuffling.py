"""Copying rows from shards to shuffled places, with native kernels and into recycled memory."""

import ctypes
import math
import weakref
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from adamas.data.batches import Array, Batch
from adamas.kernels.cpu.data import shuffle

_LONG_ROW_BYTES = 1024
_CACHE_LINE = 64


@cache
def _kernel(name: str, *arguments: int) -> Callable[..., int]:
    from adamas.devices.cpu.objects import callable_function  # It loads LLVM.

    dtypes = "int64" if name == "permutation" else "any int64 int64 any"
    return callable_function(f"{name} {arguments}", partial(getattr(shuffle, name), *arguments), dtypes)


def permutation(count: int, random: "np.random.Generator") -> Array:
    """Return a random permutation of `range(count)`. NumPy's takes as long as copying short rows does."""
    places = np.empty(count, np.int64)
    _kernel("permutation")(places, count, int(random.integers(2**63)))
    return places


def copy_rows(source: Array, numbers: Array, out: Array, places: Array) -> None:
    """Do `out[places] = source[numbers]` in one pass, where NumPy takes two.

    `source` and `out` must be contiguous. The indices are not checked.
    """
    numbers, places = np.ascontiguousarray(numbers, np.int64), np.ascontiguousarray(places, np.int64)
    row_bytes = source[:1].nbytes
    arguments = source, numbers, places, len(numbers), out, row_bytes
    if row_bytes >= _LONG_ROW_BYTES:
        _kernel("long_shuffle")(*arguments, ctypes.cast(ctypes.memmove, ctypes.c_void_p).value)
    else:
        largest_power_of_two = 1 << (row_bytes.bit_length() - 1)
        _kernel("shuffle", min(largest_power_of_two, shuffle.MAX_COPY_BYTES))(*arguments)


class BufferPool:
    """Allocates batches in the memory of earlier ones that nothing refers to, since fresh pages are slow."""

    def __init__(self) -> None:
        self._free: dict[int, list[Array]] = {}  # By the array's index in a batch, so that sizes match.

    def empty(self, rows: int, layout: Batch) -> Batch:
        """Return an uninitialized batch of `rows` rows, with the structure of `layout`."""
        return layout.with_arrays(
            _empty_array(rows, like, self._free.setdefault(index, []))
            for index, like in enumerate(layout.arrays)
        )


def _empty_array(rows: int, like: Array, free: list[Array]) -> Array:
    size = rows * like.itemsize * math.prod(like.shape[1:])
    memory = free.pop() if free else None
    if memory is None or len(memory) < size:
        memory = np.empty(size + size // 16 + _CACHE_LINE, np.uint8)
        memory = memory[-memory.ctypes.data % _CACHE_LINE :]
    # Going through a memoryview makes `array`, and not `memory`, the base that every later view keeps alive.
    array = np.frombuffer(memory.data[:size], like.dtype)
    weakref.finalize(array, free.append, memory)
    return array.reshape(rows, *like.shape[1:])
