"""Layers that change the size of sequences, images and volumes without weights. All are the op `resize`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field

from adamas.arguments import number, one_of, per_axis, whole_number
from adamas.errors import AdamasError
from adamas.graph.spatial.resize import resize
from adamas.graph.spatial.sampling import Sampling
from adamas.graph.spatial.windows import image_size
from adamas.graph.value import Value
from adamas.nn.layer import Layer, layer_class
from adamas.nn.layers.spatial.windows import check_sequence, repeated
from adamas.nn.scope import Scope

_METHODS = {"bilinear": "linear", "bicubic": "cubic", **{n: n for n in ("nearest", "lanczos3", "lanczos5")}}


def _sampling(interpolation: str, antialias: bool = False) -> Sampling:
    return Sampling(one_of("interpolation", interpolation, _METHODS), antialias=bool(antialias))


@layer_class
class UpSampling1D(Layer):
    """Repeats each step of a sequence, and of its mask.

    Args:
        size: How many times each step appears.

    Shapes:
        (rows, time, features) -> (rows, time * size, features)

    Example:
        >>> ad.Sequential([ad.Input((2, 1)), ad.UpSampling1D()]).predict([[1], [5]]).ravel().tolist()
        [1.0, 1.0, 5.0, 5.0]
    """

    _applies_mask = True

    size: int = 2

    def _check_arguments(self) -> None:
        whole_number("size", self.size)

    def build(self, x: Value, scope: Scope) -> Value:
        check_sequence(x)
        if scope.mask is not None:
            scope.mask = repeated(scope.mask, (self.size,)) > 0
        return repeated(x, (self.size,))


@layer_class
class UpSampling2D(Layer):
    """Enlarges an image by whole factors.

    Args:
        size: The factor, as one number or (height, width).
        interpolation: "nearest" to repeat each pixel, or any other that `Resizing` takes.

    Shapes:
        (rows, height, width, channels) -> (rows, height * size[0], width * size[1], channels)

    Example:
        >>> ad.UpSampling2D(interpolation="bilinear")(ad.Input((14, 14, 8))).shape[1:]
        (28, 28, 8)
    """

    size: int | Sequence[int] = (2, 2)
    interpolation: str = field(default="nearest", kw_only=True)

    def _check_arguments(self) -> None:
        per_axis("size", self.size, 2)
        _sampling(self.interpolation)

    def build(self, x: Value, scope: Scope) -> Value:
        image_size(x)
        return resize(x, (1, 2), _sampling(self.interpolation), scales=per_axis("size", self.size, 2))


@layer_class
class UpSampling3D(Layer):
    """Enlarges a volume by repeating each voxel.

    Args:
        size: The factor, as one number or (depth, height, width).

    Shapes:
        (rows, depth, height, width, channels) -> the same, with each of the three lengths multiplied

    Example:
        >>> ad.UpSampling3D((1, 2, 2))(ad.Input((4, 4, 4, 8))).shape[1:]
        (4, 8, 8, 8)
    """

    size: int | Sequence[int] = (2, 2, 2)

    def _check_arguments(self) -> None:
        per_axis("size", self.size, 3)

    def build(self, x: Value, scope: Scope) -> Value:
        image_size(x, 3)
        return repeated(x, per_axis("size", self.size, 3))


@layer_class
class ToSize(Layer):
    """The arguments of the layers that give every image one size."""

    height: int
    width: int

    def _check_arguments(self) -> None:
        whole_number("height", self.height)
        whole_number("width", self.width)

    def _resized(self, x: Value, sampling: Sampling, fit: str, fill: float = 0) -> Value:
        image_size(x)
        return resize(x, (1, 2), sampling, sizes=(self.height, self.width), fit=fit, fill=fill)


@layer_class
class Resizing(ToSize):
    """Resizes images to one size. A pixel's value lies at its centre, and the images' edges coincide.

    Args:
        height, width: The new size.
        interpolation: "bilinear", "nearest", "bicubic", "lanczos3" or "lanczos5".
        crop_to_aspect_ratio: Whether to keep the proportions by first cropping both sides of an axis.
        pad_to_aspect_ratio: Whether to keep them by first padding both sides of an axis.
        fill_mode: How to pad, which must be "constant".
        fill_value: The value to pad with.
        antialias: Whether to blur when shrinking, so that every pixel counts. "nearest" never does.

    Shapes:
        (rows, old height, old width, channels) -> (rows, height, width, channels). The old size may be None.

    Example:
        >>> ad.Resizing(224, 224, crop_to_aspect_ratio=True)(ad.Input((None, None, 3))).shape[1:]
        (224, 224, 3)
    """

    interpolation: str = "bilinear"
    crop_to_aspect_ratio: bool = False
    pad_to_aspect_ratio: bool = False
    fill_mode: str = "constant"
    fill_value: float = 0.0
    antialias: bool = False

    def _check_arguments(self) -> None:
        super()._check_arguments()
        _sampling(self.interpolation)
        one_of("fill_mode", self.fill_mode, {"constant": None})
        number("fill_value", self.fill_value)
        if self.crop_to_aspect_ratio and self.pad_to_aspect_ratio:
            raise AdamasError("Choose either crop_to_aspect_ratio or pad_to_aspect_ratio.")

    def build(self, x: Value, scope: Scope) -> Value:
        fit = "crop" if self.crop_to_aspect_ratio else "pad" if self.pad_to_aspect_ratio else "stretch"
        return self._resized(x, _sampling(self.interpolation, self.antialias), fit, self.fill_value)


@layer_class
class CenterCrop(ToSize):
    """Cuts out the middle of each image.

    An image that is too small is cropped to the same proportions instead, and then enlarged bilinearly.

    Args:
        height, width: The new size.

    Shapes:
        (rows, old height, old width, channels) -> (rows, height, width, channels). The old size may be None.

    Example:
        >>> ad.CenterCrop(24, 24)(ad.Input((32, 32, 3))).shape[1:]
        (24, 24, 3)
    """

    def build(self, x: Value, scope: Scope) -> Value:
        return self._resized(x, Sampling(), "centre")
