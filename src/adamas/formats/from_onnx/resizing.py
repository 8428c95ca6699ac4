"""Resize, one axis at a time."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.formats.from_onnx.broadcasting import stretched
from adamas.formats.from_onnx.builder import Builder
from adamas.formats.from_onnx.moves import picked
from adamas.formats.from_onnx.registry import operator
from adamas.formats.from_onnx.tensors import (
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
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _sources(how: Coordinates, old: int, new: int, scale: float) -> Array:
    """Where each new pixel lies among the old."""
    places = np.arange(new, dtype=float)
    if how == "asymmetric":
        return places / scale
    if new == 1 and how in ("align_corners", "pytorch_half_pixel"):
        return places
    if how == "align_corners":
        return places * (old - 1) / (new - 1)
    shift = old / 2 * (1 - new / (old * scale)) if how == "half_pixel_symmetric" else 0
    return (places + 0.5) / scale - 0.5 + shift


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
    for axis, given in zip(chosen, wanted, strict=True):
        if given == (1 if sizes is None else x.shape[axis]):
            continue
        old = int(x.along([axis])[0].shape[axis])
        new, scale = (int(old * given), given) if sizes is None else (int(given), int(given) / old)
        builder.spend([max(old, new), 8])
        places = _sources(coordinate_transformation_mode, old, new, scale)
        if mode == "linear":
            x = _linear(builder, x, axis, places)
        else:  # Rounding first keeps a place that is exactly on a pixel, or halfway, from falling short.
            x = _nearest(x, axis, _ROUNDINGS[nearest_mode](places.round(9)).clip(0, old - 1).astype(int))
    return x
