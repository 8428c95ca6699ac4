"""The rule for `resize`. It gives ONNX's own Resize wherever runtimes compute the same with that."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from adamas.errors import AdamasError
from adamas.formats.onnx.writer.converter import ChannelsFirst, Converted, GraphConverter, Rule, nchw_axes
from adamas.graph.spatial.bands import Band
from adamas.graph.spatial.resize import bands
from adamas.graph.spatial.sampling import Sampling
from adamas.graph.value import UNKNOWN, Value


def _resize(op: GraphConverter, value: Value) -> Converted:
    (x, *rulers), axes, sampling = value.inputs, value.attrs["resized"], value.attrs["sampling"]
    is_image = x.ndim > 2 and x.ndim - 1 not in axes
    is_exact = (sampling.method, sampling.rounding) == ("nearest", "exact")
    order = nchw_axes(x.ndim) if is_image else list(range(x.ndim))
    y = op.channels_first(x) if is_image else op.tensor(x)
    if attributes := _attributes(value, [order.index(axis) for axis in axes]):
        if sampling.method == "cubic":  # ONNX Runtime would move a Transpose past it, and then refuse it.
            y = op("Reshape", y, op("Shape", y))
        y = op("Resize", y, "", *_targets(op, y, value, order), **attributes)
    elif not rulers and UNKNOWN not in (x.shape[axis] for axis in axes):
        for axis, band in bands(value):
            y = _blended(op, y, order.index(axis), x.ndim, band)
    elif is_exact and value.attrs["fit"] == "stretch" and value.attrs["sizes"]:
        for axis, size in zip(map(order.index, axes), _sizes(op, value), strict=True):
            twice = op("Mul", size, [2])
            odd = op("Range", np.int64(1), op("Squeeze", twice), np.int64(2))
            y = op("Gather", y, op("Div", op("Mul", odd, op.length(y, axis)), twice), axis=axis)
    else:
        raise AdamasError(
            "ONNX's Resize cannot antialias, crop to a size, keep an aspect ratio or use this interpolation "
            "on images of any size. Export ad.Sequential([ad.Input((height, width, channels)), model])."
        )
    return ChannelsFirst(y) if is_image else y


def _attributes(value: Value, axes: list[int]) -> dict[str, Any]:
    """Return the attributes of a Resize that equals `value` along these axes of its tensor, if one does."""
    sampling: Sampling = value.attrs["sampling"]
    sizes, scales = value.attrs["sizes"], value.attrs["scales"]
    if (
        value.attrs["fit"] != "stretch"
        or (sizes and scales)
        or sampling.coordinates == "half_pixel_symmetric"
    ):
        return {}
    attributes = {"mode": sampling.method, "coordinate_transformation_mode": sampling.coordinates}
    if sampling.method == "nearest":
        if sampling.rounding != "exact":
            return attributes | {"nearest_mode": sampling.rounding}
        is_whole = scales and all(scale.is_integer() for scale in scales)
        return attributes | {"nearest_mode": "round_prefer_floor"} if is_whole else {}
    # ONNX Runtime blends only along the axes after the channels.
    ranks = {"linear": (3, 4, 5), "cubic": (4,)}.get(sampling.method, ())
    if sampling.antialias or value.ndim not in ranks or min(axes) < 2:
        return {}
    if sampling.method == "linear":
        return attributes
    return attributes | {
        "cubic_coeff_a": sampling.cubic_coefficient,
        "exclude_outside": int(sampling.excludes_outside),
    }


def _sizes(op: GraphConverter, value: Value) -> list[str]:
    """Return each new length as a vector of one element."""
    rulers = map(op.tensor, value.inputs[1:])
    return [op.length(next(rulers), 0) if n is UNKNOWN else op.named([n]) for n in value.attrs["sizes"]]


def _targets(op: GraphConverter, x: str, value: Value, order: list[int]) -> list[Any]:
    """Return a Resize's last inputs, which are its scales, or none and then its sizes."""
    axes = value.attrs["resized"]
    if scales := value.attrs["scales"]:
        return [np.array([scales[axes.index(axis)] if axis in axes else 1 for axis in order], np.float32)]
    sizes = dict(zip(axes, _sizes(op, value), strict=True))
    lengths = [sizes[axis] if axis in sizes else op.length(x, i) for i, axis in enumerate(order)]
    return ["", op.joined(lengths, 0)]


def _blended(op: GraphConverter, x: str, axis: int, rank: int, band: Band) -> str:
    """Multiply an axis by a band, by gathering the entries under each of its rows."""
    if band.weights.shape[1] == 1 and (band.weights == 1).all():
        return op("Gather", x, band.starts.astype(np.int64), axis=axis)
    weights = band.weights.reshape(*band.weights.shape, *(1,) * (rank - axis - 1))
    terms = op("Mul", op("Gather", x, band.inputs.astype(np.int64), axis=axis), weights)
    return op("ReduceSum", terms, [axis + 1], keepdims=0)


RULES: Mapping[str, Rule] = {"resize": _resize}
