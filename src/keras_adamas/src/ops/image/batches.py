"""Treating one image or several, in either data format, as a channels-last batch."""

from collections.abc import Callable
from typing import Any

from adamas.errors import AdamasError
from adamas.graph.value import Value, as_float
from keras_adamas.src.operands import convert_to_tensor, wrap
from keras_adamas.src.ops.nn.layouts import with_channels_last
from keras_adamas.src.tensor import Tensor


def on_batch(
    function: Callable[[Value], Value], images: Any, data_format: str | None, dtype: Any = None
) -> Tensor:
    """Apply a function of float32 (rows, height, width, channels). By default, the images keep their type."""
    images = convert_to_tensor(images)
    if images.ndim not in (3, 4):
        raise AdamasError(f"One image has 3 axes and a batch has 4, but got the shape {images.shape}.")
    x = as_float(images.value)
    y = with_channels_last(function, x if x.ndim == 4 else x[None], data_format)
    return wrap(y if x.ndim == 4 else y[0], dtype or images.dtype)
