"""The ops of `keras.ops.core`."""

from collections.abc import Callable
from typing import Any

from adamas.graph.value import Shape
from keras_adamas.src.errors import missing_ops
from keras_adamas.src.operands import convert_to_numpy, convert_to_tensor, is_tensor
from keras_adamas.src.tape import detached
from keras_adamas.src.tensor import Tensor

__all__ = ["cast", "cond", "convert_to_numpy", "convert_to_tensor", "is_tensor", "shape", "stop_gradient"]
__getattr__ = missing_ops(__name__)


def cast(x: Any, dtype: Any) -> Tensor:
    return convert_to_tensor(x, dtype)


def shape(x: Any) -> Shape:
    return tuple(x.shape) if hasattr(x, "shape") else convert_to_tensor(x).shape


def stop_gradient(variable: Any) -> Tensor:
    return detached(convert_to_tensor(variable))


def cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    return true_fn() if pred else false_fn()
