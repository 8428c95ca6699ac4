"""Resize, one axis at a time.

Lengths and coordinates are computed in float32, as ONNX Runtime does. A scale of 1/3 or 0.6 is stored
rounded, so float64 arithmetic would put a coordinate just beside the pixel that the scale was meant to give.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.formats.onnx.reader.broadcasting import broadcast_dynamic
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.operators.reshaping import take_indices
from adamas.formats.onnx.reader.registry import operator
from adamas.formats.onnx.reader.tensors import Constant, Dynamic, Tensor, as_lengths, require_constant

Coordinates = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
]
_HALF, _ONE = np.float32(0.5), np.float32(1)
_HALFWAY_TOLERANCE = 1e-6
"""A coordinate this close to halfway between two pixels counts as halfway."""
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda coordinates: np.ceil(coordinates - 0.5 - _HALFWAY_TOLERANCE),
    "round_prefer_ceil": lambda coordinates: np.floor(coordinates + 0.5 + _HALFWAY_TOLERANCE),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _source_coordinates(mode: Coordinates, old: int, new: int, scale: np.float32) -> Array:
    """Return the coordinate of each new pixel along the old axis."""
    coordinates = np.arange(new, dtype=np.float32)
    before, after = np.float32(old), np.float32(new)
    if mode == "asymmetric":
        return coordinates / scale
    if new == 1 and mode in ("align_corners", "pytorch_half_pixel"):
        return coordinates
    if mode == "align_corners":
        return coordinates * (before - _ONE) / (after - _ONE)
    if mode == "half_pixel_symmetric":  # ONNX Runtime computes this one partly in float64.
        shift = before * _HALF * (_ONE - after / (before * scale))
        return np.asarray(float(shift) + (coordinates.astype(float) + 0.5) / float(scale) - 0.5, np.float32)
    return (coordinates + _HALF) / scale - _HALF


def _nearest(x: Dynamic, axis: int, indices: Array) -> Dynamic:
    """Take these pixels. Upsampling by a whole factor is a broadcast, which is cheaper than slices."""
    old = int(x.shape[axis])
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    times = len(indices) // old
    if not np.array_equal(indices, np.arange(old).repeat(times)):
        return take_indices(x, axis, indices.tolist())
    copies = broadcast_dynamic(x.unsqueezed([axis + 1]), [*before, old, times, *after])
    return copies.reshaped([*before, len(indices), *after])


def _linear(builder: NetworkBuilder, x: Dynamic, axis: int, coordinates: Array) -> Dynamic:
    """Interpolate at these coordinates, as a product with a fixed matrix."""
    old = int(x.shape[axis])
    builder.charge([old, len(coordinates)])
    interpolation_matrix = np.maximum(1 - np.abs(np.arange(old)[:, None] - coordinates.clip(0, old - 1)), 0)
    x, _ = x.for_op_along([axis], last=True)
    return x.with_value(x.value @ builder.weight("shares", Constant(interpolation_matrix)))


# `region` and the ignored attributes affect only modes that are refused.
@operator("Resize", ignored=["cubic_coeff_a", "exclude_outside", "extrapolation_value"])
def resize(
    builder: NetworkBuilder,
    x: Dynamic,
    region: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: Literal[0] = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    keep_aspect_ratio_policy: Literal["stretch"] = "stretch",
    mode: Literal["nearest", "linear"] = "nearest",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
) -> Dynamic:
    if builder.opset < 11:
        raise AdamasError("it is supported from opset 11. Export the model with a later one.")
    chosen = range(x.ndim) if axes is None else x.axes(axes)
    targets: list[Any] = (
        require_constant(scales, "scales").array.tolist() if sizes is None else as_lengths(sizes, "sizes")
    )
    changes = []
    for axis, target in zip(chosen, targets, strict=True):
        if target == (1 if sizes is None else x.shape[axis]):
            continue
        old = int(x.for_op_along([axis])[0].shape[axis])
        scale = np.float32(target) if sizes is None else np.float32(int(target)) / np.float32(old)
        new = int(scale * np.float32(old)) if sizes is None else int(target)
        changes.append((axis, old, new, scale))
    if all(old == new for _, old, new, _ in changes):  # ONNX Runtime then copies, whatever the scales.
        return x
    for axis, old, new, scale in changes:
        builder.charge([max(old, new), 8])
        coordinates = _source_coordinates(coordinate_transformation_mode, old, new, scale).astype(float)
        if mode == "linear":
            x = _linear(builder, x, axis, coordinates)
        else:
            x = _nearest(x, axis, _ROUNDINGS[nearest_mode](coordinates).clip(0, old - 1).astype(int))
    return x
