"""The bridge between Python objects and generated code: arrays' addresses, and generated builtins."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from adamas.compiler.memory import ALIGNMENT
from adamas.devices.base import Array
from adamas.devices.cpu.machine import host
from adamas.devices.cpu.objects import NativeFunction
from adamas.kernels.cpu.runtime import cpython
from adamas.kernels.cpu.runtime.cpython import Api
from adamas.kernels.language import Builder

_METH_FASTCALL = 0x80
_PYARRAY_NEW = 93  # Its index in NumPy's table of C functions, which never changes.
_word_at = ctypes.c_size_t.from_address


def _layout_is_known() -> bool:
    """Return whether this Python and NumPy keep an array's fields where generated code looks for them."""
    if sys.implementation.name != "cpython" or sys.byteorder != "little":
        return False
    array = np.zeros((3, 5), ">f8")[1:]

    def field(offset: int) -> int:
        return _word_at(id(array) + offset).value

    return (
        (field(cpython.TYPE), field(cpython.DATA)) == (id(np.ndarray), array.ctypes.data)
        and (field(cpython.RANK) & 0xFFFFFFFF, field(cpython.DESCRIPTOR)) == (2, id(array.dtype))
        and field(cpython.FLAGS) & 0xFFFFFFFF == array.flags.num
        and [_word_at(field(offset) + 8).value for offset in (cpython.SHAPE, cpython.STRIDES)] == [5, 8]
        and ctypes.string_at(id(array.dtype) + cpython.BYTE_ORDER, 1) == b">"
        and ctypes.c_int32.from_address(id(array.dtype) + cpython.TYPE_NUMBER).value == array.dtype.num
    )


AVAILABLE = _layout_is_known()
"""Whether `make_builtin` may be used."""


def address_of(array: Array) -> int:
    """Return `array.ctypes.data`, in a fraction of the time."""
    return _word_at(id(array) + cpython.DATA).value if AVAILABLE else array.ctypes.data


def allocate(size: int) -> Array:
    """Return `size` zeroed bytes that start on a cache line."""
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    start = -address_of(raw) % ALIGNMENT
    return raw[start : start + size]


class _Table(np.ndarray[Any, np.dtype[np.int64]]):
    keep_alive: object


def make_builtin(
    generator: Callable[..., Builder], words: Sequence[int], keep_alive: object, *settings: object
) -> Callable[..., Any]:
    """Return the function that `generator(*settings)` generates, as a builtin that CPython calls directly.

    Its table holds the `Api` addresses and then `words`. It keeps `keep_alive`, which should own the memory
    that the words point to.
    """
    table = np.array([*_api_addresses(), *words], np.int64).view(_Table)
    table.keep_alive = keep_alive
    new = c_function(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    function: Callable[..., Any] = new(ctypes.addressof(_definition(generator, *settings)), table, None)
    return function


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def _definition(generator: Callable[..., Builder], *settings: object) -> _MethodDef:
    fingerprint = f"builtin {generator.__name__} {settings} {cpython.DATA}".encode()
    function = NativeFunction(fingerprint, host(), lambda: generator(*settings))
    definition = _MethodDef(generator.__name__.encode(), function.address, _METH_FASTCALL, None)
    keep_for_ever((definition, function))  # A builtin does not own its definition.
    return definition


def keep_for_ever(thing: object) -> None:
    """Keep an object alive even while Python shuts down and empties its modules."""
    c_function("Py_IncRef", None, ctypes.py_object)(thing)


@cache
def c_function(name: str, result: Any, *arguments: Any) -> Any:
    """Return one of CPython's C functions with its own prototype, which no other library can change."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def function_address(name: str) -> int:
    """Return the address of one of CPython's C functions."""
    return _word_at(ctypes.addressof(c_function(name, None))).value


def capsule_name(capsule: object) -> Any:
    return c_function("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)(capsule)


def capsule_pointer(capsule: object) -> int:
    get_pointer = c_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(get_pointer(capsule, capsule_name(capsule)))


@cache
def _api_addresses() -> list[int]:
    core = "numpy.core" if np.__version__.startswith("1.") else "numpy._core"
    numpy_functions = capsule_pointer(import_module(f"{core}._multiarray_umath")._ARRAY_API)
    addresses = {
        Api.NONE: id(None),
        Api.TRUE: id(True),
        Api.NDARRAY: id(np.ndarray),
        Api.FLOAT: id(float),
        Api.NEW_ARRAY: _word_at(numpy_functions + 8 * _PYARRAY_NEW).value,
    }
    return [addresses.get(entry) or function_address(entry.name) for entry in Api]
