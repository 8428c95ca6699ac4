"""Initial values of weights. A named initializer has the distribution of Keras's initializer of that name."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from adamas.arguments import one_of
from adamas.errors import AdamasError
from adamas.graph.value import Shape

Initializer = Callable[[Shape, "np.random.Generator"], NDArray[Any]]
"""A function that draws a weight's initial values, given its shape and a random generator."""
InitializerLike = str | ArrayLike | Initializer
"""The name of an initializer, a number, an array of the weight's shape, or an `Initializer`."""

_TRUNCATED_STD = 0.87962566103423978  # The deviation of a unit normal distribution truncated at 2.


def _fans(shape: Shape) -> tuple[int, int]:
    """Return a weight's fan-in and fan-out. Axes before the last two are a convolution's window."""
    if len(shape) < 2:
        return math.prod(shape), math.prod(shape)
    window = math.prod(shape[:-2])
    return window * shape[-2], window * shape[-1]


def _variance_scaling(variance: Callable[[int, int], float], *, uniform: bool) -> Initializer:
    """Return a uniform or truncated normal initializer whose variance is `variance(fan_in, fan_out)`."""

    def draw(shape: Shape, random: np.random.Generator) -> NDArray[Any]:
        deviation = math.sqrt(variance(*_fans(shape)))
        if uniform:
            values = random.random(shape, np.float32)
            values -= 0.5
            values *= deviation * math.sqrt(12)
            return values
        values = np.asarray(random.standard_normal(shape, np.float32))
        while (outside := np.abs(values) > 2).any():
            values[outside] = random.standard_normal(np.count_nonzero(outside), np.float32)
        values *= deviation / _TRUNCATED_STD
        return values

    return draw


def _orthogonal(shape: Shape, random: np.random.Generator) -> NDArray[Any]:
    """Draw a matrix with orthonormal rows or columns, whichever are fewer. The last axis is the columns."""
    rows, columns = math.prod(shape[:-1]), math.prod(shape[-1:])
    q, r = np.linalg.qr(random.standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))
    return np.ascontiguousarray(q if rows >= columns else q.T, np.float32).reshape(shape)


_VARIANCES: dict[str, Callable[[int, int], float]] = {
    "glorot": lambda fan_in, fan_out: 2 / (fan_in + fan_out),
    "he": lambda fan_in, fan_out: 2 / fan_in,
    "lecun": lambda fan_in, fan_out: 1 / fan_in,
}
_BY_NAME: dict[str, Initializer] = {
    **{
        f"{name}_{distribution}": _variance_scaling(variance, uniform=distribution == "uniform")
        for name, variance in _VARIANCES.items()
        for distribution in ("uniform", "normal")
    },
    "orthogonal": _orthogonal,
    "uniform": _variance_scaling(lambda *_: 0.05**2 / 3, uniform=True),
    "random_uniform": _variance_scaling(lambda *_: 0.05**2 / 3, uniform=True),
    "random_normal": lambda shape, random: random.normal(0, 0.05, shape).astype(np.float32),
    "zeros": lambda shape, _: np.zeros(shape, np.float32),
    "ones": lambda shape, _: np.ones(shape, np.float32),
}


def resolve_initializer(initializer: InitializerLike, shape: Shape | None = None) -> Initializer:
    """Return the function that `initializer` stands for. An array is checked against `shape`, if given."""
    if callable(initializer):
        return partial(_call_user_initializer, initializer)
    if isinstance(initializer, str) or initializer is None:
        return one_of("initializer", initializer, _BY_NAME, ["a number", "an array", "a function"])
    values = _checked_array(initializer, shape)
    return lambda *_: values


def as_for_matrix(initializer: InitializerLike, columns: int) -> InitializerLike:
    """Make a named initializer draw a weight as the matrix that it acts as, which has this many columns."""
    if not isinstance(initializer, str):
        return initializer
    draw = resolve_initializer(initializer)
    return lambda shape, random: np.reshape(draw((math.prod(shape) // columns, columns), random), shape)


def _call_user_initializer(function: Initializer, shape: Shape, random: np.random.Generator) -> NDArray[Any]:
    try:
        values = function(shape, random)
    except TypeError as error:
        raise AdamasError(
            f"An initializer failed: {error}. It is called with a shape and a NumPy Generator."
        ) from error
    return _checked_array(values, shape)


def _checked_array(numbers: object, shape: Shape | None) -> NDArray[Any]:
    """Return a user's initial values as finite float32 numbers, with a scalar broadcast to `shape`."""
    try:
        with np.errstate(over="ignore"):
            values = np.asarray(numbers, np.float32)
    except (TypeError, ValueError):
        raise AdamasError(f"An initializer must give numbers, but gave {repr(numbers)[:60]}.") from None
    if not np.isfinite(values).all():
        raise AdamasError("An initializer holds a value that is not finite in float32.")
    if shape is not None and values.shape not in (shape, ()):
        raise AdamasError(f"An initializer has shape {values.shape}, but its weight has shape {shape}.")
    return values if shape is None else np.broadcast_to(values, shape)
