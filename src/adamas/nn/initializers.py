"""How weights start. Each has the distribution of Keras's initializer of that name."""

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
Start = str | ArrayLike | Initializer

_TRUNCATED_DEVIATION = 0.87962566103423978  # Of a unit normal distribution cut off at 2.


def _scaled(variance: Callable[[int, int], float], *, uniform: bool) -> Initializer:
    def draw(shape: Shape, random: np.random.Generator) -> NDArray[Any]:
        taps, fans = math.prod(shape[:-2]), ((shape or (1,)) * 2)[-2:]
        deviation = math.sqrt(variance(taps * fans[0], taps * fans[1]))
        if uniform:
            values = random.random(shape, np.float32)
            values -= 0.5
            values *= deviation * math.sqrt(12)
            return values
        values = np.asarray(random.standard_normal(shape, np.float32))
        while (outside := np.abs(values) > 2).any():
            values[outside] = random.standard_normal(np.count_nonzero(outside), np.float32)
        values *= deviation / _TRUNCATED_DEVIATION
        return values

    return draw


def _orthogonal(shape: Shape, random: np.random.Generator) -> NDArray[Any]:
    """The shorter side's vectors, seeing the last axis as the columns, are orthonormal."""
    rows, columns = math.prod(shape[:-1]), math.prod(shape[-1:])
    q, r = np.linalg.qr(random.standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))
    return np.ascontiguousarray(q if rows >= columns else q.T, np.float32).reshape(shape)


_VARIANCES: dict[str, Callable[[int, int], float]] = {
    "glorot": lambda inputs, outputs: 2 / (inputs + outputs),
    "he": lambda inputs, _: 2 / inputs,
    "lecun": lambda inputs, _: 1 / inputs,
}
_INITIALIZERS: dict[str, Initializer] = {
    **{
        f"{name}_{kind}": _scaled(variance, uniform=kind == "uniform")
        for name, variance in _VARIANCES.items()
        for kind in ("uniform", "normal")
    },
    "orthogonal": _orthogonal,
    "uniform": _scaled(lambda *_: 0.05**2 / 3, uniform=True),
    "random_uniform": _scaled(lambda *_: 0.05**2 / 3, uniform=True),
    "random_normal": lambda shape, random: random.normal(0, 0.05, shape).astype(np.float32),
    "zeros": lambda shape, _: np.zeros(shape, np.float32),
    "ones": lambda shape, _: np.ones(shape, np.float32),
}


def initializer(start: Start, shape: Shape | None = None) -> Initializer:
    """Given the weight's `shape`, an array that does not fit it is refused at once."""
    if callable(start):
        return partial(_drawn, start)
    if isinstance(start, str) or start is None:
        return one_of("initializer", start, _INITIALIZERS, ["a number", "an array", "a function"])
    values = _fitted(start, shape)
    return lambda *_: values


def _drawn(function: Initializer, shape: Shape, random: np.random.Generator) -> NDArray[Any]:
    try:
        values = function(shape, random)
    except TypeError as error:
        raise AdamasError(
            f"An initializer failed: {error}. It is called with a shape and a NumPy Generator."
        ) from error
    return _fitted(values, shape)


def _fitted(given: object, shape: Shape | None) -> NDArray[Any]:
    try:
        with np.errstate(over="ignore"):
            values = np.asarray(given, np.float32)
    except (TypeError, ValueError):
        raise AdamasError(f"An initializer must give numbers, but gave {repr(given)[:60]}.") from None
    if not np.isfinite(values).all():
        raise AdamasError("An initializer holds a value that is not finite in float32.")
    if shape is not None and values.shape not in (shape, ()):
        raise AdamasError(f"An initializer has shape {values.shape}, but its weight has shape {shape}.")
    return values if shape is None else np.broadcast_to(values, shape)
