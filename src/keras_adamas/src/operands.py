"""What every op does first and last: turning operands into values of one type, and values into tensors."""

from functools import lru_cache
from typing import Any

import numpy as np
from keras.src.backend import config
from keras.src.backend.common import KerasTensor, KerasVariable, dtypes as keras_dtypes

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.dtypes import converted
from adamas.graph.value import Value, constant
from keras_adamas.src.dtypes import CARRIERS, DType, canonical, carried, floating, is_float, is_integer
from keras_adamas.src.errors import unsupported
from keras_adamas.src.leaves import literal
from keras_adamas.src.tensor import Tensor, adopt


def wrap(value: Value, dtype: Any = None) -> Tensor:
    """Return an op's result as a tensor. The value is converted to `dtype`, which defaults to its own."""
    dtype = canonical(dtype or value.dtype)
    if 0 in value.shape:
        return adopt(np.empty(value.shape), dtype)
    return Tensor(carried(value, dtype), dtype)


def value_of(x: Any, dtype: Any = None) -> Value:
    """Return the value of anything that can be a tensor, converted to a Keras type if one is given."""
    return convert_to_tensor(x, dtype).value


def result_type(*operands: Any) -> DType:
    """Return the type to which Keras promotes these operands or types. Python's numbers are weakly typed."""
    return _promoted(config.floatx(), *map(_type_in_promotion, operands))


@lru_cache(maxsize=1024, typed=True)
def _promoted(_floatx: str, *types: Any) -> DType:
    return canonical(keras_dtypes.result_type(*types))


def promote(*operands: Any, to_float: bool = False) -> tuple[list[Value], DType]:
    """Return the operands as values of their common type, and that type. `to_float` makes it a float."""
    operands = tuple(x if type(x) in (int, float) else convert_to_tensor(x) for x in operands)
    dtype = floating(result_type(*operands)) if to_float else result_type(*operands)
    return [value_of(x, dtype) for x in operands], dtype


def known(x: Any) -> Array | None:
    """Return an operand's numbers, or None if they depend on what is being traced."""
    tensor = convert_to_tensor(x)
    return tensor.numpy() if tensor.is_known else None


def is_tensor(x: object) -> bool:
    return isinstance(x, Tensor)


def convert_to_numpy(x: Any) -> Array:
    return x.numpy() if isinstance(x, Tensor) else np.array(x)


def convert_to_tensor(
    x: Any, dtype: Any = None, sparse: bool | None = None, ragged: bool | None = None
) -> Tensor:
    if sparse or ragged:
        raise unsupported(f"{'sparse' if sparse else 'ragged'} tensors")
    if isinstance(x, KerasVariable):
        x = x.value
    if isinstance(x, Tensor):
        if dtype is None or (dtype := canonical(dtype)) is x.dtype:
            return x
        return wrap(x.value, dtype)
    if type(x) is float and is_float(wanted := canonical(dtype)):
        return Tensor(constant(x), wanted)
    if isinstance(x, list | tuple) and _holds_tensors(x):
        values, common = promote(*x)
        if len({value.shape for value in values}) > 1:
            raise ValueError(f"Tensors of the shapes {[value.shape for value in values]} make no one array.")
        if 0 in values[0].shape:
            return adopt(np.empty((len(x), *values[0].shape)), dtype or common)
        return wrap(ops.stack(values), dtype or common)
    return _from_host(x, dtype)


def _holds_tensors(items: list[Any] | tuple[Any, ...]) -> bool:
    return any(
        _holds_tensors(x) if isinstance(x, list | tuple) else isinstance(x, Tensor | KerasVariable)
        for x in items
    )


def _from_host(x: Any, requested: Any) -> Tensor:
    if x is None or isinstance(x, KerasTensor):
        raise ValueError(f"{x} has no numbers, so it cannot be converted to a tensor.")
    if hasattr(x, "detach"):  # It is PyTorch's.
        x = x.detach().cpu()
    array = np.asarray(x.toarray() if hasattr(x, "toarray") else x)
    if array.dtype == object:
        array = np.array(array.tolist())
    if array.dtype.kind in "OSUT":
        raise unsupported(f"tensors of {'objects' if array.dtype == object else 'strings'}")
    own = canonical(None if array.dtype == float and not hasattr(x, "dtype") else array.dtype)
    dtype = own if requested is None else canonical(requested)
    if array.dtype.kind in "iu" and is_integer(dtype) and array.size and not np.can_cast(array.dtype, dtype):
        is_narrowed_by_us = requested is None or "64" in keras_dtypes.standardize_dtype(requested)
        if is_narrowed_by_us or type(x) is int:
            _check_fits(array, dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        if is_float(own) and is_integer(dtype):  # It saturates, as in the graph.
            array = converted(array.astype(float), "int64").clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        array = np.asarray(array).astype(dtype.name, order="C").astype(CARRIERS[dtype], copy=False)
    return Tensor(literal(array), dtype)


def _check_fits(array: Array, dtype: str) -> None:
    limits = np.iinfo(dtype)
    for number in (int(array.min()), int(array.max())):
        if not limits.min <= number <= limits.max:
            raise AdamasError(
                f"{number} does not fit in {dtype}. Keras's integers have at most 32 bits on this back end, "
                "so convert the data to floats, or renumber it."
            )


def _type_in_promotion(x: Any) -> Any:
    if type(x) in (int, float):
        return type(x)
    if isinstance(x, str | type | np.dtype):
        return x
    return x.dtype if isinstance(x, Tensor | KerasVariable) else convert_to_tensor(x).dtype
