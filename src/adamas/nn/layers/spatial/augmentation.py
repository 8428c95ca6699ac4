"""Layers that move, crop or recolour each image at random, inside the training step's kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import field

from adamas.arguments import number, one_of
from adamas.errors import AdamasError
from adamas.graph import composites, ops, primitives, views
from adamas.graph.open_lengths import positions_along
from adamas.graph.spatial.sampling import Sampling
from adamas.graph.spatial.windows import image_size
from adamas.graph.value import UNKNOWN, Operand, Value, as_float, as_value
from adamas.nn.layer import Layer, layer_class
from adamas.nn.layers.spatial.resizing import ToSize
from adamas.nn.layers.spatial.sampler import Sampler, length_of
from adamas.nn.scope import Scope

_FLIPPED_AXES = {"horizontal": (2,), "vertical": (1,), "horizontal_and_vertical": (2, 1)}


@layer_class
class RandomFlip(Layer):
    """In training, mirrors each image with probability 1/2 along each axis that `mode` names.

    It does nothing in `predict` and `evaluate`, and has no weights.

    Args:
        mode: "horizontal", "vertical" or "horizontal_and_vertical".

    Shapes:
        (rows, height, width, channels) -> the same

    Example:
        >>> ad.RandomFlip("horizontal")(ad.Input((32, 32, 3))).shape[1:]
        (32, 32, 3)
    """

    mode: str = "horizontal_and_vertical"

    def _check_arguments(self) -> None:
        one_of("mode", self.mode, _FLIPPED_AXES)

    def build(self, x: Value, scope: Scope) -> Value:
        image_size(x)
        y = x
        for axis in one_of("mode", self.mode, _FLIPPED_AXES):
            is_flipped = composites.uniform(x, (1, 1, 1), scope._random_stream()) < 0.5
            y = ops.where(is_flipped, views.flip(y, axis), y)
        return composites.if_training(y, x)


def _drawn(x: Value, scope: Scope, least: float, most: float) -> Value:
    """Return a uniform number for each image, with shape (rows, 1)."""
    return least + (most - least) * composites.uniform(x, (1,), scope._random_stream())


@layer_class
class RandomTranslation(Layer):
    """In training, shifts each image by a random fraction of its height and of its width.

    It does nothing in `predict` and `evaluate`, and has no weights.

    Args:
        height_factor: The largest shift either way, as a fraction of the height, or a range (least, most) in
            which positive is down.
        width_factor: The same for the width, where positive is to the right.
        fill_mode: How to fill the uncovered pixels: "reflect", "wrap", "nearest" or "constant".
        interpolation: "bilinear", or "nearest" to shift by whole pixels.
        fill_value: The value of uncovered pixels if `fill_mode` is "constant".

    Shapes:
        (rows, height, width, channels) -> the same

    Example:
        >>> ad.RandomTranslation(0.1, (0, 0.2))(ad.Input((32, 32, 3))).shape[1:]
        (32, 32, 3)
    """

    height_factor: float | Sequence[float]
    width_factor: float | Sequence[float]
    fill_mode: str = "reflect"
    interpolation: str = "bilinear"
    fill_value: float = field(default=0.0, kw_only=True)

    def _check_arguments(self) -> None:
        self._shift_ranges()
        _sampler(self)

    def _shift_ranges(self) -> dict[int, list[float]]:
        """Return the least and the most shift for each of the two axes of an image."""
        return {1: _range("height_factor", self.height_factor), 2: _range("width_factor", self.width_factor)}

    def build(self, x: Value, scope: Scope) -> Value:
        image_size(x)
        y = x
        for axis, (least, most) in self._shift_ranges().items():
            fraction = _drawn(x, scope, least, most)
            if least or most:
                y = _sampler(self).shifted(y, axis, fraction * length_of(x, axis))
        return composites.if_training(y, x)


@layer_class
class RandomRotation(Layer):
    """In training, turns each image about its centre by a random angle.

    It does nothing in `predict` and `evaluate`, and has no weights.

    Args:
        factor: The largest angle either way, as a fraction of a whole turn, or a range (least, most) in which
            positive is counter-clockwise.
        fill_mode, interpolation, fill_value: How pixels are read, as for `RandomTranslation`.

    Shapes:
        (rows, height, width, channels) -> the same

    Example:
        >>> ad.RandomRotation(0.05)(ad.Input((32, 32, 3))).shape[1:]
        (32, 32, 3)
    """

    factor: float | Sequence[float]
    fill_mode: str = "reflect"
    interpolation: str = "bilinear"
    fill_value: float = field(default=0.0, kw_only=True)

    def _check_arguments(self) -> None:
        _range("factor", self.factor)
        _sampler(self)

    def build(self, x: Value, scope: Scope) -> Value:
        image_size(x)
        angle = 2 * math.pi * _drawn(x, scope, *_range("factor", self.factor))[:, :, None]
        cos, sin = ops.cos(angle), ops.sin(angle)
        down, across = _from_centre(x, 1)[:, None], _from_centre(x, 2)
        rows = sin * across + cos * down + _centre(x, 1)
        columns = cos * across - sin * down + _centre(x, 2)
        return composites.if_training(_sampler(self).at_points(x, rows, columns), x)


@layer_class
class RandomZoom(Layer):
    """In training, zooms each image in or out about its centre by a random amount.

    It does nothing in `predict` and `evaluate`, and has no weights.

    Args:
        height_factor: The largest change either way of the height that is in view, as a fraction, or a range
            (least, most) in which positive zooms out.
        width_factor: The same for the width. By default the width gets the height's zoom.
        fill_mode, interpolation, fill_value: How pixels are read, as for `RandomTranslation`.

    Shapes:
        (rows, height, width, channels) -> the same

    Example:
        >>> ad.RandomZoom((-0.2, 0))(ad.Input((32, 32, 3))).shape[1:]
        (32, 32, 3)
    """

    height_factor: float | Sequence[float]
    width_factor: float | Sequence[float] | None = None
    fill_mode: str = "reflect"
    interpolation: str = "bilinear"
    fill_value: float = field(default=0.0, kw_only=True)

    def _check_arguments(self) -> None:
        self._ranges()
        _sampler(self)

    def _ranges(self) -> list[list[float]]:
        across = [] if self.width_factor is None else [_range("width_factor", self.width_factor)]
        return [_range("height_factor", self.height_factor), *across]

    def build(self, x: Value, scope: Scope) -> Value:
        image_size(x)
        zooms = [1 + _drawn(x, scope, *ends) for ends in self._ranges()]
        y = x
        for axis, zoom in ((1, zooms[0]), (2, zooms[-1])):
            y = _sampler(self).along(y, axis, zoom * _from_centre(x, axis) + _centre(x, axis))
        return composites.if_training(y, x)


@layer_class
class RandomCrop(ToSize):
    """In training, cuts a patch out of each image at a random place.

    In `predict` and `evaluate`, and for images that are too small, it takes the largest centred patch with
    the same proportions, and resizes that bilinearly. It has no weights.

    Args:
        height, width: The size of the patch.

    Shapes:
        (rows, old height, old width, channels) -> (rows, height, width, channels)

    Example:
        >>> ad.RandomCrop(28, 28)(ad.Input((32, 32, 3))).shape[1:]
        (28, 28, 3)
    """

    def build(self, x: Value, scope: Scope) -> Value:
        y, resized = x, self._resized(x, Sampling(), "crop")
        spares = length_of(x, 1) - self.height, length_of(x, 2) - self.width
        for axis, length, spare in zip((1, 2), (self.height, self.width), spares, strict=True):
            start = ops.floor(_drawn(x, scope, 0, 1) * (spare + 1))
            y = Sampler("nearest").pixels(y, axis, start + primitives.positions(length))
        if UNKNOWN in x.shape[1:3]:
            y = ops.where(ops.minimum(*map(as_value, spares)) >= 0, y, resized)
        elif x.shape[1] < self.height or x.shape[2] < self.width:
            return resized
        return composites.if_training(y, resized)


@layer_class
class _RandomTone(Layer):
    """The arguments and the body of the layers that change the pixels' values."""

    factor: float | Sequence[float]
    value_range: Sequence[float] = (0, 255)

    def _check_arguments(self) -> None:
        _range("factor", self.factor)
        ends = self.value_range
        if (
            not isinstance(ends, Sequence)
            or len(ends) != 2
            or number("value_range", ends[0]) >= number("value_range", ends[1])
        ):
            raise AdamasError(f"value_range must be (least, most), but is {ends!r}.")

    def _changed(self, x: Value, scope: Scope) -> Value:
        raise NotImplementedError

    def build(self, x: Value, scope: Scope) -> Value:
        image_size(x)
        return composites.if_training(ops.clip(self._changed(x, scope), *self.value_range), x)


@layer_class
class RandomBrightness(_RandomTone):
    """In training, adds a random amount to all the values of each image.

    Args:
        factor: The largest amount either way, as a fraction of `value_range`, or a range (least, most).
        value_range: The least and the most that a value can be. Results are clipped to it.

    Example:
        >>> ad.RandomBrightness(0.2)(ad.Input((32, 32, 3))).shape[1:]
        (32, 32, 3)
    """

    def _changed(self, x: Value, scope: Scope) -> Value:
        fraction = _drawn(x, scope, *_range("factor", self.factor))[:, None, None]
        return x + fraction * (self.value_range[1] - self.value_range[0])


@layer_class
class RandomContrast(_RandomTone):
    """In training, scales each image's differences from its channels' means by a random factor.

    Args:
        factor: The scale lies from `1 - factor` to `1 + factor`. Of two numbers, the smaller is
            the way down, as in Keras.
        value_range: The least and the most that a value can be. Results are clipped to it.

    Example:
        >>> ad.RandomContrast(0.2)(ad.Input((32, 32, 3))).shape[1:]
        (32, 32, 3)
    """

    def _changed(self, x: Value, scope: Scope) -> Value:
        down, up = map(abs, _range("factor", self.factor))
        mean = ops.mean(x, (1, 2), keepdims=True)
        return mean + (x - mean) * _drawn(x, scope, 1 - down, 1 + up)[:, None, None]


def _sampler(layer: RandomTranslation | RandomRotation | RandomZoom) -> Sampler:
    return Sampler(layer.fill_mode, layer.interpolation, layer.fill_value)


def _centre(x: Value, axis: int) -> Operand:
    return (length_of(x, axis) - 1) / 2


def _from_centre(x: Value, axis: int) -> Value:
    """Return each pixel's offset from the middle of an axis."""
    return as_float(positions_along(x, axis)) - _centre(x, axis)


def _range(name: str, factor: float | Sequence[float]) -> list[float]:
    """Check a factor, and return it as [least, most]."""
    if isinstance(factor, Sequence):
        ends = sorted(number(name, end) for end in factor)
    else:
        ends = [-abs(number(name, factor)), abs(factor)]
    if len(ends) != 2 or max(map(abs, ends)) > 1:
        raise AdamasError(f"{name} must be a number from -1 to 1, or two of them, but is {factor!r}.")
    return ends
