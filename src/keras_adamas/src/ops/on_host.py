"""Running an op in NumPy, which is right only for numbers that are known and need no gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np

from adamas.devices.base import Array
from keras_adamas.src.dtypes import floating
from keras_adamas.src.errors import ArgumentError, in_layer, unsupported
from keras_adamas.src.marks import records_behind
from keras_adamas.src.operands import convert_to_tensor, result_type
from keras_adamas.src.tensor import Tensor


def is_fixed(x: Tensor) -> bool:
    """Return whether a tensor's numbers are known, and no gradient can be asked through it."""
    return x.is_known and x.value not in records_behind([x.value])


def fixed_numbers(op: str, x: Any) -> Array:
    """Return an operand's numbers, for an op that the graph lacks."""
    tensor = convert_to_tensor(x)
    if not tensor.is_known:
        raise unsupported(
            f"{op} in a traced step", "Compute it beforehand, or compile with run_eagerly=True."
        )
    if not is_fixed(tensor):
        raise unsupported(
            f"the gradient of {op}", "If none is needed, pass its operand through stop_gradient."
        )
    return tensor.numpy()


def computed(op: str, function: Callable[..., Any], *operands: Any) -> Any:
    """Apply a function in float64, and return each array that it gives in the operands' float type."""
    dtype = floating(result_type(*operands))
    try:
        with np.errstate(all="ignore"):
            results = function(*(fixed_numbers(op, x).astype(float) for x in operands))
    except np.linalg.LinAlgError as error:
        raise ArgumentError(f"{op}{in_layer()} has no result for this input. {error}.") from None
    if isinstance(results, tuple):
        return tuple(convert_to_tensor(result, dtype) for result in results)
    return convert_to_tensor(results, dtype)
