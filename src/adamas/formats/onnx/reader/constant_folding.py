"""Computing the nodes whose inputs are all constant, which includes all arithmetic on shapes."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from adamas.errors import AdamasError
from adamas.formats.onnx.reader.broadcasting import as_dynamic, broadcast_shape
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.element_types import HELD_AS
from adamas.formats.onnx.reader.protobuf import dtype_name
from adamas.formats.onnx.reader.registry import OPERATORS
from adamas.formats.onnx.reader.symbolic_lengths import (
    Length,
    SymbolicLength,
    are_equal,
    computed,
    is_positive,
    product,
    quotient,
)
from adamas.formats.onnx.reader.tensors import Constant, Dynamic, Tensor
from adamas.graph import composites, primitives
from adamas.graph.interpreter import interpret
from adamas.graph.value import ROWS, parameter
from adamas.graph.walk import topological

_MAX_SYMBOLIC_ELEMENTS = 4096

# These are quicker in NumPy than in the interpreter, and take empty arrays and every type.
_NUMPY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "Mod": lambda a, b, fmod=0: np.fmod(a, b) if fmod else np.mod(a, b),
    "Neg": np.negative,
    "Equal": np.equal,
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


def _is_less(a: Length, b: Length) -> bool | None:
    if isinstance(a, int) and a <= 0 and is_positive(b):
        return True
    return False if a == b or (isinstance(b, int) and b <= 1 and is_positive(a)) else None


def _largest(*lengths: Length) -> Length | None:
    """Return the largest if it is the only one that may exceed 1."""
    large = {n for n in lengths if not isinstance(n, int) or n > 1}
    return large.pop() if len(large) == 1 and all(map(is_positive, large)) else None


def _chosen(is_first: object, first: Length, second: Length) -> Length | None:
    return (first if is_first else second) if isinstance(is_first, bool) else None


_ON_LENGTHS: dict[str, Callable[..., Any]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": quotient,
    "Neg": lambda a: -a,
    "Abs": lambda a: a if is_positive(a) else None,
    "Equal": are_equal,
    "Less": _is_less,
    "Greater": lambda a, b: _is_less(b, a),
    "Where": _chosen,
    "Max": _largest,
    "Cast": lambda a, to, **_: a if dtype_name(to) in ("int32", "int64") else None,
}
"""Operators on symbolic lengths. One that returns None is computed in the graph instead."""


def of_lengths(lengths: Any, dtype: str = "int64") -> Constant:
    """Return a constant of numbers, of which some may be symbolic."""
    array = np.asarray(lengths, object)
    if array.size > _MAX_SYMBOLIC_ELEMENTS:
        raise AdamasError(f"it holds {array.size:,} lengths, past the limit of {_MAX_SYMBOLIC_ELEMENTS:,}.")
    is_symbolic = any(isinstance(length, SymbolicLength) for length in array.flat)
    return Constant(array if is_symbolic else array.astype(dtype), symbolic_dtype=dtype)


def simplify_lengths(x: Tensor) -> Tensor:
    """Give a constant of lengths a plain array if none of them is symbolic."""
    return of_lengths(x.array, x.dtype) if isinstance(x, Constant) and x.is_symbolic else x


def fold_node(
    builder: NetworkBuilder, op_type: str, inputs: Sequence[Any], attributes: dict[str, Any]
) -> Any:
    """Compute a node from constant inputs, and return its output or a list of them."""
    definition = OPERATORS[op_type]
    is_symbolic = any(x is not None and x.is_symbolic for x in inputs)
    if op_type in ("Reshape", "Flatten") and not inputs[0].array.flags.c_contiguous:
        builder.charge(inputs[0].array.shape)
    if is_symbolic and definition.is_elementwise:
        return _fold_lengths(builder, op_type, inputs, attributes)
    if is_symbolic and op_type == "ReduceProd" and inputs[0].ndim == 1:
        return of_lengths(np.full([1] * attributes.get("keepdims", 1), product(inputs[0].array), object))
    if definition.takes_constants:
        return definition.apply(builder, inputs, attributes)
    if is_symbolic:
        return definition.apply(builder, [as_dynamic(builder, inputs[0]), *inputs[1:]], attributes)
    if op_type not in _NUMPY_FUNCTIONS:
        return _interpreted(builder, op_type, inputs, attributes)
    builder.charge([max(len(inputs) - 1, 1), *map(int, broadcast_shape([x.shape for x in inputs]))])
    array = np.asarray(_NUMPY_FUNCTIONS[op_type](*(x.array for x in inputs), **attributes))
    return Constant(
        array, "", array.dtype.kind == "f" and any(x.is_learned and x.array.size > 1 for x in inputs)
    )


def _fold_lengths(
    builder: NetworkBuilder, op_type: str, inputs: Sequence[Constant | None], attributes: dict[str, Any]
) -> Constant:
    """Apply an elementwise operator to constants that hold symbolic lengths, one element at a time."""
    given = [x for x in inputs if x is not None]
    shape = [int(length) for length in broadcast_shape([x.shape for x in given])]
    if math.prod(shape) > _MAX_SYMBOLIC_ELEMENTS:
        raise AdamasError(f"it computes with more lengths than the limit of {_MAX_SYMBOLIC_ELEMENTS:,}.")
    builder.charge([*shape, len(given), 1024])
    results, dtype = np.empty(shape, object), given[-1].dtype
    for place in np.ndindex(*shape):
        numbers = [x and np.broadcast_to(x.array, shape).item(place) for x in inputs]
        scalars: list[Any] = [x and of_lengths(n, x.dtype) for x, n in zip(inputs, numbers, strict=True)]
        is_whole = given[-1].dtype in ("int32", "int64") and op_type in _ON_LENGTHS
        if not any(x and x.is_symbolic for x in scalars):
            y = fold_node(builder, op_type, scalars, attributes)
            results[place], dtype = y.array.item(), y.dtype
        elif is_whole and (known := _ON_LENGTHS[op_type](*numbers, **attributes)) is not None:
            results[place] = known
            if isinstance(known, bool) or op_type == "Cast":
                dtype = dtype_name(attributes["to"]) if op_type == "Cast" else "bool"
        else:
            operands = [as_dynamic(builder, x) if x and x.is_symbolic else x for x in scalars]
            y = OPERATORS[op_type].apply(builder, operands, attributes)
            results[place], dtype = computed(primitives.reshape(y.value, ())), y.dtype
    return of_lengths(results, dtype)


def _interpreted(
    builder: NetworkBuilder, op_type: str, inputs: Sequence[Any], attributes: dict[str, Any]
) -> list[Constant]:
    """Convert a node as if its first input were a network's input, and interpret that on one row."""
    definition, first = OPERATORS[op_type], inputs[0]
    if first.dtype not in definition.dtypes:
        raise AdamasError(f"the type {first.dtype} is not supported here.")
    if not first.array.size:
        raise AdamasError("its input is empty.")
    scratch = NetworkBuilder(builder.opset)
    scratch.budget = builder.budget
    source = parameter("constant", (ROWS, *first.shape), HELD_AS[first.dtype])
    x = Dynamic(source, tuple((1 + axis,) for axis in range(first.ndim)), 1, scratch.shapes, first.dtype)
    results = definition.apply(scratch, [x, *inputs[1:]], attributes)
    ys = [as_dynamic(scratch, y) for y in (results if isinstance(results, list) else [results])]
    values = composites.expand([y.rearranged(range(y.ndim), range(y.ndim)).value for y in ys], training=False)
    for node in topological(values):  # The budget also stands for the time that interpreting takes.
        products = node.inputs[1].size // node.shape[-1] // 16 if node.op.endswith(("matmul", "conv")) else 0
        taps = node.attrs["window"].taps if "window" in node.attrs else 1
        builder.charge([node.size, max(products, taps)])
    arrays = {weight.attrs["name"]: array for weight, array in scratch.arrays.items()}
    found = interpret(values, arrays | {source.attrs["name"]: first.array[None]}, 1)
    return [
        Constant(np.asarray(array[0]).astype(y.dtype), "", first.is_learned and HELD_AS[y.dtype] == "float32")
        for y, array in zip(ys, found, strict=True)
    ]
