"""Layers that move elements about."""

from adamas.arguments import whole
from adamas.errors import AdamasError
from adamas.formats.keras.calls import Call, Kind, Step, like
from adamas.formats.keras.options import Options
from adamas.graph import ops, primitives, views
from adamas.graph.value import MAX_SIZE, Value, as_float
from adamas.nn.layers.convolution import ZeroPadding1D, ZeroPadding2D


def spread(x: Value, axis: int, count: int) -> tuple[Value, Value]:
    """`x` with a new axis of 1 at `axis`, and the numbers below `count` along that axis."""
    if whole("a size", count) > MAX_SIZE:
        raise AdamasError(f"a size of {count:,} is past the limit of {MAX_SIZE:,}.")
    places = ops.reshape(as_float(primitives.positions(count)), (count, *(1,) * (len(x.shape) - axis)))
    return x[(*(slice(None),) * axis, None)], places


def joined(x: Value, axis: int) -> Value:
    """`axis` and the next as one."""
    return ops.reshape(x, (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))


def repeated(x: Value, axis: int, count: int) -> Value:
    wide, places = spread(x, axis, count)
    return ops.where(places >= 0, wide, 0)


def _blended(x: Value, axis: int, count: int) -> Value:
    """`count` points across each pixel, each between its centre and a neighbour's. An edge is its own."""

    def cut(start: int | None, stop: int | None) -> Value:
        return views.sliced(x, axis, (start, stop, 1))

    edged = ops.concatenate([cut(0, 1), x, cut(-1, None)], axis)
    before, after = (
        spread(views.sliced(edged, axis, part), axis + 1, count)[0] for part in ((0, -2, 1), (2, None, 1))
    )
    wide, places = spread(x, axis + 1, count)
    offsets = (places + 0.5) / count - 0.5
    return wide + abs(offsets) * (ops.where(offsets < 0, before, after) - wide)


def _spatial_axes(call: Call, count: int) -> range:
    if len(call.x.shape) != count + 2:
        raise AdamasError(f"its input must have {count + 2} axes, but has {len(call.x.shape)}.")
    return range(1, count + 1)


def _upsampling(options: Options) -> Step:
    size, interpolation = options("size"), options("interpolation", "nearest")
    sizes = size if isinstance(size, list) else [size] * int(options.kind[-2])
    # Before Keras 2.4, where a pixel's centre lay depended on the version of TensorFlow.
    if interpolation != "nearest" and (interpolation != "bilinear" or options.version < (2, 4)):
        options.refuse("interpolation", interpolation)

    def step(call: Call) -> Value:
        x = call.x
        for axis, count in zip(_spatial_axes(call, len(sizes)), sizes, strict=True):
            x = joined(
                _blended(x, axis, count) if interpolation == "bilinear" else repeated(x, axis + 1, count),
                axis,
            )
        return x

    return step


def _cropping(options: Options) -> Step:
    widths = [options("cropping")] if options.kind == "Cropping1D" else options("cropping")

    def step(call: Call) -> Value:
        x = call.x
        for axis, (before, after) in zip(_spatial_axes(call, len(widths)), widths, strict=True):
            x = views.sliced(x, axis, (whole("cropping", before, 0), -whole("cropping", after, 0) or None, 1))
        return x

    return step


def _reshape(options: Options) -> Step:
    shape = options("target_shape") if options.kind == "Reshape" else [-1]
    return lambda call: ops.reshape(call.x, (*call.x.shape[: 1 + call.lead], *_filled(call, shape)))


def _filled(call: Call, shape: list[int]) -> list[int]:
    """Under a time axis of unknown length, the whole row's size cannot say what -1 stands for."""
    return list(ops.reshape(call.x[(slice(None), *(0,) * call.lead)], (-1, *shape)).shape[1:])


def _permute(options: Options) -> Step:
    axes = options("dims")
    return lambda call: ops.transpose(call.x, (0, *axes))


def _repeat_vector(options: Options) -> Step:
    count = options("n")
    return lambda call: repeated(call.x, 1, count)


KINDS = {
    **dict.fromkeys(("Cropping1D", "Cropping2D"), Kind(_cropping)),
    **dict.fromkeys(("Flatten", "Reshape"), Kind(_reshape, is_stepwise=True)),
    **dict.fromkeys(("UpSampling1D", "UpSampling2D"), Kind(_upsampling)),
    "Permute": Kind(_permute),
    "RepeatVector": Kind(_repeat_vector),
    "ZeroPadding1D": Kind(like(ZeroPadding1D, "padding")),
    "ZeroPadding2D": Kind(like(ZeroPadding2D, "padding")),
}
