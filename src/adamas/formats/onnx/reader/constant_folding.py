"""Computing the nodes whose inputs are all constant, and the operators that are supported only then."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.formats.onnx.reader.broadcasting import broadcast_shape, broadcast_to
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.registry import ANY_DTYPE, OPERATORS, operator
from adamas.formats.onnx.reader.symbolic_lengths import Length, SymbolicLength, are_equal, product, quotient
from adamas.formats.onnx.reader.tensors import Constant, Dynamic, Tensor, as_lengths, require_constant
from adamas.graph import composites
from adamas.graph.interpreter import interpret
from adamas.graph.walk import topological
from adamas.nn.network import input_value

_MAX_SYMBOLIC_ELEMENTS = 4096


def _divide_lengths(a: Length, b: Length) -> Length:
    exact = quotient(a, b)
    return math.trunc(int(a) / int(b)) if exact is None else exact


def _divide(a: Array, b: Array) -> Any:
    if object in (a.dtype, b.dtype):
        return np.frompyfunc(_divide_lengths, 2, 1)(a, b)
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _equal(a: Array, b: Array) -> Any:
    return np.asarray(np.frompyfunc(are_equal, 2, 1)(a, b), bool) if object in (a.dtype, b.dtype) else a == b


# NumPy keeps integers and symbolic lengths exact, which Adamas's float32 ops would not.
_NUMPY_FUNCTIONS: dict[str, Callable[..., Any]] = {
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
    "Sin": np.sin,
    "Cos": np.cos,
    "Max": lambda *arrays: reduce(np.maximum, arrays),
    "Min": lambda *arrays: reduce(np.minimum, arrays),
    "Pow": lambda a, b: np.power(a, b).astype(a.dtype),
}


def _as_constant(result: Any, is_learned: bool = False) -> Constant:
    """Wrap a NumPy result as a constant, with dtype int64 if it holds lengths of which none is symbolic."""
    array = np.asarray(result)
    if array.dtype == object:
        if array.size > _MAX_SYMBOLIC_ELEMENTS:
            raise AdamasError(
                f"it holds {array.size:,} lengths, past the limit of {_MAX_SYMBOLIC_ELEMENTS:,}."
            )
        if not any(isinstance(length, SymbolicLength) for length in array.flat):
            array = array.astype(np.int64)
    return Constant(array, "", is_learned and array.dtype.kind == "f")


def _fold_elementwise(
    builder: NetworkBuilder, function: Callable[..., Any], xs: Sequence[Tensor]
) -> Constant:
    """Apply a broadcasting NumPy function to constants, within the builder's budget."""
    constants = [require_constant(x, "input") for x in xs]
    shape = [int(length) for length in broadcast_shape([constant.shape for constant in constants])]
    if (
        any(constant.array.dtype == object for constant in constants)
        and math.prod(shape) > _MAX_SYMBOLIC_ELEMENTS
    ):
        raise AdamasError(f"it computes with more lengths than the limit of {_MAX_SYMBOLIC_ELEMENTS:,}.")
    builder.charge([max(len(constants) - 1, 1), *shape])
    is_learned = any(constant.is_learned and constant.array.size > 1 for constant in constants)
    return _as_constant(function(*(constant.array for constant in constants)), is_learned)


def simplify_lengths(x: Tensor) -> Tensor:
    """Give a constant of lengths the dtype int64 if none of them is symbolic."""
    return _as_constant(x.array) if isinstance(x, Constant) and x.array.dtype == object else x


def fold_node(
    builder: NetworkBuilder, op_type: str, inputs: Sequence[Any], attributes: dict[str, Any]
) -> Any:
    """Compute a node from constant inputs, and return its output or a list of them."""
    definition = OPERATORS[op_type]
    if op_type in ("Reshape", "Flatten") and not inputs[0].array.flags.c_contiguous:
        builder.charge(inputs[0].array.shape)
    if definition.takes_constants:
        return definition.apply(builder, inputs, attributes)
    if op_type in _NUMPY_FUNCTIONS:
        return _fold_elementwise(builder, _NUMPY_FUNCTIONS[op_type], inputs)
    first = inputs[0]
    if first.dtype not in definition.dtypes | {"float64"}:
        raise AdamasError(f"constants of type {first.dtype} are not supported.")
    # Convert the node as if its first input were a network's input, and interpret that on one row.
    x = Dynamic(input_value(0, first.shape), tuple((1 + axis,) for axis in range(first.ndim)), 1, first.dtype)
    scratch = NetworkBuilder(builder.opset)
    scratch.inputs = [x]
    scratch.budget = builder.budget
    y = definition.apply(scratch, [x, *inputs[1:]], attributes)
    if not isinstance(y, Dynamic):
        raise AdamasError("all its inputs are constant, which is not supported.")
    axes = range(y.ndim)
    (value,) = composites.expand([y.rearranged(axes, axes).value], training=False)
    for node in topological([value]):  # The budget also stands for the time that interpreting takes.
        products = node.inputs[1].size // node.shape[-1] // 16 if node.op.endswith(("matmul", "conv")) else 0
        taps = node.attrs["window"].taps if "window" in node.attrs else 1
        builder.charge([node.size, max(products, taps)])
    arrays = {weight.attrs["name"]: array for weight, array in scratch.arrays.items()}
    (result,) = interpret([value], arrays | {x.value.attrs["name"]: first.array[None]})
    return _as_constant(result[0].astype(y.dtype), first.is_learned)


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
    return _as_constant(np.array(x.shape[start:end], object))


@operator("Size", ANY_DTYPE, takes_constants=True)
def size(x: Tensor) -> Constant:
    return _as_constant(np.array(product(x.shape), object))


@operator("ConstantOfShape", ANY_DTYPE, takes_constants=True)
def constant_of_shape(builder: NetworkBuilder, shape: Tensor, *, value: Array | None = None) -> Tensor:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return broadcast_to(builder, Constant(fill), as_lengths(shape, "shape"))


@operator("Range", ANY_DTYPE, takes_constants=True, ignored=["stash_type"])
def arange(builder: NetworkBuilder, *bounds: Tensor) -> Constant:
    start, limit, delta = (require_constant(bound, "bounds").array.item() for bound in bounds)
    count = max(math.ceil((limit - start) / delta), 0)
    builder.charge([count])
    return Constant((start + delta * np.arange(count)).astype(bounds[0].dtype))


@operator("Mod", ANY_DTYPE, takes_constants=True)
def mod(builder: NetworkBuilder, a: Tensor, b: Tensor, *, fmod: int = 0) -> Constant:
    return _fold_elementwise(builder, np.fmod if fmod else np.mod, [a, b])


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
    chosen = tuple(x.axes(axes) or range(0 if noop_with_empty_axes else array.ndim))
    return _as_constant(array.prod(chosen, array.dtype, keepdims=bool(keepdims)))
