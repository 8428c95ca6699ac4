"""Matrix products."""

from dataclasses import replace

import numpy as np

from adamas.errors import AdamasError
from adamas.formats.onnx.reader.broadcasting import apply_elementwise
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.operators.reductions import reduce_axes
from adamas.formats.onnx.reader.registry import operator
from adamas.formats.onnx.reader.tensors import Constant, Dynamic, Tensor, mixes_rows_error, require_dynamic
from adamas.graph import ops
from adamas.graph.value import Value


def _transposed_matrix(x: Tensor) -> Tensor:
    rank = x.ndim
    return x.transposed([*range(rank - 2), rank - 1, rank - 2])


def _dense(builder: NetworkBuilder, x: Dynamic, matrix: Constant) -> Dynamic:
    """Multiply by a constant matrix.

    Its rows are permuted to match `x`, so that a flattened image need not move.
    """
    value_axes = x.axis_map[-1]
    if 0 in value_axes:
        raise mixes_rows_error()
    rows = matrix.array.reshape(*(int(x.value_length(value_axis)) for value_axis in value_axes), -1)
    kernel = rows.transpose(*np.argsort(value_axes), len(value_axes)).reshape(matrix.array.shape)
    x = replace(x, axis_map=(*x.axis_map[:-1], tuple(sorted(value_axes))))
    x, _ = x.for_op_along([x.ndim - 1], last=True)
    return x.with_value(x.value @ builder.weight("kernel", matrix, kernel))


@operator("MatMul")
def matmul(builder: NetworkBuilder, a: Tensor, b: Tensor) -> Tensor:
    if not a.shape or not b.shape or a.shape[-1] != b.shape[-2:][0]:
        raise AdamasError(f"it cannot multiply the shapes {a.shape} and {b.shape}.")
    if b.ndim == 1:
        y = matmul(builder, a, b.unsqueezed([1]))
        return y.squeezed([y.ndim - 1])
    if a.ndim == 1:
        y = matmul(builder, a.unsqueezed([0]), b)
        return y.squeezed([y.ndim - 2])
    if isinstance(b, Constant) and b.ndim == 2:
        return _dense(builder, require_dynamic(a), b)
    if isinstance(a, Constant) and a.ndim == 2:
        return _transposed_matrix(matmul(builder, _transposed_matrix(b), _transposed_matrix(a)))
    # The graph has no product of two stacks of matrices, so this multiplies elementwise and sums.
    pair = [a.unsqueezed([a.ndim]), b.unsqueezed([b.ndim - 2])]
    terms = apply_elementwise(builder, Value.__mul__, pair, "kernel")
    return reduce_axes(terms, lambda x, axes: ops.sum(x, axes, True), [terms.ndim - 2], keepdims=0)


@operator("Gemm")
def gemm(
    builder: NetworkBuilder,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Dynamic:
    if b.ndim != 2 or (a.ndim != 2 and builder.opset < 29):
        raise AdamasError(f"it takes two matrices, but got the shapes {a.shape} and {b.shape}.")
    if transA and a.ndim > 1:
        a = _transposed_matrix(a)
    if transB:
        b = _transposed_matrix(b)
    y = require_dynamic(matmul(builder, a, b))
    if alpha != 1:
        y = y.with_value(y.value * alpha)
    if c is None or not beta:
        return y
    return apply_elementwise(
        builder, lambda total, bias: total + (bias if beta == 1 else bias * beta), [y, c], "bias"
    )
