"""Reading and replacing blocks and scattered entries of a tensor."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from adamas.graph import ops, primitives, views
from adamas.graph.ops.counting import with_axes
from adamas.graph.ops.indexing.gathering import take_unchecked
from adamas.graph.value import Value, constant
from keras_adamas.src.dtypes import CARRIERS
from keras_adamas.src.evaluation import is_tracing
from keras_adamas.src.operands import convert_to_tensor, value_of, wrap
from keras_adamas.src.tensor import Tensor, adopt


def unstack(x: Any, num: int | None = None, axis: int = 0) -> list[Tensor]:
    x = convert_to_tensor(x)
    axis = views.checked_axis(x.value, axis, "unstack")
    if num not in (None, x.shape[axis]):
        raise ValueError(f"Axis {axis} of {x.shape} does not have num={num} entries.")
    value, rest = x.value, (*x.shape[:axis], *x.shape[axis + 1 :])
    parts = (views.sliced(value, axis, (n, n + 1, 1)) for n in range(x.shape[axis]))
    return [wrap(primitives.reshape(part, rest), x.dtype) for part in parts]


def slice(inputs: Any, start_indices: Any, shape: Sequence[Any]) -> Tensor:
    x = convert_to_tensor(inputs)
    starts = _starts(start_indices, x)
    sizes = [operator.index(size) for size in shape]
    sizes = [x.shape[axis] - int(starts[axis]) if size == -1 else size for axis, size in enumerate(sizes)]
    _check_block(sizes, x)
    if 0 in sizes:
        return adopt(np.empty(sizes), x.dtype)
    value = x.value
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        first = _clamped(start, size, x.shape[axis])
        if isinstance(first, int):
            value = views.sliced(value, axis, (first, first + size, 1))
        else:
            value = take_unchecked(value, _along(primitives.positions(size) + first, axis, x.ndim), axis)
    return wrap(value, x.dtype)


def slice_update(inputs: Any, start_indices: Any, updates: Any) -> Tensor:
    x = convert_to_tensor(inputs)
    starts, block = _starts(start_indices, x), value_of(updates, x.dtype)
    _check_block(block.shape, x)
    if 0 in block.shape:
        return x
    is_inside = None
    for axis, (start, size, length) in enumerate(zip(starts, block.shape, x.shape, strict=True)):
        if size == length:
            continue
        first = _clamped(start, size, length)
        offsets = _along(primitives.positions(length) - first, axis, x.ndim)
        is_in_range = (offsets >= 0) & (offsets < size)
        is_inside = is_in_range if is_inside is None else is_inside & is_in_range
        if size > 1 and isinstance(first, int):
            block = views.padded(block, axis, first, length - size - first)
        elif size > 1:
            block = take_unchecked(block, offsets, axis)
    return wrap(block if is_inside is None else ops.where(is_inside, block, x.value), x.dtype)


def _starts(start_indices: Any, x: Tensor) -> list[Any]:
    starts = list(start_indices) if isinstance(start_indices, list | tuple | np.ndarray) else None
    starts = unstack(start_indices) if starts is None else starts
    if len(starts) != x.ndim:
        raise ValueError(f"A tensor of shape {x.shape} needs {x.ndim} start indices, but got {len(starts)}.")
    return starts


def _check_block(sizes: Sequence[int], x: Tensor) -> None:
    if len(sizes) != x.ndim or not all(0 <= size <= n for size, n in zip(sizes, x.shape, strict=True)):
        raise ValueError(f"A block of shape {tuple(sizes)} does not fit in a tensor of shape {x.shape}.")


def _clamped(start: Any, size: int, length: int) -> int | Value:
    """Return where a block begins. As on JAX, a block that would stick out is moved back inside."""
    if size == length:
        return 0
    if isinstance(start, int | np.integer) and is_tracing():
        return min(max(int(start) + length * (int(start) < 0), 0), length - size)
    # An eager loop then has the same graph at each position.
    value = value_of(start, "int32").reshape(())
    return ops.clip(ops.where(value < 0, value + length, value), 0, length - size)


def _along(vector: Value, axis: int, rank: int) -> Value:
    return primitives.reshape(vector, tuple(vector.size if each == axis else 1 for each in range(rank)))


def scatter(indices: Any, values: Any, shape: Sequence[Any]) -> Tensor:
    values = convert_to_tensor(values)
    zeros = primitives.broadcast(constant(0), tuple(map(operator.index, shape)))
    return scatter_update(wrap(zeros, values.dtype), indices, values, "add")


def scatter_update(inputs: Any, indices: Any, updates: Any, reduction: str | None = None) -> Tensor:
    x, places = convert_to_tensor(inputs), value_of(indices, "int32")
    if 0 in places.shape:
        return x
    shape = (*places.shape[:-1], *x.shape[places.shape[-1] :])
    values = ops.broadcast_to(value_of(updates, x.dtype), shape)
    if reduction != "mul":
        return wrap(ops.scatter_update(x.value, places, values, reduction), x.dtype)
    return wrap(x.value * _products_by_place(x, places, values), x.dtype)


def _products_by_place(x: Tensor, places: Value, values: Value) -> Value:
    """Return the product of the values that go to each place of `x`, which is 1 where none does."""
    count, depth = math.prod(places.shape[:-1]), places.shape[-1]
    places, values = places.reshape((count, depth)), values.reshape((count, *x.shape[depth:]))
    numbers = primitives.positions(math.prod(x.shape[:depth])).reshape(x.shape[:depth])
    flat = numbers[tuple(places[:, n] for n in range(depth))]
    # Once they are sorted by place, a scan in doubling steps multiplies the runs of equal places.
    order = ops.argsort(flat)
    flat, values = flat[order], values[order]
    for step in (2**n for n in range((count - 1).bit_length())):
        is_same = with_axes(ops.equal(flat[step:], flat[:-step]), 1, values.ndim - 1)
        values = ops.concatenate([values[:step], values[step:] * ops.where(is_same, values[:-step], 1)])
    ones = primitives.broadcast(constant(1, CARRIERS[x.dtype]), (numbers.size, *x.shape[depth:]))
    return ops.scatter_update(ones, flat[:, None], values).reshape(x.shape)
