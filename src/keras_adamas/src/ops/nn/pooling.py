"""The pools, of sequences, images and volumes."""

from functools import partial
from typing import Any

import numpy as np

from adamas.arguments import per_axis
from adamas.graph import ops
from adamas.graph.spatial import windows
from adamas.graph.spatial.bands import Band, resample
from adamas.graph.spatial.windows import Window
from adamas.graph.value import Shape, Value, as_float
from adamas.nn.layers.spatial.windows import padded_window, padding_mode, window_lengths
from keras_adamas.src.errors import checking_arguments
from keras_adamas.src.operands import promote, wrap
from keras_adamas.src.ops.arguments import plain
from keras_adamas.src.ops.nn.layouts import Lengths, slide, with_channels_last
from keras_adamas.src.tensor import Tensor

__all__ = ["adaptive_average_pool", "adaptive_max_pool", "average_pool", "max_pool"]


def _pooled(
    op: str, x: Value, size: Lengths, strides: Lengths, padding: str, data_format: str | None
) -> Value:
    def checked(name: str, lengths: Lengths) -> Shape:
        return window_lengths(name, plain(op, lengths), x.ndim - 2)

    def pool(images: Value) -> Value:
        window = Window(checked("pool_size", size), checked("strides", strides))
        return windows.pool(op, images, padded_window(window, padding_mode(padding), images))

    return slide(pool, x, data_format)


@checking_arguments
def _pool(
    op: str,
    inputs: Any,
    pool_size: Lengths,
    strides: Lengths | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    (x,), dtype = promote(inputs, to_float=op == "average_pool")
    return wrap(
        _pooled(op, x, pool_size, pool_size if strides is None else strides, padding, data_format), dtype
    )


def _pooled_to_length(op: str, x: Value, axis: int, length: int) -> Value:
    """Pool one axis. Window `i` covers every entry that overlaps the `i`-th of `length` equal parts."""
    old, outputs = x.shape[axis], np.arange(length)[:, None]
    starts, stops = outputs * old // length, -(-(outputs + 1) * old // length)
    places = starts + np.arange((stops - starts).max())
    inputs = np.minimum(places, stops - 1)
    if op == "max_pool":
        return ops.max(ops.take(x, inputs, axis), axis + 1)  # type: ignore[arg-type]
    weights = (places < stops) / (stops - starts)
    return resample(
        as_float(x), axis, Band(np.broadcast_to(outputs, places.shape), inputs, weights, (length, old))
    )


@checking_arguments
def _adaptive_pool(op: str, inputs: Any, output_size: Lengths, data_format: str | None = None) -> Tensor:
    def pool(x: Value) -> Value:
        lengths = per_axis("output_size", plain(op, output_size), x.ndim - 2)
        size, remainders = zip(*map(divmod, x.shape[1:-1], lengths), strict=True)
        if not any(remainders):
            return _pooled(op, x, size, size, "valid", "channels_last")
        for axis, length in enumerate(lengths, 1):
            x = _pooled_to_length(op, x, axis, length)
        return x

    (x,), dtype = promote(inputs, to_float=op == "average_pool")
    return wrap(with_channels_last(pool, x, data_format), dtype)


max_pool = partial(_pool, "max_pool")
average_pool = partial(_pool, "average_pool")
adaptive_max_pool = partial(_adaptive_pool, "max_pool")
adaptive_average_pool = partial(_adaptive_pool, "average_pool")
