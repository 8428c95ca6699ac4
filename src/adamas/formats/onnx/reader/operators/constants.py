"""Operators that make a tensor from attributes or from a shape."""

import math
from collections.abc import Sequence

import numpy as np

from adamas.devices.base import Array
from adamas.formats.onnx.reader.broadcasting import apply_elementwise, broadcast_to, positions
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.constant_folding import of_lengths
from adamas.formats.onnx.reader.element_types import ANY_DTYPE, FLOATS
from adamas.formats.onnx.reader.registry import operator
from adamas.formats.onnx.reader.row_numbers import row_numbers
from adamas.formats.onnx.reader.symbolic_lengths import BATCH, as_scalar, computed, product, step_count
from adamas.formats.onnx.reader.tensors import Constant, Tensor, as_lengths, require_constant
from adamas.graph import ops


@operator("Constant", takes_constants=True)
def constant(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Constant:
    floats = [np.array(number, np.float32) for number in (value_float, value_floats) if number is not None]
    integers = [np.array(number, np.int64) for number in (value_int, value_ints) if number is not None]
    arrays: list[Array] = [*floats, *integers, *([] if value is None else [value])]
    (array,) = arrays
    return Constant(array)


@operator("Shape", ANY_DTYPE, takes_constants=True)
def shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Constant:
    return of_lengths(x.shape[start:end])


@operator("Size", ANY_DTYPE, takes_constants=True)
def size(x: Tensor) -> Constant:
    return of_lengths(product(x.shape))


@operator("ConstantOfShape", ANY_DTYPE, takes_constants=True)
def constant_of_shape(builder: NetworkBuilder, shape: Tensor, *, value: Array | None = None) -> Tensor:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return broadcast_to(builder, Constant(fill), as_lengths(shape, "shape"))


@operator("Range", ANY_DTYPE, takes_constants=True, ignored=["stash_type"])
def arange(builder: NetworkBuilder, *bounds: Tensor) -> Tensor:
    constants, dtype = [require_constant(bound, "bounds").reshaped([]) for bound in bounds], bounds[0].dtype
    start, limit, delta = (bound.array.item() for bound in constants)
    if not any(bound.is_symbolic for bound in constants):
        length = max(math.ceil((limit - start) / delta), 0)
        builder.charge([length])
        return Constant((start + delta * np.arange(length)).astype(dtype))
    if (start, limit, delta) == (0, BATCH, 1):
        return row_numbers(builder, dtype)
    if dtype in FLOATS:
        first, last, step = (as_scalar(number, "float32") for number in (start, limit, delta))
        steps = positions(builder, computed(ops.cast(ops.ceil((last - first) / step), "int64")))
    else:
        steps = positions(builder, step_count(start, limit, delta))
    steps = steps.with_value(steps.value, dtype)
    if (start, delta) == (0, 1):
        return steps
    return apply_elementwise(builder, lambda n, first, step: first + n * step, [steps, *constants[::2]])
