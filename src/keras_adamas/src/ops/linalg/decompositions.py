"""Decompositions, and what follows from them.

Known numbers that need no gradient go to LAPACK, through NumPy. Other operands take the versions in
`unrolled.py`. Eigenvalues and singular values need iterations, and have no such version.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from adamas.devices.base import Array
from keras_adamas.src.dtypes import floating
from keras_adamas.src.errors import ArgumentError, unsupported
from keras_adamas.src.operands import convert_to_tensor, promote, wrap
from keras_adamas.src.ops.arguments import plain
from keras_adamas.src.ops.linalg import unrolled
from keras_adamas.src.ops.numpy.creation import eye
from keras_adamas.src.ops.numpy.shapes import broadcast_to
from keras_adamas.src.ops.on_host import computed, is_fixed
from keras_adamas.src.tape import detached
from keras_adamas.src.tensor import Tensor

MAX_UNROLLED = 128
"""The most columns to eliminate in a graph, whose size and compile time grow with them."""
_EPSILON = float(np.finfo(np.float32).eps)


def _matrices(op: str, x: Any, *, square: bool = False) -> Tensor:
    tensor = convert_to_tensor(x)
    if tensor.ndim < 2 or (square and tensor.shape[-1] != tensor.shape[-2]):
        raise ArgumentError(f"{op} takes {'square ' * square}matrices, of rank >= 2, but got {tensor.shape}.")
    return convert_to_tensor(tensor, floating(tensor.dtype))


def _either(
    op: str, on_host: Callable[..., Any] | None, in_graph: Callable[..., Any], *operands: Tensor
) -> Any:
    if on_host and all(map(is_fixed, operands)):
        return computed(op, on_host, *operands)
    if (size := min(operands[0].shape[-2:])) > MAX_UNROLLED:
        where = " in a traced step or under a gradient" if on_host else ""
        raise unsupported(f"{op} of matrices of size {size}{where}", f"The limit is {MAX_UNROLLED}.")
    values, dtype = promote(*operands)
    results = in_graph(*values)
    if isinstance(results, tuple):
        return tuple(wrap(result, dtype if result.dtype == "float32" else None) for result in results)
    return wrap(results, dtype)


def _solved(op: str, on_host: Callable[..., Any], in_graph: Callable[..., Any], a: Any, b: Any) -> Any:
    matrix, right = _matrices(op, a, square=True), convert_to_tensor(b)
    if right.ndim in (1, matrix.ndim - 1):
        return _either(op, on_host, in_graph, matrix, right[..., None])[..., 0]
    return _either(op, on_host, in_graph, matrix, right)


def _symmetric(op: str, x: Any) -> Tensor:
    matrix = _matrices(op, x, square=True)
    return 0.5 * (matrix + matrix.mT)


def _identity_like(x: Tensor) -> Tensor:
    return broadcast_to(eye(x.shape[-1], dtype=x.dtype), x.shape)


def det(a: Any) -> Any:
    return _either("det", np.linalg.det, unrolled.det, _matrices("det", a, square=True))


def slogdet(x: Any) -> Any:
    return _either("slogdet", np.linalg.slogdet, unrolled.slogdet, _matrices("slogdet", x, square=True))


def logdet(x: Any) -> Any:
    return slogdet(x)[1]


def lu_factor(x: Any) -> Any:
    return _either("lu_factor", None, unrolled.lu_factor, _matrices("lu_factor", x))


def solve(a: Any, b: Any) -> Any:
    return _solved("solve", np.linalg.solve, unrolled.solve, a, b)


def solve_triangular(a: Any, b: Any, lower: bool = False) -> Any:
    def on_host(matrix: Array, right: Array) -> Array:
        return np.linalg.solve((np.tril if lower else np.triu)(matrix), right)

    return _solved("solve_triangular", on_host, partial(unrolled.solve_triangular, lower=lower), a, b)


def inv(a: Any) -> Any:
    matrix = _matrices("inv", a)
    return _solved("inv", np.linalg.solve, unrolled.solve, matrix, _identity_like(matrix))


def cholesky(a: Any, upper: bool = False) -> Any:
    lower = _either("cholesky", np.linalg.cholesky, unrolled.cholesky, _symmetric("cholesky", a))
    return lower.mT if upper else lower


def cholesky_inverse(a: Any, upper: bool = False) -> Any:
    factor = _matrices("cholesky_inverse", a)
    inverse = solve_triangular(factor.mT if upper else factor, _identity_like(factor), lower=True)
    return inverse.mT @ inverse


def qr(x: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete"):
        raise ArgumentError(f'The mode of qr is "reduced" or "complete", but got {mode!r}.')
    on_host: Any = np.linalg.qr
    return _either("qr", partial(on_host, mode=mode), partial(unrolled.qr, mode=mode), _matrices("qr", x))


def matrix_power(a: Any, n: int) -> Any:
    base = inv(a) if n < 0 else convert_to_tensor(a)
    if abs(n) < 2:
        return base if n else _identity_like(base)
    half = matrix_power(base, abs(n) // 2)
    return convert_to_tensor(half @ half @ base if n % 2 else half @ half, base.dtype)


def eig(x: Any) -> Any:
    def on_host(matrix: Array) -> Any:
        if np.iscomplexobj((result := np.linalg.eig(matrix)).eigenvalues):
            raise unsupported("eig of a matrix with complex eigenvalues", "Use numpy.linalg.eig.")
        return result

    return computed("eig", on_host, _matrices("eig", x))


def eigh(x: Any) -> Any:
    return computed("eigh", np.linalg.eigh, _symmetric("eigh", x))


def svd(x: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    on_host = partial(np.linalg.svd, full_matrices=full_matrices, compute_uv=compute_uv)
    return computed("svd", on_host, _matrices("svd", x))


def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    """The solution is linear in `b`, so only `a` must be known."""
    matrix = _matrices("lstsq", a)
    cutoff = _EPSILON * max(matrix.shape) if rcond is None else plain("lstsq", rcond)
    return computed("lstsq", partial(np.linalg.pinv, rcond=_EPSILON if cutoff < 0 else cutoff), matrix) @ b


def pinv(x: Any, rcond: Any = None) -> Any:
    matrix = _matrices("pinv", x)
    cutoff = 10 * _EPSILON * max(matrix.shape[-2:]) if rcond is None else plain("pinv", rcond)
    return computed("pinv", partial(np.linalg.pinv, rcond=cutoff), matrix)


def matrix_rank(x: Any, tol: Any = None) -> Tensor:
    matrix = convert_to_tensor(_matrices("matrix_rank", x), "float32")
    limit = {"rtol": _EPSILON * max(matrix.shape[-2:])} if tol is None else {"tol": plain("matrix_rank", tol)}
    return convert_to_tensor(
        computed("matrix_rank", partial(np.linalg.matrix_rank, **limit), detached(matrix)), "int32"
    )
