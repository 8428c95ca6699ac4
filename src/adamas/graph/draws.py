"""The random ops of a network, `random_uniform` and `random_normal`, and how any draw is computed.

They draw in inference too, unlike the noise of the built-in layers. Each has a *stream* of the counter-based
generator, which keeps it distinct from every other draw. A new op gets a negative stream that is unique in
the process. `numbered` replaces those once the graph is complete, so that equal programs give equal graphs.
"""

import itertools
import math
from collections.abc import Iterable, Sequence

from adamas.errors import AdamasError
from adamas.graph import primitives
from adamas.graph.value import UNKNOWN, Shape, Value, constant, describe, elementwise
from adamas.graph.walk import rewrite, topological

OPS = frozenset({"random_uniform", "random_normal"})

FIRST_STREAM_OUTSIDE_LAYERS = 2**30 + 2**19
"""Losses and traced functions number their streams from here, since they may share a key with a network."""
_SECOND_STREAM = 2**31
"""A normal draw also uses the stream that is this much further on."""

_new_streams = itertools.count(-1, -1)


def new_stream() -> int:
    return next(_new_streams)


def draw(op: str, shape: Shape, like: Value | None = None, stream: int | None = None) -> Value:
    """Return a random op of a network. Any unknown lengths are those of the same axes of `like`."""
    lengths = () if like is None else like.shape
    if min(shape[1:], default=1) < 1 or UNKNOWN in shape[len(lengths) :] or shape[:1] == (UNKNOWN,):
        raise AdamasError(
            f"Cannot draw numbers of shape {describe(shape)}. If a length is None, take the shape from a "
            "value, as in x.shape or x.shape[:2] + (4,)."
        )
    shape = tuple(lengths[axis] if length is UNKNOWN else length for axis, length in enumerate(shape))
    inputs = [like] if like is not None and UNKNOWN in shape else []
    return Value(op, inputs, shape, "float32", stream=new_stream() if stream is None else stream)


def found_in(outputs: Iterable[Value], *, training: bool = False) -> list[Value]:
    """Return the random ops that these values need in inference. With `training`, return all of them."""
    outputs = list(outputs)
    order, needed = topological(outputs), set(outputs)
    for value in filter(needed.__contains__, reversed(order)):
        needed.update(value.inputs[1:] if value.op == "if_training" and not training else value.inputs)
    return [value for value in order if value.op in OPS and value in needed]


def numbered(outputs: Sequence[Value], first: int = FIRST_STREAM_OUTSIDE_LAYERS) -> list[Value]:
    """Give the new random ops the streams from `first` on, in the order in which they were made."""
    found = found_in(outputs, training=True)
    new = sorted({value.attrs["stream"] for value in found if value.attrs["stream"] < 0}, reverse=True)
    streams = dict(zip(new, itertools.count(first)))

    def rule(value: Value) -> Value:
        if value.op not in OPS or value.attrs["stream"] not in streams:
            return value
        return Value(value.op, value.inputs, value.shape, value.dtype, stream=streams[value.attrs["stream"]])

    return rewrite(outputs, rule) if new else list(outputs)


def computed(op: str, shape: Shape, key: Value, first_row: Value, stream: int) -> Value:
    """Return a draw in primitive ops. The first axis of `shape` counts as the rows."""
    first = primitives.random(key, first_row, shape, stream)
    if op == "random_uniform":
        return first
    # This is the Box-Muller transform. `1 - first` is at least 2 ** -24, so the radius is at most 5.77.
    second = primitives.random(key, first_row, shape, stream + _SECOND_STREAM)
    radius = elementwise("sqrt", -2 * elementwise("log", 1 - first))
    return radius * elementwise("cos", 2 * math.pi * second)


def expanded(value: Value, key: Value, first_row: Value) -> Value:
    """Return a network's random op in primitive ops. One without rows is the same for all of a batch."""
    if value.has_rows:
        return computed(value.op, value.shape, key, first_row, value.attrs["stream"])
    one_row = computed(value.op, (1, value.size), key, constant(0, "uint32"), value.attrs["stream"])
    return primitives.reshape(one_row, value.shape)
