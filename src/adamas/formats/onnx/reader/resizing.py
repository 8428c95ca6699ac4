"""Resize, one axis at a time.

Lengths and coordinates are computed in float32, as ONNX Runtime does. A scale of 1/3 or 0.6 is stored
rounded, so float64 arithmetic would put a coordinate just beside the pixel that the scale was meant to give.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.formats.onnx.reader.broadcasting import stretched
from adamas.formats.onnx.reader.builder import Builder
from adamas.formats.onnx.reader.moves import picked
from adamas.formats.onnx.reader.registry import operator
from adamas.formats.onnx.reader.tensors import (
    Flow,
    Known,
    Tensor,
    axes_of,
    flowing,
    known,
    lengths_of,
    unsqueezed,
)

Coordinates = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
]
_HALF, _ONE = np.float32(0.5), np.float32(1)
_TIE = 1e-6
"""A coordinate this close to halfway between two pixels counts as halfway."""
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5 - _TIE),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _sources(how: Coordinates, old: int, new: int, scale: np.float32) -> Array:
    """Where each new pixel lies among the old."""
    places, before, after = np.arange(new, dtype=np.float32), np.float32(old), np.float32(new)
    if how == "asymmetric":
        return places / scale
    if new == 1 and how in ("align_corners", "pytorch_half_pixel"):
        return places
    if how == "align_corners":
        return places * (before - _ONE) / (after - _ONE)
    if how == "half_pixel_symmetric":  # ONNX Runtime computes this one partly in float64.
        shift = before * _HALF * (_ONE - after / (before * scale))
        return np.asarray(float(shift) + (places.astype(float) + 0.5) / float(scale) - 0.5, np.float32)
    return (places + _HALF) / scale - _HALF


def _nearest(x: Flow, axis: int, places: Array) -> Flow:
    old, before, after = int(x.shape[axis]), x.shape[:axis], x.shape[axis + 1 :]
    if not np.array_equal(places, np.arange(old).repeat(times := len(places) // old)):
        return picked(x, axis, places.tolist())
    copies = stretched(flowing(unsqueezed(x, [axis + 1])), [*before, old, times, *after])
    return copies.reshaped([*before, len(places), *after])


def _linear(builder: Builder, x: Flow, axis: int, places: Array) -> Flow:
    builder.spend([old := int(x.shape[axis]), len(places)])
    shares = np.maximum(1 - np.abs(np.arange(old)[:, None] - places.clip(0, old - 1)), 0)
    x, _ = x.along([axis], last=True)
    return x.holding(x.value @ builder.weight("shares", Known(shares)))


# The region, the fill and the cubic's settings concern only modes that are refused.
@operator("Resize")
def resize(
    builder: Builder,
    data: Tensor,
    region: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: Literal[0] = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch"] = "stretch",
    mode: Literal["nearest", "linear"] = "nearest",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
) -> Flow:
    if builder.opset < 11:
        raise AdamasError("it is supported from opset 11. Export the model with a later one.")
    x = flowing(data)
    chosen = range(len(x.shape)) if axes is None else axes_of(axes, len(x.shape))
    wanted: list[Any] = (
        known(scales, "scales").array.tolist() if sizes is None else lengths_of(sizes, "sizes")
    )
    changes = []
    for axis, given in zip(chosen, wanted, strict=True):
        if given == (1 if sizes is None else x.shape[axis]):
            continue
        old = int(x.along([axis])[0].shape[axis])
        scale = np.float32(given) if sizes is None else np.float32(int(given)) / np.float32(old)
        new = int(scale * np.float32(old)) if sizes is None else int(given)
        changes.append((axis, old, new, scale))
    if all(old == new for _, old, new, _ in changes):  # ONNX Runtime then copies, whatever the scales.
        return x
    for axis, old, new, scale in changes:
        builder.spend([max(old, new), 8])
        places = _sources(coordinate_transformation_mode, old, new, scale).astype(float)
        if mode == "linear":
            x = _linear(builder, x, axis, places)
        else:
            x = _nearest(x, axis, _ROUNDINGS[nearest_mode](places).clip(0, old - 1).astype(int))
    return x
