"""Reductions by segment, the largest elements, `logsumexp` and distances."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from adamas.graph import ops
from adamas.graph.value import Value
from keras_adamas.src.dtypes import floating, is_float
from keras_adamas.src.errors import ArgumentError
from keras_adamas.src.operands import convert_to_tensor, promote, wrap
from keras_adamas.src.ops import numpy as knp
from keras_adamas.src.ops.arguments import numbers, plain
from keras_adamas.src.ops.numpy.indexing import checked_indices
from keras_adamas.src.ops.numpy.reductions import reduced
from keras_adamas.src.tensor import Tensor


def _limit(dtype: str, end: str) -> float:
    """Return the "min" or the "max" of a type."""
    if is_float(dtype):
        return math.inf if end == "max" else -math.inf
    return end == "max" if dtype == "bool" else getattr(np.iinfo(dtype), end)


def _products_at(start: Value, ids: Value, data: Value) -> Value:
    """The graph cannot scatter by multiplying, so each segment masks all the data."""
    segments = ops.reshape(knp.arange(len(start)).value, (-1, *[1] * data.ndim))
    return ops.prod(ops.where(ops.equal(ids, segments), data, 1), 1)


def _by_segment(op: str, reduction: str | None, neutral: Callable[[str], float]) -> Callable[..., Tensor]:
    """Return a segment op, in which an empty segment is `neutral`, and a negative id leaves an entry out."""

    def apply(data: Any, segment_ids: Any, num_segments: Any = None, sorted: bool = False) -> Tensor:
        tensor, ids, count = convert_to_tensor(data), convert_to_tensor(segment_ids), plain(op, num_segments)
        if count is None:
            count = int(numbers(f"{op} without num_segments", ids).astype(int).max(initial=-1)) + 1
        filler = convert_to_tensor(neutral(tensor.dtype), tensor.dtype)
        start = knp.broadcast_to(filler, (count, *tensor.shape[1:]))
        if not tensor.size or not count:
            return start
        ids = knp.reshape(ids, (-1, *[1] * (tensor.ndim - 1)))
        places = checked_indices(knp.maximum(ids, 0), count, wraps=False)
        kept = knp.where(ids < 0, filler, tensor)
        if reduction is None:
            return wrap(_products_at(start.value, places, kept.value), tensor.dtype)
        return wrap(ops.put_along_axis(start.value, places, kept.value, 0, reduction), tensor.dtype)

    return apply


segment_sum = _by_segment("segment_sum", "add", lambda _: 0)
segment_prod = _by_segment("segment_prod", None, lambda _: 1)
segment_max = _by_segment("segment_max", "max", lambda dtype: _limit(dtype, "min"))
segment_min = _by_segment("segment_min", "min", lambda dtype: _limit(dtype, "max"))


def top_k(x: Any, k: Any, sorted: bool = True, is_stable: bool = True) -> tuple[Tensor, Tensor]:
    tensor, count = convert_to_tensor(x), plain("top_k", k)
    if not tensor.ndim or not 0 <= count <= tensor.shape[-1]:
        raise ArgumentError(f"top_k cannot pick {count} elements along the last axis of {tensor.shape}.")
    if not tensor.size or not count:
        return tensor[..., :count], knp.zeros((*tensor.shape[:-1], count), "int32")
    values, indices = ops.top_k(
        tensor.value.astype("int32") if tensor.dtype == "bool" else tensor.value, count
    )
    return wrap(values, tensor.dtype), wrap(indices)


def in_top_k(targets: Any, predictions: Any, k: Any) -> Tensor:
    """Ties count for the target, and a target whose score is NaN ranks last."""
    scores = convert_to_tensor(predictions)
    own = knp.take_along_axis(scores, knp.expand_dims(targets, -1), -1)
    return knp.less(knp.sum(scores > knp.where(knp.isnan(own), _limit(scores.dtype, "min"), own), -1), k)


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    tensor = convert_to_tensor(x)
    return reduced(
        ops.logsumexp, convert_to_tensor(x, "float32"), axis, keepdims, floating(tensor.dtype), -math.inf
    )


def cdist(x: Any, y: Any) -> Tensor:
    values, dtype = promote(x, y, to_float=True)
    a, b = (wrap(value, dtype) for value in values)
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise ArgumentError(f"cdist needs two sets of points of one length, but got {a.shape} and {b.shape}.")
    return knp.sqrt(knp.sum(knp.square(a[..., None, :] - b[..., None, :, :]), -1))
