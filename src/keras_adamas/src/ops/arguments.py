"""The arguments of ops that must be known while a graph is built: axes, shapes and counts."""

from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src.backend.common import KerasVariable

from adamas.devices.base import Array
from adamas.graph.value import Shape
from keras_adamas.src.errors import ArgumentError, TracedError, in_layer
from keras_adamas.src.operands import convert_to_tensor
from keras_adamas.src.tensor import Tensor


def numbers(op: str, x: Any) -> Array:
    """Return the numbers on which the shape of an op's result depends. The tensor keeps its graph."""
    tensor = convert_to_tensor(x)
    if not tensor.is_known:
        raise TracedError(
            f"{op}{in_layer()} needs numbers that are not known while a step is traced, and every shape in a "
            "step must be fixed. Keep the shape and choose with `where`, or compile with run_eagerly=True."
        )
    return Tensor(tensor.value, tensor.dtype).numpy()


def plain(op: str, argument: Any) -> Any:
    """Return an argument such as a shape in Python's numbers, with a tuple for each sequence or array."""
    if isinstance(argument, Tensor | KerasVariable):
        argument = numbers(op, argument)
    if isinstance(argument, np.ndarray | np.generic):
        argument = argument.tolist()
    if isinstance(argument, list | tuple | range):
        return tuple(plain(op, each) for each in argument)
    return argument


def checked_axis(op: str, axis: Any, rank: int) -> int:
    """Return an axis counted from the front."""
    axis = plain(op, axis)
    if not isinstance(axis, int) or not -rank <= axis < rank:
        raise ArgumentError(f"{op} got a tensor of {rank} axes, so axis {axis} is out of bounds.")
    return axis % rank


def checked_axes(op: str, axis: Any, rank: int) -> tuple[int, ...]:
    """Return one axis or several, in their order. None stands for all."""
    given = plain(op, range(rank) if axis is None else axis)
    axes = tuple(checked_axis(op, each, rank) for each in (given if isinstance(given, tuple) else [given]))
    if len(set(axes)) < len(axes):
        raise ArgumentError(f"{op} takes each axis once, but got {given}.")
    return axes


def stand_in(shape: Any) -> Array:
    """Return an array whose elements have no bytes, on which NumPy works out a shape at no cost."""
    return np.empty(shape, [])


def shape_after(function: Callable[..., Any], x: Tensor, *arguments: Any) -> Shape:
    """Return the shape that one of NumPy's functions would give, and let it check the arguments."""
    try:
        return tuple(function(stand_in(x.shape), *arguments).shape)
    except (ValueError, TypeError, IndexError) as error:
        raise ArgumentError(
            f"{function.__name__}{in_layer()} cannot take the arguments {arguments} for a tensor of shape "
            f"{x.shape}: {error}"
        ) from None
