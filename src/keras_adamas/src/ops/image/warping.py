"""Reading images at computed coordinates: the affine, perspective and elastic transforms."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_
from typing import Any

from adamas.arguments import one_of
from adamas.errors import AdamasError
from adamas.graph import ops, primitives, views
from adamas.graph.ops.rearranging import SOURCE_OF_PLACE
from adamas.graph.value import Value, as_float, broadcast_shape, cast
from keras_adamas.src.dtypes import is_float
from keras_adamas.src.errors import checking_arguments
from keras_adamas.src.operands import convert_to_tensor, value_of, wrap
from keras_adamas.src.ops.image.batches import on_batch
from keras_adamas.src.ops.image.filters import bell
from keras_adamas.src.random.streams import Streams
from keras_adamas.src.tensor import Tensor

__all__ = [
    "affine_transform",
    "compute_homography_matrix",
    "elastic_transform",
    "map_coordinates",
    "perspective_transform",
]

_PAD_MODES = {
    "constant": "edge",
    "nearest": "edge",
    "wrap": "wrap",
    "mirror": "reflect",
    "reflect": "symmetric",
}
"""For each of Keras's fill modes, the mode of `ops.pad` that reads the same pixels."""
_ORDERS = {"nearest": 0, "bilinear": 1}
_MAX_REACH = 4096
"""How far from a pixel the blur of an elastic transform is normalized."""


def _rounded(x: Value) -> Value:
    """Round halves away from 0."""
    return ops.where(x < 0, -ops.floor(0.5 - x), ops.floor(x + 0.5))


def _sampled(x: Value, coordinates: Sequence[Value], order: int, fill_mode: str, fill_value: Any) -> Value:
    """Read (rows, *lengths, channels) at one coordinate for each length, which are (rows, *points)."""
    source_of = SOURCE_OF_PLACE[one_of("`fill_mode`", fill_mode, _PAD_MODES)]
    rows, *lengths, channels = x.shape
    flat, shape = primitives.reshape(x, (rows, math.prod(lengths), channels)), broadcast_shape([*coordinates])

    def pixels(places: list[Value]) -> Value:
        pairs = list(zip(places, lengths, strict=True))
        parts = (
            source_of(cast(at, "int32"), n) * math.prod(lengths[a + 1 :]) for a, (at, n) in enumerate(pairs)
        )
        indices = primitives.broadcast(reduce(Value.__add__, parts), shape)
        y = views.take(flat, ops.reshape(indices, (shape[0], -1)), 1)
        y = primitives.reshape(y, (y.shape[0], *shape[1:], channels))
        if fill_mode.lower() != "constant":
            return y
        is_inside = reduce(and_, ((at >= 0) & (at < n) for at, n in pairs))
        return ops.where(is_inside[..., None], y, value_of(fill_value, "float32"))

    def blended(places: list[Value]) -> Value:
        if len(places) == len(lengths):
            return pixels(places)
        at = coordinates[len(places)]
        if not order:
            return blended([*places, _rounded(at)])
        first = ops.floor(at)
        near, far = blended([*places, first]), blended([*places, first + 1])
        return near + (at - first)[..., None] * (far - near)

    return blended([])


def _warped(
    images: Any,
    source: Callable[[Value, Value, int], Sequence[Value]],
    interpolation: str,
    fill_mode: str,
    fill_value: Any,
    data_format: str | None,
) -> Tensor:
    """Read each pixel where `source` says. That maps the grid's y, its x and the rows to a y and an x."""
    images, order = convert_to_tensor(images), one_of("`interpolation`", interpolation, _ORDERS)

    def warp(batch: Value) -> Value:
        y, x = (as_float(primitives.positions(length)) for length in batch.shape[1:3])
        result = _sampled(batch, source(y[:, None], x, batch.shape[0]), order, fill_mode, fill_value)
        return result if is_float(images.dtype) else _rounded(result)

    return on_batch(warp, images, data_format)


def _entries(transforms: Value) -> list[Value]:
    """Return each of the eight numbers of the transforms, to broadcast with (rows, height, width)."""
    return ops.split(ops.reshape(transforms, (-1, 1, 8)), 8, 2)


@checking_arguments
def map_coordinates(
    inputs: Any, coordinates: Any, order: int, fill_mode: str = "constant", fill_value: Any = 0.0
) -> Tensor:
    inputs, places = convert_to_tensor(inputs), value_of(coordinates, "float32")
    if places.ndim < 2 or places.shape[0] != inputs.ndim:
        raise AdamasError(
            f"For inputs of shape {inputs.shape}, `coordinates` must be ({inputs.ndim}, points, ...), "
            f"but is {places.shape}."
        )
    if order not in _ORDERS.values():
        raise AdamasError(f"`order` is 0 for the nearest pixel or 1 for linear blending, but got {order!r}.")
    x = as_float(inputs.value) if order else inputs.value
    y = _sampled(x[None, ..., None], ops.split(places, inputs.ndim), order, fill_mode, fill_value)[0, ..., 0]
    return wrap(y if is_float(inputs.dtype) or y.dtype != "float32" else _rounded(y), inputs.dtype)


@checking_arguments
def affine_transform(
    images: Any,
    transform: Any,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: Any = 0,
    data_format: str | None = None,
) -> Tensor:
    """As Keras documents, the last two of a transform's eight numbers count as 0."""

    def source(y: Value, x: Value, _: int) -> list[Value]:
        numbers = value_of(transform, "float32")
        if numbers.ndim not in (1, 2) or numbers.shape[-1] != 8:
            raise AdamasError(f"A transform has the shape (8,) or (rows, 8), but got {numbers.shape}.")
        a0, a1, a2, b0, b1, b2 = _entries(numbers)[:6]
        return [b0 * x + b1 * y + b2, a0 * x + a1 * y + a2]

    return _warped(images, source, interpolation, fill_mode, fill_value, data_format)


@checking_arguments
def compute_homography_matrix(start_points: Any, end_points: Any) -> Tensor:
    """Return the eight numbers of each projection that takes four end points to their start points.

    Three points are a basis of the projective plane, and the fourth fixes the scale of each.
    """
    start, end = value_of(start_points, "float32"), value_of(end_points, "float32")
    for name, points in {"start_points": start, "end_points": end}.items():
        if points.ndim not in (2, 3) or points.shape[-2:] != (4, 2):
            raise AdamasError(f"{name} must have the shape (4, 2) or (rows, 4, 2), but got {points.shape}.")
    if start.shape != end.shape:
        raise AdamasError(
            f"Each start point needs an end point, but their shapes are {start.shape} and {end.shape}."
        )

    def basis(points: Value) -> tuple[Value, Value, Value]:
        """Return three points, the adjugate of their matrix, and the fourth point's coordinates in them."""
        points = ops.pad(ops.reshape(points, (-1, 4, 2)), [(0, 0), (0, 0), (0, 1)], constant_values=1)
        three = points[:, :3]
        adjugate = ops.cross(ops.roll(three, -1, 1), ops.roll(three, -2, 1))
        return three, adjugate, ops.sum(adjugate * points[:, 3:], 2, keepdims=True)

    (corners, _, wanted), (_, adjugate, given) = basis(start), basis(end)
    matrices = ops.reshape(ops.swapaxes(corners, 1, 2) @ (adjugate * (wanted / given)), (-1, 9))
    return wrap(matrices[:, :8] / matrices[:, 8:])


@checking_arguments
def perspective_transform(
    images: Any,
    start_points: Any,
    end_points: Any,
    interpolation: str = "bilinear",
    fill_value: Any = 0,
    data_format: str | None = None,
) -> Tensor:
    def source(y: Value, x: Value, _: int) -> list[Value]:
        a0, a1, a2, b0, b1, b2, c0, c1 = _entries(compute_homography_matrix(start_points, end_points).value)
        depth = c0 * x + c1 * y + 1
        return [(b0 * x + b1 * y + b2) / depth, (a0 * x + a1 * y + a2) / depth]

    return _warped(images, source, interpolation, "constant", fill_value, data_format)


def _blurring_matrix(length: int, sigma: Value) -> Value:
    """Return the matrix of a Gaussian blur that reaches three deviations, which may be traced."""

    def weights(distances: Value) -> Value:
        return ops.where(abs(distances) <= ops.floor(3 * sigma), bell(distances, ops.maximum(sigma, 0.1)), 0)

    places = as_float(primitives.positions(length))
    total = 2 * ops.sum(weights(as_float(primitives.positions(_MAX_REACH)))) - 1
    return weights(places - places[:, None]) / total


@checking_arguments
def elastic_transform(
    images: Any,
    alpha: Any = 20.0,
    sigma: Any = 5.0,
    interpolation: str = "bilinear",
    fill_mode: str = "reflect",
    fill_value: Any = 0.0,
    seed: Any = None,
    data_format: str | None = None,
) -> Tensor:
    def source(y: Value, x: Value, rows: int) -> list[Value]:
        streams, strength, spread = Streams(seed), value_of(alpha, "float32"), value_of(sigma, "float32")
        down, across = _blurring_matrix(y.size, spread), _blurring_matrix(x.size, spread)
        return [
            at + strength * spread * (down @ (streams.normal((rows, y.size, x.size)) @ across))
            for at in (y, x)
        ]

    return _warped(images, source, interpolation, fill_mode, fill_value, data_format)
