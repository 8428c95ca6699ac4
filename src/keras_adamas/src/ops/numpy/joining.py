"""The ops that join, cut and pad tensors."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from adamas.graph import ops
from keras_adamas.src.errors import ArgumentError, checking_arguments
from keras_adamas.src.operands import convert_to_tensor, promote, value_of, wrap
from keras_adamas.src.ops.arguments import checked_axis, plain
from keras_adamas.src.ops.numpy.creation import full
from keras_adamas.src.ops.numpy.indexing import subscript
from keras_adamas.src.ops.numpy.shapes import expand_dims, ravel, reshape, same_type
from keras_adamas.src.tensor import Tensor


def concatenate(xs: Sequence[Any], axis: Any = 0) -> Tensor:
    if axis is None:
        return concatenate([ravel(x) for x in xs])
    if not len(xs):
        raise ArgumentError("There are no tensors to join.")
    parts, dtype = promote(*xs)
    axis = checked_axis("concatenate", axis, parts[0].ndim)
    if len({(part.ndim, *part.shape[:axis], *part.shape[axis + 1 :]) for part in parts}) > 1:
        shapes = [part.shape for part in parts]
        raise ArgumentError(f"To be joined along axis {axis}, the shapes {shapes} may differ only there.")
    return wrap(ops.concatenate([part for part in parts if part.shape[axis]] or parts[:1], axis), dtype)


def stack(x: Sequence[Any], axis: Any = 0) -> Tensor:
    parts = [part if type(part) in (int, float) else convert_to_tensor(part) for part in x]
    if len(shapes := {np.shape(part) for part in parts}) != 1:
        raise ArgumentError(f"stack needs tensors of one shape, but got {sorted(shapes)}.")
    values, dtype = promote(*parts)
    return concatenate([expand_dims(Tensor(value, dtype), axis) for value in values], axis)


def append(x1: Any, x2: Any, axis: Any = None) -> Tensor:
    return concatenate([x1, x2], axis)


def _with_rank(x: Any, rank: int) -> Tensor:
    tensor = convert_to_tensor(x)
    return reshape(tensor, (1,) * (rank - tensor.ndim) + tensor.shape)


def hstack(xs: Sequence[Any]) -> Tensor:
    parts = [_with_rank(x, 1) for x in xs]
    return concatenate(parts, int(any(part.ndim > 1 for part in parts)))


def vstack(xs: Sequence[Any]) -> Tensor:
    return concatenate([_with_rank(x, 2) for x in xs])


def column_stack(xs: Sequence[Any]) -> Tensor:
    parts = [_with_rank(x, 1) for x in xs]
    return concatenate([expand_dims(part, 1) if part.ndim == 1 else part for part in parts], 1)


def split(x: Any, indices_or_sections: Any, axis: Any = 0) -> list[Tensor]:
    tensor, cuts = convert_to_tensor(x), plain("split", indices_or_sections)
    axis = checked_axis("split", axis, tensor.ndim)
    if not isinstance(cuts, tuple):
        if cuts < 1 or tensor.shape[axis] % cuts:
            raise ArgumentError(f"Cannot split axis {axis} of {tensor.shape} into {cuts} equal parts.")
        cuts = [part * tensor.shape[axis] // cuts for part in range(1, cuts)]
    return [subscript(tensor, (*[slice(None)] * axis, slice(*ends))) for ends in pairwise([0, *cuts, None])]


@checking_arguments
def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> Tensor:
    if constant_values is not None and mode != "constant":
        raise ArgumentError(f"Padding in the mode {mode!r} has no use for constant_values. Leave them out.")
    tensor, widths = convert_to_tensor(x), plain("pad", pad_width)
    if np.ndim(constant_values) or (mode == "constant" and not tensor.size):
        return _joined_to_fillers(tensor, widths, 0 if constant_values is None else constant_values)
    filler = value_of(0 if constant_values is None else constant_values, tensor.dtype)
    is_zero = constant_values is None or filler.attrs.get("number") == 0
    return same_type(tensor, ops.pad(tensor.value, widths, mode, 0 if is_zero else filler))


def _joined_to_fillers(x: Tensor, widths: Any, fillers: Any) -> Tensor:
    """Pad a tensor that may be empty, with a number for each end of each axis."""
    fillers = np.broadcast_to(plain("pad", fillers), (x.ndim, 2))
    for axis, pair in enumerate(np.broadcast_to(widths, (x.ndim, 2))):
        before, after = (
            full((*x.shape[:axis], width, *x.shape[axis + 1 :]), filler, x.dtype)
            for width, filler in zip(pair, fillers[axis], strict=True)
        )
        x = concatenate([before, x, after], axis)
    return x
