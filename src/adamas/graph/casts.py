"""Integers at the borders of a network or of a traced function, and in the places that only floats can go.

Data arrives as float32 values whatever its type, so `ops.cast(tokens, "int64")` is at first a cast from
integers to float32 and back. `without_detours` removes the pair, and the result is exact. In the same way,
`less_origin` subtracts whole numbers from integer or float64 data before it is rounded.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from adamas.graph import primitives
from adamas.graph.dtypes import INTEGERS, limits, promoted
from adamas.graph.value import (
    Value,
    array_constant,
    as_float,
    as_number,
    as_value,
    cast,
    constant,
    elementwise,
)
from adamas.graph.walk import topological

_VIEWS = frozenset({"reshape", "slice", "transpose", "broadcast", "crop_to", "reshape_to", "broadcast_to"})
_MOVING_THE_FIRST = _VIEWS | {"take", "pad", "stop_gradient"}

CONSTANT_PREFIX = "constant "
"""What the name starts with of a parameter that stands for an `array` op in a trace."""

NO_ANSWER = {"float32": math.nan, "bool": 0} | {dtype: limits(dtype)[1] for dtype in INTEGERS}
"""What a model gives in each type for a row that holds a NaN or an infinity. Unlike -1, it is no index."""


def as_result(operand: object) -> Value:
    """Return what a layer or a model gives: a comparison becomes 0.0 or 1.0, unless it was cast to bool."""
    source = value = as_value(operand)
    while value.dtype == "bool" and (source.op in _VIEWS or source.op in ("call", "masked")):
        source = source.inputs[source.attrs.get("input_count", 0)]
    return value if value.dtype == "bool" and source.op == "cast" else as_number(value)


def poisoned(y: Value, poison: Value) -> Value:
    """Return `y` where `poison` is 0. Where that is NaN, the result is `NO_ANSWER`."""
    if y.dtype == "float32":
        return y + poison
    is_clean = elementwise("equal", poison, 0)
    return y & is_clean if y.dtype == "bool" else elementwise("where", is_clean, y, NO_ANSWER[y.dtype])


def keeping_no_answer(x: Value, dtype: str) -> Value:
    """Cast floats to integers. If a network may have marked a bad index in them, NaN gives `NO_ANSWER`."""
    y = cast(x, dtype)
    if not x.has_rows or not any(map(_marks_with_nan, topological([x]))):
        return y
    return elementwise("where", elementwise("equal", x, x), y, NO_ANSWER[dtype])


def _marks_with_nan(value: Value) -> bool:
    """Return whether an op picks NaN by a condition, or picks -1 and takes its root, as `nan_unless` does."""
    is_root = value.op == "sqrt"
    choice = value.inputs[0] if is_root else value
    if choice.op != "where":
        return False
    numbers = [source.attrs["number"] for source in choice.inputs[1:] if source.op == "constant"]
    return any(number < 0 if is_root else math.isnan(number) for number in numbers)


def _moved(value: Value) -> tuple[Value, ...]:
    """Return the inputs whose elements an op only moves. They come before its other inputs."""
    if value.op == "concatenate":
        return value.inputs
    return value.inputs[:1] if value.op in _MOVING_THE_FIRST else ()


def is_implicit_cast(value: Value) -> bool:
    """Return whether this op converts to float32 for arithmetic's sake, and not because `ops.cast` asked."""
    return value.op == "cast" and value.dtype == "float32" and "rounds" not in value.attrs


def _makes_integers(value: Value) -> bool:
    return value.op == "cast" and value.dtype in INTEGERS and value.inputs[0].dtype == "float32"


def less_origin(x: Value, origin: NDArray[np.int64]) -> Value:
    """Return `x - origin` in float32, from the unrounded data behind `x`. float32 must hold `origin`."""
    return elementwise("subtract", x, as_float(array_constant(origin, "int64")))


def _subtracts_origin(value: Value) -> bool:
    if value.op != "subtract" or not is_implicit_cast(value.inputs[1]):
        return False
    (origin,) = value.inputs[1].inputs
    is_constant = origin.op == "array" or origin.attrs.get("name", "").startswith(CONSTANT_PREFIX)
    return is_constant and origin.dtype == "int64"


def needs_unrounded_data(outputs: Iterable[Value]) -> bool:
    return any(map(_subtracts_origin, topological(outputs)))


def without_detours(outputs: Iterable[Value]) -> list[Value]:
    """Let each cast to integers read the integers that its input was made of, if it was, unrounded."""
    outputs = list(outputs)
    order = topological(outputs)
    if not any(_makes_integers(value) or _subtracts_origin(value) for value in order):
        return outputs
    new: dict[Value, Value] = {}
    exact: dict[Value, Value] = {}  # The same elements in int64 or float64, of float32 values that have them.
    for old in order:
        value = new[old] = old.with_inputs(new[source] for source in old.inputs)
        moved, first = _moved(old), exact.get(old.inputs[0]) if old.inputs else None
        if _makes_integers(old) and first is not None and first.dtype == "int64":
            new[old] = cast(first, old.dtype)
        elif _subtracts_origin(old) and first is not None:
            operands = first, cast(exact[old.inputs[1]], first.dtype)
            new[old] = cast(Value("subtract", operands, old.shape, first.dtype), "float32")
        elif is_implicit_cast(old) and np.dtype(old.inputs[0].dtype).kind in "iu":
            exact[old] = cast(value.inputs[0], "int64")
        elif is_implicit_cast(old) and old.inputs[0].dtype == "float64":
            exact[old] = value.inputs[0]
        elif moved and all(source in exact for source in moved):
            inputs = [*map(exact.__getitem__, moved), *value.inputs[len(moved) :]]
            if len(types := {source.dtype for source in inputs[: len(moved)]}) == 1:
                exact[old] = Value(old.op, inputs, old.shape, types.pop(), **old.attrs)
    return [new[value] for value in outputs]


def types_read(outputs: Iterable[Value]) -> defaultdict[Value, set[str]]:
    """Return the types in which each value is read: those that it is cast to, and else its own."""
    outputs = list(outputs)
    types = defaultdict[Value, set[str]](set, {value: {value.dtype} for value in outputs})
    for value in reversed(topological(outputs)):
        for place, source in enumerate(value.inputs):
            if place < len(_moved(value)):
                types[source] |= types[value]
            elif value.op not in ("length", "positions_along"):  # These read only a shape.
                types[source].add(value.dtype if _makes_integers(value) else source.dtype)
    return types


def declared_types(inputs: Iterable[Value], outputs: Iterable[Value]) -> list[str]:
    """Return the type for each input of an exported network. It is an integer if it is read only as one."""
    types = types_read(outputs)
    return [promoted(types[value]) for value in inputs]


def through_floats(x: Value, add_up: Callable[[Value], Value], piece_bits: int = 16) -> Value:
    """Apply an op that takes only float32, and moves or adds up entries along the first axis.

    Integers go through it in pieces, which lie along a new last axis. The result is exact as long as at most
    `2 ** (24 - piece_bits)` entries are added up.
    """
    if np.dtype(x.dtype).kind not in "iu":
        return add_up(as_float(x))
    shifts = primitives.positions(8 * np.dtype(x.dtype).itemsize // piece_bits or 1) * piece_bits
    pieces = (cast(x, "int64")[..., None] >> shifts) & constant(2**piece_bits - 1, "int64")
    totals = cast(add_up(as_float(pieces)), "int64") << shifts
    joined = primitives.reduce("sum", totals, {totals.ndim - 1})
    return cast(primitives.reshape(joined, totals.shape[:-1]), x.dtype)
