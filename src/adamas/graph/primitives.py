"""The ops that the library builds on but that users do not call. Their arguments are not checked."""

from adamas.graph.dtypes import accumulated
from adamas.graph.value import ROWS, UNKNOWN, Shape, Value, as_number, cast, constant


def reshape(x: Value, shape: Shape) -> Value:
    source = x.inputs[0] if x.op == "reshape" else x
    return source if source.shape == shape else Value("reshape", (source,), shape, x.dtype)


def broadcast(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else Value("broadcast", (x,), shape, x.dtype)


def as_summand(x: Value) -> Value:
    """Return `x` in the type of its sums. Integers add up in int64, as in NumPy."""
    return cast(x, accumulated([x.dtype]))


def reduce(op: str, x: Value, axes: set[int]) -> Value:
    """Return the `sum` or `max` over `axes`, each of which keeps a length of 1.

    One node reduces one run of neighbouring axes, so a kernel sees its input as (before, reduced, after).
    """
    x = as_summand(x) if op == "sum" else as_number(x)
    pending = sorted(axes)
    while pending:
        stop = pending[-1] + 1
        start = pending.pop()
        while pending and pending[-1] == start - 1:
            start = pending.pop()
        shape = (*x.shape[:start], *(1,) * (stop - start), *x.shape[stop:])
        if shape != x.shape or x.is_masked:
            x = Value(op, (x,), shape, x.dtype, start=start, stop=stop)
    return x


def outer_sum(a: Value, b: Value) -> Value:
    """Return `a.T @ b`, summed over every axis but the last. This is the gradient of a matmul's matrix."""
    return Value("outer_sum", (a, b), (a.shape[-1], b.shape[-1]), "float32")


def length(x: Value, axis: int) -> Value:
    """Return the length of an axis as a scalar, which is a constant once the length is known."""
    return (
        Value("length", (x,), (), "float32", axis=axis)
        if x.shape[axis] in (UNKNOWN, ROWS)
        else constant(x.shape[axis])
    )


def positions(length: int) -> Value:
    """Return the int32 vector 0, 1, ..., `length - 1`."""
    return Value("positions", (), (length,), "int32")


def gather(table: Value, indices: Value) -> Value:
    """Return the rows of `table` at `indices`, which the caller must have checked."""
    return Value("gather", (table, indices), (ROWS, *table.shape[1:]), table.dtype)


def random(key: Value, first_row: Value, shape: Shape, stream: int) -> Value:
    """Return uniform numbers in [0, 1) that depend only on the key, the stream, the row and the element.

    `first_row` is the position of this batch's first row in the batch of all ranks. It and `key` are uint32
    scalars.
    """
    return Value("random", (key, first_row), shape, "float32", stream=stream)
