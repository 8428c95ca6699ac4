"""Layers that move each image at random in training, inside the step's own plan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import final

from adamas.arguments import number, one_of, strict
from adamas.errors import AdamasError
from adamas.graph import composites, ops, primitives, views
from adamas.graph.value import UNKNOWN, Value
from adamas.graph.windows import image_size
from adamas.nn.layer import Layer, Scope

_FLIPPED_AXES = {"horizontal": (2,), "vertical": (1,), "horizontal_and_vertical": (2, 1)}


@final
@strict
@dataclass(frozen=True, eq=False)
class RandomFlip(Layer):
    """In training, mirrors each image with probability one half, along each axis of the `mode`."""

    mode: str = "horizontal_and_vertical"

    def _check(self) -> None:
        one_of("mode", self.mode, _FLIPPED_AXES)

    def build(self, x: Value, scope: Scope) -> Value:
        image_size(x)
        y = x
        for axis in one_of("mode", self.mode, _FLIPPED_AXES):
            y = ops.where(composites.uniform(x, (1, 1, 1), scope._stream()) < 0.5, views.flip(y, axis), y)
        return composites.if_training(y, x)


def _wrapped(places: Value, length: int) -> Value:
    return places - length * ops.floor((places + 0.5) * (1 / length))


def _reflected(places: Value, length: int) -> Value:
    within_two = _wrapped(places, 2 * length)
    return ops.minimum(within_two, 2 * length - 1 - within_two)


# `take` holds a place that is out of range at the nearest edge.
_FILLS: dict[str, Callable[[Value, int], Value]] = {
    "reflect": _reflected,
    "wrap": _wrapped,
    "nearest": lambda places, _: places,
    "constant": lambda places, _: places,
}


@final
@strict
@dataclass(frozen=True, eq=False)
class RandomTranslation(Layer):
    """In training, shifts each image by a share of its height and one of its width.

    A factor is the largest share either way, or (least, most), where more is down or to the right.
    """

    height_factor: float | Sequence[float]
    width_factor: float | Sequence[float]
    fill_mode: str = "reflect"
    interpolation: str = "bilinear"
    fill_value: float = field(default=0.0, kw_only=True)

    def _check(self) -> None:
        self._range("height_factor")
        self._range("width_factor")
        one_of("fill_mode", self.fill_mode, _FILLS)
        self._is_smooth()
        number("fill_value", self.fill_value)

    def _is_smooth(self) -> bool:
        return one_of("interpolation", self.interpolation, {"bilinear": True, "nearest": False})

    def _range(self, name: str) -> list[float]:
        given = getattr(self, name)
        ends = sorted(number(name, end) for end in given) if isinstance(given, Sequence) else []
        ends = ends if isinstance(given, Sequence) else [-abs(number(name, given)), abs(given)]
        if len(ends) != 2 or max(map(abs, ends)) > 1:
            raise AdamasError(f"{name} must be a number from -1 to 1, or two of them, but is {given!r}.")
        return ends

    def build(self, x: Value, scope: Scope) -> Value:
        if UNKNOWN in image_size(x):
            raise AdamasError("The images must have a known size.")
        y = x
        for axis, (least, most) in enumerate(map(self._range, ("height_factor", "width_factor")), 1):
            share = least + (most - least) * composites.uniform(x, (1,), scope._stream())
            y = self._shifted(y, axis, share * x.shape[axis]) if least or most else y
        return composites.if_training(y, x)

    def _shifted(self, x: Value, axis: int, pixels: Value) -> Value:
        """A whole number of pixels is a lookup. The rest blends neighbours, for which it takes one more."""
        length, is_smooth = x.shape[axis], self._is_smooth()
        first = ops.floor(-pixels if is_smooth else 0.5 - pixels)
        places = first + primitives.positions(length + is_smooth)
        y = views.take(x, one_of("fill_mode", self.fill_mode, _FILLS)(places, length), axis)
        if self.fill_mode.lower() == "constant":
            is_inside = (places >= 0) & (places < length)
            y = ops.where(
                is_inside[:, :, None, None] if axis == 1 else is_inside[:, None, :, None], y, self.fill_value
            )
        if not is_smooth:
            return y
        near, far = views.sliced(y, axis, (0, -1, 1)), views.sliced(y, axis, (1, None, 1))
        return near + (-pixels - first)[:, :, None, None] * (far - near)
