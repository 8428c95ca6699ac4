"""Keras's two data formats. The graph's ops on sequences, images and volumes take the channels last."""

from collections.abc import Callable, Sequence

from keras.src.backend.config import standardize_data_format

from adamas.errors import AdamasError
from adamas.graph import ops, primitives
from adamas.graph.rows import by_rows
from adamas.graph.value import Value

Lengths = int | Sequence[int]
"""One length for each spatial axis, or one for them all."""


def is_channels_first(data_format: str | None) -> bool:
    return bool(standardize_data_format(data_format) == "channels_first")


def with_channels_last(function: Callable[[Value], Value], x: Value, data_format: str | None) -> Value:
    """Apply a function of a channels-last batch to a batch in this format."""
    if not 3 <= x.ndim <= 5:
        raise AdamasError(f"Expected a batch of sequences, images or volumes, but got the shape {x.shape}.")
    if not is_channels_first(data_format):
        return function(x)
    return ops.moveaxis(function(ops.moveaxis(x, 1, -1)), -1, 1)


def slide(function: Callable[..., Value], x: Value, data_format: str | None, *kernels: Value) -> Value:
    """Apply a function of images or volumes that have `ROWS`, and of kernels.

    A sequence becomes an image that is one pixel high, and so does its kernel.
    """

    def apply(x: Value) -> Value:
        if x.ndim > 3:
            return by_rows(function, x, *kernels)
        y = by_rows(function, x[:, None], *(kernel[None] for kernel in kernels))
        return primitives.reshape(y, (y.shape[0], *y.shape[2:]))

    return with_channels_last(apply, x, data_format)
