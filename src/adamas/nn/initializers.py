"""How weights start. Each has the distribution of Keras's initializer of that name."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.graph.value import Shape
from adamas.nn.arguments import one_of

Initializer = Callable[[Shape, "np.random.Generator"], NDArray[Any]]

_TRUNCATED_DEVIATION = 0.87962566103423978  # Of a unit normal distribution cut off at 2.


def _scaled(variance: Callable[[int, int], float], *, uniform: bool) -> Initializer:
    def draw(shape: Shape, random: np.random.Generator) -> NDArray[Any]:
        taps, fans = math.prod(shape[:-2]), (shape * 2)[-2:]
        deviation = math.sqrt(variance(taps * fans[0], taps * fans[1]))
        if uniform:
            values = random.random(shape, np.float32)
            values -= 0.5
            values *= deviation * math.sqrt(12)
            return values
        values = random.standard_normal(shape, np.float32)
        while (outside := np.abs(values) > 2).any():
            values[outside] = random.standard_normal(np.count_nonzero(outside), np.float32)
        values *= deviation / _TRUNCATED_DEVIATION
        return values

    return draw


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
    "zeros": lambda shape, _: np.zeros(shape, np.float32),
    "ones": lambda shape, _: np.ones(shape, np.float32),
}


def initializer(name: str) -> Initializer:
    return one_of("initializer", name, _INITIALIZERS)
