"""A builder for functions that CPython calls directly, and that read NumPy's arrays in place.

A call through ctypes, or asking an array for its address, costs as much as a tiny network. These functions
have CPython's METH_FASTCALL signature instead. Their `self` is an int64 array, their *table*, which starts
with the `Api` addresses, since cached code can hold no address. They read only the fields of an array that
NumPy 1 and 2 have in common.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np

from adamas.kernels.cpu.native import Native
from adamas.kernels.language import Expr, Place

_OBJECT_HEADER = object.__basicsize__
# The offsets of an array's fields, in bytes.
TYPE = _OBJECT_HEADER - 8
DATA, RANK, SHAPE, STRIDES, DESCRIPTOR, FLAGS = (_OBJECT_HEADER + at for at in (0, 8, 16, 24, 40, 48))
# The offsets of the fields of its descriptor, which is its dtype.
BYTE_ORDER, TYPE_NUMBER = _OBJECT_HEADER + 10, _OBJECT_HEADER + 12
FLOAT_VALUE = _OBJECT_HEADER
"""The offset of the number in a Python float."""

_C_CONTIGUOUS = 0x1
_WRITEABLE = 0x400
_WARNS_ON_WRITE = 1 << 31  # This flag marks the results of `numpy.broadcast_arrays`.


class Api(IntEnum):
    """The addresses at the start of every table. Those in mixed case are CPython's functions of that name."""

    NONE = 0
    TRUE = 1
    NDARRAY = 2
    FLOAT = 3
    NEW_ARRAY = 4
    Py_IncRef = 5
    Py_DecRef = 6
    PyList_New = 7
    PyList_GetItem = 8
    PyList_SetItem = 9
    PyObject_CallNoArgs = 10
    PyIter_Next = 11
    PyLong_AsLongLong = 12
    PyEval_SaveThread = 13
    PyEval_RestoreThread = 14


class Builtin(Native):
    """A builtin function, which gets `count` Python objects as arguments. An object is its address."""

    def __init__(self) -> None:
        super().__init__()
        table, arguments, self.count = (self.argument() for _ in range(3))
        self._api, self._arguments = self.memory(self.data(table)), self.memory(arguments)
        self.table = self.address(self._api[len(Api)])
        """The address of the function's own words in its table."""
        self.result = self.variable(self.word(0))
        """0, or the object to return, to which the function holds a reference."""
        self.held_lock: Place | None = None
        """A flag to clear on returning."""

    def object_argument(self, number: Expr | int) -> Expr:
        return self.load(self._arguments[number if isinstance(number, int) else self.index(number)])

    def api(self, function: Api, *arguments: Expr) -> Expr:
        return self.call(self.constant(function), *arguments)

    def constant(self, entry: Api) -> Expr:
        return self.load(self._api[entry])

    def new_reference(self, constant: Api) -> Expr:
        self.api(Api.Py_IncRef, thing := self.constant(constant))
        return thing

    def returns(self, value: Expr) -> None:
        if self.held_lock:
            self.atomic_store(self.held_lock, 0)
        super().returns(value)

    def require(self, condition: Expr, *, raises: bool = False) -> None:
        """Unless `condition` holds, return None, or with `raises` pass on the exception that is set."""
        with self.when(self.negate(condition)):
            self.api(Api.Py_DecRef, self.result.get())  # It accepts a null pointer too.
            self.returns(self.word(0) if raises else self.new_reference(Api.NONE))

    def is_array(self, thing: Expr) -> Expr:
        """Test for exactly `numpy.ndarray`, since a subclass such as a masked array has rules of its own."""
        return self.same(self.peek(thing + TYPE), self.constant(Api.NDARRAY))

    def data(self, array: Expr) -> Expr:
        """Return the address of an array's first element."""
        return self.peek(array + DATA)

    def rank(self, array: Expr) -> Expr:
        return self.convert(self.peek(array + RANK, "int32"), "int64")

    def axis(self, array: Expr, number: Expr) -> tuple[Expr, Expr]:
        """Return an axis's length, and its stride in bytes."""
        length, stride = (self.peek(self.peek(array + field) + number * 8) for field in (SHAPE, STRIDES))
        return length, stride

    def type_number(self, array: Expr) -> Expr:
        """Return NumPy's number for an array's dtype, or -1 if the array is big-endian."""
        descriptor = self.peek(array + DESCRIPTOR)
        is_big_endian = self.same(self.peek(descriptor + BYTE_ORDER, "uint8"), ord(">"))
        number = self.convert(self.peek(descriptor + TYPE_NUMBER, "int32"), "int64")
        return self.select(is_big_endian, -1, number)

    def is_type(self, type_number: Expr, dtype: str) -> Expr:
        return self.same(type_number, np.dtype(dtype).num)

    def is_writeable(self, array: Expr) -> Expr:
        return self.same(self.peek(array + FLAGS, "uint32") & (_WRITEABLE | _WARNS_ON_WRITE), _WRITEABLE)

    def is_contiguous(self, array: Expr) -> Expr:
        return self.differ(self.peek(array + FLAGS, "uint32") & _C_CONTIGUOUS, 0)

    def new_array(self, rank: Expr, shape: Expr, type_number: Expr) -> Expr:
        """Return a new array in C order. Allocating may collect garbage, and so run any Python code."""
        ndarray, null, zero = self.constant(Api.NDARRAY), self.word(0), self.literal(0, "int32")
        rank, type_number = self.convert(rank, "int32"), self.convert(type_number, "int32")
        array = self.api(Api.NEW_ARRAY, ndarray, rank, shape, type_number, null, null, zero, zero, null)
        self.require(self.differ(array, 0), raises=True)
        return array

    def out_array(self, out: Expr, rank: Expr, shape: Expr, type_number: Expr) -> Expr:
        """Return a new reference to `out`, or if that is None, to a new array."""
        array, is_none = self.variable(out), self.same(out, self.constant(Api.NONE))
        with self.when(self.negate(is_none)):
            self.api(Api.Py_IncRef, out)
        with self.when(is_none):
            array.set(self.new_array(rank, shape, type_number))
        return array.get()

    def extent(self, address: Expr, axes: Iterable[tuple[Expr, Expr]], item_bytes: Expr) -> tuple[Expr, Expr]:
        """Return where an array's memory starts and stops, given the length and stride of each axis."""
        start, stop = address, address + item_bytes
        for length, stride in axes:
            reach = (length - 1) * stride
            start += self.select(reach < 0, reach, 0)
            stop += self.select(reach > 0, reach, 0)
        return start, stop

    def are_disjoint(self, a: tuple[Expr, Expr], b: tuple[Expr, Expr]) -> Expr:
        """Test that two extents have no byte in common."""
        return (a[1] <= b[0]) | (b[1] <= a[0])

    @contextmanager
    def without_gil(self, condition: Expr) -> Iterator[None]:
        """Release the GIL during the block if `condition` holds."""
        thread_state = self.variable(self.word(0))
        with self.when(condition):
            thread_state.set(self.api(Api.PyEval_SaveThread))
        yield
        with self.when(condition):
            self.api(Api.PyEval_RestoreThread, thread_state.get())
