"""Matrix products."""

import string
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from adamas.errors import AdamasError
from adamas.formats.onnx.reader.broadcasting import (
    apply_elementwise,
    broadcast_shape,
    may_be_equal,
    with_rows_along,
)
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.operators.attention import recognized_attention
from adamas.formats.onnx.reader.registry import operator
from adamas.formats.onnx.reader.symbolic_lengths import Length
from adamas.formats.onnx.reader.tensors import Constant, Dynamic, Tensor, mixes_rows_error, require_dynamic
from adamas.graph import ops
from adamas.graph.ops.products import parse_subscripts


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
    if not a.shape or not b.shape or not may_be_equal(a.shape[-1], b.shape[-2:][0]):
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
    if (attended := recognized_attention(builder, a, b)) is not None:
        return attended
    stack = string.ascii_lowercase[: max(a.ndim, b.ndim) - 2]
    return _contracted(builder, [a, b], [f"{stack}xy"[-a.ndim :], f"{stack}yz"[-b.ndim :]], f"{stack}xz")


@operator("Einsum")
def einsum(builder: NetworkBuilder, *operands: Tensor, equation: str) -> Dynamic:
    terms, output = parse_subscripts(equation, [x.ndim for x in operands])
    return _contracted(builder, operands, terms, output)


def _contracted(
    builder: NetworkBuilder, operands: Sequence[Tensor], terms: Sequence[str], output: str
) -> Dynamic:
    """Apply `ops.einsum` to tensors in the layouts that they have. `terms` label the axes of each."""
    lengths: dict[str, set[Length]] = defaultdict(set)
    rows = set()
    for x, term in zip(operands, terms, strict=True):
        for axis, (label, length) in enumerate(zip(term, x.shape, strict=True)):
            lengths[label] |= {length} - {1}
            rows |= {label} if isinstance(x, Dynamic) and x.rows_axis == axis else set()
    for own in lengths.values():
        broadcast_shape([[1], *([length] for length in own)])
    if (
        len(rows) > 1
        or not rows <= set(output)
        or any(term.count(label) > 1 for term in terms for label in rows)
    ):
        raise mixes_rows_error()
    rows_label = "".join(rows)
    # Each value axis gets a letter. ONNX's axis that holds the rows may have several.
    letters = {label: string.ascii_lowercase[n] for n, label in enumerate(lengths) if lengths[label]}
    values, subscripts, splits = [], [], set()
    for x, term in zip(operands, terms, strict=True):
        has_rows = rows_label and rows_label in term and x.shape[term.index(rows_label)] != 1
        x = with_rows_along(builder, x, term.index(rows_label) if has_rows else None, "kernel")
        axis_map = tuple(axes if n != 1 else () for axes, n in zip(x.axis_map, x.shape, strict=True))
        x = replace(x, axis_map=axis_map).rearranged(x.memory_order)
        named = {0: "R"}
        for label, value_axes in zip(term, x.axis_map, strict=True):
            if 0 in value_axes:
                place = value_axes.index(0)
                letters[label] = "QRS"[1 - place :][: len(value_axes)]
                splits.add(letters[label])
            named |= zip(value_axes, letters.get(label, ""), strict=False)
        values.append(x.value)
        subscripts.append("".join(named[value_axis] for value_axis in range(x.value.ndim)))
    if len(splits) > 1:
        raise mixes_rows_error()
    kept = "R" + "".join(letters.get(label, "") for label in output).replace("R", "")
    y = ops.einsum(f"{','.join(subscripts)}->{kept}", *values)
    axis_map = tuple(tuple(map(kept.index, letters.get(label, ""))) for label in output)
    result = Dynamic(y, axis_map, builder.batch, builder.shapes, operands[0].dtype)
    return result.certainly_of_shape([lengths[c].pop() if len(lengths[c]) == 1 else 1 for c in output])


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
