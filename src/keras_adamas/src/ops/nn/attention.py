"""Attention, on the fused kernels, which never store the scores."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import and_
from typing import Any

import numpy as np

from adamas.graph import ops, primitives
from adamas.graph.attention import nodes
from adamas.graph.attention.nodes import Attention
from adamas.graph.value import Value
from keras_adamas.src.errors import checking_arguments
from keras_adamas.src.operands import known, promote, value_of, wrap
from keras_adamas.src.random.streams import Streams
from keras_adamas.src.tensor import Tensor


def _conjuncts(mask: Value) -> Iterator[Value]:
    """Yield masks of the same rank whose `&` is this one. Keras joins them into (batch, queries, keys)."""
    source = mask.inputs[0] if mask.op == "reshape" else mask
    axes = [axis for axis, length in enumerate(source.shape) if length > 1]
    places = [axis for axis, length in enumerate(mask.shape) if length > 1]
    keeps_axes = [source.shape[axis] for axis in axes] == [mask.shape[axis] for axis in places]
    if keeps_axes and source.op == "less" and source.inputs[1].op == "where":
        first, second = source.inputs[1].inputs[:2]
        if second.op == "cast" and second.inputs[0].dtype == "bool" and source == first & second.inputs[0]:
            for part in (first, second.inputs[0]):
                lengths = (1,) * (source.ndim - part.ndim) + part.shape
                moved = {place: lengths[axis] for place, axis in zip(places, axes, strict=True)}
                yield from _conjuncts(
                    primitives.reshape(part, tuple(moved.get(n, 1) for n in range(mask.ndim)))
                )
            return
    yield mask


def _is_causal(mask: Value, queries: int, keys: int) -> bool:
    numbers = known(wrap(mask)) if mask.shape == (1, 1, queries, keys) else None
    return numbers is not None and np.array_equal(numbers[0, 0], np.tri(queries, keys, dtype=bool))


def _before_repeat(x: Value) -> Value:
    """Undo the `repeat` by which GroupedQueryAttention gives each head of the query its own key or value."""
    if x.op != "reshape" or x.inputs[0].op != "broadcast" or x.inputs[0].ndim != 5:
        return x
    (copies,), (batch, length, heads, depth) = x.inputs, x.shape
    groups = copies.shape[2]
    wanted = (batch, length, groups, 1, depth), (batch, length, groups, heads // groups, depth)
    is_repeat = (copies.inputs[0].shape, copies.shape) == wanted
    return primitives.reshape(copies.inputs[0], (batch, length, groups, depth)) if is_repeat else x


def _operands(
    query: Value, key: Value, value: Value, mask: Any, scale: Any, is_causal: bool
) -> Attention[Value]:
    """Return Keras's arguments in the form that Adamas's own layers give them."""
    nodes.check_shapes(query.shape, key.shape, value.shape)
    if hasattr(scale, "dtype"):  # It may be traced, and have a gradient.
        query, scale = query * value_of(scale, "float32"), 1.0
    scale = 1 / math.sqrt(query.shape[3]) if scale is None else scale
    if _before_repeat(key).shape[2] == _before_repeat(value).shape[2]:
        key, value = _before_repeat(key), _before_repeat(value)
    if query.shape[0] == 1:
        query = primitives.broadcast(query, (max(key.shape[0], value.shape[0]), *query.shape[1:]))
    a = Attention(query, key, value, scale=scale, is_causal=bool(is_causal))
    if mask is None:
        return a
    whole, scores = value_of(mask, "bool"), nodes.scores_shape(a)
    parts = list(_conjuncts(primitives.reshape(whole, nodes.term_shape("mask", whole.shape, scores))))
    masks = tuple(part for part in parts if not _is_causal(part, *scores[2:]))
    return replace(a, masks=masks, is_causal=a.is_causal or len(masks) < len(parts))


def _sees_any_key(a: Attention[Value]) -> Value:
    """Return whether each query does, in a shape that broadcasts with the result."""
    _, _, queries, keys = nodes.scores_shape(a)
    of_queries = [mask for mask in a.masks if mask.shape[3] == 1]
    if of_keys := [mask for mask in a.masks if mask.shape[3] > 1]:
        is_seen, places = reduce(and_, of_keys), primitives.positions(keys)
        first = ops.min(ops.where(is_seen, places.astype("float32"), keys), 3, keepdims=True)
        is_visible = first < keys
        of_queries.append(
            is_visible & (first <= primitives.positions(queries)[:, None]) if a.is_causal else is_visible
        )
    return ops.transpose(reduce(and_, of_queries), (0, 2, 1, 3))


@checking_arguments
def dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    scale: Any = None,
    is_causal: bool = False,
    flash_attention: bool | None = None,
    attn_logits_soft_cap: None = None,
) -> Tensor:
    """As on JAX, a query that may see no key gives the mean of the values."""
    (q, k, v), dtype = promote(query, key, value, to_float=True)
    a = _operands(q, k, v, mask, scale, is_causal)
    y = nodes.attention(a if bias is None else replace(a, bias=value_of(bias, "float32")))
    if a.masks:
        means = ops.repeat(ops.mean(a.value, 1, keepdims=True), q.shape[2] // a.value.shape[2], 2)
        y = ops.where(_sees_any_key(a), y, means)
    return wrap(y, dtype)


def compute_attention(
    layer: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any = None,
    training: bool | None = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
) -> tuple[Tensor, None] | None:
    """Attend as one of Keras's attention layers does where it has dropout, or attends over several axes.

    There a query that may see no key gives zeros. It returns None for the cases that Keras passes to
    `dot_product_attention`, and for those that need all the scores.
    """
    dropout, inner = layer._dropout_layer, tuple(range(1, query.ndim - 2))
    wants_scores = return_attention_scores or getattr(layer, "_return_attention_scores", False)
    is_plain = type(layer)._masked_softmax.__module__.startswith("keras.src.")
    if wants_scores or not is_plain or tuple(getattr(layer, "_attention_axes", (1,))) != inner:
        return None
    is_masked = attention_mask is not None or use_causal_mask
    if dropout.rate == 1 or (not dropout.rate if query.ndim == 4 else is_masked):
        return None
    if attention_mask is not None and len(attention_mask.shape) == 3:
        attention_mask = wrap(value_of(attention_mask)[:, None])
    operands, dtype = promote(query, key, value, to_float=True)
    q, k, v = (primitives.reshape(x, (x.shape[0], math.prod(x.shape[1:-2]), *x.shape[-2:])) for x in operands)
    scale = getattr(layer, "_inverse_sqrt_key_dim", None) or layer._inverse_sqrt_head_dim
    a = _operands(q, k, v, attention_mask, scale, use_causal_mask)
    if training and dropout.rate:
        a = nodes.with_dropout(
            a, dropout.rate, lambda x: Streams(dropout.seed_generator).uniform(x.shape[:3])
        )
    y = nodes.attention(a)
    return wrap(primitives.reshape(y, (y.shape[0], *query.shape[1:-1], y.shape[3])), dtype), None
