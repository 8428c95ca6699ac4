"""Operators that are supported only when their result is a constant, as in an exporter's shape arithmetic."""

import math
from collections.abc import Sequence

import numpy as np

from adamas.devices.base import Array
from adamas.formats.onnx.reader.broadcasting import broadcast_to
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.constant_folding import as_constant, fold_elementwise
from adamas.formats.onnx.reader.registry import ANY_DTYPE, operator
from adamas.formats.onnx.reader.symbolic_lengths import product
from adamas.formats.onnx.reader.tensors import Constant, Tensor, as_lengths, normalize_axes, require_constant


@operator("Constant", takes_constants=True)
def constant(
    _: NetworkBuilder,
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
def shape(_: NetworkBuilder, x: Tensor, *, start: int = 0, end: int | None = None) -> Constant:
    return as_constant(np.array(x.shape[start:end], object))


@operator("Size", ANY_DTYPE, takes_constants=True)
def size(_: NetworkBuilder, x: Tensor) -> Constant:
    return as_constant(np.array(product(x.shape), object))


@operator("ConstantOfShape", ANY_DTYPE, takes_constants=True)
def constant_of_shape(builder: NetworkBuilder, shape: Tensor, *, value: Array | None = None) -> Tensor:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return broadcast_to(builder, Constant(fill), as_lengths(shape, "shape"))


@operator("Range", ANY_DTYPE, takes_constants=True)
def arange(builder: NetworkBuilder, *bounds: Tensor, stash_type: int = 1) -> Constant:
    start, limit, delta = (require_constant(bound, "bounds").array.item() for bound in bounds)
    count = max(math.ceil((limit - start) / delta), 0)
    builder.charge([count])
    return Constant((start + delta * np.arange(count)).astype(bounds[0].dtype))


@operator("Mod", ANY_DTYPE, takes_constants=True)
def mod(builder: NetworkBuilder, a: Tensor, b: Tensor, *, fmod: int = 0) -> Constant:
    return fold_elementwise(builder, np.fmod if fmod else np.mod, [a, b])


@operator("Sin", takes_constants=True)
def sin(builder: NetworkBuilder, x: Tensor) -> Constant:
    return fold_elementwise(builder, np.sin, [x])


@operator("Cos", takes_constants=True)
def cos(builder: NetworkBuilder, x: Tensor) -> Constant:
    return fold_elementwise(builder, np.cos, [x])


@operator("Trilu", ANY_DTYPE, takes_constants=True)
def trilu(builder: NetworkBuilder, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Constant:
    array = require_constant(x, "input").array
    diagonal = 0 if k is None else require_constant(k, "k").array.item()
    builder.charge((*array.shape, array.size if array.ndim == 1 else 1))
    return Constant((np.triu if upper else np.tril)(array, diagonal))


@operator("ReduceProd", ANY_DTYPE, takes_constants=True)
def reduce_prod(
    builder: NetworkBuilder,
    x: Tensor,
    axes: Tensor | Sequence[int] = (),
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Constant:
    array = require_constant(x, "input").array
    builder.charge(array.shape)
    chosen = tuple(normalize_axes(axes, array.ndim) or range(0 if noop_with_empty_axes else array.ndim))
    return as_constant(array.prod(chosen, array.dtype, keepdims=bool(keepdims)))
