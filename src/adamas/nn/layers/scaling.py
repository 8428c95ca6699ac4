"""Layers that scale and shift their input by numbers that training does not change."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from adamas.arguments import are_whole_numbers
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.casts import less_origin
from adamas.graph.value import Value, as_value, describe
from adamas.graph.walk import topological
from adamas.nn.layer import Layer, layer_class
from adamas.nn.layers.moments import Statistics, finite_numbers, moments_of
from adamas.nn.scope import Scope

_KEEPING_THE_DATA = frozenset({"parameter", "call", "reshape", "slice", "transpose"})


@layer_class
class Rescaling(Layer):
    """Computes `x * scale + offset`. It keeps the shape of its input, and has no weights.

    As a first layer it lets uint8 images be used without a float copy.

    Args:
        scale: The factor, such as `1 / 255`, or an array of them, such as one for each channel.
        offset: What is added afterwards, in the same forms.

    Example:
        >>> ad.Sequential([ad.Input((2,)), ad.Rescaling(0.5, -1)]).predict([[0, 4]]).tolist()
        [[-1.0, 1.0]]
    """

    scale: ArrayLike
    offset: ArrayLike = 0.0

    def _check_arguments(self) -> None:
        finite_numbers("scale", self.scale)
        finite_numbers("offset", self.offset)

    def build(self, x: Value, scope: Scope) -> Value:
        scaled = x * scope._constant(self.scale)
        return scaled + scope._constant(self.offset) if np.ndim(self.offset) or self.offset else scaled


@layer_class
class Normalization(Layer):
    """Standardizes each feature by fixed statistics: `(x - mean) / sqrt(variance)`.

    Give it the statistics, or call `adapt` before the layer is used. A feature whose variance is 0 is only
    shifted. One that is far from 0 for its spread, such as a time stamp, is centred before it is rounded to
    float32. For that, this must be the first layer, and on a GPU the data must be integers.

    Args:
        axis: The axis, or the axes, whose entries each have statistics of their own. With None, all the
            elements share one mean and one variance.
        mean, variance: Numbers, or arrays with the lengths of those axes. Give both or neither.
        invert: Whether to compute the inverse, `x * sqrt(variance) + mean`, as for a model's output.

    Shapes:
        (rows, ...) -> the same

    Weights:
        None if `mean` is given. Otherwise these, which no optimizer changes:
        mean, variance: The lengths of the axes in `axis`. Without `adapt` they are zeros and ones.
        count: (), which Keras has and does not use.

    Example:
        >>> layer = ad.Normalization()
        >>> layer.adapt([[1, 5], [3, 5]])
        >>> ad.Sequential([ad.Input((2,)), layer]).predict([[4, 6]]).tolist()
        [[2.0, 1.0]]
    """

    axis: int | Sequence[int] | None = -1
    mean: ArrayLike | None = None
    variance: ArrayLike | None = None
    invert: bool = False

    def _check_arguments(self) -> None:
        if not are_whole_numbers(self._given_axes):
            raise AdamasError(f"axis must be a whole number, several, or None, but is {self.axis!r}.")
        if (self.mean is None) != (self.variance is None):
            raise AdamasError("Give both mean and variance, or neither.")
        if self.mean is not None:
            finite_numbers("mean", self.mean)
            if (finite_numbers("variance", self.variance) < 0).any():
                raise AdamasError("A variance cannot be negative.")

    @property
    def _given_axes(self) -> Sequence[int]:
        return () if self.axis is None else self.axis if isinstance(self.axis, Sequence) else [self.axis]

    def adapt(self, data: ArrayLike | Iterable[Any]) -> None:
        """Compute the mean and the variance of the data, in float64. Call this before building the model.

        Args:
            data: An array of rows, or an iterable that is no list, of batches or of tuples that start with
                one. Every element counts, so leave out padding, as `x[mask]` does.
        """
        if self.mean is not None:
            raise AdamasError("This Normalization was given its mean and variance, so it cannot adapt.")
        if "_was_called" in vars(self):
            raise AdamasError(
                "This Normalization is already part of a network, which would keep its old statistics. Call "
                "adapt before building the model, or change them with set_weights."
            )
        vars(self)["_adapted"] = moments_of(data, self._given_axes)

    def build(self, x: Value, scope: Scope) -> Value:
        axes = sorted(set(scope._axes(x, self._given_axes, "keep statistics along")))
        lengths = tuple(x.shape[axis] for axis in axes)
        if self.mean is None or self.variance is None:
            known = vars(self).get("_adapted", Statistics(np.zeros(()), np.ones(()), np.zeros(())))
            if "_adapted" in vars(self) and known.mean.shape != lengths:
                raise AdamasError(
                    f"It adapted to features of shape {known.mean.shape}, not {describe(lengths)}."
                )
            mean = scope.weight("mean", lengths, known.mean, trainable=False)
            variance = scope.weight("variance", lengths, known.variance, trainable=False)
            scope.weight("count", (), "zeros", trainable=False)
        else:
            centres = np.asarray(self.mean, np.float64)
            known = Statistics(centres, np.asarray(self.variance), abs(centres) * np.finfo(np.float32).epsneg)
            mean, variance = scope._constant(self.mean), scope._constant(self.variance)
        vars(self)["_was_called"] = True

        def spread_over_axes(statistic: Value) -> Value:
            if statistic.size == 1:
                return ops.reshape(statistic, [])
            given = (1,) * (len(axes) - statistic.ndim) + statistic.shape
            fits = len(given) == len(axes) and all(n in (1, m) for n, m in zip(given, lengths, strict=True))
            if not fits and _squeezed(statistic.shape) not in (_squeezed(lengths), [math.prod(lengths)]):
                raise AdamasError(
                    f"Its mean and variance must be numbers or have shape {describe(lengths)}, the lengths "
                    f"along axis {self.axis}, but one has shape {statistic.shape}."
                )
            along = dict(zip(axes, given if fits else lengths, strict=True))
            return ops.reshape(statistic, [along.get(axis, 1) for axis in range(axes[0], x.ndim)])

        centre, deviation = spread_over_axes(mean), self._deviation(spread_over_axes(variance))
        if self.invert:
            return x * deviation + centre
        if not self._is_far_from_zero(known):
            return (x - centre) / deviation
        if any(value.op not in _KEEPING_THE_DATA for value in topological([x])):
            raise AdamasError(
                "A feature is so far from 0 that float32 would round its differences away. Make this the "
                "first layer, which reads the data unrounded, or subtract the mean in NumPy."
            )
        origin = np.where(abs(known.mean) < 2**62, known.mean, 0).round().astype(np.float32)
        # The weight holds the mean rounded. It counts as the exact one, unless someone has set another.
        is_unchanged = ops.equal(mean, as_value(known.mean))
        rest = ops.where(is_unchanged, as_value(known.mean - origin), mean - as_value(origin))
        origins = np.broadcast_to(origin.reshape(centre.shape), centre.shape or (1,)).astype(np.int64)
        return (less_origin(x, origins) - spread_over_axes(rest)) / deviation

    def _deviation(self, variance: Value) -> Value:
        return ops.where(variance > 0, ops.sqrt(variance), 1)

    def _is_far_from_zero(self, known: Statistics) -> bool:
        """Return whether rounding the data or the mean to float32 would change a result by 1e-3 or more."""
        rounding = np.maximum(known.rounding, abs(known.mean - known.mean.astype(np.float32)))
        return bool((rounding**2 > 1e-6 * np.where(known.variance > 0, known.variance, 1)).any())


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [length for length in shape if length != 1]
