"""The ops of `keras.ops.core`."""

from typing import Any

from adamas.graph.value import Shape
from keras_adamas.src.errors import missing_ops
from keras_adamas.src.operands import convert_to_numpy, convert_to_tensor, is_tensor
from keras_adamas.src.ops.branches import cond, switch
from keras_adamas.src.ops.differentiation import custom_gradient, grad, remat, stop_gradient
from keras_adamas.src.ops.loops import associative_scan, fori_loop, map, scan, while_loop
from keras_adamas.src.ops.slicing import scatter, scatter_update, slice, slice_update, unstack
from keras_adamas.src.ops.vectorizing import vectorized_map
from keras_adamas.src.tensor import Tensor

__all__ = [
    "associative_scan",
    "cast",
    "cond",
    "convert_to_numpy",
    "convert_to_tensor",
    "custom_gradient",
    "fori_loop",
    "grad",
    "is_tensor",
    "map",
    "remat",
    "scan",
    "scatter",
    "scatter_update",
    "shape",
    "slice",
    "slice_update",
    "stop_gradient",
    "switch",
    "unstack",
    "vectorized_map",
    "while_loop",
]
__getattr__ = missing_ops(__name__)


def cast(x: Any, dtype: Any) -> Tensor:
    return convert_to_tensor(x, dtype)


def shape(x: Any) -> Shape:
    return tuple(x.shape) if hasattr(x, "shape") else convert_to_tensor(x).shape
