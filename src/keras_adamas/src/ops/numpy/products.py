"""Products of vectors, matrices and tensors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from adamas.graph import ops
from adamas.graph.value import Value
from keras_adamas.src.errors import ArgumentError, checking_arguments
from keras_adamas.src.operands import convert_to_tensor, promote, result_type, wrap
from keras_adamas.src.ops.arguments import plain
from keras_adamas.src.ops.numpy.arithmetic import multiply
from keras_adamas.src.ops.numpy.creation import ones, zeros
from keras_adamas.src.ops.numpy.joining import concatenate, pad
from keras_adamas.src.ops.numpy.reductions import cumprod
from keras_adamas.src.ops.numpy.shapes import broadcast_to, flip, moveaxis, ravel, reshape
from keras_adamas.src.tensor import Tensor


@checking_arguments
def _product(
    op: Callable[..., Value], numpys: Callable[..., Any], *operands: Any, widens_int8: bool = False
) -> Tensor:
    """Apply one of the graph's products. If an operand is empty, NumPy's says what shape of zeros it is."""
    values, dtype = promote(*operands)
    wanted = "int32" if widens_int8 and all(result_type(x) == "int8" for x in operands) else dtype
    if all(value.size for value in values):
        return wrap(op(*values), wanted)
    return zeros(np.shape(numpys(*(np.zeros(value.shape, np.float32) for value in values))), wanted)


def matmul(x1: Any, x2: Any) -> Tensor:
    return _product(ops.matmul, np.matmul, x1, x2, widens_int8=True)


def einsum(subscripts: str, *operands: Any, **_: Any) -> Tensor:
    """Other arguments are hints, such as `optimize`, which do not change the result."""
    ours, numpys = partial(ops.einsum, subscripts), partial(np.einsum, subscripts)
    return _product(ours, numpys, *operands, widens_int8=True)


def dot(x1: Any, x2: Any) -> Tensor:
    return _product(ops.dot, np.dot, x1, x2)


def tensordot(x1: Any, x2: Any, axes: Any = 2) -> Tensor:
    axes = plain("tensordot", axes)
    return _product(partial(ops.tensordot, axes=axes), partial(np.tensordot, axes=axes), x1, x2)


def vdot(x1: Any, x2: Any) -> Tensor:
    return dot(ravel(x1), ravel(x2))


def inner(x1: Any, x2: Any) -> Tensor:
    a, b = convert_to_tensor(x1), convert_to_tensor(x2)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else multiply(x1, x2)


def outer(x1: Any, x2: Any) -> Tensor:
    column = ravel(x1)
    return multiply(reshape(column, (column.size, 1)), ravel(x2))


def kron(x1: Any, x2: Any) -> Tensor:
    a, b = (convert_to_tensor(x, result_type(x1, x2)) for x in (x1, x2))
    rank = max(a.ndim, b.ndim)
    shapes = [(1,) * (rank - x.ndim) + x.shape for x in (a, b)]
    blocks = reshape(a, [n for length in shapes[0] for n in (length, 1)])
    entries = reshape(b, [n for length in shapes[1] for n in (1, length)])
    return reshape(multiply(blocks, entries), [m * n for m, n in zip(*shapes, strict=True)])


def cross(x1: Any, x2: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Tensor:
    if axis is not None:
        axisa = axisb = axisc = axis
    vectors = moveaxis(x1, axisa, -1), moveaxis(x2, axisb, -1)
    if not (lengths := {x.shape[-1] for x in vectors}) <= {2, 3}:
        raise ArgumentError(f"cross takes 2 or 3-dimensional vectors, but got the lengths {sorted(lengths)}.")
    (a, b), dtype = promote(*(pad(x, [(0, 0)] * (x.ndim - 1) + [(0, 3 - x.shape[-1])]) for x in vectors))
    result = wrap(ops.cross(a, b), dtype)
    return result[..., 2] if lengths == {2} else moveaxis(result, -1, axisc)


def vander(x: Any, N: Any = None, increasing: bool = False) -> Tensor:  # noqa: N803
    column = convert_to_tensor(x)[:, None]
    rows, count = len(column), len(column) if N is None else N
    factors = concatenate([ones((rows, 1), column.dtype), broadcast_to(column, (rows, count))], 1)
    powers = cumprod(factors[:, :count], 1)
    return powers if increasing else flip(powers, 1)
