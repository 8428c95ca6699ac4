"""Factorizations in the graph's ops, with one step for each column, so that they compile and have gradients.

Each works on a stack of matrices. A step keeps the shape and masks the part that is finished.
"""

import numpy as np

from adamas.graph import ops
from adamas.graph.products import matrix_transpose
from adamas.graph.value import Value, array_constant


def _positions(length: int) -> tuple[Value, Value]:
    """Return the numbers of the rows as a column, and those of the columns as a row."""
    numbers = array_constant(np.arange(length))
    return numbers[:, None], numbers[None]


def _row(a: Value, k: int) -> Value:
    return a[..., k : k + 1, :]


def _column(a: Value, k: int) -> Value:
    return a[..., k : k + 1]


def _with_same_stack(a: Value, b: Value) -> list[Value]:
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return [ops.broadcast_to(x, (*stack, *x.shape[-2:])) for x in (a, b)]


def lu_factor(a: Value) -> tuple[Value, Value]:
    """Return both triangles in one matrix, and the row with which each row was exchanged, as LAPACK does."""
    rows, columns = _positions(a.shape[-2])[0], _positions(a.shape[-1])[1]
    pivots = []
    for k in range(min(a.shape[-2:])):
        place = ops.argmax(ops.where(rows < k, -1, ops.abs(_column(a, k))), -2, keepdims=True)
        pivots.append(place[..., 0])
        is_pivot = ops.equal(rows, place)
        best = ops.sum(ops.where(is_pivot, a, 0), -2, keepdims=True)
        a = ops.where(ops.equal(rows, k), best, ops.where(is_pivot, _row(a, k), a))
        if k + 1 < a.shape[-2]:
            factors = ops.where(ops.equal(_column(best, k), 0), 0, _column(a, k) / _column(best, k))
            below = ops.where(ops.equal(columns, k), factors, ops.where(columns > k, a - factors * best, a))
            a = ops.where(rows > k, below, a)
    return a, ops.concatenate(pivots, -1)


def _pivot_signs(a: Value) -> tuple[Value, Value]:
    """Return the sign of the exchanges of rows, and the diagonal of the upper triangle."""
    factors, pivots = lu_factor(a)
    signs = ops.where(ops.equal(pivots, _positions(a.shape[-1])[1][0]), 1, -1)
    return ops.prod(signs, -1), ops.diagonal(factors, 0, -2, -1)


def det(a: Value) -> Value:
    """The formulas for small matrices have gradients at every singular one too."""
    if a.shape[-1] == 2:
        return a[..., 0, 0] * a[..., 1, 1] - a[..., 0, 1] * a[..., 1, 0]
    if a.shape[-1] == 3:
        return ops.sum(a[..., 0, :] * ops.cross(a[..., 1, :], a[..., 2, :]), -1)
    sign, diagonal = _pivot_signs(a)
    return sign * ops.prod(diagonal, -1)


def slogdet(a: Value) -> tuple[Value, Value]:
    sign, diagonal = _pivot_signs(a)
    return sign * ops.prod(ops.sign(diagonal), -1), ops.sum(ops.log(ops.abs(diagonal)), -1)


def solve_triangular(a: Value, b: Value, lower: bool = False) -> Value:
    """Only the triangle that `lower` names is read."""
    length, rows = a.shape[-1], _positions(a.shape[-1])[0]
    for k in range(length) if lower else reversed(range(length)):
        solved, is_left = _row(b, k) / _row(_column(a, k), k), rows > k if lower else rows < k
        b = ops.where(ops.equal(rows, k), solved, b - ops.where(is_left, _column(a, k), 0) * solved)
    return b


def solve(a: Value, b: Value) -> Value:
    """Eliminating in `a` and `b` side by side leaves one triangular system."""
    factors, _ = lu_factor(ops.concatenate(_with_same_stack(a, b), -1))
    return solve_triangular(factors[..., : a.shape[-1]], factors[..., a.shape[-1] :])


def cholesky(a: Value) -> Value:
    """Return the lower factor, which holds NaN if the matrix is not positive definite."""
    rows, columns = _positions(a.shape[-1])[0], []
    for k in range(a.shape[-1]):
        columns.append(ops.where(rows < k, 0, _column(a, k) / ops.sqrt(_row(_column(a, k), k))))
        a -= columns[-1] * matrix_transpose(columns[-1])
    return ops.concatenate(columns, -1)


def qr(a: Value, mode: str) -> tuple[Value, Value]:
    """Apply Householder's reflections, with the signs that LAPACK gives them."""
    height, width = a.shape[-2:]
    rows, reflections = _positions(height)[0], []
    for k in range(min(height - 1, width)):
        head, tail = _row(_column(a, k), k), ops.where(rows > k, _column(a, k), 0)
        square = ops.sum(tail * tail, -2, keepdims=True)
        # A column that is clear already is left as it is. Negating its row undoes the reflection there.
        is_zero = ops.equal(square + head * head, 0)
        target = ops.where(head < 0, 1, -1) * ops.sqrt(ops.where(is_zero, 1, square + head * head))
        normal = ops.where(ops.equal(rows, k), 1, tail / (head - target))
        scaled = normal * ops.where(is_zero, 2, (target - head) / target)
        signs = ops.where(ops.equal(square, 0) & ops.equal(rows, k), -1, 1)
        reflections.append((normal, scaled, signs))
        a = signs * _reflected(a, normal, scaled)
    kept = height if mode == "complete" else min(height, width)
    q = ops.broadcast_to(array_constant(np.eye(height, kept)), (*a.shape[:-1], kept))
    for normal, scaled, signs in reversed(reflections):
        q = _reflected(signs * q, normal, scaled)
    return q, ops.triu(a[..., :kept, :])


def _reflected(x: Value, normal: Value, scaled: Value) -> Value:
    return x - scaled * ops.sum(normal * x, -2, keepdims=True)
