"""Keras's types, and the types of the graph that carry them.

As on JAX, 64-bit data becomes 32-bit, but a layer that asks for float64 is refused. The 16-bit floats are
computed in float32, and rounded when they are read. A narrow or unsigned integer is carried by a wider one,
and wraps round after each op.
"""

import inspect
import traceback
import warnings
from typing import Any

import ml_dtypes  # noqa: F401 - It teaches NumPy the name "bfloat16".
import numpy as np
from keras.src.backend.common import dtypes as keras_dtypes

from adamas.graph import ops
from adamas.graph.value import Value, cast, constant
from keras_adamas.src.errors import in_layer, unsupported

CARRIERS = {
    **dict.fromkeys(("float32", "float16", "bfloat16"), "float32"),
    **dict.fromkeys(("int32", "int16", "int8", "uint16"), "int32"),
    "uint32": "int64",
    "uint8": "uint8",
    "bool": "bool",
}
"""The graph's type for each type that a tensor can have."""


class DType(str):
    """The name of a tensor's type. As on other back ends, it has a `name` and equals NumPy's type."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        is_numpys = isinstance(other, np.dtype) or (isinstance(other, type) and issubclass(other, np.generic))
        return str.__eq__(self, np.dtype(other).name if is_numpys else other) is True  # type: ignore[call-overload]

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    @property
    def name(self) -> str:
        return str(self)

    @property
    def kind(self) -> str:
        return "f" if is_float(self) else np.dtype(self).kind

    @property
    def itemsize(self) -> int:
        return np.dtype(self).itemsize


_DTYPES = {name: DType(name) for name in CARRIERS}
_DTYPES |= {wide: _DTYPES[wide.replace("64", "32")] for wide in ("float64", "int64", "uint64")}


def canonical(dtype: Any) -> DType:
    """Return the type that a tensor gets when this one is asked for. None stands for Keras's `floatx`."""
    if type(dtype) is DType:
        return dtype
    name = keras_dtypes.standardize_dtype(dtype)
    if name not in _DTYPES:
        raise unsupported(f"the type {name}")
    if name == "float64" and not isinstance(dtype, np.dtype):  # An array's own type asks for nothing.
        # Outside a layer, `cast(x, y.dtype)` may only be following NumPy's data. Inside, that is float32.
        if in_layer() and _is_users_request():
            raise unsupported("the type float64", "Use float32, to which arrays of float64 are converted.")
        warnings.warn("float64 was asked for, but Adamas computes in float32.", stacklevel=1)
    return _DTYPES[name]


def _is_users_request() -> bool:
    """Return whether the type comes from a user's call. Keras's own code also passes on that of its data."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        module = frame.f_globals.get("__name__", "")
        takes_type = "dtype" in inspect.getargs(frame.f_code).args
        is_public_op = takes_type and module.startswith(("keras.src.ops.", "keras.src.random."))
        if not is_public_op and not module.startswith("keras_adamas."):
            return not module.startswith("keras.")
    return False


def is_float(dtype: str) -> bool:
    return "float" in dtype


def is_integer(dtype: str) -> bool:
    return "int" in dtype


def floating(dtype: Any) -> DType:
    """Return the type of a result such as `exp(x)`: a float stays as it is, and the rest become `floatx`."""
    dtype = canonical(dtype)
    return canonical(dtype if is_float(dtype) else None)


def carried(value: Value, dtype: str) -> Value:
    """Convert a value to the numbers of a tensor's type. A float saturates, and an integer wraps round."""
    carrier = CARRIERS[dtype]
    if carrier == "bool" and value.dtype != "bool":
        return ops.not_equal(value, 0)
    if carrier == dtype or carrier == "float32" or value.dtype == "bool":
        return cast(value, carrier)
    limits = np.iinfo(dtype)
    low, high = constant(limits.min, carrier), constant(limits.max, carrier)
    if value.dtype == "float32":
        return ops.minimum(ops.maximum(cast(value, carrier), low), high)
    mask = constant(limits.max - limits.min, carrier)
    return ((cast(value, carrier) - low) & mask) + low if limits.min else cast(value, carrier) & mask
