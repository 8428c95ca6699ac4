"""The draws that initializers and layers use."""

from numbers import Real
from typing import Any

from adamas.errors import AdamasError
from adamas.graph import composites, ops
from adamas.graph.ops.indexing.gathering import take_unchecked
from adamas.graph.value import Value, cast, constant
from keras_adamas.src.dtypes import canonical
from keras_adamas.src.errors import checking_arguments
from keras_adamas.src.operands import convert_to_tensor, promote, value_of, wrap
from keras_adamas.src.random.streams import Streams, as_shape
from keras_adamas.src.tensor import Tensor


def _scaled(numbers: Value, offset: Any, factor: Any, dtype: Any) -> Tensor:
    """Return `offset + factor * numbers`. The settings may be tensors, and then have gradients."""
    if not (isinstance(factor, Real) and factor == 1):
        numbers = numbers * value_of(factor, "float32")
    if not (isinstance(offset, Real) and offset == 0):
        numbers = numbers + value_of(offset, "float32")
    return wrap(numbers, canonical(dtype))


def uniform(shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: Any = None) -> Tensor:
    are_numbers = isinstance(minval, Real) and isinstance(maxval, Real)
    width = (
        maxval - minval if are_numbers else wrap(value_of(maxval, "float32") - value_of(minval, "float32"))
    )
    return _scaled(Streams(seed).uniform(as_shape(shape)), minval, width, dtype)


def normal(shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None) -> Tensor:
    return _scaled(Streams(seed).normal(as_shape(shape)), mean, stddev, dtype)


def truncated_normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None
) -> Tensor:
    return _scaled(Streams(seed).truncated_normal(as_shape(shape)), mean, stddev, dtype)


def randint(shape: Any, minval: Any, maxval: Any, dtype: Any = "int32", seed: Any = None) -> Tensor:
    """An empty range gives `minval`, as on JAX."""
    low, high = (
        constant(bound, "int64") if isinstance(bound, Real) else cast(value_of(bound), "int64")
        for bound in (minval, maxval)
    )
    return wrap(low + Streams(seed).integers(as_shape(shape)) % ops.maximum(high - low, 1), dtype or "int32")


def categorical(logits: Any, num_samples: int, dtype: Any = "int32", seed: Any = None) -> Tensor:
    """Take the largest logit after adding Gumbel's noise, so a logit of minus infinity is never drawn."""
    scores = value_of(logits, "float32")
    fractions = Streams(seed).positive((scores.shape[0], *as_shape([num_samples]), scores.shape[1]))
    return wrap(ops.argmax(scores[:, None] - ops.log(-ops.log(fractions)), -1), dtype or "int32")


@checking_arguments
def shuffle(x: Any, axis: int = 0, seed: Any = None) -> Tensor:
    """As on JAX, each line along `axis` gets an order of its own."""
    x = convert_to_tensor(x)
    if not x.size:
        return convert_to_tensor(x)
    order = ops.argsort(Streams(seed).uniform(x.shape), axis)
    return wrap(take_unchecked(x.value, order, axis % x.ndim), x.dtype)


@checking_arguments
def dropout(inputs: Any, rate: Any, noise_shape: Any = None, seed: Any = None) -> Tensor:
    (x,), dtype = promote(inputs, to_float=True)
    if isinstance(rate, Real) and not 0 < float(rate) < 1:
        if rate not in (0, 1):
            raise AdamasError(f"A dropout rate must be from 0 to 1, but is {rate}.")
        return wrap(ops.zeros_like(x) if rate else x, dtype)
    shape = x.shape
    if noise_shape is not None:
        first = x.ndim - len(noise_shape)
        shape = as_shape(
            [x.shape[first + n] if length is None else length for n, length in enumerate(noise_shape)]
        )
    fractions = Streams(seed).uniform(shape)
    if isinstance(rate, Real):
        return wrap(x * composites.kept(fractions, float(rate)), dtype)
    share = value_of(rate, "float32")
    return wrap(ops.where(fractions >= share, x / ops.where(share < 1, 1 - share, 1), 0), dtype)
