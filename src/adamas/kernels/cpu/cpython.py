"""Generated functions that CPython calls directly, and that read NumPy's arrays in place.

ctypes, and asking an array for its address, each cost as much as a tiny network. Such a function has
CPython's METH_FASTCALL signature. Its `self` is an int64 array, its *table*, which starts with the `Api`
words, since cached code can hold no address. Only fields that NumPy 1 and 2 share are read.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np

from adamas.kernels.cpu.native import Native
from adamas.kernels.language import Expr

_HEAD = object.__basicsize__
TYPE = _HEAD - 8
DATA, RANK, SHAPE, STRIDES, DESCRIPTOR, FLAGS = (_HEAD + at for at in (0, 8, 16, 24, 40, 48))
BYTE_ORDER, TYPE_NUMBER = _HEAD + 10, _HEAD + 12
"""In a descriptor."""
WRITEABLE = 0x400
_WARNS_ON_WRITE = 31  # The bit that marks the results of `numpy.broadcast_arrays`.


class Api(IntEnum):
    """Addresses. Those in mixed case are CPython's functions."""

    NONE = 0
    NDARRAY = 1
    NEW_ARRAY = 2
    Py_IncRef = 3
    Py_DecRef = 4
    PyList_New = 5
    PyList_SetItem = 6
    PyEval_SaveThread = 7
    PyEval_RestoreThread = 8


class Builtin(Native):
    def __init__(self) -> None:
        super().__init__()
        table, arguments, self.count = (self.argument() for _ in range(3))
        self.table, self.arguments = self.memory(self.peek(table + DATA)), self.memory(arguments)

    def api(self, function: Api, *arguments: Expr) -> Expr:
        return self.call(self.load(self.table[function]), *arguments)

    def is_none(self, thing: Expr) -> Expr:
        return self.same(thing, self.load(self.table[Api.NONE]))

    def returns_none(self) -> None:
        self.api(Api.Py_IncRef, none := self.load(self.table[Api.NONE]))
        self.returns(none)

    def is_array(self, thing: Expr) -> Expr:
        """A subclass is not, since it may mean something else by its memory, as a masked array does."""
        return self.same(self.peek(thing + TYPE), self.load(self.table[Api.NDARRAY]))

    def rank(self, array: Expr) -> Expr:
        return self.convert(self.peek(array + RANK, "int32"), "int64")

    def axis(self, array: Expr, number: Expr) -> tuple[Expr, Expr]:
        """Its length, and its stride in bytes."""
        length, stride = (self.peek(self.peek(array + field) + number * 8) for field in (SHAPE, STRIDES))
        return length, stride

    def type_number(self, array: Expr) -> Expr:
        """NumPy's, or -1 for big-endian numbers."""
        descriptor = self.peek(array + DESCRIPTOR)
        is_swapped = self.same(self.peek(descriptor + BYTE_ORDER, "uint8"), ord(">"))
        return self.select(
            is_swapped, -1, self.convert(self.peek(descriptor + TYPE_NUMBER, "int32"), "int64")
        )

    def has_type(self, number: Expr, dtype: str) -> Expr:
        return self.same(number, np.dtype(dtype).num)

    def is_writeable(self, array: Expr) -> Expr:
        return self.same(self.peek(array + FLAGS, "uint32") & (WRITEABLE | 1 << _WARNS_ON_WRITE), WRITEABLE)

    def new_array(self, rank: Expr, shape: Expr) -> Expr:
        """float32 in C order, or 0 with an exception set. Collecting garbage, it may run any Python code."""
        kind, null, zero = self.load(self.table[Api.NDARRAY]), self.word(0), self.literal(0, "int32")
        number = self.literal(np.dtype(np.float32).num, "int32")
        return self.api(
            Api.NEW_ARRAY, kind, self.convert(rank, "int32"), shape, number, null, null, zero, zero, null
        )

    def extent(self, address: Expr, axes: Iterable[tuple[Expr, Expr]], item_bytes: Expr) -> tuple[Expr, Expr]:
        """Where the memory of an array with these lengths and strides starts and stops."""
        start, stop = address, address + item_bytes
        for length, stride in axes:
            reach = (length - 1) * stride
            start, stop = start + self.select(reach < 0, reach, 0), stop + self.select(reach > 0, reach, 0)
        return start, stop

    @contextmanager
    def without_gil(self, is_long: Expr) -> Iterator[None]:
        """Other threads may run during the block, if it `is_long`."""
        thread = self.variable(self.word(0))
        with self.when(is_long):
            thread.set(self.api(Api.PyEval_SaveThread))
        yield
        with self.when(is_long):
            self.api(Api.PyEval_RestoreThread, thread.get())
