"""Converters for the layers that reshape, crop, pad and upsample."""

from typing import Any

from adamas.arguments import whole_number
from adamas.errors import AdamasError
from adamas.formats.keras import calls
from adamas.formats.keras.calls import Converter, KerasCall, LayerFunction, by_keywords, same_as
from adamas.formats.keras.layer_config import LayerConfig
from adamas.graph import ops, primitives, views
from adamas.graph.value import MAX_SIZE, Value, as_float
from adamas.nn.layers.convolution import ZeroPadding1D, ZeroPadding2D
from adamas.nn.layers.reshaping import Flatten, Permute, RepeatVector, Reshape


def with_new_axis(x: Value, axis: int, count: int) -> tuple[Value, Value]:
    """Return `x` with a new axis of length 1 at `axis`, and the indices below `count` along that axis."""
    if whole_number("a size", count) > MAX_SIZE:
        raise AdamasError(f"a size of {count:,} is past the limit of {MAX_SIZE:,}.")
    indices = ops.reshape(as_float(primitives.positions(count)), (count, *(1,) * (x.ndim - axis)))
    return x[(*(slice(None),) * axis, None)], indices


def merge_with_next_axis(x: Value, axis: int) -> Value:
    """Reshape `x` so that `axis` and the one after it become one."""
    return ops.reshape(x, (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))


def repeat_along_new_axis(x: Value, axis: int, count: int) -> Value:
    expanded, indices = with_new_axis(x, axis, count)
    return ops.where(indices >= 0, expanded, 0)


def _interpolate(x: Value, axis: int, count: int) -> Value:
    """Return `count` points across each pixel on a new axis, each blended with the nearest neighbour.

    A pixel at an edge is its own neighbour.
    """

    def cut(start: int | None, stop: int | None) -> Value:
        return views.sliced(x, axis, (start, stop, 1))

    extended = ops.concatenate([cut(0, 1), x, cut(-1, None)], axis)
    before, after = (
        with_new_axis(views.sliced(extended, axis, part), axis + 1, count)[0]
        for part in ((0, -2, 1), (2, None, 1))
    )
    expanded, indices = with_new_axis(x, axis + 1, count)
    offsets = (indices + 0.5) / count - 0.5
    return expanded + abs(offsets) * (ops.where(offsets < 0, before, after) - expanded)


def _spatial_axes(call: KerasCall, count: int) -> range:
    if call.x.ndim != count + 2:
        raise AdamasError(f"its input must have {count + 2} axes, but has {call.x.ndim}.")
    return range(1, count + 1)


def _upsampling(config: LayerConfig) -> LayerFunction:
    size, interpolation = config.take("size"), config.take("interpolation", "nearest")
    sizes = size if isinstance(size, list) else [size] * int(config.class_name[-2])
    # Before Keras 2.4, where a pixel's centre lay depended on the version of TensorFlow.
    if interpolation != "nearest" and (interpolation != "bilinear" or config.version < (2, 4)):
        config.refuse("interpolation", interpolation)

    def build(call: KerasCall) -> Value:
        x = call.x
        for axis, count in zip(_spatial_axes(call, len(sizes)), sizes, strict=True):
            if interpolation == "bilinear":
                x = merge_with_next_axis(_interpolate(x, axis, count), axis)
            else:
                x = merge_with_next_axis(repeat_along_new_axis(x, axis + 1, count), axis)
        return x

    return build


def _cropping(call: KerasCall, cropping: Any = None) -> Value:
    x = call.x
    for axis, (before, after) in zip(_spatial_axes(call, len(cropping)), cropping, strict=True):
        x = views.sliced(
            x, axis, (whole_number("cropping", before, 0), -whole_number("cropping", after, 0) or None, 1)
        )
    return x


CONVERTERS = {
    "Cropping1D": Converter(by_keywords(lambda call, cropping=None: _cropping(call, [cropping]))),
    "Cropping2D": Converter(by_keywords(_cropping)),
    "Flatten": calls.stepwise(same_as(Flatten), calls.MaskHandling.IGNORES),
    "Reshape": calls.stepwise(same_as(Reshape, "target_shape"), calls.MaskHandling.IGNORES),
    **dict.fromkeys(("UpSampling1D", "UpSampling2D"), Converter(_upsampling)),
    "Permute": calls.stepwise(same_as(Permute, "dims"), calls.MaskHandling.IGNORES),
    "RepeatVector": Converter(same_as(RepeatVector, "n")),
    "ZeroPadding1D": Converter(same_as(ZeroPadding1D, "padding")),
    "ZeroPadding2D": Converter(same_as(ZeroPadding2D, "padding")),
}
