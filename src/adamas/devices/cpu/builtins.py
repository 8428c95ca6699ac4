"""Making generated functions into builtins that CPython calls directly."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from adamas.devices.base import Array
from adamas.devices.cpu.machine import host
from adamas.devices.cpu.objects import Function
from adamas.kernels.cpu import cpython
from adamas.kernels.cpu.cpython import Api
from adamas.kernels.language import Builder

_METH_FASTCALL = 0x80
_PYARRAY_NEW = 93  # Its place in NumPy's table of C functions, which never changes.
_word_at = ctypes.c_size_t.from_address


def _layout_is_known() -> bool:
    """Whether this Python and NumPy keep an array's fields where generated code looks for them."""
    if sys.implementation.name != "cpython" or sys.byteorder != "little":
        return False
    array = np.zeros((3, 5), ">f8")[1:]

    def word(at: int) -> int:
        return _word_at(id(array) + at).value

    return (
        (word(cpython.TYPE), word(cpython.DATA)) == (id(np.ndarray), array.ctypes.data)
        and (word(cpython.RANK) & 0xFFFFFFFF, word(cpython.DESCRIPTOR)) == (2, id(array.dtype))
        and word(cpython.FLAGS) & 0xFFFFFFFF == array.flags.num
        and [_word_at(word(at) + 8).value for at in (cpython.SHAPE, cpython.STRIDES)] == [5, 8]
        and ctypes.string_at(id(array.dtype) + cpython.BYTE_ORDER, 1) == b">"
        and ctypes.c_int32.from_address(id(array.dtype) + cpython.TYPE_NUMBER).value == array.dtype.num
    )


AVAILABLE = _layout_is_known()


def address_of(array: Array) -> int:
    return _word_at(id(array) + cpython.DATA).value if AVAILABLE else array.ctypes.data


class Table(np.ndarray[Any, np.dtype[np.int64]]):
    held: object
    """What its addresses point into."""


def table(words: Sequence[int], held: object) -> Table:
    """The `Api`, and then these words."""
    made = np.array([*_api(), *words], np.int64).view(Table)
    made.held = held
    return made


def builtin(own: Table, generator: Callable[..., Builder], *settings: object) -> Callable[..., Any]:
    """The function that `generator(*settings)` writes. It keeps its table alive."""
    new = c_function(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    function: Callable[..., Any] = new(ctypes.addressof(_definition(generator, *settings)), own, None)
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
    function = Function(fingerprint, host(), lambda: generator(*settings))
    definition = _MethodDef(generator.__name__.encode(), function.address, _METH_FASTCALL, None)
    keep_for_ever((definition, function))  # A builtin does not own its definition.
    return definition


def keep_for_ever(thing: object) -> None:
    """Even while Python shuts down, and empties its modules."""
    c_function("Py_IncRef", None, ctypes.py_object)(thing)


def c_function(name: str, result: Any, *arguments: Any) -> Any:
    """With a prototype of its own, since other libraries set those of `ctypes.pythonapi`."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


@cache
def _api() -> list[int]:
    core = "numpy.core" if np.__version__.startswith("1.") else "numpy._core"
    opened = c_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    functions = opened(import_module(f"{core}._multiarray_umath")._ARRAY_API, None)
    own = {
        Api.NONE: id(None),
        Api.NDARRAY: id(np.ndarray),
        Api.NEW_ARRAY: _word_at(functions + 8 * _PYARRAY_NEW).value,
    }
    return [
        own.get(word) or ctypes.cast(c_function(word.name, None), ctypes.c_void_p).value or 0 for word in Api
    ]
