"""Batch and layer normalization. Keras's own `rms_normalization` already gives Adamas's graph."""

from collections.abc import Sequence
from typing import Any

from adamas.graph import ops, primitives
from adamas.graph.batch_norm import normalized, variance_about
from adamas.graph.value import Value, constant
from adamas.nn.layers.normalization import layer_norm
from keras_adamas.src.errors import checking_arguments
from keras_adamas.src.operands import promote, result_type, value_of, wrap
from keras_adamas.src.tensor import Tensor

__all__ = ["batch_normalization", "layer_normalization", "moments"]

_MAX_FLOAT16 = 65504.0


def _along(weight: Any, default: float, x: Value, axes: Sequence[int]) -> Value:
    """Return a weight that has the lengths of these axes, or else its default, to broadcast with `x`."""
    if weight is None:
        return constant(default)
    value, axes = value_of(weight, "float32"), [axis % x.ndim for axis in axes]
    if value.ndim == x.ndim or value.size == 1:
        return value
    return ops.reshape(value, [x.shape[axis] if axis in axes else 1 for axis in range(min(axes), x.ndim)])


@checking_arguments
def moments(
    x: Any, axes: int | Sequence[int], keepdims: bool = False, synchronized: bool = False
) -> tuple[Tensor, Tensor]:
    """Return the mean and the variance. A step has one replica, so `synchronized` changes nothing."""
    (value,), dtype = promote(x, to_float=True)
    # Statistics along the last axes broadcast as they are. Without a reshape, they fuse as Adamas's own do.
    shape = ops.mean(value, axes, keepdims=True).shape
    reduced = ops.mean(value, axes).shape
    inner = reduced if shape == (1,) * (value.ndim - len(reduced)) + reduced else shape

    def average(terms: Value) -> Value:
        return primitives.reshape(ops.mean(terms, axes, keepdims=True), inner)

    centre = ops.stop_gradient(average(value))
    residual = average(value - centre)
    results = [centre + residual, variance_about(centre, residual, value, average)]
    if dtype == "float16":
        results = [ops.clip(each, -_MAX_FLOAT16, _MAX_FLOAT16) for each in results]
    mean, variance = (
        wrap(primitives.reshape(each, shape if keepdims else reduced), dtype) for each in results
    )
    return mean, variance


@checking_arguments
def batch_normalization(
    x: Any, mean: Any, variance: Any, axis: int, offset: Any = None, scale: Any = None, epsilon: float = 1e-3
) -> Tensor:
    dtype = result_type(*(each for each in (x, mean, variance, offset, scale, 1.0) if each is not None))
    value = value_of(x, dtype)

    def along(weight: Any, default: float = 0) -> Value:
        return _along(weight, default, value, [axis])

    factor = along(scale, 1) / ops.sqrt(along(variance) + epsilon)
    total = value_of(mean, "float32")
    total = total.inputs[0] if total.op == "reshape" else total
    # A mean from `moments` is taken apart again, since its gradient then needs no more passes over `x`.
    if (
        total.op == "add"
        and total.inputs[0].op == "stop_gradient"
        and total.inputs[0].shape == total.inputs[1].shape
    ):
        centre, residual = (along(wrap(ops.ravel(part))) for part in total.inputs)
        return wrap(normalized(value, centre, residual, factor, along(offset)), dtype)
    return wrap(normalized(value, along(mean), None, factor, along(offset)), dtype)


@checking_arguments
def layer_normalization(x: Any, gamma: Any, beta: Any, axis: Sequence[int], epsilon: float) -> Tensor:
    (value,), dtype = promote(x, to_float=True)
    scale, shift = _along(gamma, 1, value, axis), _along(beta, 0, value, axis)
    return wrap(layer_norm(value, scale, shift, list(axis), epsilon), dtype)
