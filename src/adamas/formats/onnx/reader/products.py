"""Matrix products."""

from dataclasses import replace

import numpy as np

from adamas.errors import AdamasError
from adamas.formats.onnx.reader.broadcasting import combined
from adamas.formats.onnx.reader.builder import Builder
from adamas.formats.onnx.reader.reductions import reduced
from adamas.formats.onnx.reader.registry import operator
from adamas.formats.onnx.reader.tensors import Flow, Known, Tensor, flowing, mixing, squeezed, unsqueezed
from adamas.graph import ops
from adamas.graph.value import Value


def _swapped(x: Tensor) -> Tensor:
    rank = len(x.shape)
    return x.transposed([*range(rank - 2), rank - 1, rank - 2])


def _dense(builder: Builder, x: Flow, matrix: Known) -> Flow:
    """The matrix's rows are put in the order in which `x` lies, so a flattened image need not move."""
    group = x.groups[-1]
    if 0 in group:
        raise mixing()
    rows = matrix.array.reshape(*(int(x.extent(place)) for place in group), -1)
    kernel = rows.transpose(*np.argsort(group), len(group)).reshape(matrix.array.shape)
    x, _ = replace(x, groups=(*x.groups[:-1], tuple(sorted(group)))).along([len(x.groups) - 1], last=True)
    return x.holding(x.value @ builder.weight("kernel", matrix, kernel))


@operator("MatMul")
def matmul(builder: Builder, a: Tensor, b: Tensor) -> Tensor:
    if not a.shape or not b.shape or a.shape[-1] != b.shape[-2:][0]:
        raise AdamasError(f"it cannot multiply the shapes {a.shape} and {b.shape}.")
    if len(b.shape) == 1:
        y = matmul(builder, a, unsqueezed(b, [1]))
        return squeezed(y, [len(y.shape) - 1])
    if len(a.shape) == 1:
        y = matmul(builder, unsqueezed(a, [0]), b)
        return squeezed(y, [len(y.shape) - 2])
    if isinstance(b, Known) and len(b.shape) == 2:
        return _dense(builder, flowing(a), b)
    if isinstance(a, Known) and len(a.shape) == 2:
        return _swapped(matmul(builder, _swapped(b), _swapped(a)))
    pair = [unsqueezed(a, [len(a.shape)]), unsqueezed(b, [len(b.shape) - 2])]
    terms = combined(builder, Value.__mul__, pair, "kernel")
    return reduced(terms, lambda x, places: ops.sum(x, places, True), [len(terms.shape) - 2], keepdims=0)


@operator("Gemm")
def gemm(
    builder: Builder,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Flow:
    if len(b.shape) != 2 or (len(a.shape) != 2 and builder.opset < 29):
        raise AdamasError(f"it takes two matrices, but got the shapes {a.shape} and {b.shape}.")
    y = flowing(
        matmul(builder, _swapped(a) if transA and len(a.shape) > 1 else a, _swapped(b) if transB else b)
    )
    y = y if alpha == 1 else y.holding(y.value * alpha)
    if c is None or not beta:
        return y
    return combined(builder, lambda total, bias: total + (bias if beta == 1 else bias * beta), [y, c], "bias")
