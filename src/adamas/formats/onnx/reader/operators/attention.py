"""Attention: ONNX's operators for it, and the products and softmax in which most exporters spell it out."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from adamas.errors import AdamasError
from adamas.formats.onnx.reader import broadcasting
from adamas.formats.onnx.reader.broadcasting import apply_elementwise, positions
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.constant_folding import fold_node, of_lengths
from adamas.formats.onnx.reader.element_types import FLOATS
from adamas.formats.onnx.reader.operators.indexing import gather
from adamas.formats.onnx.reader.operators.reshaping import concat, padded_with
from adamas.formats.onnx.reader.registry import OPERATORS, operator
from adamas.formats.onnx.reader.symbolic_lengths import Length, product, quotient
from adamas.formats.onnx.reader.tensors import Constant, Dynamic, Tensor, mixes_rows_error, require_dynamic
from adamas.graph import ops
from adamas.graph.value import Value

_KERAS_ORDER = [0, 2, 1, 3]
"""ONNX's axes, which are (batch, heads, length, depth), in the order that the op takes."""
_ABSORBING = -1e30
"""Adding a score to a number below this leaves it as it is, so that replacing a score by it is a bias."""
_MAX_STEPS = 8
"""The most nodes that may lie between the product of queries and keys and the softmax."""

Step = tuple[str, list[Tensor | None]]
"""An Add or a Where, and its inputs with None in place of the scores."""


def _with_rows(builder: NetworkBuilder, x: Tensor) -> Dynamic:
    """Return a tensor whose first axis is the batch, or else has length 1."""
    return broadcasting.with_rows_along(builder, x, None if x.shape[0] == 1 else 0)


def _for_scores(builder: NetworkBuilder, x: Tensor | None) -> Value | None:
    """Return a bias or a mask as a value that broadcasts to (rows, heads, queries, keys)."""
    if x is None:
        return None
    x = _with_rows(builder, x.unsqueezed(range(4 - x.ndim)))
    if x.rows_axis not in (0, None) or x.shape[0] not in (1, x.batch):
        raise mixes_rows_error()
    axis_map = (() if x.rows_axis is None else (0,), *x.axis_map[1:])
    return replace(x, axis_map=axis_map).rearranged(range(4), range(1, 4)).value


def _attend(
    builder: NetworkBuilder,
    operands: Sequence[Tensor],
    bias: Tensor | None,
    mask: Tensor | None,
    scale: float | None,
    is_causal: bool,
) -> Dynamic:
    """Apply the op to a query, a key and a value of shape (batch, heads, length, depth)."""
    query, key, value = (_with_rows(builder, x) for x in operands)
    q, k, v = (x.rows_first(_KERAS_ORDER) for x in (query, key, value))
    y = ops.dot_product_attention(
        q, k, v, _for_scores(builder, bias), _for_scores(builder, mask), scale, is_causal
    )
    return query.from_rows_first(y, _KERAS_ORDER)


def _number(x: Tensor | None) -> float | None:
    is_number = isinstance(x, Constant) and x.array.size == 1 and x.dtype in FLOATS and not x.is_symbolic
    return float(x.array.item()) if is_number else None  # type: ignore[union-attr]


def _softmax_input(builder: NetworkBuilder, weights: Tensor) -> Tensor | None:
    """Return the scores if `weights` is their softmax over the last axis."""
    op_type, inputs, attributes = builder.origin(weights)
    if (
        op_type == "Where"
        and _number(inputs[1]) == 0
        and builder.origin(inputs[0])[:2] == ("IsNaN", inputs[2:])
    ):
        op_type, inputs, attributes = builder.origin(inputs[2])  # Zeros for a query that sees no key.
    axis = attributes.get("axis", -1 if builder.opset >= 13 else 1)
    return inputs[0] if op_type == "Softmax" and weights.axis(axis) == weights.ndim - 1 else None


def _traced_scores(
    builder: NetworkBuilder, scores: Tensor, limit: int = _MAX_STEPS
) -> tuple[Sequence[Tensor], float, list[Step]] | None:
    """Follow scores back to a product. Return its operands, its factor, and the steps that then bias it."""
    op_type, inputs, _ = builder.origin(scores)
    if op_type == "MatMul":
        return (
            (inputs, 1.0, [])
            if all(isinstance(x, Dynamic) and x.ndim == scores.ndim for x in inputs)
            else None
        )
    places = {"Add": (0, 1), "Mul": (0, 1), "Div": (0,), "Where": (1, 2)}.get(op_type, ()) if limit else ()
    for place in places:
        if not (found := _traced_scores(builder, inputs[place], limit - 1)):
            continue
        (pair, scale, steps), other = found, inputs[3 - place if op_type == "Where" else 1 - place]
        number = _number(other)
        if op_type == "Add" or (op_type == "Where" and number is not None and number <= _ABSORBING):
            return pair, scale, [*steps, (op_type, [None if n == place else x for n, x in enumerate(inputs)])]
        is_weight = isinstance(other, Constant) and other.is_learned and other.shape
        if op_type != "Where" and number and not steps and not is_weight:
            return pair, scale * number if op_type == "Mul" else scale / number, []
    return None


def _total_bias(builder: NetworkBuilder, steps: Sequence[Step], dtype: str) -> Tensor | None:
    """Return what these steps make of scores that are all 0."""
    bias: Tensor | None = None
    for op_type, inputs in steps:
        operands = [x or bias or Constant(np.zeros((), dtype)) for x in inputs]
        if op_type == "Add" and bias is None:
            bias = inputs[0] or inputs[1]
        elif all(isinstance(x, Constant) for x in operands):
            bias = fold_node(builder, op_type, operands, {})
        else:
            bias = OPERATORS[op_type].apply(builder, operands, {})
    return bias


def _is_causal(bias: Tensor | None, queries: Length, keys: Length) -> bool:
    """Return whether a bias is constant, and does nothing but hide each query's later keys."""
    if not isinstance(bias, Constant) or bias.is_symbolic or bias.shape[-2:] != (queries, keys):
        return False
    is_seen = np.tri(int(queries), int(keys), dtype=bool)
    return bool(np.where(is_seen, bias.array == 0, bias.array <= _ABSORBING).all())


def recognized_attention(builder: NetworkBuilder, weights: Tensor, value: Tensor) -> Dynamic | None:
    """Return `weights @ value` as one op if the weights are a softmax of products, or else None."""
    scores = _softmax_input(builder, weights)
    if scores is None or weights.ndim < 3 or not (found := _traced_scores(builder, scores)):
        return None
    (query, transposed_key), scale, steps = found
    key = transposed_key.transposed([*range(weights.ndim - 2), weights.ndim - 1, weights.ndim - 2])
    stack, (queries, keys) = weights.shape[:-2], (query.shape[-2], key.shape[-2])
    heads = quotient(product(stack), builder.batch)
    is_plain = all(map(broadcasting.may_be_equal, weights.shape[-2:], (queries, keys)))
    fits = all(isinstance(x, Dynamic) and x.shape[:-2] == stack for x in (query, key, value))
    if not (is_plain and fits and isinstance(heads, int) and isinstance(value.shape[-1], int)):
        return None
    try:
        bias = _total_bias(builder, steps, weights.dtype)
        is_causal = _is_causal(bias, queries, keys)
        if bias is not None and not is_causal and stack != (builder.batch, heads):
            is_shared = product(bias.shape[:-2]) == 1
            bias = broadcasting.broadcast_to(builder, bias, [1, 1] if is_shared else [*stack, 1, 1])
            bias = bias.reshaped([*([1, 1] if is_shared else [builder.batch, heads]), *bias.shape[-2:]])
        operands = [x.reshaped([builder.batch, heads, *x.shape[-2:]]) for x in (query, key, value)]
        y = _attend(builder, operands, None if is_causal else bias, None, scale, is_causal)
        return y.reshaped([*stack, *y.shape[-2:]])
    except AdamasError:  # For instance, the heads come before the batch. The separate nodes still work.
        return None


def _with_heads(x: Tensor, heads: int | None) -> Tensor:
    """Return a tensor of shape (batch, length, heads * depth) as (batch, heads, length, depth)."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or not heads:
        raise AdamasError(f"an input of shape {x.shape} needs four axes, or three and the number of heads.")
    return x.reshaped([*x.shape[:2], heads, int(x.shape[2]) // heads]).transposed(_KERAS_ORDER)


def _without_heads(y: Tensor) -> Tensor:
    return y.transposed(_KERAS_ORDER).reshaped([y.shape[0], y.shape[2], y.shape[1] * y.shape[3]])


# `qk_matmul_output_mode` concerns only the fourth output, which is refused.
@operator("Attention", ignored=["qk_matmul_output_mode", "softmax_precision"])
def attention(
    builder: NetworkBuilder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_counts: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: Literal[0] = 0,
) -> list[Tensor]:
    key, value = (_with_rows(builder, _with_heads(x, kv_num_heads)) for x in (key, value))
    has_heads, query = query.ndim == 4, _with_heads(query, q_num_heads)
    first_position: Tensor = of_lengths(0)
    if past_key is not None and past_value is not None:
        key, value = concat(builder, past_key, key, axis=2), concat(builder, past_value, value, axis=2)
        first_position = of_lengths(past_key.shape[2])
    queries, keys = query.shape[2], key.shape[2]
    if mask is not None and isinstance(keys, int) and int(mask.shape[-1]) < keys:
        mask = _with_rows(builder, mask.unsqueezed(range(4 - mask.ndim)))
        mask = padded_with(mask, 3, 0, keys - int(mask.shape[3]), 0 if mask.dtype == "bool" else -math.inf)
    bias, masks = (None, [mask]) if mask is not None and mask.dtype == "bool" else (mask, [])
    if key_counts is not None:
        key_counts = _with_rows(builder, key_counts.unsqueezed([1, 2, 3]))
        masks.append(
            apply_elementwise(builder, Value.__lt__, [positions(builder, keys), key_counts], dtype="bool")
        )
        first_position = apply_elementwise(builder, Value.__sub__, [key_counts, of_lengths(queries)])
    is_aligned = past_key is None and key_counts is None
    ahead = 0 if is_causal and not is_aligned else right_window_size
    for reach, sign in ((ahead, 1), (left_window_size, -1)):
        if reach >= 0:
            places = [positions(builder, keys), positions(builder, queries, 1), first_position]

            def is_near(j: Value, i: Value, first: Value, reach: int = reach, sign: int = sign) -> Value:
                return (j - i - first) * sign <= reach

            masks.append(apply_elementwise(builder, is_near, places, dtype="bool"))
    mask = masks[0] if masks else None
    for other in masks[1:]:
        mask = apply_elementwise(builder, Value.__and__, [mask, other], dtype="bool")  # type: ignore[list-item]
    y = _attend(builder, [query, key, value], bias, mask, scale, bool(is_causal) and is_aligned)
    return [y if has_heads else _without_heads(y), key, value]


@operator("RotaryEmbedding")
def rotary_embedding(
    builder: NetworkBuilder,
    x: Dynamic,
    cosines: Tensor,
    sines: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = require_dynamic(_with_heads(x, num_heads))
    depth = int(heads.shape[3])
    end = rotary_embedding_dim or depth
    tables = [replace(t, is_learned=False) if isinstance(t, Constant) else t for t in (cosines, sines)]
    if position_ids is not None:
        tables = [gather(builder, table, position_ids) for table in tables]
    halves = [(0, end, 2), (1, end, 2)] if interleaved else [(0, end // 2, 1), (end // 2, end, 1)]
    operands = [*(heads.sliced(3, half) for half in halves), *(table.unsqueezed([1]) for table in tables)]
    real = apply_elementwise(builder, lambda a, b, cos, sin: a * cos - b * sin, operands)
    imaginary = apply_elementwise(builder, lambda a, b, cos, sin: a * sin + b * cos, operands)
    pairs = [part.unsqueezed([4 if interleaved else 3]) for part in (real, imaginary)]
    y = concat(builder, *pairs, axis=4 if interleaved else 3).reshaped([*real.shape[:3], end])
    if end < depth:
        y = concat(builder, y, heads.sliced(3, (end, None, 1)), axis=3)
    return y if x.ndim == 4 else _without_heads(y)
