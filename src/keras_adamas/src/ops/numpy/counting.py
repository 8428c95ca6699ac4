"""The ops in which the shape of the result depends on the numbers, so that those must be known."""

from typing import Any

import numpy as np

from adamas.graph import ops, primitives
from adamas.graph.indexing import scatter
from keras_adamas.src.errors import ArgumentError, unsupported
from keras_adamas.src.operands import convert_to_tensor, value_of, wrap
from keras_adamas.src.ops.arguments import checked_axis, numbers, plain
from keras_adamas.src.ops.numpy.creation import ones_like, zeros
from keras_adamas.src.ops.numpy.indexing import checked_indices, take
from keras_adamas.src.ops.numpy.joining import concatenate
from keras_adamas.src.ops.numpy.shapes import broadcast_to, ravel
from keras_adamas.src.tensor import Tensor, adopt


def nonzero(x: Any) -> tuple[Tensor, ...]:
    return tuple(adopt(places) for places in np.nonzero(numbers("nonzero", x)))


def bincount(x: Any, weights: Any = None, minlength: Any = 0, sparse: bool = False) -> Tensor:
    """In a trace, there are just `minlength` bins, and a number past them is a bad index."""
    if sparse:
        raise unsupported("sparse tensors")
    tensor, length = convert_to_tensor(x), plain("bincount", minlength)
    amounts = ones_like(tensor, "int32") if weights is None else convert_to_tensor(weights)
    if tensor.ndim not in (1, 2) or amounts.shape != tensor.shape:
        raise ArgumentError(
            f"bincount takes one or two axes, and weights of the same shape as {tensor.shape}."
        )
    if tensor.is_known or not length:
        length = max(
            length, int(numbers("bincount without minlength", tensor).astype(int).max(initial=-1)) + 1
        )
    shape, dtype = (*tensor.shape[:-1], length), "int32" if amounts.dtype == "bool" else amounts.dtype
    if not tensor.size:
        return zeros(shape, dtype)
    places, parts = checked_indices(tensor, length, wraps=False), value_of(amounts, dtype)
    rows = [ops.reshape(each, (-1, each.shape[-1])) for each in (zeros(shape, dtype).value, places, parts)]
    return wrap(primitives.reshape(scatter(rows[0], rows[1], rows[2], 1, "sum"), shape), dtype)


def unique(
    x: Any,
    sorted: bool = True,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    size: Any = None,
    fill_value: Any = None,
) -> Any:
    tensor = convert_to_tensor(x)
    axis = None if axis is None else checked_axis("unique", axis, tensor.ndim)
    array = numbers("unique", tensor).astype(tensor.value.dtype)
    _, first, inverse, counts = np.unique(array, True, True, True, axis, equal_nan=False)
    lines, axis = (ravel(tensor), 0) if axis is None else (tensor, axis)
    size = len(first) if size is None else plain("unique", size)
    first, counts, lacking = first[:size], counts[:size], max(size - len(first), 0)
    values = take(lines, first, axis)  # A lookup lets gradients through.
    if lacking:
        filler = fill_value if fill_value is not None else take(values, [0], axis) if len(first) else 0
        shape = (*lines.shape[:axis], lacking, *lines.shape[axis + 1 :])
        values = concatenate([values, broadcast_to(convert_to_tensor(filler, tensor.dtype), shape)], axis)
        first = np.pad(first, (0, lacking), constant_values=first[0] if len(first) else 0)
        counts = np.pad(counts, (0, lacking))
    asked = zip((return_index, return_inverse, return_counts), (first, inverse, counts), strict=True)
    extras = [adopt(extra) for is_asked, extra in asked if is_asked]
    return (values, *extras) if extras else values
