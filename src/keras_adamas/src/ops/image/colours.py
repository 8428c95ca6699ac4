"""Converting between colour spaces."""

from collections.abc import Callable
from typing import Any

from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.value import Value, array_constant
from keras_adamas.src.dtypes import is_float
from keras_adamas.src.errors import checking_arguments
from keras_adamas.src.operands import convert_to_tensor
from keras_adamas.src.ops.image.batches import on_batch
from keras_adamas.src.tensor import Tensor

__all__ = ["hsv_to_rgb", "rgb_to_grayscale", "rgb_to_hsv"]

_LUMA = (0.2989, 0.587, 0.114)
_NEGLIGIBLE = 2.0**-23
"""Smaller numbers count as 0, so that dividing by a brightness cannot overflow."""


def _planes(x: Value) -> list[Value]:
    if x.shape[3] != 3:
        raise AdamasError(f"A colour image has 3 channels, but this has {x.shape[3]}.")
    return ops.split(x, 3, 3)


def _grey(x: Value) -> Value:
    if x.shape[3] == 1:
        return x
    red, green, blue = (plane * weight for plane, weight in zip(_planes(x), _LUMA, strict=True))
    return red + green + blue


def _hsv(x: Value) -> Value:
    red, green, blue = _planes(ops.where(abs(x) < _NEGLIGIBLE, 0, x))
    value = ops.maximum(ops.maximum(red, green), blue)
    chroma = value - ops.minimum(ops.minimum(red, green), blue)
    is_red, is_green = ops.equal(value, red), ops.equal(value, green)
    lean = ops.where(is_red, green - blue, ops.where(is_green, blue - red, red - green))
    hue = lean / (6 * ops.where(chroma > 0, chroma, 1)) + ops.where(
        is_red, 0, ops.where(is_green, 1 / 3, 2 / 3)
    )
    saturation = ops.where(value > 0, chroma / ops.where(value > 0, value, 1), 0)
    return ops.concatenate([ops.where(hue < 0, hue + 1, hue), saturation, value], 3)


def _rgb(x: Value) -> Value:
    hue, saturation, value = _planes(x)
    # Each primary colour fades with its distance from the hue, in sixths of the colour wheel.
    distances = abs((6 * hue - array_constant([0, 2, 4]) + 3) % 6 - 3)
    return value * (1 - saturation * ops.clip(distances - 1, 0, 1))


def _of_floats(function: Callable[[Value], Value]) -> Callable[..., Tensor]:
    @checking_arguments
    def op(images: Any, data_format: str | None = None) -> Tensor:
        images = convert_to_tensor(images)
        if images.ndim in (3, 4) and not is_float(images.dtype):
            raise AdamasError(
                f"Converting to or from HSV needs floats, but got {images.dtype}. Cast the images."
            )
        return on_batch(function, images, data_format)

    return op


@checking_arguments
def rgb_to_grayscale(images: Any, data_format: str | None = None) -> Tensor:
    return on_batch(_grey, images, data_format)


rgb_to_hsv = _of_floats(_hsv)
hsv_to_rgb = _of_floats(_rgb)
