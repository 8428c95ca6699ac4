"""Integers at the borders of a network or of a traced function, and in the places that only floats can go.

Data arrives as float32 values whatever its type, so `ops.cast(tokens, "int64")` is at first a cast from
integers or float64 to float32, and another from there. `without_detours` removes the first, and the result is
exact. In the same way, `less_origin` subtracts whole numbers from such data before it is rounded.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.graph import primitives
from adamas.graph.dtypes import INTEGERS, converted, limits, promoted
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
_MOVING_THE_FIRST = _VIEWS | {"take", "pad", "stop_gradient", "dropout"}

CONSTANT_PREFIX = "constant "
"""What the name starts with of a parameter that stands for an `array` op in a trace."""

NO_ANSWER = {"float32": math.nan, "bool": 0} | {dtype: limits(dtype)[1] for dtype in INTEGERS}
"""What a model gives in each type for a row that holds a NaN or an infinity, or that fails a check."""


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


def _moved(value: Value) -> tuple[Value, ...]:
    """Return the inputs whose elements an op only moves, or chooses among."""
    return value.inputs[_moved_places(value)]


def _moved_places(value: Value) -> slice:
    if value.op in ("concatenate", "if_training", "where"):
        return slice(value.op == "where", len(value.inputs))
    return slice(0, value.op in _MOVING_THE_FIRST)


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
    """Let each cast to integers read the integers or the float64 that its input was made of, unrounded."""
    outputs = list(outputs)
    order = topological(outputs)
    wanted = {value.dtype for value in order if _makes_integers(value)}
    if not wanted and not any(map(_subtracts_origin, order)):
        return outputs
    new: dict[Value, Value] = {}
    exact: dict[Value, Value] = {}  # The same elements in int64 or float64, of float32 values that have them.
    whole: dict[str, dict[Value, Value]] = {dtype: {} for dtype in wanted}  # Their casts, held in int64.
    for old in order:
        value = new[old] = old.with_inputs(new[source] for source in old.inputs)
        moved = _moved(old)
        if _makes_integers(old) and old.inputs[0] in whole[old.dtype]:
            new[old] = cast(whole[old.dtype][old.inputs[0]], old.dtype)
        elif _subtracts_origin(old) and (first := exact.get(old.inputs[0])) is not None:
            operands = first, cast(exact[old.inputs[1]], first.dtype)
            new[old] = cast(Value("subtract", operands, old.shape, first.dtype), "float32")
        elif is_implicit_cast(old) and old.inputs[0].dtype != "bool":
            data = value.inputs[0]
            exact[old] = data if data.dtype == "float64" else cast(data, "int64")
            for dtype, casts in whole.items():
                casts[old] = _held_in_int64(data, dtype)
        elif moved:
            if all(x in exact for x in moved) and len({exact[x].dtype for x in moved}) == 1:
                exact[old] = _moving(value, [exact[source] for source in moved])
            for dtype, casts in whole.items():
                if any(source in casts for source in moved):
                    parts = [casts[x] if x in casts else _held_in_int64(new[x], dtype) for x in moved]
                    casts[old] = _moving(value, parts)
    return [new[value] for value in outputs]


def _held_in_int64(x: Value, dtype: str) -> Value:
    """Return int64 that gives the same `dtype` as `x` does. Floats stop at its limits, but integers wrap."""
    return cast(cast(x, dtype) if x.dtype.startswith("float") else x, "int64")


def _moving(move: Value, parts: list[Value]) -> Value:
    """Return the same move of other elements, which may be of another type."""
    inputs = list(move.inputs)
    inputs[_moved_places(move)] = parts
    return Value(move.op, inputs, move.shape, parts[0].dtype, **move.attrs)


def in_float32(array: NDArray[Any], read_as: Collection[str]) -> NDArray[Any]:
    """Return the data for an input in float32, unless that would change it in a type that it is read as."""
    with np.errstate(over="ignore"):
        rounded = np.asarray(array, np.float32)
    casts = set(INTEGERS).intersection(read_as) if rounded is not array else ()
    is_same = all(np.array_equal(converted(array, dtype), converted(rounded, dtype)) for dtype in casts)
    return rounded if is_same else array


def types_read(outputs: Iterable[Value]) -> defaultdict[Value, set[str]]:
    """Return the types in which each value is read: those that it is cast to, and else its own."""
    outputs = list(outputs)
    types = defaultdict[Value, set[str]](set, {value: {value.dtype} for value in outputs})
    for value in reversed(topological(outputs)):
        for place, source in enumerate(value.inputs):
            if place in range(len(value.inputs))[_moved_places(value)]:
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
