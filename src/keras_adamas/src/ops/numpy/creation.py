"""The ops that make tensors from shapes and numbers."""

from typing import Any

import numpy as np

from adamas.graph import primitives
from keras_adamas.src.dtypes import canonical, floating, is_float
from keras_adamas.src.errors import ArgumentError
from keras_adamas.src.operands import convert_to_tensor, promote, result_type, wrap
from keras_adamas.src.ops.arguments import plain
from keras_adamas.src.ops.numpy.arithmetic import floor, power
from keras_adamas.src.ops.numpy.shapes import broadcast_to, moveaxis, ravel, reshape, swapaxes
from keras_adamas.src.tensor import Tensor


def array(x: Any, dtype: Any = None) -> Tensor:
    return convert_to_tensor(x, dtype)


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return broadcast_to(convert_to_tensor(fill_value, canonical(dtype)), shape)


def zeros(shape: Any, dtype: Any = None) -> Tensor:
    return full(shape, 0, dtype)


def ones(shape: Any, dtype: Any = None) -> Tensor:
    return full(shape, 1, dtype)


def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    tensor = convert_to_tensor(x)
    return full(tensor.shape, fill_value, dtype or tensor.dtype)


def zeros_like(x: Any, dtype: Any = None) -> Tensor:
    return full_like(x, 0, dtype)


def ones_like(x: Any, dtype: Any = None) -> Tensor:
    return full_like(x, 1, dtype)


empty = zeros
imag = zeros_like


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
    dtype = dtype or result_type(*(x for x in (start, stop, step) if x is not None))
    start, stop, step = plain("arange", (0, start, step) if stop is None else (start, stop, step))
    step = 1 if step is None else step
    if not step:
        raise ArgumentError("The step of arange cannot be 0.")
    if all(isinstance(x, int) and abs(x) < 2**30 for x in (start, stop, step)):
        counted = primitives.positions(len(range(start, stop, step)))
        return wrap(counted if (start, step) == (0, 1) else counted * step + start, dtype)
    return convert_to_tensor(np.arange(start, stop, step), dtype)


def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    count, dtype = plain("linspace", num), canonical(dtype or floating(result_type(start, stop)))
    if count < 0:
        raise ArgumentError(f"linspace needs a count of 0 or more, but got {count}.")
    (first, last), _ = promote(convert_to_tensor(start, "float32"), convert_to_tensor(stop, "float32"))
    steps = count - 1 if endpoint else count
    if first.op == last.op == "constant":
        points = convert_to_tensor(np.linspace(first.attrs["number"], last.attrs["number"], count, endpoint))
    else:
        rank = max(first.ndim, last.ndim)
        share = convert_to_tensor(np.linspace(0, 1, count, endpoint).reshape(count, *[1] * rank)).value
        points = wrap(first * (1 - share) + last * share)
    result = convert_to_tensor(moveaxis(points if is_float(dtype) else floor(points), 0, axis), dtype)
    return (result, wrap((last - first) / (steps if steps > 0 else np.nan))) if retstep else result


def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10,
    dtype: Any = None,
    axis: int = 0,
) -> Tensor:
    exponents = linspace(start, stop, num, endpoint, dtype="float32", axis=axis)
    return convert_to_tensor(power(base, exponents), dtype or floating(result_type(start, stop)))


def _above_diagonal(op: str, rows: Any, columns: Any, k: Any) -> Tensor:
    """Return how far each element of a matrix lies above its diagonal number `k`."""
    height, width = plain(op, (rows, rows if columns is None else columns))
    across, down = arange(width).value, reshape(arange(height), (height, 1)).value
    return wrap(across - down - convert_to_tensor(k, "int32").value)


def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Tensor:  # noqa: N803
    return convert_to_tensor(_above_diagonal("eye", N, M, k) == 0, canonical(dtype))


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Tensor:  # noqa: N803
    return convert_to_tensor(_above_diagonal("tri", N, M, k) <= 0, canonical(dtype))


def identity(n: Any, dtype: Any = None) -> Tensor:
    return eye(n, dtype=dtype)


def meshgrid(*x: Any, indexing: str = "xy") -> list[Tensor]:
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f'The indexing of meshgrid is "xy" or "ij", but got {indexing!r}.')
    vectors = [ravel(each) for each in x]
    shape = [vector.size for vector in vectors]
    lines = [reshape(v, [v.size if a == n else 1 for a in range(len(x))]) for n, v in enumerate(vectors)]
    if indexing == "xy" and len(x) > 1:
        lines, shape[:2] = [swapaxes(line, 0, 1) for line in lines], shape[1::-1]
    return [broadcast_to(line, shape) for line in lines]


def bartlett(x: Any) -> Tensor:
    return convert_to_tensor(np.bartlett(plain("bartlett", x)), canonical(None))


def kaiser(x: Any, beta: Any) -> Tensor:
    return convert_to_tensor(np.kaiser(*plain("kaiser", (x, beta))), canonical(None))
