"""Changing the size of images."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from adamas.arguments import one_of
from adamas.errors import AdamasError
from adamas.graph import ops, primitives
from adamas.graph.rows import by_rows
from adamas.graph.spatial import resize as graph_resize
from adamas.graph.spatial.sampling import Sampling
from adamas.graph.value import Value
from keras_adamas.src.dtypes import floating
from keras_adamas.src.errors import checking_arguments
from keras_adamas.src.operands import convert_to_tensor, promote, value_of, wrap
from keras_adamas.src.ops.image.batches import on_batch
from keras_adamas.src.tensor import Tensor

__all__ = ["resize", "scale_and_translate"]

_METHODS = {
    "nearest": "nearest",
    "bilinear": "linear",
    "bicubic": "cubic",
    "lanczos3": "lanczos3",
    "lanczos5": "lanczos5",
}
_MIN_TOTAL_WEIGHT = 1e-4


@checking_arguments
def resize(
    images: Any,
    size: Sequence[int],
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Tensor:
    images = convert_to_tensor(images)
    sampling = Sampling(one_of("`interpolation`", interpolation, _METHODS), antialias=bool(antialias))
    fill = one_of("`fill_mode`", fill_mode, {"constant": fill_value})
    if crop_to_aspect_ratio and pad_to_aspect_ratio:
        raise AdamasError("An image is either cropped or padded to an aspect ratio, but both were asked for.")
    fit = "crop" if crop_to_aspect_ratio else "pad" if pad_to_aspect_ratio else "stretch"
    sizes = [operator.index(length) for length in size]

    def resized(x: Value) -> Value:
        return graph_resize.resize(x, (1, 2), sampling, sizes=sizes, fit=fit, fill=fill)

    dtype = images.dtype if sampling.method == "nearest" else floating(images.dtype)
    return on_batch(lambda x: by_rows(resized, x), images, data_format, dtype)


def _cubic(d: Value) -> Value:
    return ops.where(d < 1, (1.5 * d - 2.5) * d * d + 1, ops.where(d < 2, -0.5 * (d - 1) * (d - 2) ** 2, 0))


def _lanczos(radius: int) -> Callable[[Value], Value]:
    def weights(d: Value) -> Value:
        angle = math.pi * ops.maximum(d, 1e-4)
        return ops.where(d < radius, radius * ops.sin(angle) * ops.sin(angle / radius) / (angle * angle), 0)

    return weights


_FILTERS: dict[str, Callable[[Value], Value]] = {
    **dict.fromkeys(("linear", "bilinear", "trilinear"), lambda d: ops.maximum(1 - d, 0)),
    **dict.fromkeys(("cubic", "bicubic", "tricubic"), _cubic),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
}
"""The weight of a pixel at each distance. Unlike those of `Sampling`, these take traced distances."""


@checking_arguments
def scale_and_translate(
    images: Any,
    output_shape: Sequence[int],
    scale: Any,
    translation: Any,
    spatial_dims: Sequence[int],
    method: str,
    antialias: bool = True,
) -> Tensor:
    """Multiply each axis by a full matrix, since the scales and the translations may be traced."""
    weight_at = one_of("`method`", method, _FILTERS)
    (x,), dtype = promote(images, to_float=True)
    scales, shifts = value_of(scale, "float32"), value_of(translation, "float32")
    for n, axis in enumerate(spatial_dims):
        old, new = x.shape[axis], operator.index(output_shape[axis])
        centres = (primitives.positions(new) + 0.5 - shifts[n]) / scales[n] - 0.5
        distances = abs(centres - primitives.positions(old)[:, None])
        weights = weight_at(distances * ops.minimum(scales[n], 1) if antialias else distances)
        totals = ops.sum(weights, 0)
        is_inside = (centres >= -0.5) & (centres <= old - 0.5) & (abs(totals) > _MIN_TOTAL_WEIGHT)
        matrix = ops.where(is_inside, weights / ops.where(is_inside, totals, 1), 0)
        x = ops.moveaxis(ops.moveaxis(x, axis, -1) @ matrix, -1, axis)
    return wrap(x, dtype)
