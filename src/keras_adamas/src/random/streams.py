"""Turning one of Keras's seeds into streams of standard numbers."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras.src.random.seed_generator import draw_seed

from adamas.errors import AdamasError
from adamas.graph import counter, draws, ops, primitives
from adamas.graph.value import Shape, Value, cast, constant
from keras_adamas.src.operands import is_tensor, value_of

_SEED_STRIDE = 0x2C1B3C6D
"""Keeps the keys of neighbouring seeds far apart, since a generator's count is added to them."""

_CENTRAL = math.erf(math.sqrt(2))
"""The share of a normal distribution that lies within two standard deviations."""
_QUANTILE_TERMS = (0.00015180676, -0.0038845428, 0.016745596, 0.32801732, 1.2533178)
"""The quantile at `(1 + u) / 2` is `u` times this polynomial in `-log(1 - u * u)`, to within 3e-5."""


def as_shape(shape: Any) -> Shape:
    """Return a shape in Python's numbers. It may be given as a tensor, or hold some."""
    lengths = shape if isinstance(shape, Sequence) else np.atleast_1d(shape)
    if any(length is None or length < 0 for length in lengths):
        raise AdamasError(f"Cannot draw numbers of shape {shape}. Take its lengths from keras.ops.shape(x).")
    return tuple(map(operator.index, lengths))


class Streams:
    """Takes one state from a seed. Each draw that follows is independent of the others."""

    def __init__(self, seed: Any) -> None:
        state = cast(value_of(seed if is_tensor(seed) else draw_seed(seed)), "int64")
        self.key = cast(state[0] * _SEED_STRIDE + state[1], "uint32")
        self._numbers = itertools.count()

    def _draw(self, op: str, shape: Shape) -> Value:
        numbers = draws.computed(op, shape or (1,), self.key, constant(0, "uint32"), next(self._numbers))
        return primitives.reshape(numbers, shape)

    def uniform(self, shape: Shape) -> Value:
        """Return numbers in [0, 1)."""
        return self._draw("random_uniform", shape)

    def positive(self, shape: Shape) -> Value:
        """Return numbers in (0, 1), whose logarithms are finite."""
        return ops.maximum(self.uniform(shape), 0.5 / counter.RESOLUTION)

    def integers(self, shape: Shape) -> Value:
        """Return int64 numbers of 48 bits."""
        high, low = (cast(self.uniform(shape) * counter.RESOLUTION, "int64") for _ in range(2))
        return high * counter.RESOLUTION + low

    def normal(self, shape: Shape) -> Value:
        return self._draw("random_normal", shape)

    def truncated_normal(self, shape: Shape) -> Value:
        """Return normal numbers within two standard deviations, by inverting their distribution."""
        u = self.uniform(shape) * (2 * _CENTRAL) - _CENTRAL
        w, total = -ops.log(1 - u * u), constant(_QUANTILE_TERMS[0])
        for term in _QUANTILE_TERMS[1:]:
            total = total * w + term
        return ops.clip(u * total, -2, 2)
