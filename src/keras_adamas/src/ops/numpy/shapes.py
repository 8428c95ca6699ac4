"""The ops that rearrange, repeat or blank out the elements of one tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from adamas.graph import ops, primitives
from adamas.graph.value import Value
from keras_adamas.src.errors import ArgumentError, checking_arguments
from keras_adamas.src.operands import convert_to_tensor, value_of, wrap
from keras_adamas.src.ops.arguments import plain, shape_after
from keras_adamas.src.output_spec import TRUSTS_RESHAPES, placeholder
from keras_adamas.src.tensor import Tensor, adopt


def same_type(x: Tensor, value: Value) -> Tensor:
    """Return elements of `x` as a tensor of its type. They fit it, so narrow integers need no wrapping."""
    return Tensor(value, x.dtype) if value.dtype == x.value.dtype else wrap(value, x.dtype)


@checking_arguments
def _moved(function: Callable[..., Any], op: Callable[..., Value] | None, x: Any, *arguments: Any) -> Tensor:
    """Apply the graph's version of one of NumPy's functions. Without an `op`, it is only a reshape."""
    tensor, arguments = convert_to_tensor(x), plain(function.__name__, arguments)
    shape = shape_after(function, tensor, *arguments)
    if 0 in shape or not tensor.size:
        return adopt(np.zeros(shape), tensor.dtype)
    return same_type(tensor, op(tensor.value, *arguments) if op else primitives.reshape(tensor.value, shape))


def reshape(x: Any, newshape: Any) -> Tensor:
    if TRUSTS_RESHAPES.get() and min(shape := np.ravel(plain("reshape", newshape)).tolist(), default=0) > 0:
        return placeholder(shape, convert_to_tensor(x).dtype)
    return _moved(np.reshape, None, x, newshape)


def ravel(x: Any) -> Tensor:
    return _moved(np.ravel, None, x)


def expand_dims(x: Any, axis: Any) -> Tensor:
    return _moved(np.expand_dims, None, x, axis)


def squeeze(x: Any, axis: Any = None) -> Tensor:
    return _moved(np.squeeze, None, x, axis)


def broadcast_to(x: Any, shape: Any) -> Tensor:
    return _moved(np.broadcast_to, ops.broadcast_to, x, shape)


def transpose(x: Any, axes: Any = None) -> Tensor:
    return _moved(np.transpose, ops.transpose, x, axes)


def swapaxes(x: Any, axis1: Any, axis2: Any) -> Tensor:
    return _moved(np.swapaxes, ops.swapaxes, x, axis1, axis2)


def moveaxis(x: Any, source: Any, destination: Any) -> Tensor:
    return _moved(np.moveaxis, ops.moveaxis, x, source, destination)


def _flipped(x: Value, axis: Any) -> Value:
    """Two flips cancel. A Bidirectional layer flips back what its backward layer has flipped."""
    y = ops.flip(x, axis)
    is_same_slice = x.op == y.op == "slice" and x.attrs == y.attrs and y.inputs[0] is x
    return x.inputs[0] if is_same_slice and x.inputs[0].shape == x.shape else y


def flip(x: Any, axis: Any = None) -> Tensor:
    return _moved(np.flip, _flipped, x, axis)


def tile(x: Any, repeats: Any) -> Tensor:
    return _moved(np.tile, ops.tile, x, repeats)


def repeat(x: Any, repeats: Any, axis: Any = None) -> Tensor:
    return _moved(np.repeat, ops.repeat, x, repeats, axis)


def diag(x: Any, k: Any = 0) -> Tensor:
    return _moved(np.diag, ops.diag, x, k)


def diagonal(x: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Tensor:
    return _moved(np.diagonal, ops.diagonal, x, offset, axis1, axis2)


def tril(x: Any, k: Any = 0) -> Tensor:
    tensor = convert_to_tensor(x)
    return same_type(tensor, ops.tril(tensor.value, plain("tril", k))) if tensor.size else tensor


def triu(x: Any, k: Any = 0) -> Tensor:
    tensor = convert_to_tensor(x)
    return same_type(tensor, ops.triu(tensor.value, plain("triu", k))) if tensor.size else tensor


def roll(x: Any, shift: Any, axis: Any = None) -> Tensor:
    tensor, shifts = convert_to_tensor(x), convert_to_tensor(shift)
    if shifts.is_known:
        return _moved(np.roll, ops.roll, tensor, shift, axis)
    if axis is None:
        return reshape(roll(ravel(tensor), shifts, 0), tensor.shape)
    value, counts = tensor.value, value_of(ravel(shifts), "int32")
    for each, place in np.broadcast(plain("roll", axis), range(shifts.size)):
        length = value.shape[each]
        value = ops.take(value, (primitives.positions(length) - counts[place]) % length, each)
    return same_type(tensor, value)


def rot90(array: Any, k: Any = 1, axes: Any = (0, 1)) -> Tensor:
    tensor, turns, axes = convert_to_tensor(array), plain("rot90", k) % 4, plain("rot90", axes)
    if tensor.ndim < 2 or len(axes) != 2 or axes[0] % tensor.ndim == axes[1] % tensor.ndim:
        raise ArgumentError(f"rot90 needs two different axes of the shape {tensor.shape}, but got {axes}.")
    flipped = flip(tensor, [(), axes[1], axes, axes[0]][turns])
    return swapaxes(flipped, *axes) if turns % 2 else flipped


def ndim(x: Any) -> int:
    return convert_to_tensor(x).ndim


def size(x: Any) -> int:
    return convert_to_tensor(x).size
