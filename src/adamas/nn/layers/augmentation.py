"""Layers that flip or shift each image at random in training. They run inside the training step's kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import field

from adamas.arguments import number, one_of
from adamas.errors import AdamasError
from adamas.graph import composites, ops, primitives, views
from adamas.graph.value import UNKNOWN, Value
from adamas.graph.windows import image_size
from adamas.nn.layer import Layer, layer_class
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


def _wrapped(indices: Value, length: int) -> Value:
    return indices - length * ops.floor((indices + 0.5) * (1 / length))


def _reflected(indices: Value, length: int) -> Value:
    within_two = _wrapped(indices, 2 * length)
    return ops.minimum(within_two, 2 * length - 1 - within_two)


# For each fill mode, the pixel that an index outside the image reads. `take` itself clamps to the edge.
_INDEX_RULES: dict[str, Callable[[Value, int], Value]] = {
    "reflect": _reflected,
    "wrap": _wrapped,
    "nearest": lambda indices, _: indices,
    "constant": lambda indices, _: indices,
}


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
        one_of("fill_mode", self.fill_mode, _INDEX_RULES)
        self._is_bilinear()
        number("fill_value", self.fill_value)

    def _is_bilinear(self) -> bool:
        return one_of("interpolation", self.interpolation, {"bilinear": True, "nearest": False})

    def _shift_ranges(self) -> dict[int, list[float]]:
        """Return the least and the most shift for each of the two axes of an image."""
        return {1: _range("height_factor", self.height_factor), 2: _range("width_factor", self.width_factor)}

    def build(self, x: Value, scope: Scope) -> Value:
        if UNKNOWN in image_size(x):
            raise AdamasError("The images must have a known size.")
        y = x
        for axis, (least, most) in self._shift_ranges().items():
            fraction = least + (most - least) * composites.uniform(x, (1,), scope._random_stream())
            if least or most:
                y = self._shifted(y, axis, fraction * x.shape[axis])
        return composites.if_training(y, x)

    def _shifted(self, x: Value, axis: int, pixels: Value) -> Value:
        """Shift each image along `axis` by its own number of `pixels`, which has shape (rows, 1)."""
        length = x.shape[axis]
        is_bilinear = self._is_bilinear()
        first = ops.floor(-pixels if is_bilinear else 0.5 - pixels)
        # Blending each pixel with its neighbour needs one pixel more.
        indices = first + primitives.positions(length + 1 if is_bilinear else length)
        y = views.take(x, one_of("fill_mode", self.fill_mode, _INDEX_RULES)(indices, length), axis)
        if self.fill_mode.lower() == "constant":
            is_inside = (indices >= 0) & (indices < length)
            is_inside = is_inside[:, :, None, None] if axis == 1 else is_inside[:, None, :, None]
            y = ops.where(is_inside, y, self.fill_value)
        if not is_bilinear:
            return y
        near, far = views.sliced(y, axis, (0, -1, 1)), views.sliced(y, axis, (1, None, 1))
        return near + (-pixels - first)[:, :, None, None] * (far - near)


def _range(name: str, factor: float | Sequence[float]) -> list[float]:
    """Check a shift factor, and return it as [least, most]."""
    if isinstance(factor, Sequence):
        ends = sorted(number(name, end) for end in factor)
    else:
        ends = [-abs(number(name, factor)), abs(factor)]
    if len(ends) != 2 or max(map(abs, ends)) > 1:
        raise AdamasError(f"{name} must be a number from -1 to 1, or two of them, but is {factor!r}.")
    return ends
