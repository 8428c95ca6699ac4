"""Checking the arrays of numbers that users pass."""

import numpy as np

from adamas.devices.base import Array
from adamas.errors import AdamasError


def numeric(name: str, value: object) -> Array:
    """Return the argument `name` as an array of a type that kernels read. It is copied only if need be."""
    if type(value) is not np.ndarray and hasattr(value, "mask") and np.ma.is_masked(value):
        raise AdamasError(f"{name} has masked values. Fill them in, or leave their rows out.")
    try:
        array = np.asarray(value)
        while array.dtype == object and array.size and _is_sequence(array.flat[0]):
            array = np.asarray(array.tolist())
        if array.dtype == object and array.ndim and not any(map(_is_text_or_none, array.flat)):
            array = array.astype(np.int64 if all(map(_is_int64, array.flat)) else np.float64)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        hint = " Pad sequences to one length." if "inhomogeneous" in str(error) else ""
        raise AdamasError(
            f"{name} must be an array of numbers with rows of one shape: {error}{hint}"
        ) from None
    if array.dtype.kind not in "biuf":
        got: object = array.dtype if array.ndim else type(value).__name__
        if array.dtype.kind in "SU":
            got = "text"
        raise AdamasError(f"{name} must be an array of real numbers, but holds {got}.")
    if not array.dtype.isnative and array.dtype.kind in "iu":
        return array.astype(array.dtype.newbyteorder("="))
    if not array.dtype.isnative or array.dtype.char in "eg":  # These are half and long double.
        with np.errstate(over="ignore"):
            return array.astype(np.float64 if array.dtype.itemsize > 2 else np.float32)
    return array


def _is_sequence(item: object) -> bool:
    return isinstance(item, list | tuple) or (isinstance(item, np.ndarray) and item.ndim > 0)


def _is_int64(item: object) -> bool:
    return isinstance(item, int | np.integer) and -(2**63) <= int(item) < 2**63


def _is_text_or_none(item: object) -> bool:
    """Return whether this is no number, although NumPy may convert it to one."""
    return item is None or isinstance(item, str | bytes)


def check_out(out: object, shape: tuple[int, ...], dtype: str = "float32") -> None:
    """Raise unless the argument `out` can take results of this shape and type. Floats can take any."""
    if not isinstance(out, np.ndarray):
        raise AdamasError(f"out must be a NumPy array, but is a {type(out).__name__}.")
    is_float = out.dtype.kind == "f" and out.dtype.itemsize >= 4
    if out.shape != shape or not (is_float or np.can_cast(dtype, out.dtype)):
        wanted = "float32 or float64" if dtype == "float32" else dtype
        raise AdamasError(f"out must be {wanted} of shape {shape}, but is {out.dtype} of shape {out.shape}.")
    if not out.flags.writeable:
        raise AdamasError("out is read-only.")
