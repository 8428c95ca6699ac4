"""Computing the nodes whose inputs are all constant."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.formats.onnx.reader.broadcasting import broadcast_shape, expanded
from adamas.formats.onnx.reader.builder import Builder
from adamas.formats.onnx.reader.lengths import Length, Open, product, quotient, same
from adamas.formats.onnx.reader.registry import ANY_KIND, OPERATORS, operator
from adamas.formats.onnx.reader.tensors import Flow, Known, Tensor, axes_of, known, lengths_of
from adamas.graph import composites
from adamas.graph.interpreter import interpret
from adamas.graph.walk import topological
from adamas.nn.network import input_value

_MOST_LENGTHS = 4096


def _ratio(a: Length, b: Length) -> Length:
    exact = quotient(a, b)
    return math.trunc(int(a) / int(b)) if exact is None else exact


def _divide(a: Array, b: Array) -> Any:
    if object in (a.dtype, b.dtype):
        return np.frompyfunc(_ratio, 2, 1)(a, b)
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _equal(a: Array, b: Array) -> Any:
    return np.asarray(np.frompyfunc(same, 2, 1)(a, b), bool) if object in (a.dtype, b.dtype) else a == b


# These keep whole numbers and open lengths exact, which our own ops would not.
_EXACT: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Neg": np.negative,
    "Equal": _equal,
    "Less": np.less,
    "Greater": np.greater,
    "Where": np.where,
    "Abs": np.abs,
    "LessOrEqual": np.less_equal,
    "GreaterOrEqual": np.greater_equal,
    "Sqrt": np.sqrt,
    "Max": lambda *arrays: reduce(np.maximum, arrays),
    "Min": lambda *arrays: reduce(np.minimum, arrays),
    "Pow": lambda a, b: np.power(a, b).astype(a.dtype),
}


def _tidy(result: Any, is_learned: bool = False) -> Known:
    array = np.asarray(result)
    if array.dtype == object:
        if array.size > _MOST_LENGTHS:
            raise AdamasError(f"it holds {array.size:,} lengths, past the limit of {_MOST_LENGTHS:,}.")
        if not any(isinstance(length, Open) for length in array.flat):
            array = array.astype(np.int64)
    return Known(array, "", is_learned and array.dtype.kind == "f")


def _broadcasting(builder: Builder, function: Callable[..., Any], xs: Sequence[Tensor]) -> Known:
    parts = [known(x, "input") for x in xs]
    shape = [int(length) for length in broadcast_shape([part.shape for part in parts])]
    if any(part.array.dtype == object for part in parts) and math.prod(shape) > _MOST_LENGTHS:
        raise AdamasError(f"it computes with more lengths than the limit of {_MOST_LENGTHS:,}.")
    builder.spend([max(len(parts) - 1, 1), *shape])
    is_learned = any(part.is_learned and part.array.size > 1 for part in parts)
    return _tidy(function(*(part.array for part in parts)), is_learned)


def settled(x: Tensor) -> Tensor:
    """Lengths none of which is open are plain whole numbers."""
    return _tidy(x.array) if isinstance(x, Known) and x.array.dtype == object else x


def folded(builder: Builder, name: str, inputs: Sequence[Any], call: Callable[..., Any]) -> Any:
    """What has no rule for constants is built for a batch of one row, and interpreted."""
    if name in ("Reshape", "Flatten") and not inputs[0].array.flags.c_contiguous:
        builder.spend(inputs[0].array.shape)
    if OPERATORS[name].folds:
        return call(builder, inputs)
    if name in _EXACT:
        return _broadcasting(builder, _EXACT[name], inputs)
    first, scratch = inputs[0], Builder(builder.opset)
    if first.kind not in OPERATORS[name].kinds | {"float64"}:
        raise AdamasError(f"constants of type {first.kind} are not supported.")
    groups = tuple((1 + axis,) for axis in range(len(first.shape)))
    scratch.inputs, scratch.room = [Flow(input_value(0, first.shape), groups, 1, first.kind)], builder.room
    y = call(scratch, [*scratch.inputs, *inputs[1:]])
    if not isinstance(y, Flow):
        raise AdamasError("all its inputs are constant, which is not supported.")
    rank = range(len(y.shape))
    (value,) = composites.expand([y.arranged(rank, rank).value], training=False)
    for each in topological([value]):
        work = each.inputs[1].size // each.shape[-1] // 16 if each.op.endswith(("matmul", "conv")) else 0
        builder.spend([each.size, max(work, each.attrs["window"].taps if "window" in each.attrs else 1)])
    arrays = {weight.attrs["name"]: array for weight, array in scratch.arrays.items()}
    (result,) = interpret([value], arrays | {scratch.inputs[0].value.attrs["name"]: first.array[None]})
    return _tidy(result[0].astype(y.kind), first.is_learned)


@operator("Constant", folds=True)
def constant(
    _: Builder,
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Known:
    floats = [np.array(each, np.float32) for each in (value_float, value_floats) if each is not None]
    whole = [np.array(each, np.int64) for each in (value_int, value_ints) if each is not None]
    arrays: list[Array] = [*floats, *whole, *([] if value is None else [value])]
    (array,) = arrays
    return Known(array)


@operator("Shape", ANY_KIND, folds=True)
def shape(_: Builder, x: Tensor, *, start: int = 0, end: int | None = None) -> Known:
    return _tidy(np.array(x.shape[start:end], object))


@operator("Size", ANY_KIND, folds=True)
def size(_: Builder, x: Tensor) -> Known:
    return _tidy(np.array(product(x.shape), object))


@operator("ConstantOfShape", ANY_KIND, folds=True)
def constant_of_shape(builder: Builder, shape: Tensor, *, value: Array | None = None) -> Tensor:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return expanded(builder, Known(fill), lengths_of(shape, "shape"))


@operator("Range", ANY_KIND, folds=True)
def arange(builder: Builder, *bounds: Tensor, stash_type: int = 1) -> Known:
    start, limit, delta = (known(bound, "bounds").array.item() for bound in bounds)
    builder.spend([count := max(math.ceil((limit - start) / delta), 0)])
    return Known((start + delta * np.arange(count)).astype(bounds[0].kind))


@operator("Mod", ANY_KIND, folds=True)
def mod(builder: Builder, a: Tensor, b: Tensor, *, fmod: int = 0) -> Known:
    return _broadcasting(builder, np.fmod if fmod else np.mod, [a, b])


@operator("Sin", folds=True)
def sin(builder: Builder, x: Tensor) -> Known:
    return _broadcasting(builder, np.sin, [x])


@operator("Cos", folds=True)
def cos(builder: Builder, x: Tensor) -> Known:
    return _broadcasting(builder, np.cos, [x])


@operator("Trilu", ANY_KIND, folds=True)
def trilu(builder: Builder, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Known:
    array, diagonal = known(x, "input").array, 0 if k is None else known(k, "k").array.item()
    builder.spend((*array.shape, array.size if array.ndim == 1 else 1))
    return Known((np.triu if upper else np.tril)(array, diagonal))


@operator("ReduceProd", ANY_KIND, folds=True)
def reduce_prod(
    builder: Builder,
    x: Tensor,
    axes: Tensor | Sequence[int] = (),
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Known:
    array = known(x, "input").array
    builder.spend(array.shape)
    chosen = tuple(axes_of(axes, array.ndim) or range(0 if noop_with_empty_axes else array.ndim))
    return _tidy(array.prod(chosen, array.dtype, keepdims=bool(keepdims)))
