"""The cross-entropies, the encodings of labels, and PSNR.

Where the probabilities come straight from a softmax or a sigmoid, the loss is computed from its logits. It
then keeps its gradient where a probability is below Keras's epsilon, at which any others are clipped.
"""

from typing import Any

from keras.src.backend import config

from adamas.errors import AdamasError
from adamas.graph import ops, primitives
from adamas.graph.ops.indexing.checks import is_whole_within
from adamas.graph.row_checks import with_check
from adamas.graph.value import Value, as_float
from adamas.nn.optimization.losses import before_activation, sigmoid_cross_entropy, softmax_cross_entropy
from keras_adamas.src.errors import checking_arguments, unsupported
from keras_adamas.src.operands import promote, value_of, wrap
from keras_adamas.src.tensor import Tensor

__all__ = [
    "binary_crossentropy",
    "categorical_crossentropy",
    "multi_hot",
    "one_hot",
    "psnr",
    "sparse_categorical_crossentropy",
]


def _check_same_shape(target: Value, output: Value) -> None:
    if target.shape != output.shape:
        raise AdamasError(
            f"A loss's operands must have the same shape, but have {target.shape} and {output.shape}."
        )


def _clipped(probabilities: Value) -> Value:
    return ops.clip(probabilities, config.epsilon(), 1 - config.epsilon())


def _classes_last(x: Value, axis: int) -> Value:
    if not x.shape:
        raise AdamasError("This loss needs an axis of classes, but the output is a single number.")
    return ops.moveaxis(x, axis, -1)


def _logits(output: Value, from_logits: bool) -> Value | None:
    return output if from_logits else before_activation(output, "softmax") if output.shape else None


def _log_probabilities(output: Value) -> Value:
    return ops.log(_clipped(output / ops.sum(output, -1, keepdims=True)))


@checking_arguments
def categorical_crossentropy(target: Any, output: Any, from_logits: bool = False, axis: int = -1) -> Tensor:
    (y, p), dtype = promote(target, output, to_float=True)
    _check_same_shape(y, p)
    y, p = _classes_last(y, axis), _classes_last(p, axis)
    if (z := _logits(p, from_logits)) is not None:
        return wrap(softmax_cross_entropy(y, z), dtype)
    return wrap(-ops.sum(y * _log_probabilities(p), -1), dtype)


@checking_arguments
def sparse_categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Tensor:
    (p,), dtype = promote(output, to_float=True)
    given, p = value_of(target), _classes_last(p, axis)
    if given.ndim == p.ndim and given.shape[axis] == 1:
        given = ops.squeeze(given, axis)
    if given.shape != p.shape[:-1]:
        raise AdamasError(
            f"Labels must have the same shape as the output without its classes, {p.shape[:-1]}, but have "
            f"{given.shape}. For one-hot targets, use categorical_crossentropy."
        )
    labels = given.astype("int32")[..., None]
    if (z := _logits(p, from_logits)) is not None:
        losses = softmax_cross_entropy(labels, z)[..., 0]
    else:
        is_label = ops.equal(primitives.positions(p.shape[-1]), labels)
        losses = -ops.sum(ops.where(is_label, _log_probabilities(p), 0), -1)
    is_valid = is_whole_within(given if given.dtype == "float32" else labels[..., 0], 0, p.shape[-1])
    return wrap(with_check("label", is_valid, losses), dtype)


@checking_arguments
def binary_crossentropy(target: Any, output: Any, from_logits: bool = False) -> Tensor:
    (p,), dtype = promote(output, to_float=True)
    y = value_of(target, dtype)
    _check_same_shape(y, p)
    if (z := p if from_logits else before_activation(p, "sigmoid")) is not None:
        return wrap(sigmoid_cross_entropy(y, z), dtype)
    p = _clipped(p)
    return wrap(-(y * ops.log(p) + (1 - y) * ops.log(1 - p)), dtype)


@checking_arguments
def one_hot(x: Any, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False) -> Tensor:
    """An index outside the classes gives only zeros, as Keras documents."""
    if sparse:
        raise unsupported("sparse tensors")
    indices = ops.expand_dims(value_of(x), axis)
    classes = primitives.positions(int(num_classes))[(..., *[None] * (~axis % indices.ndim))]
    return wrap(ops.equal(indices, classes), dtype or config.floatx())


def multi_hot(x: Any, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False) -> Tensor:
    indices = value_of(x, "int32")
    each = one_hot(wrap(indices), num_classes, axis, "float32", sparse)
    return wrap(ops.max(each.value, int(indices.ndim > 1)), dtype or config.floatx())


@checking_arguments
def psnr(x1: Any, x2: Any, max_val: Any) -> Tensor:
    (a, b), dtype = promote(x1, x2, to_float=True)
    if a.shape != b.shape:
        raise AdamasError(f"psnr compares arrays of one shape, but got {a.shape} and {b.shape}.")
    return wrap(
        20 * ops.log10(as_float(value_of(max_val))) - 10 * ops.log10(ops.mean(ops.square(a - b))), dtype
    )
