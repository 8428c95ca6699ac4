"""The random ops, which draw anew whenever the function, the layer or the loss that holds them runs."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from adamas.arguments import number
from adamas.errors import AdamasError
from adamas.graph import draws
from adamas.graph.methods import explaining_arguments
from adamas.graph.ops.elementwise import equal, stop_gradient, where
from adamas.graph.ops.shapes import checked_shape
from adamas.graph.value import (
    CAPTURE,
    IN_USER_CODE,
    ROWS,
    Operand,
    Value,
    as_value,
    broadcast_shape,
    describe,
    parameter,
)


@explaining_arguments
def random_uniform(shape: int | Sequence[int], minval: Operand = 0.0, maxval: Operand = 1.0) -> Value:
    """Draw numbers evenly from `minval` up to `maxval`, which itself never comes.

    See `random_normal` for when the numbers change, and what seeds them.

    Args:
        shape: The shape of the result. In a layer or a loss it is usually `x.shape`, with the rows.
        minval: The lower bound: a number, or an array that broadcasts to `shape`.
        maxval: The upper bound, likewise.

    Example:
        >>> roll = ad.jit(lambda: ops.floor(ops.random_uniform((600,), 1, 7)), seed=0)
        >>> np.unique(roll())
        array([1., 2., 3., 4., 5., 6.], dtype=float32)
    """
    fractions, low, high = _draw("random_uniform", shape, minval=minval, maxval=maxval)
    if isinstance(low, float) and low == 0:
        return _scaled(fractions, 0.0, high)
    width = high - low
    numbers = _scaled(fractions, low, number("maxval - minval", width) if isinstance(width, float) else width)
    return where(equal(numbers, high), low, numbers)  # The sum may have been rounded up.


@explaining_arguments
def random_normal(shape: int | Sequence[int], mean: Operand = 0.0, stddev: Operand = 1.0) -> Value:
    """Draw numbers from a normal distribution.

    Under `jit` and `grad` the numbers are new at each call, and repeat with the function's seed. In a layer
    or a loss they are new at each step, and at each `predict` and `evaluate`, and repeat with the model's
    seed. Anywhere else the result is an array, drawn at once without a seed.

    Args:
        shape: The shape of the result. In a layer or a loss it is usually `x.shape`, with the rows.
        mean: A number, or an array that broadcasts to `shape`. Gradients flow to it.
        stddev: The standard deviation, likewise.

    Example:
        >>> noisy = ad.jit(lambda x: x + ops.random_normal(x.shape, stddev=0.1), seed=0)
        >>> x = np.zeros(10_000)
        >>> print(noisy(x).std().round(2), np.array_equal(noisy(x), noisy(x)))
        0.1 False
    """
    if isinstance(stddev, Real):
        number("stddev", stddev, 0)
    return _scaled(*_draw("random_normal", shape, mean=mean, stddev=stddev))


def _scaled(x: Value, offset: Operand, factor: Operand) -> Value:
    """Return `offset + factor * x`, without the ops that would change nothing."""
    x = x if isinstance(factor, float) and factor == 1 else x * factor
    return x if isinstance(offset, float) and offset == 0 else x + offset


def _draw(op: str, given: Any, **settings: Any) -> tuple[Any, ...]:
    """Return standard numbers of the given shape, followed by the settings in a form that suits them."""
    shape = checked_shape(op, given)
    has_rows = shape[:1] == (ROWS,)
    recorder = CAPTURE.get()
    is_traced = has_rows or IN_USER_CODE.get() or any(isinstance(each, Value) for each in settings.values())
    result, operands = parameter("result", shape), list[Any]()
    for name, setting in settings.items():
        if isinstance(setting, Real):
            operands.append(number(name, setting))
            continue
        operand = as_value(setting) if is_traced else stop_gradient(setting)  # The latter is in float32.
        if broadcast_shape([result, parameter(name, operand.shape)]) != shape:
            raise AdamasError(
                f"{name} has shape {describe(operand.shape)}, so the shape cannot be {describe(shape)}."
            )
        operands.append(operand)

    if recorder and not has_rows:
        return recorder.draw(op, shape), *operands
    if is_traced:
        return draws.draw(op, shape, getattr(given, "owner", None)), *operands
    generator = np.random.default_rng()
    sample = generator.standard_normal if op == "random_normal" else generator.random
    return sample(shape, np.float32), *operands
