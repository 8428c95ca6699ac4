"""Turning what users pass into an array of real numbers, or saying what is wrong with it."""

import numpy as np

from adamas.devices.base import Array
from adamas.errors import AdamasError


def numeric(name: str, given: object) -> Array:
    """`given` as an array of a type that kernels read. An array that is one already is not copied."""
    if type(given) is not np.ndarray and hasattr(given, "mask") and np.ma.is_masked(given):
        raise AdamasError(f"{name} has masked values. Fill them in, or leave their rows out.")
    try:
        array = np.asarray(given)
        if (
            array.dtype == object
            and array.ndim
            and not any(item is None or isinstance(item, str | bytes) for item in array.flat)
        ):
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        hint = " Pad sequences to one length." if "inhomogeneous" in str(error) else ""
        raise AdamasError(
            f"{name} must be an array of numbers with rows of one shape: {error}{hint}"
        ) from None
    if array.dtype.kind not in "biuf":
        got = "text" if array.dtype.kind in "SU" else type(given).__name__ if array.ndim == 0 else array.dtype
        raise AdamasError(f"{name} must be an array of real numbers, but holds {got}.")
    if not array.dtype.isnative or array.dtype.char in "eg":
        with np.errstate(over="ignore"):
            return array.astype(np.float64 if array.dtype.itemsize > 2 else np.float32)
    return array


def check_out(out: object, shape: tuple[int, ...]) -> None:
    if not isinstance(out, np.ndarray):
        raise AdamasError(f"out must be a NumPy array, but is a {type(out).__name__}.")
    if out.shape != shape or out.dtype.kind != "f" or out.dtype.itemsize < 4:
        raise AdamasError(
            f"out must be float32 or float64 of shape {shape}, but is {out.dtype} of shape {out.shape}."
        )
    if not out.flags.writeable:
        raise AdamasError("out is read-only.")
