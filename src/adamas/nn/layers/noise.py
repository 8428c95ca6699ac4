"""Layers that add noise in training, and pass their input on unchanged otherwise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

from adamas.arguments import number, whole_number
from adamas.errors import AdamasError
from adamas.graph import composites, draws, ops
from adamas.graph.open_lengths import broadcast_to, positions_along
from adamas.graph.value import UNKNOWN, Value, constant
from adamas.nn.activations import SELU_ALPHA, SELU_SCALE
from adamas.nn.layer import Layer, layer_class
from adamas.nn.scope import Scope


@layer_class
class _MaskedNoise(Layer):
    """The arguments of the layers that drop elements by a random mask, and the drawing of that mask."""

    rate: float
    noise_shape: Sequence[int | None] | None = None

    def _check_arguments(self) -> None:
        number("rate", self.rate, 0, 1)
        if not isinstance(self.noise_shape, Sequence | None):
            raise AdamasError(f"noise_shape must be like (None, 1, None), but is {self.noise_shape!r}.")
        for length in self.noise_shape or ():
            if length is not None:
                whole_number("Each length in noise_shape", length)

    def _fractions(self, x: Value, scope: Scope) -> Value:
        """Draw uniform numbers of `noise_shape`, which broadcasts with `x` by NumPy's rules."""
        rank = x.ndim - scope._time_axes
        given = [None] * rank if self.noise_shape is None else list(self.noise_shape)
        rows, *lengths = [1] * (rank - len(given)) + given
        if len(given) > rank or any(
            n not in (None, 1, length) and length is not UNKNOWN
            for n, length in zip(lengths, x.shape[1 + scope._time_axes :], strict=True)
        ):
            raise AdamasError(f"noise_shape {self.noise_shape} does not broadcast to its input's shape.")
        lengths = [rows] * scope._time_axes + lengths  # Under TimeDistributed, each step counts as a row.
        row = tuple(1 if n == 1 else length for n, length in zip(lengths, x.shape[1:], strict=True))
        if rows == 1:
            rulers = [positions_along(x, axis) if n is UNKNOWN else n for axis, n in enumerate(row, 1)]
            like = broadcast_to(constant(0), [1, *rulers])
            return draws.draw("random_uniform", like.shape, like, scope._random_stream())
        return composites.uniform(x, row, scope._random_stream())


@layer_class
class Dropout(_MaskedNoise):
    """In training, zeroes each element with probability `rate`, and divides the rest by `1 - rate`.

    It does nothing in `predict` and `evaluate`. It keeps the shape of its input, and has no weights. The
    model's seed decides which elements are dropped, in the same way on every device.

    Args:
        rate: The probability of dropping an element, at least 0 and below 1.
        noise_shape: The shape of the random mask, with the rows. Elements along an axis of length 1 are
            dropped together, and None stands for the input's length. (None, 1, None) shares it over time.

    Example:
        >>> ad.Sequential([ad.Input((2,)), ad.Dropout(0.5)]).predict([[1, 2]]).tolist()
        [[1.0, 2.0]]
    """

    def build(self, x: Value, scope: Scope) -> Value:
        if self.noise_shape is None:
            return composites.dropout(x, self.rate, scope._random_stream())
        return composites.if_training(x * composites.kept(self._fractions(x, scope), self.rate), x)


@layer_class
class AlphaDropout(_MaskedNoise):
    """Dropout for "selu" networks, which keeps a mean of 0 and a variance of 1.

    In training, it sets each element to the lowest value of "selu" with probability `rate`, and then scales
    and shifts them all. It does nothing in `predict` and `evaluate`.

    Args:
        rate, noise_shape: As for `Dropout`.

    Example:
        >>> ad.Sequential([ad.Input((2,)), ad.AlphaDropout(0.5)]).predict([[1, 2]]).tolist()
        [[1.0, 2.0]]
    """

    def build(self, x: Value, scope: Scope) -> Value:
        lowest = -SELU_SCALE * SELU_ALPHA
        dropped = ops.where(composites.kept(self._fractions(x, scope), self.rate) > 0, x, lowest)
        scale = ((1 - self.rate) * (1 + self.rate * lowest**2)) ** -0.5
        return composites.if_training(scale * (dropped - lowest * self.rate), x)


@layer_class
class _SpatialDropout(Layer):
    """The argument and the body of the layers that drop whole channels."""

    _rank: ClassVar[int]

    rate: float

    def _check_arguments(self) -> None:
        number("rate", self.rate, 0, 1)

    def build(self, x: Value, scope: Scope) -> Value:
        if x.ndim - scope._time_axes != self._rank + 2:
            raise AdamasError(f"Its input must have {self._rank + 2} axes, with the rows and the channels.")
        return Dropout(self.rate, (None, *(1,) * self._rank, None)).build(x, scope)


@layer_class
class SpatialDropout1D(_SpatialDropout):
    """Like `Dropout`, but it drops a channel of a row at all time steps.

    Args:
        rate: The probability of dropping a channel, at least 0 and below 1.

    Example:
        >>> ad.SpatialDropout1D(0.1)(ad.Input((10, 4))).shape[1:]
        (10, 4)
    """

    _rank = 1


@layer_class
class SpatialDropout2D(_SpatialDropout):
    """Like `Dropout`, but it drops a channel of a row in the whole image.

    Args:
        rate: The probability of dropping a channel, at least 0 and below 1.

    Example:
        >>> ad.SpatialDropout2D(0.1)(ad.Input((8, 8, 4))).shape[1:]
        (8, 8, 4)
    """

    _rank = 2


@layer_class
class SpatialDropout3D(_SpatialDropout):
    """Like `Dropout`, but it drops a channel of a row in the whole volume.

    Args:
        rate: The probability of dropping a channel, at least 0 and below 1.

    Example:
        >>> ad.SpatialDropout3D(0.1)(ad.Input((8, 8, 8, 4))).shape[1:]
        (8, 8, 8, 4)
    """

    _rank = 3


@layer_class
class GaussianNoise(Layer):
    """In training, adds normal noise of mean 0 to each element. It does nothing in `predict` and `evaluate`.

    Args:
        stddev: The noise's standard deviation.

    Example:
        >>> ad.Sequential([ad.Input((2,)), ad.GaussianNoise(0.5)]).predict([[1, 2]]).tolist()
        [[1.0, 2.0]]
    """

    stddev: float

    def _check_arguments(self) -> None:
        number("stddev", self.stddev, 0)

    def build(self, x: Value, scope: Scope) -> Value:
        return composites.if_training(x + float(self.stddev) * _standard_normal(x, scope), x)


@layer_class
class GaussianDropout(Layer):
    """In training, multiplies each element by normal noise of mean 1 and variance `rate / (1 - rate)`.

    It does nothing in `predict` and `evaluate`. It keeps the shape of its input, and has no weights.

    Args:
        rate: The rate of a `Dropout` with the same variance, at least 0 and below 1.

    Example:
        >>> ad.Sequential([ad.Input((2,)), ad.GaussianDropout(0.5)]).predict([[1, 2]]).tolist()
        [[1.0, 2.0]]
    """

    rate: float

    def _check_arguments(self) -> None:
        number("rate", self.rate, 0, 1)

    def build(self, x: Value, scope: Scope) -> Value:
        deviation = math.sqrt(self.rate / (1 - self.rate))
        return composites.if_training(x * (1 + deviation * _standard_normal(x, scope)), x)


def _standard_normal(like: Value, scope: Scope) -> Value:
    """Return normal noise with the shape of `like`, by the Box-Muller transform."""
    first, second = (composites.uniform(like, like.shape[1:], scope._random_stream()) for _ in range(2))
    # Half a turn gives the sine every value, and there a few terms of the Taylor series are enough.
    angle = math.pi * (second - 0.5)
    sine_over_angle: Value | float = 1
    for power in range(11, 1, -2):
        sine_over_angle = 1 - angle * angle * (1 / (power * (power - 1))) * sine_over_angle
    return ops.sqrt(-2 * ops.log(1 - first)) * angle * sine_over_angle
