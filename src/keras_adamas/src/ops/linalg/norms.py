"""The norms of vectors and matrices."""

import math
from typing import Any

from keras_adamas.src.dtypes import floating
from keras_adamas.src.errors import ArgumentError
from keras_adamas.src.operands import convert_to_tensor
from keras_adamas.src.ops import numpy as knp
from keras_adamas.src.ops.arguments import checked_axes, plain
from keras_adamas.src.ops.linalg.decompositions import svd
from keras_adamas.src.tensor import Tensor


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    tensor, order = convert_to_tensor(x), plain("norm", ord)
    tensor, axes = convert_to_tensor(tensor, floating(tensor.dtype)), checked_axes("norm", axis, tensor.ndim)
    if order is None or (order, len(axes)) in ((2, 1), ("fro", 2)):
        return knp.sqrt(knp.sum(tensor * tensor, axes, keepdims))
    if len(axes) == 1 and not isinstance(order, str):
        return _of_vectors(tensor, order, axes, keepdims)
    if len(axes) != 2 or order not in ("nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise ArgumentError(f"There is no norm of order {order!r} over {len(axes)} axes.")
    matrices = knp.moveaxis(tensor, axes, (-2, -1))
    if order in ("nuc", 2, -2):
        sizes = svd(matrices, compute_uv=False)
    else:
        sizes = knp.sum(abs(matrices), -2 if order in (1, -1) else -1)
    result = (knp.sum if order == "nuc" else knp.max if order > 0 else knp.min)(sizes, -1)
    return knp.expand_dims(result, axes) if keepdims else result


def _of_vectors(x: Tensor, order: float, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    if math.isinf(order):
        return (knp.max if order > 0 else knp.min)(abs(x), axes, keepdims)
    if order == 0:
        return knp.sum(convert_to_tensor(x != 0, x.dtype), axes, keepdims)
    return knp.sum(abs(x) ** order, axes, keepdims) ** (1 / order)
