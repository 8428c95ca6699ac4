"""Finding one matrix of a `batched_matmul`'s operands, on any device.

Lowering folds an operand's transpose into the op's `axes`. One of a matrix's two axes is always contiguous.
"""

import math

from adamas.graph.value import Shape, Value
from adamas.kernels.frame import BaseFrame
from adamas.kernels.index import Index
from adamas.kernels.language import View


def _result_shape(product: Value) -> Shape:
    """Return the product's own shape, even if a target has split it by depth."""
    shape: Shape = product.attrs.get("result", product.shape)
    return shape


def lengths(product: Value) -> tuple[int, int, int]:
    """Return the rows, the depth and the columns of each product of two matrices."""
    shape = _result_shape(product)
    return shape[-2], product.inputs[0].shape[product.attrs["axes"][0][-1]], shape[-1]


def count(f: BaseFrame) -> Index:
    """Return the number of matrices in the result."""
    return f.count(f.anchor, abs(math.prod(_result_shape(f.anchor)[:-2])))


def coordinates(f: BaseFrame, matrix: Index) -> list[Index]:
    """Return the indices that come before those of a row and a column, for the result's `matrix`."""
    return matrix.digits(_result_shape(f.anchor)[:-2])


def operand(f: BaseFrame, number: int) -> View:
    """Return an input with its axes in the product's order. Along a broadcast axis, the stride is 0."""
    view = View.broadcast(f.input(number).buffer, f.anchor.inputs[number].shape)
    return View(view.buffer, tuple(view.strides[axis] for axis in f.anchor.attrs["axes"][number]))
