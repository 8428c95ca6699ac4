"""The `@` operator, with NumPy's rules for vectors and for stacks of matrices.

A product with a stack on the right stays one `batched_matmul` in a network. When composites expand, all its
lengths are known, and `expanded` chooses the form that suits them.
"""

from collections.abc import Iterable

from adamas.errors import AdamasError
from adamas.graph import ops, primitives, views
from adamas.graph.dtypes import accumulated
from adamas.graph.value import (
    BroadcastError,
    Value,
    as_float,
    as_operands,
    as_value,
    broadcast_shape,
    cast,
    describe,
    matmul,
    parameter,
)
from adamas.graph.walk import rewrite

_TINY = 4  # Matrices with no longer side than this would leave most of a tile empty.


def product(first: object, second: object) -> Value:
    """Return `first @ second`. That of integers is an int64 sum, since the tiled kernels would round it."""
    a, b = map(as_value, as_operands(first, second))
    dtype = accumulated([a.dtype, b.dtype])
    a, b = cast(a, dtype), cast(b, dtype)
    if a.ndim >= 2 and b.ndim >= 2 and dtype == "float32":
        return matmul(a, b) if b.ndim == 2 else batched_matmul(a, b)
    if not a.ndim or not b.ndim or a.shape[-1] < 0 or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise _mismatch(a, b)
    if b.ndim == 1:
        return ops.sum(a * b, -1)
    return ops.sum(a[..., None] * b, -2) if a.ndim == 1 else _sum_of_products(a, b)


def batched_matmul(a: Value, b: Value) -> Value:
    """Multiply each matrix of `a` by that of the stack `b`. The axes before the last two are broadcast."""
    a, b = as_float(a), as_float(b)
    if a.ndim < 2 or b.ndim < 3 or a.shape[-1] != b.shape[-2]:
        raise _mismatch(a, b)
    shapes = (*a.shape[:-1], 1), (*b.shape[:-2], 1, b.shape[-1])
    try:
        shape = broadcast_shape([parameter("stack", each) for each in shapes])
    except BroadcastError:
        hint = " In a network, the rows must be the first axis of the result." * (a.has_rows or b.has_rows)
        raise BroadcastError(
            f"The stacks of matrices {describe(a.shape)} and {describe(b.shape)} do not broadcast together."
            + hint
        ) from None
    return Value("batched_matmul", (a, b), shape, "float32")


def _mismatch(a: Value, b: Value) -> AdamasError:
    shapes = f"{describe(a.shape)} and {describe(b.shape)}"
    return AdamasError(f"matmul needs shapes (..., k) and (..., k, n), or (k,), but got {shapes}.")


def matrix_transpose(x: Value) -> Value:
    """Transpose each matrix of a stack."""
    return views.transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def as_sums_of_products(outputs: Iterable[Value]) -> list[Value]:
    """Return the same results without any `batched_matmul`, as version 3 of the model file had them."""
    return rewrite(outputs, lambda v: _sum_of_products(*v.inputs) if v.op == "batched_matmul" else v)


def _sum_of_products(a: Value, b: Value) -> Value:
    return ops.sum(a[..., None] * b[..., None, :, :], -2)


def expanded(value: Value) -> Value:
    """Return a `batched_matmul` in its fastest form. If it stays one, its operands have one rank."""
    a, b = (primitives.reshape(x, (1,) * (value.ndim - x.ndim) + x.shape) for x in value.inputs)
    lengths = *a.shape[-2:], b.shape[-1]
    if set(b.shape[:-2]) == {1}:
        return matmul(a, primitives.reshape(b, b.shape[-2:]))
    if min(lengths) == 1 or max(lengths) <= _TINY:
        return _sum_of_products(*value.inputs)
    if set(a.shape[:-2]) == {1}:
        matrix = primitives.reshape(a, a.shape[-2:])
        return matrix_transpose(matmul(matrix_transpose(b), matrix, transposed=True))
    return batched_matmul(a, b)
